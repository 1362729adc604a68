"""The public functions that train patches."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

from jaxtyping import ArrayLike, Float, PRNGKeyArray

from patch3d.core.keywords import lists_settings
from patch3d.data.patch_file import outline
from patch3d.data.photos import check_photos
from patch3d.goals.aim import DEFAULT_GOAL
from patch3d.optimization.config import PatchConfig, PatchKeywords
from patch3d.optimization.trainer import PatchState, PatchTrainer, Surfaces
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.victims.victim import Victim


@lists_settings(PatchConfig())
def optimize_patch(
    key: PRNGKeyArray,
    classifier: Victim | Sequence[Victim],
    images: Float[ArrayLike, "n h w c"] | Any,
    target: int | str | None = None,
    poses: PoseRange = PoseRange(),
    camera: Camera = Camera(),
    *,
    goal: str = DEFAULT_GOAL,
    config: PatchConfig = PatchConfig(),
    **settings: Unpack[PatchKeywords],
) -> PatchState:
    """Finds a patch that meets a goal in expectation over images and poses (pose paper, Eq. 4).

    The patch starts from grey, and is clipped to [0, 1] after every step.

    Args:
        key: The source of every random draw.
        classifier: The model under attack, or several that take images of one size.
        images: Channels last, as floats in [0, 1] or as bytes; or a stream from `load_images`.
        target: The class to imitate, as an index or a name. Leave it out if the goal has none.
        poses: The ranges from which each image's pose is drawn.
        camera: Pinhole intrinsics.
        goal: `imitate` makes the model predict the target. `misclassify` makes it predict anything
            but what it predicts on the image without the patch.
        config: Settings, which the keywords override.

    Returns:
        The final state, whose `patch` is the result: RGB or, if it is not square, RGBA.
    """
    targets = None if target is None else [target]
    state = optimize_patches(
        key, classifier, images, targets, [poses], camera, goal=goal, config=config, **settings
    )
    return dataclasses.replace(state, patch=state.patch[0, 0], losses=state.losses[0, 0])


@lists_settings(PatchConfig())
def optimize_patches(
    key: PRNGKeyArray,
    classifier: Victim | Sequence[Victim],
    images: Float[ArrayLike, "n h w c"] | Any,
    targets: Sequence[int | str] | None = None,
    poses: Sequence[PoseRange] = (PoseRange(),),
    camera: Camera = Camera(),
    surfaces: Surfaces | None = None,
    *,
    goal: str = DEFAULT_GOAL,
    config: PatchConfig = PatchConfig(),
    **settings: Unpack[PatchKeywords],
) -> PatchState:
    """As `optimize_patch` for every range and target, but faster: they share the clean pass.

    Args:
        targets: A class for each patch. Leave it out if the goal has no target.
        poses: A range for each patch of a target.
        surfaces: With these, each patch is a sticker on an object, and the result shows both.

    The other arguments are those of `optimize_patch`.

    Returns:
        The final state, whose `patch[i, j]` is the one for `poses[i]` and `targets[j]`.
    """
    config = config.with_keywords(settings)
    trainer = PatchTrainer.create(
        key,
        [classifier] if isinstance(classifier, Victim) else classifier,
        targets,
        poses,
        camera,
        config,
        goal=goal,
        outline=outline(config.shape, config.resolution),
        surfaces=surfaces,
    )
    return trainer.advance(check_photos(images), trainer.start(), config.steps)
