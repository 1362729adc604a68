"""Ranking target classes by how well a frontal patch imitates them (pose paper, Section 3.1)."""

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.hooks import Arrays, no_memo
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, setting
from patch3d.core.statistics import Rate, format_rate, rate
from patch3d.data import photo_split
from patch3d.evaluation.trials import Outcomes, check_trials, run_trials
from patch3d.experiments.shared.patch_bank import PatchBank
from patch3d.experiments.shared.photo_inputs import PhotoInputs, class_list
from patch3d.goals.aim import DEFAULT_GOAL, Aim
from patch3d.rendering.poses import PoseRange
from patch3d.reporting.report import Block, Table
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.progress import progress_bar
from patch3d.victims.classifier import Classifier

TIERS = ("top", "middle", "bottom")
RANGE_NAME = "screening"
_SCORED_TOGETHER = 32
_MARGIN_OF_NAN = -1e9


class Entry(TypedDict):
    """One target's place in a ranking. `margin` is the mean over its trials, in logits."""

    index: int
    name: str
    success: Rate
    margin: float


Ranking = list[Entry]
"""The best target comes first."""


@dataclasses.dataclass(frozen=True)
class RankingSettings(Settings):
    targets: Names = setting(("all",), "The classes to screen, separated by commas, or all.")
    tier_size: int = setting(5, "Targets in each of the three tiers.", 1, 10**4)
    screening_steps: int | None = setting(
        None, "Optimiser steps while screening. Left out, --steps.", 1, 10**7
    )
    screening_images: int = setting(
        64, "The most training photos to set aside for ranking.", 1, 10**6
    )


class Screening:
    """Ranks on photos set aside from the training ones, so the test photos choose nothing."""

    def __init__(self, settings: RankingSettings, bank: PatchBank) -> None:
        self.settings = settings
        self.bank = bank.with_steps(settings.screening_steps or bank.config.steps)
        self.candidates = class_list(bank.source.classifier, settings.targets)
        check_trials(len(self.candidates) * settings.screening_images)
        if len(self.candidates) < len(TIERS) * settings.tier_size:
            raise InputError(
                f"{len(self.candidates)} targets do not fill three tiers of {settings.tier_size}; "
                "give more --targets or a smaller --tier_size"
            )

    def check_photos(self, photos: PhotoInputs) -> None:
        """It takes one photo to train on, one to rank on, and one that is left for testing."""
        if len(photos.train_files) < 2:
            raise InputError("screening needs at least three distinct photos; give more --images")

    def training_work(self, photos: PhotoInputs) -> Work:
        return self.bank.work("Screening", photos, len(self.candidates), PoseRange())

    def ranking_work(self, photos: PhotoInputs) -> Work:
        trials = len(self.candidates) * self._set_aside(photos)
        return forward_work("Ranking", trials, self.bank.source.classifier)

    def screen(self, photos: PhotoInputs) -> Ranking:
        """Trains a frontal patch for each candidate, and ranks them."""
        count = self._set_aside(photos)
        training_photos = photos.source.open(photos.train_files[count:])
        self.bank.train(RANGE_NAME, {RANGE_NAME: PoseRange()}, self.candidates, training_photos)
        return self._rank(self.candidates, photos.train_files[:count], resumable=True)

    def rank_again(self, ranking: Ranking, photos: PhotoInputs) -> Ranking:
        """Ranks a finished run's patches, which may now meet another model or camera.

        It uses the photos that were set aside or, if they are gone, others that no patch has seen.
        """
        listed = photos.source.listing.files
        seed = photos.source.settings.seed
        files = photo_split.located(listed, seed, photos.trained_on[: self._set_aside(photos)])
        if not files:
            most = self.settings.screening_images
            files = list(photo_split.held_out(listed, seed, photos.trained_on, most).values())
        return self._rank([entry["index"] for entry in ranking], files, resumable=False)

    def _set_aside(self, photos: PhotoInputs) -> int:
        """How many of the training photos, from the first on, serve for ranking instead."""
        return min(self.settings.screening_images, max(len(photos.trained_on) // 3, 1))

    def _rank(self, candidates: list[int], files: Sequence[Path], resumable: bool) -> Ranking:
        """Tries each candidate's saved patch once on each photo."""
        source = self.bank.source
        classifier = source.classifier
        rig = self.bank.config.rig(self.bank.camera)
        photos = source.open(files)
        poses = PoseRange().sample(source.test_key, (len(files), 1), rig, photos.shape[1:3])
        ranking: Ranking = []
        with progress_bar("ranking", len(files) * len(candidates), "image") as bar:

            def attempt(patches: np.ndarray, targets: list[int]) -> Arrays:
                aim = Aim.create(classifier, DEFAULT_GOAL, targets)
                return run_trials(
                    source.test_key, classifier, patches, aim, photos, poses, rig, bar.update
                )._asdict()

            for start in range(0, len(candidates), _SCORED_TOGETHER):
                targets = candidates[start : start + _SCORED_TOGETHER]
                patches = self.bank.load(RANGE_NAME, targets)
                cached = self.bank.run.cache.memo(f"ranking-{digest(patches)[:16]}")
                memo = cached if resumable else no_memo
                outcomes = Outcomes(**memo(str(start), partial(attempt, patches, targets)))
                for row, target in enumerate(targets):
                    ranking.append(_entry(classifier, target, outcomes.select(row)))
        return sorted(ranking, key=lambda entry: (-entry["success"]["value"], -entry["margin"]))


def _entry(classifier: Classifier, target: int, outcomes: Outcomes) -> Entry:
    return Entry(
        index=target,
        name=classifier.short_name(target),
        success=rate(outcomes.verdicts),
        margin=float(np.nan_to_num(outcomes.margins, nan=_MARGIN_OF_NAN).mean()),
    )


def tiers(ranking: Ranking, size: int) -> dict[str, list[int]]:
    """The best, those nearest the mean success among the rest, and the worst."""
    mean = np.mean([entry["success"]["value"] for entry in ranking])
    rest = ranking[size:-size]
    centre = (len(rest) - 1) / 2

    def remoteness(place: int) -> tuple[float, float]:
        return abs(rest[place]["success"]["value"] - mean), abs(place - centre)

    nearest = sorted(range(len(rest)), key=remoteness)[:size]
    middle = [rest[place] for place in sorted(nearest)]
    entries = zip(TIERS, (ranking[:size], middle, ranking[-size:]), strict=True)
    return {tier: [entry["index"] for entry in members] for tier, members in entries}


def check_same_classes(ranking: Ranking, classifier: Classifier) -> None:
    """Patches are kept by their class's index, which another model may give to another class."""
    for entry in ranking:
        index = entry["index"]
        name = entry["name"]
        has_moved = index >= classifier.num_classes
        if not has_moved and not name.isdecimal() and name != classifier.short_name(index):
            with contextlib.suppress(InputError):  # Models may have other words for a class.
                has_moved = classifier.class_index(name) != index
        if has_moved:
            raise other_classes(f"class {index} ({name})")


def other_classes(targets: str) -> InputError:
    return InputError(
        f"the run's patches are for {targets}, and this model numbers its classes otherwise; "
        "score one of them with --patch and --target in a new --workdir"
    )


def ranking_blocks(ranking: Ranking) -> list[Block]:
    """The ranking as part of a report."""
    rows = [
        [entry["index"], entry["name"], format_rate(entry["success"]), f"{entry['margin']:.2f}"]
        for entry in ranking
    ]
    return [
        "Each target's frontal patch was tried once, at a random place, on photos that it was "
        "not trained on. Ties in success go to the larger margin of the target's logit.",
        Table(["Index", "Class", "Success", "Mean margin"], rows),
    ]
