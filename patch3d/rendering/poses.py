"""Sets of poses: ranges to draw from, and grids to sweep."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from patch3d.core.errors import InputError
from patch3d.core.settings import Range, Settings, setting
from patch3d.rendering.geometry import Camera, Pose
from patch3d.rendering.render import Rig, Window, patch_extents, round_window

AXES = tuple(field.name for field in dataclasses.fields(Pose))
MAX_GRID_POSES = 1_000_000
_ANYWHERE = "Left out, the patch is placed at random inside the frame."


def _placed(
    values: dict[str, Any],
    place: Float[Array, "*n 2"],
    camera: Camera,
    side: float,
    shape: tuple[int, ...],
) -> Pose:
    """Fills in x and y where None: `place` in [-1, 1] spans where a frontal patch fits."""
    for axis, (name, pixels) in enumerate([("x", shape[1]), ("y", shape[0])]):
        if values[name] is None:
            room = values["z"] * pixels / 2 / camera.focal_length(shape[1]) - side / 2
            values = values | {name: place[..., axis] * jnp.maximum(room, 0)}
    return Pose(**{name: jnp.broadcast_to(values[name], place.shape[:-1]) for name in AXES})


@dataclasses.dataclass(frozen=True)
class PoseRange(Settings):
    """A uniform distribution over poses. Each axis is (low, high), or one number."""

    yaw_deg: Range = setting((0, 0), "The training range of yaw.", -360, 360)
    pitch_deg: Range = setting((0, 0), "The training range of pitch.", -360, 360)
    roll_deg: Range = setting((0, 0), "The training range of roll.", -360, 360)
    x: Range | None = setting(None, f"The range of rightward offsets. {_ANYWHERE}", -1e6, 1e6)
    y: Range | None = setting(None, f"The range of downward offsets. {_ANYWHERE}", -1e6, 1e6)
    z: Range = setting((7, 7), "The training range of distances from the camera.", 1e-3, 1e6)

    def sample(
        self,
        key: PRNGKeyArray,
        count: tuple[int, ...],
        camera: Camera,
        side: float,
        shape: tuple[int, ...],
    ) -> Pose:
        """Draws poses whose fields have shape `count`, for images of height and width `shape`."""
        return self.at(jax.random.uniform(key, (*count, len(AXES))), camera, side, shape)

    def window(self, rig: Rig, shape: tuple[int, ...]) -> Window:
        """The height and width of a window that holds the patch at any pose of the range."""
        if rig.camera.aim == "patch":  # The patch lies within a sphere on the camera's axis.
            nearest = [np.clip(0, *ends) for ends in (self.x, self.y, self.z) if ends]
            radius = rig.side / math.sqrt(2)
            tangent = radius / math.sqrt(max(math.hypot(*nearest) ** 2 - radius**2, 1e-30))
            zoom = (rig.camera.fill or 0) * shape[1] * math.hypot(*nearest) / rig.side
            extent = np.full(2, 2 * (zoom or rig.camera.focal_length(shape[1])) * tangent)
            return round_window(rig.needed_pixels(extent, shape), shape)
        # On a lattice of 10 degrees, the patch's apparent size comes within 2% of its greatest.
        fractions = []
        for name in AXES:
            ends = getattr(self, name)
            span = 1.0 if ends is None else ends[1] - ends[0]
            steps = math.ceil(span / 10) if name.endswith("_deg") else int(span > 0)
            fractions.append(np.linspace(0, 1, steps + 1, dtype=np.float32))
        points = np.stack(np.meshgrid(*fractions), -1).reshape(-1, len(AXES))
        view = (rig.camera, rig.side, shape)
        with jax.ensure_compile_time_eval():
            extents = patch_extents(self.at(points, *view), *view)
        return round_window(rig.needed_pixels(1.02 * np.asarray(extents).max(0), shape), shape)

    def grid(self, **axes: Any) -> "PoseGrid":
        """A grid over the given axes, with the others at the middle of their ranges."""
        middles = {name: ends and sum(ends) / 2 for name, ends in self.values().items()}
        return PoseGrid(**middles | axes)

    def holds(self, grid: "PoseGrid") -> Bool[np.ndarray, " poses"]:
        """Which poses of one of its `grid`s, in row-major order, lie within the range.

        Where the range leaves x or y free, a given offset may leave the frame, so it does not.
        """
        inside = np.ones(grid.shape, bool)
        mesh = np.meshgrid(*grid.axes.values(), indexing="ij")
        for name, values in zip(grid.axes, mesh, strict=True):
            low, high = getattr(self, name) or (math.inf, -math.inf)
            inside &= (low <= values) & (values <= high)
        return inside.ravel()

    def at(self, fractions: Any, camera: Camera, side: float, shape: tuple[int, ...]) -> Pose:
        """The poses that lie at `fractions` (..., 6) of the way along each axis."""
        values = {}
        for index, name in enumerate(AXES):
            ends = getattr(self, name)
            values[name] = ends and ends[0] + (ends[1] - ends[0]) * fractions[..., index]
        place = 2 * fractions[..., AXES.index("x") : AXES.index("y") + 1] - 1
        return _placed(values, place, camera, side, shape)


@dataclasses.dataclass(frozen=True)
class DrivePast(Settings):
    """A camera that drives along +z, past a patch beside its way. Lengths are in metres."""

    drive_start: float | None = setting(
        None, "For a drive-past: how far ahead the patch is at first.", 1e-3, 1e6, evaluation=True
    )
    drive_end: float = setting(5.0, "How far ahead it is at last.", 1e-3, 1e6, evaluation=True)
    drive_offset: float = setting(2.0, "How far to the right it is.", -1e6, 1e6, evaluation=True)
    drive_height: float = setting(0.0, "How far above the camera.", -1e6, 1e6, evaluation=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.drive_start is not None and self.drive_start <= self.drive_end:
            raise InputError(
                f"drive_start is {self.drive_start:g} and drive_end is {self.drive_end:g}; "
                "the drive starts farther from the patch than it ends"
            )

    def unused(self) -> dict[str, str]:
        if self.drive_start is not None:
            return {}
        names = ("drive_end", "drive_offset", "drive_height")
        return dict.fromkeys(names, "drive_start is missing")

    def poses(self, mounting: PoseRange = PoseRange()) -> PoseRange:
        """The drive as a distribution. `mounting` gives the angles at which the patch hangs."""
        if self.drive_start is None:
            raise InputError("drive_start is missing; give the distance at which the drive starts")
        if (mounting.x, mounting.y, mounting.z) != (None, None, PoseRange().z):
            raise InputError("a drive-past sets x, y and z; leave them out")
        path = (self.drive_end, self.drive_start)
        return mounting.updated({"x": self.drive_offset, "y": 0 - self.drive_height, "z": path})

    def grid(self, points: int = 61, mounting: PoseRange = PoseRange()) -> "PoseGrid":
        """The drive as a sweep, from its end to its start."""
        poses = self.poses(mounting)
        return poses.grid(z=np.linspace(*poses.z, points))


@dataclasses.dataclass(frozen=True, eq=False)
class PoseGrid:
    """Every combination of the given values. Each field is a number or a 1-D array.

    The arrays are the grid's axes, in the order of the fields. With `x` or `y`
    left out, every trial places the patch at random inside the frame.
    """

    yaw_deg: Any = 0.0
    pitch_deg: Any = 0.0
    roll_deg: Any = 0.0
    x: Any = None
    y: Any = None
    z: Any = 7.0

    def __post_init__(self) -> None:
        for name in AXES:
            if getattr(self, name) is None and name in ("x", "y"):
                continue
            values = np.asarray(getattr(self, name), float)
            if values.ndim > 1 or values.size == 0 or not np.isfinite(values).all():
                raise InputError(f"{name} is {values}; give a finite number or a 1-D array of them")
            if values.ndim and (np.diff(values) <= 0).any():
                raise InputError(f"{name} is {values}; give its values in increasing order")
            object.__setattr__(self, name, values)
        if (self.z <= 0).any():
            raise InputError(f"z is {self.z}; give positive distances")
        if math.prod(self.shape) > MAX_GRID_POSES:
            raise InputError(
                f"the grid has shape {self.shape}; the limit is {MAX_GRID_POSES:,} poses"
            )

    @property
    def axes(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in AXES if np.ndim(getattr(self, name))}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def sample(
        self, key: PRNGKeyArray, camera: Camera, side: float, shape: tuple[int, ...]
    ) -> Pose:
        """The grid's poses in row-major order, for one image of height and width `shape`."""
        mesh = np.meshgrid(*self.axes.values(), indexing="ij")
        values = {name: getattr(self, name) for name in AXES}
        values |= {name: axis.ravel() for name, axis in zip(self.axes, mesh, strict=True)}
        place = jax.random.uniform(key, (math.prod(self.shape), 2), minval=-1)
        return _placed(values, place, camera, side, shape)
