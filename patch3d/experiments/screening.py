"""Ranking target classes by how well a frontal patch imitates them (pose paper, Section 3.1)."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core import plots
from patch3d.core.batching import Arrays
from patch3d.core.checkpoints import progress_bar
from patch3d.core.classifier import digest
from patch3d.core.errors import InputError
from patch3d.core.estimate import Work
from patch3d.core.files import read_json
from patch3d.core.photos import open_photos
from patch3d.core.report import Block, Figure, Findings, Table
from patch3d.core.runs import Run
from patch3d.core.settings import setting
from patch3d.core.statistics import format_rate, rate
from patch3d.experiments.groups import load_patches, train_groups
from patch3d.experiments.photo_run import PhotoExperiment, TrainingSettings, class_list
from patch3d.optimize import PatchTrainer
from patch3d.patch_config import PatchConfig
from patch3d.poses import PoseRange
from patch3d.render import Rig
from patch3d.trials import check_trials, run_trials

TIERS = ("top", "middle", "bottom")
_SCORED_TOGETHER, _GALLERY, _SAMPLED = 32, 5, 4

Ranking = list[dict[str, Any]]
"""Each target's `index`, `name`, `success` (a rate) and mean `margin`, best first."""


@dataclasses.dataclass(frozen=True)
class ScreeningSettings(TrainingSettings):
    targets: str = setting("all", "The classes to screen, separated by commas, or all.")
    tier_size: int = setting(5, "Targets in each of the three tiers.", 1, 10**4)
    screening_steps: int | None = setting(
        None, "Optimiser steps while screening. Left out, --steps.", 1, 10**7
    )
    screening_images: int = setting(
        64, "The most training photos to set aside for ranking.", 1, 10**6
    )
    patch: PatchConfig = PatchConfig()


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
        if self.screens and not run.finished and len(self.train_files) < 2:
            raise InputError("screening needs at least three distinct photos; give more --images")

    @property
    def screens(self) -> bool:
        return True

    def check(self, test_photos: int) -> None:
        s = self.settings
        self.rig = Rig(s.camera, s.patch.side, s.patch.conditions)
        if not self.run.finished:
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

    def screen(self) -> Ranking:
        s, how, frontal = self.settings, self.classifier.preprocessing, PoseRange()
        count = min(s.screening_images, max(len(self.train_files) // 3, 1))
        judged = open_photos(self.train_files[:count], how)
        fitted = open_photos(self.train_files[count:], how)
        config = s.patch.updated({"steps": s.screening_steps or s.patch.steps})
        train_groups(
            self, "screening", {"screening": frontal}, self.candidates, s.camera, config, fitted
        )
        poses = frontal.sample(self.test_key, (count, 1), s.camera, s.patch.side, how.size)
        ranking = []
        with progress_bar("ranking", count * len(self.candidates), "image") as bar:

            def attempt(patches: np.ndarray, targets: list[int]) -> Arrays:
                inputs = (self.classifier, patches, targets, judged, poses, self.rig)
                return run_trials(self.test_key, *inputs, bar.update)._asdict()

            for start in range(0, len(self.candidates), _SCORED_TOGETHER):
                targets = self.candidates[start : start + _SCORED_TOGETHER]
                patches = load_patches(self.run.folder, "screening", targets)
                found = self.run.memo(f"screening-{digest(patches)[:16]}")(
                    str(start), partial(attempt, patches, targets)
                )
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

    def train(self) -> None:
        self.save_history(ranking=self.screen())

    def evaluate(self, folder: Path) -> Findings:
        ranking = read_json(self.run.folder / "training.json")["ranking"]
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
        "Each target's frontal patch was tried once, at a random place, on photos set aside from "
        "the training ones. Ties in success go to the larger margin of the target's logit.",
        Table(["Index", "Class", "Success", "Mean margin"], rows),
    ]
