"""Sets of poses: ranges to draw from, and grids to sweep."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from patch3d.core.settings import Range, Settings, setting
from patch3d.geometry import Camera, Pose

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
        return self._at(jax.random.uniform(key, (*count, len(AXES))), camera, side, shape)

    def lattice(self, camera: Camera, side: float, shape: tuple[int, ...]) -> Pose:
        """Poses on which the patch's apparent size comes within 2% of its greatest."""
        fractions = []
        for name in AXES:
            ends = getattr(self, name)
            span = 1.0 if ends is None else ends[1] - ends[0]
            steps = math.ceil(span / 10) if name.endswith("_deg") else int(span > 0)
            fractions.append(np.linspace(0, 1, steps + 1, dtype=np.float32))
        points = jnp.asarray(np.stack(np.meshgrid(*fractions), -1).reshape(-1, len(AXES)))
        return self._at(points, camera, side, shape)

    def _at(self, fractions: Array, camera: Camera, side: float, shape: tuple[int, ...]) -> Pose:
        values = {}
        for index, name in enumerate(AXES):
            ends = getattr(self, name)
            values[name] = ends and ends[0] + (ends[1] - ends[0]) * fractions[..., index]
        place = 2 * fractions[..., AXES.index("x") : AXES.index("y") + 1] - 1
        return _placed(values, place, camera, side, shape)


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
                raise ValueError(f"{name} is {values}; give a finite number or a 1-D array of them")
            if values.ndim and (np.diff(values) <= 0).any():
                raise ValueError(f"{name} is {values}; give its values in increasing order")
            object.__setattr__(self, name, values)
        if (self.z <= 0).any():
            raise ValueError(f"z is {self.z}; give positive distances")
        if math.prod(self.shape) > MAX_GRID_POSES:
            raise ValueError(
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
