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
from patch3d.core.settings import Settings, option
from patch3d.core.warp import Homography, adjugate, compose

DEFAULT_SIDE = 2.0
_EDGE_ON = 1e-5  # A patch is edge-on if the cosine of its angle to the line of sight is below this.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Camera(Settings):
    """Pinhole intrinsics: square pixels, with the principal point at the image's centre."""

    fov_deg: float = option(60.0, "The camera's horizontal field of view, in degrees.", 1, 170)
    aim: str = option(
        "ahead",
        "Whether the camera looks along +z, or turns to keep the patch in the middle.",
        choices=("ahead", "patch"),
    )
    fill: float | None = option(
        None,
        "With aim=patch: zoom so that the patch's side spans this share of the image's width.",
        1e-3,
        10,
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
        """The focal length in pixels, for an image that is `width` pixels wide."""
        return width / 2 / math.tan(math.radians(self.fov_deg) / 2)


@pytree
class Pose:
    """The patch's orientation, and its centre in the camera's frame. Fields may be arrays."""

    yaw_deg: Any = 0.0
    pitch_deg: Any = 0.0
    roll_deg: Any = 0.0
    x: Any = 0.0
    y: Any = 0.0
    z: Any = 7.0

    def __getitem__(self, index: Any) -> "Pose":
        """Indexes a batch of poses, as if it were one array."""
        return jax.tree.map(lambda field: field[index], self)

    __iter__ = None  # JAX clamps indices, so iterating by `__getitem__` would never end.


def _camera_from_plane(pose: Pose) -> Float[Array, "3 3"]:
    """Maps (u, v, 1) in the patch's plane, with the origin at its centre, to the camera's frame.

    That point lies at R (u, v, 0) + centre, so R's third column is never needed. The columns
    here are R's first two, which are the patch's right and down axes, and then the centre.

    They are the unit vectors, turned one step at a time. With s and c for sine and cosine:

                       right                                    down
        start          (1, 0, 0)                                (0, 1, 0)
        after roll     (c_r, s_r, 0)                            (-s_r, c_r, 0)
        after pitch    (c_r, c_p s_r, s_p s_r)                  (-s_r, c_p c_r, s_p c_r)

    Yaw then takes each (x, y, z) to (c_y x + s_y z, y, c_y z - s_y x). The products are written
    out, as an accelerator would multiply matrices at less than float32's precision.
    """
    angles = jnp.deg2rad(jnp.array([pose.yaw_deg, pose.pitch_deg, pose.roll_deg], float))
    cos_yaw, cos_pitch, cos_roll = jnp.cos(angles)
    sin_yaw, sin_pitch, sin_roll = jnp.sin(angles)
    right_x = cos_yaw * cos_roll + sin_yaw * sin_pitch * sin_roll
    down_x = sin_yaw * sin_pitch * cos_roll - cos_yaw * sin_roll
    right_y = cos_pitch * sin_roll
    down_y = cos_pitch * cos_roll
    right_z = cos_yaw * sin_pitch * sin_roll - sin_yaw * cos_roll
    down_z = sin_yaw * sin_roll + cos_yaw * sin_pitch * cos_roll
    return jnp.array(
        [[right_x, down_x, pose.x], [right_y, down_y, pose.y], [right_z, down_z, pose.z]]
    )


def faces_camera(pose: Pose) -> Bool[Array, ""]:
    """Whether the printed side is in view. An edge-on patch is not.

    The normal `right × down` leaves the patch's back, so it must point along the line of sight.
    """
    right, down, centre = _camera_from_plane(pose).T
    return (jnp.cross(right, down) * centre).sum() > _EDGE_ON * jnp.linalg.norm(centre)


def image_from_patch(pose: Pose, camera: Camera, side: Any, shape: tuple[int, ...]) -> Homography:
    """Maps the unit square, with (0, 0) at the patch's top left, to pixels (x, y).

    It is the product of three maps: from the unit square to the patch's plane, from there to the
    camera's frame, and from there to the image. A mapped point's third coordinate is its depth.

    Args:
        pose: One pose.
        camera: Pinhole intrinsics.
        side: The patch's side, in the unit of the pose's position.
        shape: The image's height and width.
    """
    height, width = shape
    camera_from_plane = _camera_from_plane(pose)
    centre = camera_from_plane[:, 2]
    focal: Any = camera.focal_length(width)
    if camera.fill:  # A frontal patch spans focal * side / distance pixels.
        focal = camera.fill * width * jnp.linalg.norm(centre) / side
    image_from_camera = jnp.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    plane_from_patch = jnp.array([[side, 0, -side / 2], [0, side, -side / 2], [0, 0, 1]])
    if camera.aim == "patch":
        camera_from_plane = compose(_turned_to(centre), camera_from_plane)
    return compose(image_from_camera, compose(camera_from_plane, plane_from_patch))


def _turned_to(point: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """The rotation into the frame of a camera that pans, then tilts, to look at `point`.

    Its rows are that camera's axes. Tilting leaves the right axis level, so that axis is the
    level vector at right angles to the line of sight.
    """
    x, _, z = point
    forward = point / jnp.linalg.norm(point)
    right = jnp.array([z, 0, -x]) / jnp.hypot(x, z)
    return jnp.stack([right, jnp.cross(forward, right), forward])


def patch_from_image(pose: Pose, camera: Camera, side: Any, shape: tuple[int, ...]) -> Homography:
    """The inverse of `image_from_patch` up to scale, or zero if the patch faces away.

    The adjugate is the inverse times the determinant. It needs no division, so it stays finite as
    the patch turns edge-on. The constant divisor only keeps its entries within float32's range.
    """
    _, width = shape
    inverse = adjugate(image_from_patch(pose, camera, side, shape))
    return jnp.where(faces_camera(pose), inverse / (side * camera.focal_length(width)) ** 2, 0)


def project_corners(
    pose: Pose, camera: Camera, side: float | Array, shape: tuple[int, ...]
) -> Float[Array, "4 2"]:
    """Finds the patch's corners in an image (pose paper, Eq. 2 and 3).

    Args:
        pose: One pose.
        camera: Pinhole intrinsics.
        side: The patch's side, in the unit of the pose's position.
        shape: The image's height and width.

    Returns:
        Each corner's (x, y) in pixels, clockwise from the patch's top left. A corner behind the
        camera is NaN.
    """
    across, down, origin = image_from_patch(pose, camera, side, shape).T
    points = origin + jnp.stack([0 * across, across, across + down, down])
    depths = points[:, 2:]
    return points[:, :2] / jnp.where(depths > 0, depths, jnp.nan)


def bounding_box(
    pose: Pose, camera: Camera, side: Any, shape: tuple[int, ...]
) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
    """The least and greatest (row, column) of the patch; infinite if it passes the camera."""
    corners = project_corners(pose, camera, side, shape)[:, ::-1]
    bounded = jnp.isfinite(corners).all()
    return jnp.where(bounded, corners.min(0), -jnp.inf), jnp.where(bounded, corners.max(0), jnp.inf)
