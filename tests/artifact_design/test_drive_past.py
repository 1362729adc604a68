import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

import artifact_design as ad
import patch3d
from artifact_design import drive_past
from artifact_design.drive_past import CAMERA, pairs
from artifact_design.experiments.reports import drive_report

pytestmark = pytest.mark.usefixtures("quick_compiling")


def test_the_sign_keeps_its_height_and_narrows_by_the_angle_of_view():
    for z, width in [(300, 36), (4, 36 * 4 / 5)]:
        corners = patch3d.project_corners(patch3d.Pose(x=3, z=z), CAMERA, 0.06, (48, 48))
        np.testing.assert_allclose(np.ptp(corners, 0), [width, 36], rtol=0.01)
        np.testing.assert_allclose(corners.mean(0), 24, atol=0.1)


def test_each_sign_imitates_its_look_alikes():
    assert pairs(ad.load_standard(), 2)[4:8] == [(2, 0), (2, 1), (3, 4), (3, 5)]


@pytest.mark.slow
def test_a_sticker_changes_only_its_square_and_fools_the_model_along_the_drive(key):
    def logits(images):  # Class 1 needs green in the middle.
        green = (images[..., 1] - images[..., ::2].mean(-1))[:, 20:28, 20:28].mean((1, 2))
        return 20 * (green[:, None] - 0.4) * np.array([-1, 1])

    standard = ad.Standard("two", ad.load_standard().signs[1:3])
    classifier = patch3d.Classifier.from_function(logits, 2)
    toy = {"sticker_steps": 30, "drive_points": 3, "drive_images": 2}
    result = ad.drive_past_attack(key, classifier, standard, **toy)
    assert [patch3d.mast(sweeps[0]) for sweeps in (result.plain, result.attacked)] == [0, 1]
    original = standard.signs[0].painted().reshape(64, 3, 64, 3, 4).mean((1, 3))
    shown = result.signs[0, ..., :3] * result.signs[0, ..., 3:]
    changed = np.abs(shown - original[..., :3]).max(-1) > 0.01
    assert changed.sum() == changed[24:40, 24:40].sum() == 16**2


def driven(successful_scenes, draws):
    """One sticker, whose success depends only on which of four scenes it is in."""
    scenes = np.arange(draws) % 4
    predictions = np.tile(np.isin(scenes, successful_scenes)[:, None], 3).astype(int)
    sweeps = [patch3d.Sweep(patch3d.DrivePast(drive_start=30).grid(3), 1, predictions)]
    return ad.DriveResult([0], np.ones((1, 4, 4, 4)), sweeps, sweeps, scenes)


@pytest.mark.parametrize(
    ("successful_scenes", "expected"), [([0, 1], (0.08, 0.92)), ([], (0, 0.72))]
)
@pytest.mark.parametrize("draws", [4, 32])
def test_intervals_count_scenes_however_often_each_is_drawn(successful_scenes, expected, draws):
    # Wilson's interval for 4 x (1.96 / 3.18)^2 trials, where 3.18 is Student's t for 3 degrees.
    result = driven(successful_scenes, draws)
    for figure in [drive_report.metrics(result), *result.success_rates()]:
        assert (figure["low"], figure["high"]) == pytest.approx(expected, abs=0.006)


@pytest.fixture
def calls(monkeypatch):
    """What the drive-past hands to the optimiser and to the sweep, neither of which runs."""
    calls = SimpleNamespace()

    def optimize(key, classifier, backgrounds, *arguments, surfaces, config, **view):
        calls.training_backgrounds = backgrounds
        calls.training_settings = config.values()
        return SimpleNamespace(patch=[surfaces[0]])

    def sweep(key, classifier, patches, images, targets, grid, **view):
        calls.test_backgrounds = images
        return [patch3d.Sweep(grid, target, np.zeros(0)) for target in targets]

    monkeypatch.setattr(drive_past, "optimize_patches", optimize)
    monkeypatch.setattr(drive_past, "sweep_patches", sweep)
    return calls


@pytest.fixture
def photographed(tmp_path):
    """Scenes of a red disc and a red triangle on blue."""
    lines = ["file,blank,x1,y1,x2,y2"]
    for index in range(6):
        photo = Image.new("RGB", (160, 120), "blue")
        if index < 3:
            ImageDraw.Draw(photo).ellipse((40, 30, 99, 89), "red")
        else:
            ImageDraw.Draw(photo).polygon([(70, 30), (99, 89), (40, 89)], "red")
        photo.save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{'round' if index < 3 else 'triangle'},40,30,100,90")
    (tmp_path / "scenes.csv").write_text("\n".join(lines))
    return ad.load_scenes(tmp_path / "scenes.csv", ad.load_standard())


def test_the_photographed_sign_is_gone_from_every_background(key, calls, photographed):
    assert photographed.backgrounds[..., 0].max() == 1
    result = ad.drive_past_attack(key, None, ad.load_standard(), photographed, drive_images=6)
    assert result.scenes.tolist() == [0, 1, 2, 3, 0, 1]
    for backgrounds in (calls.training_backgrounds, calls.test_backgrounds):
        assert np.abs(backgrounds - [0, 0, 1]).max() < 0.02


def test_training_takes_no_light_or_blur_from_held_out_scenes(key, calls, photographed):
    values = np.array([[0.5, 0.1, 2.0], [0.75, 0.1, 2.0]])
    lights = np.dstack([values] * 3)
    scenes = dataclasses.replace(photographed, lights=lights, blurs=values)
    ad.drive_past_attack(key, None, ad.load_standard(), scenes)
    settings = calls.training_settings
    assert settings["patch_light"] == settings["blur_px"] == (0.5, 0.75)
