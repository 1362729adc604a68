"""What a sign experiment starts from: a standard, and the scenes in which its signs are shown."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.scene_files import load_scenes, scenes_digest
from artifact_design.synthesis.scenes import STYLES, Scenes
from patch3d.core.hashing import digest
from patch3d.core.settings import Settings, setting
from patch3d.runner.run import Run

ORIGINAL = "original"  # The folder in which every run keeps the standard that it began with.


def scenes_setting() -> Any:
    """Declares the field `scenes`."""
    help = "The scenes around the signs: paper, street, or a CSV that lists signs in photos."
    return setting("paper", help, path=True)


@dataclasses.dataclass(frozen=True)
class StandardSettings(Settings):
    """Names a standard, which is a set of signs with one for each class, and its scenes."""

    standard: str = setting(
        "gtsrb7",
        "The set of signs: gtsrb7, plates, a TOML file, or a folder of whole signs' SVGs.",
        path=True,
    )
    scenes: str = scenes_setting()


@dataclasses.dataclass(frozen=True, eq=False)
class StandardInputs:
    """A loaded standard with its scenes.

    Attributes:
        scene_source: The built-in name, file or folder that the scenes came from.
        digests: The digests of both, for the run's record.
    """

    standard: Standard
    scenes: Scenes
    scene_source: str | Path
    digests: dict[str, str]

    @classmethod
    def named_by(cls, settings: StandardSettings) -> Self:
        """Loads those that the settings name, to start or resume a run."""
        return cls._load(settings.standard, settings.scenes)

    @classmethod
    def stored_in(cls, run: Run) -> Self:
        """Loads a finished run's own copies, so that the user's files need no longer exist."""
        return cls._load(run.folder / ORIGINAL, run.folder / ORIGINAL)

    @classmethod
    def _load(cls, standard_source: str | Path, scene_source: str | Path) -> Self:
        standard = load_standard(standard_source)
        scenes = load_scenes(scene_source, standard)
        digests = {
            "standard_sha256": standard.sha256,
            "scenes_sha256": scenes_digest(scene_source, standard),
        }
        return cls(standard, scenes, scene_source, digests)

    @property
    def image_size(self) -> tuple[int, int]:
        """The height and width of the synthetic images, in pixels."""
        height, width = self.scenes.backgrounds.shape[2:4]
        return height, width

    def digests_in_format_1(self, run: Run) -> dict[str, str]:
        """Returns `digests` as a run of format 1 recorded them: it hashed the scenes' pixels.

        Built-in scenes need no check, as a setting names them.
        """
        record = run.directory.record()
        if self.scene_source in STYLES and self.scene_source == record["settings"]["scenes"]:
            return self.digests | {"scenes_sha256": record["inputs"]["scenes_sha256"]}
        return self.digests | {"scenes_sha256": digest(self.scenes)}
