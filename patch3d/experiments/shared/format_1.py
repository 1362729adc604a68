"""The digests that runs of format 1 recorded of a model and its photos, for resuming them."""

from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.hashing import digest
from patch3d.core.settings import CODE
from patch3d.data.files import file_digest
from patch3d.data.photos import PhotoStream
from patch3d.models.identity import released_digest
from patch3d.models.loading import locate_model
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing


def model_inputs(run: Run, source: str, classifier: Classifier) -> dict[str, str]:
    """`model_sha256` and `preprocessing`.

    The digest was of weights that the device had computed, so another processor may not repeat
    it. It is not needed where the model is known to be the one that the run began with.
    """
    is_known = _is_unchanged(run, source)
    sha256 = (
        run.directory.record()["inputs"]["model_sha256"]
        if is_known
        else released_digest(classifier)
    )
    return {"model_sha256": sha256, "preprocessing": _text(classifier.preprocessing)}


def _is_unchanged(run: Run, source: str) -> bool:
    """Whether the model is the run's name on the hub, or its file, untouched since it began."""
    if source != run.directory.record()["settings"]["model"] or source.startswith(CODE):
        return False
    if not Path(source).exists():
        return True
    # The time of a file's last change of status is also that of any copy or move onto its path.
    return locate_model(source).stat().st_ctime < (run.folder / "run.json").stat().st_mtime


def images_digest(images: Any, labels: np.ndarray) -> str:
    """Of the pixels or, for a stream, of its files."""
    if isinstance(images, PhotoStream):
        images = np.array([_text(images.preprocessing), *map(file_digest, images.files)])
    return digest((images, labels))


def _text(preprocessing: Preprocessing) -> str:
    return (
        f"Preprocessing(size={preprocessing.size}, crop_fraction={preprocessing.crop_fraction}, "
        f"interpolation={preprocessing.interpolation!r}, crop_mode={preprocessing.crop_mode!r})"
    )
