"""Ranking target classes by how well a frontal patch imitates them (pose paper, Section 3.1)."""

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.hooks import Arrays, no_memo
from patch3d.core.settings import setting
from patch3d.core.statistics import format_rate, rate
from patch3d.data import photo_split
from patch3d.data.patch_file import outline
from patch3d.data.photos import open_photos
from patch3d.evaluation.trials import check_trials, run_trials
from patch3d.experiments.shared.patch_bank import load_patches, train_groups
from patch3d.experiments.shared.photo_inputs import PhotoExperiment, TrainingSettings, class_list
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.trainer import PatchTrainer
from patch3d.rendering.poses import PoseRange
from patch3d.rendering.render import Rig
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.progress import progress_bar
from patch3d.runner.run import Run

TIERS = ("top", "middle", "bottom")
_SCORED_TOGETHER, _GALLERY, _SAMPLED = 32, 5, 4

Ranking = list[dict[str, Any]]
"""Each target's `index`, `name`, `success` (a rate) and mean `margin`, best first."""


@dataclasses.dataclass(frozen=True)
class ScreeningSettings(TrainingSettings):
    test_images: int = setting(
        320, "The most photos to leave untouched, for the tables to test on.", 1, 10**6
    )
    targets: str = setting("all", "The classes to screen, separated by commas, or all.")
    tier_size: int = setting(5, "Targets in each of the three tiers.", 1, 10**4)
    screening_steps: int | None = setting(
        None, "Optimiser steps while screening. Left out, --steps.", 1, 10**7
    )
    screening_images: int = setting(
        64, "The most training photos to set aside for ranking.", 1, 10**6
    )
    patch: PatchConfig = PatchConfig()

    def unused(self) -> dict[str, str]:
        return {"steps": "screening_steps replaces it"} if self.screening_steps else {}


def other_classes(targets: str) -> InputError:
    return InputError(
        f"the run's patches are for {targets}, and this model numbers its classes otherwise; "
        "score one of them with --patch and --target in a new --workdir"
    )


def tiers(ranking: Ranking, size: int) -> dict[str, list[int]]:
    """The best, those nearest the mean success among the rest, and the worst."""
    mean = np.mean([entry["success"]["value"] for entry in ranking])
    rest = ranking[size:-size]
    centre = (len(rest) - 1) / 2
    nearest = sorted(
        range(len(rest)), key=lambda i: (abs(rest[i]["success"]["value"] - mean), abs(i - centre))
    )
    chosen = ranking[:size], [rest[i] for i in sorted(nearest[:size])], ranking[-size:]
    return {tier: [e["index"] for e in some] for tier, some in zip(TIERS, chosen, strict=True)}


class ScreeningExperiment(PhotoExperiment):
    """Ranks on photos set aside from the training ones, so the test photos choose nothing."""

    name = "screening"
    defaults = ScreeningSettings()

    def __init__(self, settings: ScreeningSettings, run: Run) -> None:
        self.settings = settings
        super().__init__(settings, run)
        if not run.directory.finished:
            shape = outline(settings.patch.shape, settings.patch.resolution)
            self.inputs["shape_sha256"] = digest(shape)
        if self.screens and not run.directory.finished and len(self.train_files) < 2:
            raise InputError("screening needs at least three distinct photos; give more --images")
        if run.directory.finished:
            self.check_same_classes(run.directory.history())

    @property
    def screens(self) -> bool:
        return True

    def check(self, test_photos: int) -> None:
        s = self.settings
        self.rig = Rig(s.camera, s.patch.side, s.patch.conditions)
        if not self.run.directory.finished:
            PatchTrainer.create(
                self.train_key, self.classifier, [0], [PoseRange()], s.camera, s.patch
            )
        if self.screens:
            self.candidates = class_list(self.classifier, s.targets)
            check_trials(len(self.candidates) * s.screening_images)
            if len(self.candidates) < 3 * s.tier_size:
                raise InputError(
                    f"{len(self.candidates)} targets do not fill three tiers of {s.tier_size}; "
                    "give more --targets or a smaller --tier_size"
                )

    def check_same_classes(self, history: dict[str, Any]) -> None:
        """Patches are kept by their class's index, which another model may give to another."""
        for entry in history["ranking"]:
            index, name = entry["index"], entry["name"]
            moved = index >= self.classifier.num_classes
            if not moved and not name.isdecimal() and name != self.classifier.short_name(index):
                with contextlib.suppress(InputError):  # Models may have other words for a class.
                    moved = self.classifier.class_index(name) != index
            if moved:
                raise other_classes(f"class {index} ({name})")

    def patches_work(self, name: str, count: int, steps: int, poses: PoseRange) -> Work:
        s, targets = self.settings, range(min(count, self.classifier.num_classes, _SAMPLED))
        config = s.patch.updated({"steps": steps})
        trainer = PatchTrainer.create(
            self.train_key, self.classifier, targets, [poses], s.camera, config
        )
        return self.sample_work(name, trainer, count / len(targets))

    def training_work(self) -> list[Work]:
        steps = self.settings.screening_steps or self.settings.patch.steps
        return (
            [self.patches_work("Screening", len(self.candidates), steps, PoseRange())]
            if self.screens
            else []
        )

    def evaluation_work(self) -> list[Work]:
        return [forward_work("Ranking", len(self.candidates) * self.set_aside, self.classifier)]

    @property
    def set_aside(self) -> int:
        """How many of the training photos, from the first on, serve for ranking instead."""
        return min(self.settings.screening_images, max(len(self.trained_on) // 3, 1))

    def screen(self) -> Ranking:
        s = self.settings
        fitted = open_photos(self.train_files[self.set_aside :], self.classifier.preprocessing)
        config = s.patch.updated({"steps": s.screening_steps or s.patch.steps})
        train_groups(
            self, "screening", {"screening": PoseRange()}, self.candidates, s.camera, config, fitted
        )
        return self.rank(self.candidates, self.train_files[: self.set_aside])

    def rank(self, candidates: list[int], files: Sequence[Path]) -> Ranking:
        """Tries each candidate's saved patch once on each photo."""
        s, how = self.settings, self.classifier.preprocessing
        judged = open_photos(files, how)
        poses = PoseRange().sample(self.test_key, (len(files), 1), s.camera, s.patch.side, how.size)
        ranking = []
        with progress_bar("ranking", len(files) * len(candidates), "image") as bar:

            def attempt(patches: np.ndarray, targets: list[int]) -> Arrays:
                inputs = (self.classifier, patches, targets, judged, poses, self.rig)
                return run_trials(self.test_key, *inputs, bar.update)._asdict()

            for start in range(0, len(candidates), _SCORED_TOGETHER):
                targets = candidates[start : start + _SCORED_TOGETHER]
                patches = load_patches(self.run.folder, "screening", targets)
                memo = self.run.cache.memo(f"screening-{digest(patches)[:16]}")
                if (
                    self.run.directory.finished
                ):  # The same patches may now meet another model or camera.
                    memo = no_memo
                found = memo(str(start), partial(attempt, patches, targets))
                ranking += [
                    {
                        "index": target,
                        "name": self.classifier.short_name(target),
                        "success": rate(found["predictions"][row] == target),
                        "margin": float(np.nan_to_num(found["margins"][row], nan=-1e9).mean()),
                    }
                    for row, target in enumerate(targets)
                ]
        return sorted(ranking, key=lambda e: (-e["success"]["value"], -e["margin"]))

    def ranking_files(self) -> list[Path]:
        """The photos that were set aside or, if they are gone, others that no patch has seen."""
        s, files = self.settings, self.listing.files
        if set_aside := photo_split.located(files, s.seed, self.trained_on[: self.set_aside]):
            return set_aside
        return list(
            photo_split.held_out(files, s.seed, self.trained_on, s.screening_images).values()
        )

    def train(self) -> None:
        self.save_history(ranking=self.screen())

    def evaluate(self, folder: Path) -> Findings:
        ranking = self.run.directory.history()["ranking"]
        if self.run.directory.finished:
            ranking = self.rank([entry["index"] for entry in ranking], self.ranking_files())
        chosen = tiers(ranking, self.settings.tier_size)
        names = {tier: ", ".join(map(self.classifier.short_name, chosen[tier])) for tier in TIERS}
        flags = " ".join(f"--{tier}={','.join(map(str, chosen[tier]))}" for tier in TIERS)
        rows = [[e["index"], e["name"], e["success"]["value"], e["margin"]] for e in ranking]
        return Findings(
            title=f"Screening {len(ranking):,} target classes",
            metrics={"ranking": ranking, "tiers": chosen},
            summary={f"The {t} tier": names[t] for t in TIERS} | {"For the tables": flags},
            sections={
                "Screening": [*self.gallery({"frontal": "screening"}, chosen), *ranked(ranking)]
            },
            records={"targets": Table(["index", "name", "success", "margin"], rows)},
        )

    def gallery(self, ranges: dict[str, str], chosen: dict[str, list[int]]) -> list[Block]:
        """Figures 7 to 9: each tier's patches, with a row for each labelled range."""
        figures: list[Block] = []
        for tier, targets in chosen.items():
            shown = targets[:_GALLERY]
            rows = [list(load_patches(self.run.folder, name, shown)) for name in ranges.values()]
            titles = [list(map(self.classifier.short_name, shown))]
            png = plots.gallery(rows, titles, list(ranges), inches=1.5)
            figures.append(Figure(f"patches_{tier}", f"Patches of the {tier} tier.", png))
        return figures


def ranked(ranking: Ranking) -> Sequence[Block]:
    rows = [
        [e["index"], e["name"], format_rate(e["success"]), f"{e['margin']:.2f}"] for e in ranking
    ]
    return [
        "Each target's frontal patch was tried once, at a random place, on photos that it was "
        "not trained on. Ties in success go to the larger margin of the target's logit.",
        Table(["Index", "Class", "Success", "Mean margin"], rows),
    ]
