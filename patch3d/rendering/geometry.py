"""A flat square patch before a pinhole camera (pose paper, Eq. 2 and 3).

The camera looks along +z, with x to the right and y down. The patch turns about
its centre by R = Ry(yaw) Rx(pitch) Rz(roll): positive roll is clockwise in the
image, positive pitch turns the bottom edge away, and positive yaw brings the
right edge nearer. Lengths share one arbitrary unit with the patch's side.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.core.settings import Settings, setting
from patch3d.core.warp import Homography, adjugate, compose

DEFAULT_SIDE = 2.0


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Camera(Settings):
    """Pinhole intrinsics: square pixels, with the principal point at the image's centre."""

    fov_deg: float = setting(
        60.0, "The camera's horizontal field of view.", 1, 170, evaluation=True
    )
    aim: str = setting(
        "ahead",
        "Whether the camera looks along +z, or turns to keep the patch in the middle.",
        choices=("ahead", "patch"),
        evaluation=True,
    )
    fill: float | None = setting(
        None,
        "With aim=patch: zoom so that the patch's side spans this share of the image's width.",
        1e-3,
        10,
        evaluation=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fill and (self.aim != "patch" or self.fov_deg != Camera.fov_deg):
            raise InputError(
                "fill follows the patch and sets the zoom; give aim=patch, and no fov_deg"
            )

    def unused(self) -> dict[str, str]:
        return {"fov_deg": "fill sets the zoom"} if self.fill else {}

    def focal_length(self, width: int) -> float:
        """In pixels, for an image `width` pixels wide."""
        return width / 2 / math.tan(math.radians(self.fov_deg) / 2)


@pytree
class Pose:
    """The patch's orientation, and its centre in the camera's frame."""

    yaw_deg: Any = 0.0
    pitch_deg: Any = 0.0
    roll_deg: Any = 0.0
    x: Any = 0.0
    y: Any = 0.0
    z: Any = 7.0


def _frame(pose: Pose) -> Float[Array, "3 3"]:
    """Columns: the patch's two axes and its centre."""
    angles = jnp.deg2rad(jnp.array([pose.yaw_deg, pose.pitch_deg, pose.roll_deg], float))
    (cy, cp, cr), (sy, sp, sr) = jnp.cos(angles), jnp.sin(angles)
    return jnp.array(
        [
            [cy * cr + sy * sp * sr, sy * sp * cr - cy * sr, pose.x],
            [cp * sr, cp * cr, pose.y],
            [cy * sp * sr - sy * cr, sy * sr + cy * sp * cr, pose.z],
        ]
    )


def faces_camera(pose: Pose) -> Bool[Array, ""]:
    """Whether the printed side is in view. An edge-on patch is not."""
    right, down, centre = _frame(pose).T
    return (jnp.cross(right, down) * centre).sum() > 1e-5 * jnp.linalg.norm(centre)


def image_from_patch(pose: Pose, camera: Camera, side: float, shape: tuple[int, ...]) -> Homography:
    """Maps the unit square, (0, 0) at the patch's top left, to pixels; the weight is depth."""
    height, width = shape
    frame, focal = _frame(pose), camera.focal_length(width)
    if camera.fill:
        focal = camera.fill * width * jnp.linalg.norm(frame[:, 2]) / side
    intrinsics = jnp.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    plane_from_patch = jnp.array([[side, 0, -side / 2], [0, side, -side / 2], [0, 0, 1]])
    if camera.aim == "patch":
        frame = compose(_turned_to(frame[:, 2]), frame)
    return compose(intrinsics, compose(frame, plane_from_patch))


def _turned_to(point: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """Rows: the axes of a camera that pans, then tilts, to look at `point`."""
    forward = point / jnp.linalg.norm(point)
    right = jnp.array([point[2], 0, -point[0]]) / jnp.hypot(point[0], point[2])
    return jnp.stack([right, jnp.cross(forward, right), forward])


def patch_from_image(pose: Pose, camera: Camera, side: float, shape: tuple[int, ...]) -> Homography:
    """The inverse of `image_from_patch` up to scale, or zero if the patch faces away."""
    inverse = adjugate(image_from_patch(pose, camera, side, shape))
    return jnp.where(faces_camera(pose), inverse / (side * camera.focal_length(shape[1])) ** 2, 0)


def project_corners(
    pose: Pose, camera: Camera, side: float, shape: tuple[int, ...]
) -> Float[Array, "4 2"]:
    """Pixel (x, y) of each corner, clockwise from the top left; NaN if behind the camera."""
    across, down, origin = image_from_patch(pose, camera, side, shape).T
    points = origin + jnp.stack([0 * across, across, across + down, down])
    return points[:, :2] / jnp.where(points[:, 2:] > 0, points[:, 2:], jnp.nan)


def bounding_box(
    pose: Pose, camera: Camera, side: float, shape: tuple[int, ...]
) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
    """The least and greatest (row, column) of the patch; infinite if it passes the camera."""
    corners = project_corners(pose, camera, side, shape)[:, ::-1]
    bounded = jnp.isfinite(corners).all()
    return jnp.where(bounded, corners.min(0), -jnp.inf), jnp.where(bounded, corners.max(0), jnp.inf)
