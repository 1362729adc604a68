import numpy as np
import pytest

import artifact_design as ad
import patch3d
from artifact_design.drive_past import CAMERA, pairs

pytestmark = pytest.mark.usefixtures("quick_compiling")


def test_the_sign_keeps_its_height_and_narrows_by_the_angle_of_view():
    for z, width in [(300, 36), (4, 36 * 4 / 5)]:
        corners = patch3d.project_corners(patch3d.Pose(x=3, z=z), CAMERA, 0.06, (48, 48))
        np.testing.assert_allclose(np.ptp(corners, 0), [width, 36], rtol=0.01)
        np.testing.assert_allclose(corners.mean(0), 24, atol=0.1)


def test_each_sign_imitates_its_look_alikes():
    assert pairs(ad.load_standard(), 2)[4:8] == [(2, 0), (2, 1), (3, 4), (3, 5)]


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
