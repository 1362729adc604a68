"""Sort target classes into three tiers, by how well a frontal patch imitates them."""

import dataclasses
from pathlib import Path
from typing import Self

from patch3d.core.settings import Settings, setting
from patch3d.experiments.shared.patch_bank import PatchBank
from patch3d.experiments.shared.photo_inputs import (
    PhotoInputs,
    Source,
    SourceSettings,
    train_images_setting,
)
from patch3d.experiments.shared.ranking import (
    RANGE_NAME,
    TIERS,
    RankingSettings,
    Screening,
    check_same_classes,
    ranking_blocks,
    tiers,
)
from patch3d.optimization.config import PatchConfig
from patch3d.rendering.geometry import Camera
from patch3d.reporting.report import Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class ScreeningSettings(Settings):
    source: SourceSettings = SourceSettings()
    test_images: int = setting(
        320, "The most photos to leave untouched, for the tables to test on.", 1, 10**6
    )
    train_images: int = train_images_setting()
    camera: Camera = Camera()
    ranking: RankingSettings = RankingSettings()
    patch: PatchConfig = PatchConfig()

    def unused(self) -> dict[str, str]:
        return {"steps": "screening_steps replaces it"} if self.ranking.screening_steps else {}


@dataclasses.dataclass(eq=False)
class ScreeningExperiment(Experiment):
    """With `ranks_again`, it ranks the saved patches anew, for the model that is now named."""

    name = "screening"
    defaults = ScreeningSettings()

    run: Run
    photos: PhotoInputs
    screening: Screening
    inputs: dict[str, str]
    ranks_again: bool = False

    @classmethod
    def for_training(cls, settings: ScreeningSettings, run: Run) -> Self:
        bank = PatchBank(run, Source(settings.source), settings.camera, settings.patch)
        training_inputs = bank.training_inputs()
        screening = Screening(settings.ranking, bank)
        photos = PhotoInputs.split(bank.source, settings.train_images, settings.test_images)
        screening.check_photos(photos)
        return cls(run, photos, screening, photos.digests | training_inputs)

    @classmethod
    def for_evaluation(cls, settings: ScreeningSettings, run: Run) -> Self:
        bank = PatchBank(run, Source(settings.source), settings.camera, settings.patch)
        screening = Screening(settings.ranking, bank)
        history = run.directory.history()
        check_same_classes(history["ranking"], bank.source.classifier)
        photos = PhotoInputs.held_out(bank.source, history["photos"], settings.test_images)
        return cls(run, photos, screening, photos.digests, ranks_again=True)

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.photos.model_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        return [self.screening.training_work(self.photos)]

    def evaluation_work(self) -> list[Work]:
        return [self.screening.ranking_work(self.photos)]

    def train(self) -> None:
        self.photos.save_history(self.run, ranking=self.screening.screen(self.photos))

    def evaluate(self, folder: Path) -> Findings:
        ranking = self.run.directory.history()["ranking"]
        if self.ranks_again:
            ranking = self.screening.rank_again(ranking, self.photos)
        chosen = tiers(ranking, self.screening.settings.tier_size)
        name_of = self.photos.source.classifier.short_name
        summary = {f"The {tier} tier": ", ".join(map(name_of, chosen[tier])) for tier in TIERS}
        flags = [f"--{tier}={','.join(map(str, chosen[tier]))}" for tier in TIERS]
        gallery = self.screening.bank.gallery({"frontal": RANGE_NAME}, chosen)
        rows = [
            [entry["index"], entry["name"], entry["success"]["value"], entry["margin"]]
            for entry in ranking
        ]
        return Findings(
            title=f"Screening {len(ranking):,} target classes",
            metrics={"ranking": ranking, "tiers": chosen},
            summary=summary | {"For the tables": " ".join(flags)},
            sections={"Screening": [*gallery, *ranking_blocks(ranking)]},
            records={"targets": Table(["index", "name", "success", "margin"], rows)},
        )
