"""Writing the user study as a static web page (design paper, Section 6.5)."""

import base64
import dataclasses
from pathlib import Path

import jax
import numpy as np

from artifact_design.scene_files import load_scenes
from artifact_design.standard import Standard
from artifact_design.standard_file import load_standard
from artifact_design.synthesis import Synthesizer, render_split
from patch3d.core import plots
from patch3d.core.classifier import digest, plain_name
from patch3d.core.errors import InputError
from patch3d.core.experiment import Experiment, ExperimentSettings
from patch3d.core.files import write_text
from patch3d.core.images import encode_png
from patch3d.core.report import Figure, Findings, fill_template
from patch3d.core.runs import Run
from patch3d.core.settings import setting

_MAX_CONDITIONS = 20
_DRAWN_FROM = 60


@dataclasses.dataclass(frozen=True)
class QuestionnaireSettings(ExperimentSettings):
    conditions: str | None = setting(
        None, "Named standards, as in original=gtsrb7,digital=runs/s/optimized."
    )
    scenes: str = setting("paper", "paper, street, or a CSV that lists signs in photos.", path=True)
    questions_per_class: int = setting(2, "The paper asks two.", 1, 20)


def _conditions(text: str | None) -> dict[str, Standard]:
    pairs = [[part.strip() for part in word.split("=", 1)] for word in (text or "").split(",")]
    names = {plain_name(pair[0]) for pair in pairs if len(pair) == 2 and all(pair)}
    if not 2 <= len(names) == len(pairs) <= _MAX_CONDITIONS:
        raise InputError(
            f"conditions is {text!r}; give 2 to {_MAX_CONDITIONS} standards under different names, "
            "as in --conditions=original=gtsrb7,digital=runs/s/optimized"
        )
    standards = {name: load_standard(source) for name, source in pairs}
    if len({(s.class_names, tuple(s.shapes)) for s in standards.values()}) > 1:
        raise InputError("the standards differ in classes or shapes; give designs of one standard")
    return standards


class QuestionnaireExperiment(Experiment):
    name = "questionnaire"
    defaults = QuestionnaireSettings()
    trains = False

    def __init__(self, settings: QuestionnaireSettings, run: Run) -> None:
        self.settings, self.standards = settings, _conditions(settings.conditions)
        self.scenes = load_scenes(settings.scenes, next(iter(self.standards.values())))
        self.inputs = {
            "standards_sha256": digest(
                (np.array([s.sha256 for s in self.standards.values()]), self.scenes)
            )
        }

    def evaluate(self, folder: Path) -> Findings:
        s, names = self.settings, next(iter(self.standards.values())).class_names
        # One key and one choice of rows give every condition the same scenes and augmentations.
        rng, count = np.random.default_rng(s.seed), len(names)
        rows = [
            label + count * int(turn)
            for label in range(count)
            for turn in rng.choice(_DRAWN_FROM, s.questions_per_class, replace=False)
        ]
        conditions, sections = [], {}
        for number, (name, standard) in enumerate(self.standards.items()):
            synthesizer = Synthesizer.create(standard, self.scenes)
            test = render_split(jax.random.key(s.seed), synthesizer, "test", count * _DRAWN_FROM)
            legend = list(standard.artwork())
            images = list(test.images[rows])
            labels = test.labels[rows].tolist()
            conditions.append(
                {
                    "name": name,
                    "legend": list(map(_link, legend)),
                    "images": list(map(_link, images)),
                }
            )
            png = plots.gallery(
                [
                    legend[:10],
                    *(
                        images[i :: s.questions_per_class][:10]
                        for i in range(s.questions_per_class)
                    ),
                ],
                [names[:10]],
            )
            sections[f"Condition {name}"] = [
                Figure(
                    f"condition_{number}", "The legend and the questions (Figures 9 and 10).", png
                )
            ]
        study = {"classes": names, "labels": labels, "conditions": conditions}
        folder.mkdir(parents=True, exist_ok=True)
        page = fill_template("artifact_design.experiments", "questionnaire.html.jinja", study=study)
        write_text(folder / "questionnaire.html", page)
        return Findings(
            title="A questionnaire on how well people read the signs",
            metrics={"conditions": list(self.standards), "questions": len(rows)},
            summary={"The page": str(folder / "questionnaire.html"), "Questions": str(len(rows))},
            sections=sections,
            records={},
        )


def _link(image: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()
