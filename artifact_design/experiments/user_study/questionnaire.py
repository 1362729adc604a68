"""Writing the user study as a static web page (design paper, Section 6.5)."""

import base64
import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from artifact_design.experiments.shared.standard_inputs import scenes_setting
from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.scene_files import load_scenes, scenes_digest
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.core.errors import InputError
from patch3d.core.names import plain_name
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, setting
from patch3d.data.files import write_text
from patch3d.data.images import encode_png
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, fill_template
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run

_MAX_CONDITIONS = 20
_DRAWN_FROM = 60  # The questions on a class are drawn from so many of its first test images.


@dataclasses.dataclass(frozen=True)
class QuestionnaireSettings(Settings):
    seed: int = seed_setting()
    conditions: Names | None = setting(
        None, "The standards to compare, each with a name: original=gtsrb7,new=runs/s/optimized."
    )
    scenes: str = scenes_setting()
    questions_per_class: int = setting(
        2, "The questions about each class. The paper asks two.", 1, 20
    )


def _conditions(entries: Sequence[str]) -> dict[str, Standard]:
    """Loads the standard of each condition, from entries such as `original=gtsrb7`."""
    pairs = [[part.strip() for part in entry.split("=", 1)] for entry in entries]
    names = {plain_name(pair[0]) for pair in pairs if len(pair) == 2 and all(pair)}
    if not 2 <= len(names) == len(pairs) <= _MAX_CONDITIONS:
        raise InputError(
            f"conditions is {','.join(entries)!r}; give 2 to {_MAX_CONDITIONS} standards under "
            "different names, as in --conditions=original=gtsrb7,digital=runs/s/optimized"
        )
    standards = {name: load_standard(source) for name, source in pairs}
    layouts = {(standard.class_names, tuple(standard.shapes)) for standard in standards.values()}
    if len(layouts) > 1:
        raise InputError("the standards differ in classes or shapes; give designs of one standard")
    return standards


class QuestionnaireExperiment(Experiment):
    name = "questionnaire"
    defaults = QuestionnaireSettings()
    trains = False

    def __init__(self, settings: QuestionnaireSettings, run: Run) -> None:
        self.settings = settings
        self.standards = _conditions(settings.conditions or ())
        first = next(iter(self.standards.values()))
        self.class_names = first.class_names
        self.scenes = load_scenes(settings.scenes, first)
        self.rows = _question_rows(settings, len(self.class_names))
        self.digest = self._study_digest(scenes_digest(settings.scenes, first))
        self.inputs = {}  # An interrupted run keeps nothing that would have to match.

    def _study_digest(self, scenes_sha256: str) -> str:
        """Names the study by what its pictures are made from, so alike on every processor."""
        ingredients = {
            "conditions": [(name, standard.sha256) for name, standard in self.standards.items()],
            "classes": self.class_names,
            "scenes": scenes_sha256,
            "seed": self.settings.seed,
            "rows": self.rows,
        }
        sha256 = hashlib.sha256(json.dumps(ingredients).encode()).hexdigest()
        return f"study-{sha256[:16]}"  # The prefix keeps a spreadsheet from reading a number.

    def evaluate(self, folder: Path) -> Findings:
        conditions = []
        sections = {}
        for number, (name, standard) in enumerate(self.standards.items()):
            # One key and one choice of rows give every condition the same scenes and augmentations.
            test = render_split(
                jax.random.key(self.settings.seed),
                Synthesizer.create(standard, self.scenes),
                "test",
                len(self.class_names) * _DRAWN_FROM,
            )
            legend = list(standard.artwork())
            images = list(test.images[self.rows])
            labels = test.labels[self.rows].tolist()
            conditions.append(
                {
                    "name": name,
                    "legend": list(map(_link, legend)),
                    "images": list(map(_link, images)),
                }
            )
            sections[f"Condition {name}"] = [self._gallery(f"condition_{number}", legend, images)]
        study = {
            "digest": self.digest,
            "classes": self.class_names,
            "labels": labels,
            "conditions": conditions,
        }
        folder.mkdir(parents=True, exist_ok=True)
        page = fill_template(
            "artifact_design.experiments.user_study", "questionnaire.html.jinja", study=study
        )
        write_text(folder / "questionnaire.html", page)
        return Findings(
            title="A questionnaire on how well people read the signs",
            metrics={
                "study": self.digest,
                "conditions": list(self.standards),
                "questions": len(self.rows),
            },
            summary={
                "The page": str(folder / "questionnaire.html"),
                "Questions": str(len(self.rows)),
                "Digest": self.digest,
            },
            sections=sections,
            records={},
        )

    def _gallery(self, name: str, legend: list[np.ndarray], images: list[np.ndarray]) -> Figure:
        """The first ten classes in columns, each with its questions under its sign."""
        per_class = self.settings.questions_per_class
        questions = [images[turn::per_class][:10] for turn in range(per_class)]
        png = plots.gallery([legend[:10], *questions], [self.class_names[:10]])
        return Figure(name, "The legend and the questions (Figures 9 and 10).", png)


def _question_rows(settings: QuestionnaireSettings, class_count: int) -> list[int]:
    """The test images to ask about, class by class. Image `i` shows class `i % class_count`."""
    rng = np.random.default_rng(settings.seed)
    return [
        label + class_count * int(turn)
        for label in range(class_count)
        for turn in rng.choice(_DRAWN_FROM, settings.questions_per_class, replace=False)
    ]


def _link(image: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()
