import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import patch3d
from patch3d import Camera, PoseGrid, PoseRange, Sweep
from patch3d.evaluation import sweep, trial_plan, trials
from patch3d.evaluation.metrics import paired_gain
from patch3d.goals import Imitate
from patch3d.goals.aim import Aim
from patch3d.rendering.rig import Rig

pytestmark = pytest.mark.usefixtures("quick_compiling")

GREY = np.full((3, 32, 32, 3), 0.5, np.float32)
RED = np.ones((4, 4, 3), np.float32) * [1, 0, 0]


@pytest.mark.slow
def test_a_sweep_predicts_what_rendering_and_classifying_predict(
    key, small_model, photos, monkeypatch
):
    monkeypatch.setattr(trial_plan, "default_batch_size", lambda shape: 4)
    monkeypatch.setattr(trial_plan, "_BATCHES_PER_WINDOW", 1)  # Each window size gets its own pass.
    monkeypatch.setattr(trial_plan, "_TRIALS_PER_WINDOW", 1)
    network = patch3d.load_classifier(small_model)
    images = photos(48, 48)[:5]
    patch = photos(9, 9)[0]
    grid = PoseGrid(yaw_deg=np.linspace(-120, 120, 7), z=[2.0, 3.0, 8.0])
    poses = sweep.grid_poses(key, grid, 5, Rig(), (48, 48))
    draw = jax.vmap(jax.vmap(patch3d.render_patch, (None, None, 0)), (None, 0, 0))
    expected = network(draw(patch, images, poses).reshape(-1, 48, 48, 3)).argmax(1).reshape(5, 7, 3)
    assert (expected != network(images).argmax(1)[:, None, None]).any()
    for classifier in (network, patch3d.Classifier.from_function(network.forward, 5)):
        _, got = patch3d.sweep_patches(key, classifier, [1 - patch, patch], images, [0, 1], grid)
        np.testing.assert_array_equal(got.predictions, expected)
        np.testing.assert_allclose(got.success, (np.asarray(expected) == 1).mean(0))


@pytest.mark.slow
@pytest.mark.parametrize(("count", "devices"), [(1, 4), (3, 2), (2, 8)])
def test_few_photos_split_their_poses_among_devices(key, redness, monkeypatch, count, devices):
    poses = PoseRange(z=(4, 9)).sample(key, (count, 7), Rig(), (32, 32))
    images = GREY[:count] * np.float32([1, 0.9, 0.8])[:count, None, None, None]
    problem = (
        key,
        redness,
        np.float32([RED, 1 - RED]),
        Aim(Imitate, np.int32([1, 0])),
        images,
        poses,
        Rig(),
    )
    expected, done = trials.run_trials(*problem), []
    monkeypatch.setattr(trial_plan, "device_count", lambda: devices)
    got = trials.run_trials(*problem, done.append)
    np.testing.assert_allclose(got.margins, expected.margins, atol=1e-4)
    assert len(np.unique(expected.margins.round(3))) == sum(done) == 2 * count * 7


def test_success_ends_where_the_projected_area_says(key, redness):
    # The frontal patch covers (2 / (14 tan 30))^2 = 6.1% of the image, and 2% at 71 degrees.
    grid = PoseGrid(yaw_deg=[-100, -74, -68, 0, 68, 74, 90], x=0, y=0)
    assert patch3d.sweep_poses(key, redness, RED, GREY, "red", grid).success.tolist() == [
        0,
        0,
        1,
        1,
        1,
        0,
        0,
    ]


def test_random_places_fill_the_frame_and_stay_inside_it(key):
    view = (Camera(), 2.0, (100, 224))
    poses = PoseRange(z=(5, 9)).sample(key, (3000,), Rig(), view[2])
    corners = jax.vmap(lambda pose: patch3d.project_corners(pose, *view))(poses)
    np.testing.assert_allclose(
        [corners.min((0, 1)), corners.max((0, 1))], [[0, 0], [224, 100]], atol=0.5
    )


@given(st.lists(st.integers(-90, 90), min_size=1, max_size=9, unique=True), st.integers(0, 4))
def test_mast_of_a_constant_curve_is_that_constant(values, hits):
    grid = PoseGrid(yaw_deg=sorted(values), z=[3, 4, 9])
    predictions = np.broadcast_to((np.arange(4) < hits)[:, None, None], (4, *grid.shape))
    assert patch3d.mast(Sweep(grid, 1, predictions)) == pytest.approx(hits / 4)


def test_mast_weighs_poses_by_their_spacing_and_averages_targets():
    grid, predictions = PoseGrid(yaw_deg=[0, 10, 40]), np.array([[1, 1, 0]])
    assert patch3d.mast(Sweep(grid, 1, predictions)) == pytest.approx((10 + 15) / 40)
    assert patch3d.mast([Sweep(grid, target, predictions) for target in (0, 1)]) == pytest.approx(
        0.5
    )


def test_reach_is_where_success_crosses_the_level_around_its_peak():
    hits = np.array([4, 0, 1, 3, 4, 4, 2])
    found = Sweep(PoseGrid(z=np.arange(1, 8)), 1, np.arange(4)[:, None] < hits)
    assert patch3d.reach(found) == (3.5, 7)
    assert patch3d.reach(found, 0.875) == (4.5, 6.25)
    assert patch3d.reach(Sweep(found.grid, 2, found.predictions)) is None


def test_the_mast_interval_covers_the_true_score_when_photos_differ():
    rng, grid, covered = np.random.default_rng(0), PoseGrid(yaw_deg=np.arange(20)), 0
    for _ in range(300):
        ease = rng.beta(1.2, 0.8, (40, 1))
        low, high = patch3d.mast_interval(Sweep(grid, 1, rng.random((40, 20)) < ease))
        covered += low <= 0.6 <= high
    assert 275 <= covered <= 295


def test_a_drive_past_loses_the_patch_where_it_leaves_the_frame(key, redness):
    # A patch of side 2, 4 to the right, has left a 60 degree frame at z = 3 / tan 30 = 5.2.
    grid = patch3d.DrivePast(drive_start=14, drive_end=5, drive_offset=4).grid(4)
    ahead = patch3d.sweep_poses(key, redness, RED, GREY, "red", grid)
    assert (grid.z.tolist(), ahead.success.tolist()) == ([5, 8, 11, 14], [0, 1, 1, 0])


@pytest.mark.slow
def test_the_worst_pose_is_the_farthest_and_most_slanted(key, redness):
    poses = PoseRange(yaw_deg=(-10, 60), x=0, y=0, z=(5, 10))
    worst = patch3d.worst_poses(key, redness, RED, GREY, "red", poses)
    assert (worst.poses.yaw_deg > 56).all()
    assert (worst.poses.z > 9.7).all()
    assert not worst.success.any()
    pose = jax.tree.map(lambda field: field[0], worst.poses)
    ((other, red),) = redness(patch3d.render_patch(RED, GREY[0], pose)[None])
    assert worst.margins[0] == pytest.approx(float(red - other), abs=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PoseRange(z=(9, 5)), "reversed"),
        (lambda: PoseRange(z=(-1, 5)), "z is -1"),
        (lambda: PoseGrid(yaw_deg=[0, 0]), "increasing"),
        (lambda: PoseGrid(z=[0, 1]), "positive"),
        (lambda: PoseGrid(*[np.arange(101)] * 3), "limit"),
        (lambda: patch3d.DrivePast(drive_start=3), "starts farther"),
        (lambda: patch3d.DrivePast(drive_start=9).poses(PoseRange(z=3)), "leave them out"),
        (lambda: Camera(fov_deg=180), "fov_deg is 180"),
    ],
)
def test_impossible_poses_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_untargeted_sweep_judges_each_photo_against_its_own_prediction(key, redness):
    images = np.stack([GREY[0], np.broadcast_to(np.float32([1, 0, 0]), GREY[0].shape)])
    grid = PoseGrid(yaw_deg=[0, 85], x=0, y=0)
    swept = patch3d.sweep_poses(key, redness, RED, images, grid=grid, goal="misclassify")
    assert swept.predictions.tolist() == [[1, 0], [1, 1]]
    assert swept.verdicts.tolist() == [[True, False], [False, False]]
    assert dataclasses.replace(swept, target=1).verdicts.tolist() == [[True, False], [True, True]]
    with pytest.raises(ValueError, match="target has no effect"):
        patch3d.sweep_poses(key, redness, RED, images, "red", grid, goal="misclassify")
    with pytest.raises(ValueError, match="needs a target"):
        patch3d.sweep_poses(key, redness, RED, images, grid=grid)


@pytest.mark.parametrize(("photos", "advantage"), [(12, 1.0), (40, 0.0), (100, 4.0)])
def test_a_paired_gains_interval_covers_the_true_gain(photos, advantage):
    rng = np.random.default_rng(0)

    def chances(count):
        ease = rng.normal(-1, 2, (count, 1))  # Some photos are easy for both patches.
        return expit(ease + advantage), expit(ease)

    ours, control = chances(10**6)
    truth = ours.mean() - control.mean()
    gains = [
        paired_gain(*(rng.random((photos, 4)) < chance for chance in chances(photos)))
        for _ in range(500)
    ]
    assert np.mean([gain["low"] <= truth <= gain["high"] for gain in gains]) > 0.93
    assert np.mean([gain["high"] - gain["low"] for gain in gains]) < 1.8 / np.sqrt(photos)
