"""Tiers of targets, trained over ever wider ranges and swept (pose paper, Sections 3.2-3.5)."""

import dataclasses
from pathlib import Path
from typing import Self

from patch3d.core.names import listed
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, option, setting
from patch3d.evaluation.trials import check_trials
from patch3d.experiments.reports import tables_report
from patch3d.experiments.shared.paper_studies import RANGE_CHOICES, STUDIES, Study, range_name
from patch3d.experiments.shared.patch_bank import PatchBank
from patch3d.experiments.shared.photo_inputs import (
    PhotoInputs,
    Source,
    SourceSettings,
    class_list,
    test_images_setting,
    train_images_setting,
)
from patch3d.experiments.shared.ranking import (
    TIERS,
    Ranking,
    RankingSettings,
    Screening,
    check_same_classes,
    other_classes,
    ranking_blocks,
    tiers,
)
from patch3d.experiments.shared.study_sweeps import StudySweeps
from patch3d.optimization.config import PatchConfig
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.reporting.report import Block, Findings, Table
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class TablesSettings(Settings):
    source: SourceSettings = SourceSettings()
    test_images: int = test_images_setting()
    train_images: int = train_images_setting()
    camera: Camera = Camera()
    ranking: RankingSettings = RankingSettings()
    patch: PatchConfig = PatchConfig()
    studies: Names = setting(
        ("yaw", "roll", "loom"), f"The studies to run, separated by commas: {', '.join(STUDIES)}."
    )
    ranges: str = setting("all", "Which of each study's training ranges.", choices=RANGE_CHOICES)
    top: Names | None = setting(
        None, "The top tier's targets. With any tier given, none is screened."
    )
    middle: Names | None = setting(None, "The middle tier's targets.")
    bottom: Names | None = setting(None, "The bottom tier's targets.")
    sweep_points: int | None = option(
        None, "Points on each swept axis. Left out, the paper's.", 2, 10**4
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chosen_studies()  # Refuses an unknown one.

    def unused(self) -> dict[str, str]:
        reason = "it is for screening, which given tiers skip"
        return dict.fromkeys(self.ranking.declared(), reason) if self.given_tiers else {}

    @property
    def given_tiers(self) -> dict[str, Names]:
        return {tier: getattr(self, tier) for tier in TIERS if getattr(self, tier)}

    def chosen_studies(self) -> dict[str, Study]:
        return {name: STUDIES[name] for name in listed(self.studies, STUDIES, "study")}

    def named_ranges(self) -> dict[str, PoseRange]:
        """Every training range of the studies, by its folder's name."""
        return {
            range_name(trained): trained
            for study in self.chosen_studies().values()
            for trained in study.ranges(self.ranges)
        }


class _Targets:
    """Where the tiers come from: they are `given`, or else `screening` finds them."""

    def __init__(self, settings: TablesSettings, bank: PatchBank) -> None:
        classifier = bank.source.classifier
        given = settings.given_tiers
        self.given = {tier: class_list(classifier, names) for tier, names in given.items()}
        self.screening = None if given else Screening(settings.ranking, bank)
        self.count = len(TIERS) * settings.ranking.tier_size
        if given:
            every_name = [name for names in given.values() for name in names]
            self.count = len(class_list(classifier, every_name))
        self.trials_per_photo = 0
        for study in settings.chosen_studies().values():
            patches = self.count * len(study.ranges(settings.ranges))
            trials = patches * study.grid(settings.sweep_points).size
            check_trials(bank.source.test_count(settings.test_images) * trials)
            self.trials_per_photo += trials


@dataclasses.dataclass(eq=False)
class TablesExperiment(Experiment):
    """`ranking_applies` is false if the model or the camera is no longer the screening's."""

    name = "tables"
    defaults = TablesSettings()

    settings: TablesSettings
    bank: PatchBank
    targets: _Targets
    photos: PhotoInputs
    inputs: dict[str, str]
    ranking_applies: bool = True

    @classmethod
    def for_training(cls, settings: TablesSettings, run: Run) -> Self:
        bank = PatchBank(run, Source(settings.source), settings.camera, settings.patch)
        training_inputs = bank.training_inputs()
        targets = _Targets(settings, bank)
        photos = PhotoInputs.split(bank.source, settings.train_images, settings.test_images)
        if targets.screening:
            targets.screening.check_photos(photos)
        return cls(settings, bank, targets, photos, photos.digests | training_inputs)

    @classmethod
    def for_evaluation(cls, settings: TablesSettings, run: Run) -> Self:
        bank = PatchBank(run, Source(settings.source), settings.camera, settings.patch)
        targets = _Targets(settings, bank)
        history = run.directory.history()
        check_same_classes(history["ranking"], bank.source.classifier)
        if targets.given and targets.given != history["tiers"]:
            raise other_classes(f"the classes {history['tiers']}")
        photos = PhotoInputs.held_out(bank.source, history["photos"], settings.test_images)
        saved = cls.defaults.updated(run.directory.record()["settings"])
        sweep_sizes = {"sweep_points": saved.sweep_points, "test_images": saved.test_images}
        ranking_applies = settings.updated(sweep_sizes) == saved
        return cls(settings, bank, targets, photos, photos.digests, ranking_applies)

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.photos.model_in_format_1(self.bank.run)

    def training_work(self) -> list[Work]:
        ranges = list(self.settings.named_ranges().values())
        training = self.bank.work(
            "Training", self.photos, self.targets.count * len(ranges), ranges[-1]
        )
        screening = self.targets.screening
        return [screening.training_work(self.photos), training] if screening else [training]

    def evaluation_work(self) -> list[Work]:
        trials = self.targets.trials_per_photo * len(self.photos.test_files)
        return [forward_work("Sweeps", trials, self.bank.source.classifier)]

    def train(self) -> None:
        screening = self.targets.screening
        ranking = screening.screen(self.photos) if screening else []
        chosen = self.targets.given or tiers(ranking, self.settings.ranking.tier_size)
        targets = [target for tier in chosen.values() for target in tier]
        self.bank.train("patches", self.settings.named_ranges(), targets, self.photos.train_photos)
        self.photos.save_history(self.bank.run, ranking=ranking, tiers=chosen)

    def evaluate(self, folder: Path) -> Findings:
        settings = self.settings
        history = self.bank.run.directory.history()
        chosen: dict[str, list[int]] = history["tiers"]
        targets = [target for tier in chosen.values() for target in tier]
        sweeper = StudySweeps(self.bank, self.photos, targets, self._fingerprint())
        without_patch = sweeper.without_patch()
        metrics = {}
        records = {}
        predictions = []
        summary: dict[str, str] = {}
        sections: dict[str, list[Block]] = {}
        for name, study in settings.chosen_studies().items():
            grid = study.grid(settings.sweep_points)
            sweeps = sweeper.sweep(name, grid, study.ranges(settings.ranges))
            cells = tables_report.cells(study, sweeps, chosen, without_patch, self.photos.labels)
            heading = f"{name.replace('_', ' and ').capitalize()}: {study.source}"
            metrics[name] = tables_report.metrics(study, cells)
            summary |= tables_report.summary(name, study, cells)
            sections[heading] = tables_report.blocks(name, study, cells)
            records[name] = tables_report.records(study, sweeps, self.photos.test_files)
            predictions += [sweep.predictions for sweep in sweeps.values()]
        sections["The patches: Figures 7 to 9"] = self._patch_blocks(chosen)
        if history["ranking"]:
            sections["Screening, during training"] = self._screening_blocks(history["ranking"])
        samples = settings.patch.steps * settings.patch.batch_size
        summary |= {"Training samples of a patch": f"{samples:,}", "Photos": self.photos.counts}
        return Findings(
            title="Patches under 3D pose, beside the paper's figures",
            metrics={"tiers": chosen, "studies": metrics},
            summary=summary,
            sections=sections,
            records=records,
            warnings=self.photos.warnings(predictions),
        )

    def _fingerprint(self) -> str:
        """Paths are left out, as the files may have moved. `inputs` stands for their contents."""
        declared = self.settings.declared().values()
        return repr((self.inputs, [entry.value for entry in declared if not entry.rule.path]))

    def _patch_blocks(self, chosen: dict[str, list[int]]) -> list[Block]:
        name_of = self.bank.source.classifier.short_name
        names = [(tier, ", ".join(map(name_of, targets))) for tier, targets in chosen.items()]
        shown = {} if self.settings.ranges == "widest" else {"frontal": range_name(PoseRange())}
        for name, study in self.settings.chosen_studies().items():
            (widest,) = study.ranges("widest")
            shown[f"{name}\n{study.label(widest)}"] = range_name(widest)
        return [Table(["Tier", "Targets"], names), *self.bank.gallery(shown, chosen)]

    def _screening_blocks(self, ranking: Ranking) -> list[Block]:
        """The ranking that chose the tiers. It is no result of any other model or conditions."""
        model = self.bank.run.directory.record()["settings"]["model"]
        origin = f"The tiers were chosen when the patches were trained, against {model}."
        if not self.ranking_applies:
            return [f"{origin} That ranking is in the run's training.json."]
        return [origin, *ranking_blocks(ranking)]
