"""Tiers of targets, trained over ever wider ranges and swept (pose paper, Sections 3.2-3.5)."""

import dataclasses
import math
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from patch3d.core.hashing import digest
from patch3d.core.names import listed
from patch3d.core.settings import setting
from patch3d.evaluation.sweep import Sweep, grid_poses
from patch3d.evaluation.trials import check_trials, predict_without_patch, run_trials
from patch3d.experiments.reports import tables_report
from patch3d.experiments.screening import (
    TIERS,
    Ranking,
    ScreeningExperiment,
    ScreeningSettings,
    other_classes,
    ranked,
    tiers,
)
from patch3d.experiments.shared.paper_studies import RANGE_CHOICES, STUDIES, Study, range_name
from patch3d.experiments.shared.patch_bank import load_patches, train_groups
from patch3d.experiments.shared.photo_inputs import class_list
from patch3d.rendering.poses import PoseRange
from patch3d.reporting.report import Block, Findings, Table
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.progress import progress_bar

_PHOTOS_PER_STEP = 64  # An interrupted sweep resumes after the last whole step.


@dataclasses.dataclass(frozen=True)
class TablesSettings(ScreeningSettings):
    test_images: int = setting(320, "The most photos to test on.", 1, 10**6, evaluation=True)
    studies: str = setting("yaw,roll,loom", f"Any of {', '.join(STUDIES)}, separated by commas.")
    ranges: str = setting("all", "Which of each study's training ranges.", choices=RANGE_CHOICES)
    top: str | None = setting(
        None, "The top tier's targets. With any tier given, none is screened."
    )
    middle: str | None = setting(None, "The middle tier's targets.")
    bottom: str | None = setting(None, "The bottom tier's targets.")
    sweep_points: int | None = setting(
        None, "Points on each swept axis. Left out, the paper's.", 2, 10**4, evaluation=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        listed(self.studies, STUDIES, "study")

    def unused(self) -> dict[str, str]:
        screening = ("targets", "tier_size", "screening_steps", "screening_images")
        reason = "it is for screening, which given tiers skip"
        return dict.fromkeys(screening, reason) if self.given else {}

    @property
    def given(self) -> dict[str, str]:
        return {tier: getattr(self, tier) for tier in TIERS if getattr(self, tier)}

    @property
    def study_names(self) -> list[str]:
        return listed(self.studies, STUDIES, "study")


class TablesExperiment(ScreeningExperiment):
    name = "tables"
    defaults = TablesSettings()
    settings: TablesSettings

    @property
    def screens(self) -> bool:
        return not self.settings.given

    def check(self, test_photos: int) -> None:
        super().check(test_photos)
        s = self.settings
        self.given = {tier: class_list(self.classifier, text) for tier, text in s.given.items()}
        count = (
            len(class_list(self.classifier, ",".join(s.given.values())))
            if s.given
            else 3 * s.tier_size
        )
        self.target_count, studies = count, [STUDIES[name] for name in s.study_names]
        self.ranges = {range_name(r): r for study in studies for r in study.ranges(s.ranges)}
        poses = [
            math.prod(study.grid(s.sweep_points).shape) * len(study.ranges(s.ranges))
            for study in studies
        ]
        self.trials = sum(check_trials(test_photos * count * each) for each in poses) / test_photos

    def check_same_classes(self, history: dict[str, Any]) -> None:
        super().check_same_classes(history)
        if self.given and self.given != history["tiers"]:
            raise other_classes(f"the classes {history['tiers']}")

    def training_work(self) -> list[Work]:
        count, widest = self.target_count * len(self.ranges), list(self.ranges.values())[-1]
        return [
            *super().training_work(),
            self.patches_work("Training", count, self.settings.patch.steps, widest),
        ]

    def evaluation_work(self) -> list[Work]:
        return [forward_work("Sweeps", self.trials * len(self.test_files), self.classifier)]

    def train(self) -> None:
        s = self.settings
        ranking = self.screen() if self.screens else []
        chosen = self.given or tiers(ranking, s.tier_size)
        targets = [target for tier in chosen.values() for target in tier]
        train_groups(self, "patches", self.ranges, targets, s.camera, s.patch)
        self.save_history(ranking=ranking, tiers=chosen)

    def evaluate(self, folder: Path) -> Findings:
        s, history = self.settings, self.run.directory.history()
        chosen: dict[str, list[int]] = history["tiers"]
        targets = [target for tier in chosen.values() for target in tier]
        without = np.concatenate(
            [
                predict_without_patch(key, self.classifier, self.test_photos[rows], self.rig)
                for key, rows in self._steps()
            ]
        )
        metrics, records, found = {}, {}, []
        summary: dict[str, str] = {}
        sections: dict[str, list[Block]] = {}
        for name in s.study_names:
            study = STUDIES[name]
            sweeps = self._sweep(name, study, study.ranges(s.ranges), targets)
            cells = tables_report.cells(study, sweeps, chosen, without, self.labels)
            metrics[name] = tables_report.metrics(study, cells)
            summary |= tables_report.summary(name, study, cells)
            sections[f"{name.replace('_', ' and ').capitalize()}: {study.source}"] = (
                tables_report.blocks(name, study, cells)
            )
            records[name] = tables_report.records(study, sweeps, self.test_files)
            found += [sweep.predictions for sweep in sweeps.values()]
        names = {t: ", ".join(map(self.classifier.short_name, chosen[t])) for t in chosen}
        shown = {} if s.ranges == "widest" else {"frontal": range_name(PoseRange())}
        for name in s.study_names:
            (widest,) = STUDIES[name].ranges("widest")
            shown[f"{name}\n{STUDIES[name].label(widest)}"] = range_name(widest)
        sections["The patches: Figures 7 to 9"] = [
            Table(["Tier", "Targets"], list(names.items())),
            *self.gallery(shown, chosen),
        ]
        if history["ranking"]:
            sections["Screening, during training"] = self._screening(history["ranking"])
        samples = s.patch.steps * s.patch.batch_size
        return Findings(
            title="Patches under 3D pose, beside the paper's figures",
            metrics={"tiers": chosen, "studies": metrics},
            summary=summary
            | {"Training samples of a patch": f"{samples:,}", "Photos": self.counts},
            sections=sections,
            records=records,
            warnings=self.warnings(found),
        )

    def _screening(self, ranking: Ranking) -> list[Block]:
        """The ranking that chose the tiers. It is no result of any other model or conditions."""
        saved = self.defaults.updated(self.run.directory.record()["settings"])
        origin = f"The tiers were chosen when the patches were trained, against {saved.model}."
        of_sweeps = {"sweep_points": saved.sweep_points, "test_images": saved.test_images}
        if self.run.directory.finished and self.settings.updated(of_sweeps) != saved:
            return [f"{origin} That ranking is in the run's training.json."]
        return [origin, *ranked(ranking)]

    def _steps(self) -> list[tuple[PRNGKeyArray, np.ndarray]]:
        """The test photos in parts, each with the key that draws its light, blur and noise."""
        count = len(self.test_photos)
        parts = np.array_split(np.arange(count), math.ceil(count / _PHOTOS_PER_STEP))
        return [(jax.random.fold_in(self.test_key, i), rows) for i, rows in enumerate(parts)]

    def _sweep(
        self, name: str, study: Study, ranges: list[PoseRange], targets: list[int]
    ) -> dict[tuple[PoseRange, int], Sweep]:
        """Every patch of a study, from its 8-bit file, in one pass over the photos."""
        grid, photos, rig = study.grid(self.settings.sweep_points), self.test_photos, self.rig
        patches = np.concatenate(
            [load_patches(self.run.folder, range_name(r), targets) for r in ranges]
        )
        poses = grid_poses(
            self.test_key, grid, len(photos), rig.camera, rig.side, photos.shape[1:3]
        )
        # The files may have moved, and `inputs` stands for their contents.
        values = [each.value for each in self.settings.declared().values() if not each.rule.path]
        memo = self.run.cache.memo(digest((patches, np.array(repr((self.inputs, values)))))[:16])
        with progress_bar(f"{name} sweep", poses.z.size * len(patches), "image") as bar:

            def step(number: int, key: PRNGKeyArray, rows: np.ndarray) -> np.ndarray:
                own = jax.tree.map(lambda f: f[rows], poses)
                inputs = (self.classifier, patches, targets * len(ranges), photos[rows], own, rig)
                return memo(
                    f"{name}-{number}", lambda: run_trials(key, *inputs, bar.update)._asdict()
                )["predictions"]

            steps = {
                f"sweep_{name}_{i}": partial(step, i, *part) for i, part in enumerate(self._steps())
            }
            self.run.jobs.fill_cache(steps)
            predictions = np.concatenate([step() for step in steps.values()], 1)
        pairs = [(trained, target) for trained in ranges for target in targets]
        return {
            pair: Sweep(grid, pair[1], own.reshape(len(photos), *grid.shape))
            for pair, own in zip(pairs, predictions, strict=True)
        }
