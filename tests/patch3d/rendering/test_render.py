import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from patch3d import Camera, Conditions, Pose, PoseRange, project_corners, render_patch
from patch3d.core.warp import project, resample
from patch3d.core.windows import paste
from patch3d.data.patch_file import outline
from patch3d.rendering.rig import Rig

pytestmark = pytest.mark.usefixtures("quick_compiling")

angles = st.floats(-75, 75)
poses = st.builds(
    Pose, angles, angles, st.floats(-180, 180), *[st.floats(-4, 4)] * 2, st.floats(2, 20)
)


def rotation(pose):
    return Rotation.from_euler("YXZ", [pose.yaw_deg, pose.pitch_deg, pose.roll_deg], degrees=True)


def ray_traced(patch, image, pose, fov_deg=60.0, side=2.0, rays=6):
    """Float64 rays through each pixel, intersected with the patch's plane."""
    height, width, _ = image.shape
    y, x = (np.mgrid[: height * rays, : width * rays] + 0.5) / rays
    focal = width / 2 / np.tan(np.radians(fov_deg / 2))
    directions = np.stack([x - width / 2, y - height / 2, np.full_like(x, focal)], -1)
    axes, centre = rotation(pose).as_matrix(), np.array([pose.x, pose.y, pose.z])
    reach = (centre @ axes[:, 2]) / (directions @ axes[:, 2])
    local = (directions * reach[..., None] - centre) @ axes[:, :2] / side + 0.5
    hit = ((local >= 0) & (local < 1)).all(-1) & (reach > 0) & (centre @ axes[:, 2] > 0)
    col, row = np.moveaxis((local.clip(0, 1 - 1e-9) * patch.shape[1::-1]).astype(int), -1, 0)
    fine = np.where(hit[..., None], patch[row, col], image.repeat(rays, 0).repeat(rays, 1))
    return fine.reshape(height, rays, width, rays, 3).mean((1, 3))


@given(poses, st.floats(30, 100))
def test_corners_match_a_float64_pinhole_model(pose, fov_deg):
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    points = rotation(pose).apply(corners) + np.array([pose.x, pose.y, pose.z])
    expected = points[:, :2] / points[:, 2:] * 112 / np.tan(np.radians(fov_deg / 2)) + [112, 90]
    got = project_corners(pose, Camera(fov_deg), 2.0, (180, 224))
    np.testing.assert_allclose(got, expected, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("size", [199, 224])
@pytest.mark.parametrize(
    "pose",
    [
        Pose(40.0, -20.0, 30.0, 1.0, -0.5, 6.0),
        Pose(60.0, 0.0, 0.0, 3.7, 3.7, 7.0),  # partly outside the frame
        Pose(10.0, 5.0, 100.0, 0.0, 0.3, 1.9),  # fills it
        Pose(80.0, 0.0, 0.0, 0.1, 0.0, 0.7),  # passes the camera
    ],
)
def test_rendering_matches_ray_tracing_eagerly_and_jitted(photos, pose, size):
    patch, image = photos(24, 20)[0], photos(size, size)[5]
    expected = ray_traced(patch, image, pose)
    eager = render_patch(patch, image, pose)
    np.testing.assert_allclose(jax.jit(render_patch)(patch, image, pose), eager, atol=1e-3)
    error = np.abs(eager - expected)
    assert error.max() < 0.15
    assert error.sum() < 0.02 * np.abs(expected - image).sum()


@pytest.mark.parametrize("shape", [(1, 1), (7, 12), (199, 199)])
def test_the_identity_warp_returns_its_input(shape):
    image = np.random.default_rng(0).random((*shape, 3), np.float32)
    color, coverage = jax.jit(project, static_argnums=2)(image, np.eye(3), shape)
    np.testing.assert_allclose(color, image, atol=1e-5)
    np.testing.assert_allclose(coverage, 1, atol=1e-5)
    np.testing.assert_allclose(jax.jit(resample)(image, np.eye(3)), image, atol=1e-5)


def test_resampling_matches_scipy(photos):
    image = photos(199, 199)[0]
    matrix = np.array([[0.9, 0.2, -8], [-0.1, 1.1, 3], [1e-3, -5e-4, 1]])
    y, x = np.mgrid[:199, :199] + 0.5
    u, v, w = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)
    where = [v / w - 0.5, u / w - 0.5]
    expected = [
        ndimage.map_coordinates(image[..., c], where, order=1, mode="nearest") for c in range(3)
    ]
    np.testing.assert_allclose(jax.jit(resample)(image, matrix), np.stack(expected, -1), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("texels", [64, 201])
@pytest.mark.parametrize("pose", [Pose(z=30.0), Pose(z=19.0, roll_deg=20.0), Pose(yaw_deg=70.0)])
def test_a_fine_checkerboard_renders_grey_and_every_texel_gets_gradient(pose, texels):
    board = (np.indices((texels, texels, 3))[:2].sum(0) % 2).astype(np.float32)
    grey = np.full((224, 224, 3), 0.5, np.float32)
    # An ideal sensor shows a faint pattern too: 2.5 texels to a pixel do not cancel.
    ideal = np.abs(ray_traced(board, grey, pose, rays=8) - 0.5).max()
    assert np.abs(render_patch(board, grey, pose) - 0.5).max() < min(ideal + 0.02, 0.15)
    assert (jax.grad(lambda patch: render_patch(patch, grey, pose).sum())(board) > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "pose", [Pose(90.0), Pose(-90.0), Pose(135.0), Pose(z=-7.0), Pose(180.0, z=-7.0)]
)
def test_a_patch_out_of_view_changes_nothing_and_has_a_finite_gradient(photos, pose):
    patch, image = photos(8, 8)[0], photos(64, 64)[1]
    np.testing.assert_array_equal(render_patch(patch, image, pose), image)
    assert (jax.grad(lambda patch: render_patch(patch, image, pose).sum())(patch) == 0).all()


@pytest.mark.slow
@given(
    angles,
    angles,
    st.floats(0, 180),
    st.floats(1.6, 12),
    st.floats(30, 110),
    st.sampled_from(["ahead", "patch"]),
)
def test_the_training_window_holds_every_pose_of_its_range(yaw, pitch, roll, near, fov_deg, aim):
    yaws, pitches = (tuple(sorted((angle, -20.0))) for angle in (yaw, pitch))
    ranges = PoseRange(yaws, pitches, (-roll, roll), z=(near, near + 3))
    view = (Camera(fov_deg, aim), 2.0, (224, 200))
    rig = Rig(view[0])
    drawn = rig.extents(ranges.sample(jax.random.key(0), (4000,), rig, view[2]), view[2])
    assert np.all(ranges.window(rig, view[2]) >= rig.needed_pixels(np.max(drawn, 0), view[2]))


@given(poses)
def test_a_following_camera_sees_what_a_turned_pinhole_sees(pose):
    centre = np.array([pose.x, pose.y, pose.z])
    pan, tilt = np.arctan2(pose.x, pose.z), -np.arctan2(pose.y, np.hypot(pose.x, pose.z))
    corners = rotation(pose).apply([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) + centre
    points = Rotation.from_euler("YX", [pan, tilt]).inv().apply(corners)
    expected = 112 + points[:, :2] / points[:, 2:] * 112 / np.tan(np.radians(30))
    got = project_corners(pose, Camera(aim="patch"), 2.0, (224, 224))
    np.testing.assert_allclose(got, expected, atol=0.01)


def test_a_round_patch_covers_a_disc_and_its_clear_texels_show_nothing():
    opacity = outline("round", 64)[..., None]
    patch = np.dstack([np.ones_like(opacity), opacity == 0, 0 * opacity, opacity])
    drawn = render_patch(patch, np.zeros((224, 224, 3), "f"), Pose()).sum((0, 1))
    radius = 112 / np.tan(np.radians(30)) / 7
    np.testing.assert_allclose(drawn, [np.pi * radius**2, 0, 0], rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("pose", [Pose(20.0, x=1.0), Pose(x=-3.6, y=3.4)])
def test_conditions_in_a_window_equal_scipys_on_the_whole_picture(key, photos, pose):
    conditions = Conditions((0.6, 0.9), (0.5, 0.5), 0.2, (1.3, 1.3), (0.02, 0.02))
    rig, patch, image = Rig(conditions=conditions), photos(8, 8)[0], photos(64, 64)[1]
    backdrops, first = rig.backdrops(key, image[None], np.arange(1)), np.zeros(1, int)
    window, offset = jax.jit(rig.draw, static_argnums=4)(
        patch, backdrops, first, jax.tree.map(np.atleast_1d, pose), (32, 32)
    )

    def seen(picture):
        def blur(x):
            return ndimage.gaussian_filter(x, 1.3, mode="constant", radius=4, axes=(0, 1))

        return blur(picture * backdrops.shots.gain[0]) / blur(np.ones_like(picture))

    noise = backdrops.exposed[0] - seen(image)
    assert noise.std() == pytest.approx(0.02, rel=0.05)
    expected = np.clip(seen(render_patch(patch / 2, image, pose)) + noise, 0, 1)
    np.testing.assert_allclose(paste(backdrops.seen, window, offset)[0], expected, atol=1e-4)
