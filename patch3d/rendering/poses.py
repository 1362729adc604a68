"""Sets of poses: ranges to draw from, and grids to sweep."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from patch3d.core.errors import InputError
from patch3d.core.setting_values import Range
from patch3d.core.settings import Settings, option, setting
from patch3d.rendering.geometry import Pose
from patch3d.rendering.rig import Rig, WindowShape, round_window

AXES = tuple(field.name for field in dataclasses.fields(Pose))
MAX_GRID_POSES = 1_000_000
_ANYWHERE = "Left out, the patch is placed at random inside the frame."
_LATTICE_DEG = 10  # On angles so far apart, the patch's greatest apparent size is found ...
_LATTICE_SLACK = 1.02  # ... to within this factor.


def _placed(
    values: dict[str, Any],
    place: Float[Array | np.ndarray, "*n 2"],
    rig: Rig,
    shape: tuple[int, ...],
) -> Pose:
    """The poses with these `values` by axis, where an x or a y of None is taken from `place`.

    From -1 to 1, `place` spans the positions at which a frontal patch fits the frame.
    """
    height, width = shape
    focal = rig.camera.focal_length(width)
    for index, (name, pixels) in enumerate([("x", width), ("y", height)]):
        if values[name] is None:
            room = values["z"] * pixels / 2 / focal - rig.side / 2
            values = values | {name: place[..., index] * jnp.maximum(room, 0)}
    return Pose(**{name: jnp.broadcast_to(values[name], place.shape[:-1]) for name in AXES})


@dataclasses.dataclass(frozen=True)
class PoseRange(Settings):
    """A uniform distribution over poses. Each axis is (low, high), or one number."""

    yaw_deg: Range = setting((0, 0), "The patch's range of yaw, in degrees.", -360, 360)
    pitch_deg: Range = setting((0, 0), "The patch's range of pitch, in degrees.", -360, 360)
    roll_deg: Range = setting((0, 0), "The patch's range of roll, in degrees.", -360, 360)
    x: Range | None = setting(None, f"The range of rightward offsets. {_ANYWHERE}", -1e6, 1e6)
    y: Range | None = setting(None, f"The range of downward offsets. {_ANYWHERE}", -1e6, 1e6)
    z: Range = setting((7, 7), "The patch's range of distances ahead of the camera.", 1e-3, 1e6)

    def sample(
        self, key: PRNGKeyArray, count: tuple[int, ...], rig: Rig, shape: tuple[int, ...]
    ) -> Pose:
        """Draws poses whose fields have shape `count`, for images of height and width `shape`."""
        return self.at(jax.random.uniform(key, (*count, len(AXES))), rig, shape)

    def at(self, fractions: Any, rig: Rig, shape: tuple[int, ...]) -> Pose:
        """The poses that lie at `fractions` (..., 6) of the way along each axis."""
        values = dict.fromkeys(AXES)
        for index, name in enumerate(AXES):
            if ends := getattr(self, name):
                low, high = ends
                values[name] = low + (high - low) * fractions[..., index]
        place = 2 * fractions[..., AXES.index("x") : AXES.index("y") + 1] - 1
        return _placed(values, place, rig, shape)

    def window(self, rig: Rig, shape: tuple[int, ...]) -> WindowShape:
        """The height and width of a window that holds the patch at any pose of the range."""
        follows = rig.camera.aim == "patch"
        extent = self._followed_extent(rig, shape) if follows else self._largest_extent(rig, shape)
        return round_window(rig.needed_pixels(extent, shape), shape)

    def _followed_extent(self, rig: Rig, shape: tuple[int, ...]) -> np.ndarray:
        """A bound on the patch's height and width in pixels, if the camera turns to it.

        However it turns, the patch lies within a sphere on the camera's axis. A sphere of radius
        r at distance d is seen within a cone whose half-angle has the tangent r / sqrt(d² - r²).
        """
        _, width = shape
        distance = math.hypot(*(np.clip(0, *ends) for ends in (self.x, self.y, self.z) if ends))
        radius = rig.side / math.sqrt(2)
        tangent = radius / math.sqrt(max(distance**2 - radius**2, 1e-30))
        if rig.camera.fill:
            focal = rig.camera.fill * width * distance / rig.side
        else:
            focal = rig.camera.focal_length(width)
        return np.full(2, 2 * focal * tangent)

    def _largest_extent(self, rig: Rig, shape: tuple[int, ...]) -> np.ndarray:
        """The same for a camera that looks ahead, from a lattice of angles and of positions."""
        fractions = []
        for name in AXES:
            low, high = getattr(self, name) or (-1, 1)
            is_angle = name.endswith("_deg")
            steps = math.ceil((high - low) / _LATTICE_DEG) if is_angle else int(high > low)
            fractions.append(np.linspace(0, 1, steps + 1, dtype=np.float32))
        lattice = np.stack(np.meshgrid(*fractions), -1).reshape(-1, len(AXES))
        with jax.ensure_compile_time_eval():
            extents = rig.extents(self.at(lattice, rig, shape), shape)
        return _LATTICE_SLACK * extents.max(0)

    def middles(self) -> dict[str, float]:
        """The middle of each axis's range, leaving out an x or a y that is free."""
        return {name: sum(ends) / 2 for name, ends in self.values().items() if ends}

    def grid(self, **axes: Any) -> "PoseGrid":
        """A grid over the given axes, with the others at the middle of their ranges."""
        return PoseGrid(**self.middles() | axes)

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


@dataclasses.dataclass(frozen=True)
class DrivePast(Settings):
    """A camera that drives along +z, past a patch beside its way. Lengths are in metres."""

    drive_start: float | None = option(
        None,
        "Asks for a drive-past, in which the patch is at first so many metres ahead.",
        1e-3,
        1e6,
    )
    drive_end: float = option(
        5.0, "How many metres ahead the patch is when the drive-past ends.", 1e-3, 1e6
    )
    drive_offset: float = option(
        2.0, "How many metres to the camera's right the patch is in a drive-past.", -1e6, 1e6
    )
    drive_height: float = option(
        0.0, "How many metres above the camera the patch is in a drive-past.", -1e6, 1e6
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.drive_start is not None and self.drive_start <= self.drive_end:
            raise InputError(
                f"drive_start is {self.drive_start:g} and drive_end is {self.drive_end:g}; "
                "the drive starts farther from the patch than it ends"
            )

    @property
    def enabled(self) -> bool:
        """Whether a drive-past was asked for."""
        return self.drive_start is not None

    def unused(self) -> dict[str, str]:
        if self.enabled:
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
        below = 0 - self.drive_height  # Unlike a negation, this gives no negative zero.
        return mounting.updated({"x": self.drive_offset, "y": below, "z": path})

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
        if self.size > MAX_GRID_POSES:
            raise InputError(
                f"the grid has shape {self.shape}; the limit is {MAX_GRID_POSES:,} poses"
            )

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values of each field that is an array, by its name."""
        return {name: getattr(self, name) for name in AXES if np.ndim(getattr(self, name))}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def size(self) -> int:
        """The number of poses."""
        return math.prod(self.shape)

    def sample(self, key: PRNGKeyArray, rig: Rig, shape: tuple[int, ...]) -> Pose:
        """The grid's poses in row-major order, for one image of height and width `shape`."""
        mesh = np.meshgrid(*self.axes.values(), indexing="ij")
        values = {name: getattr(self, name) for name in AXES}
        values |= {name: axis.ravel() for name, axis in zip(self.axes, mesh, strict=True)}
        place = jax.random.uniform(key, (self.size, 2), minval=-1)
        return _placed(values, place, rig, shape)
