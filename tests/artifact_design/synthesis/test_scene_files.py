import shutil

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, ImageDraw

import artifact_design as ad
from artifact_design.synthesis import scene_files
from artifact_design.synthesis.scene_files import save_scenes, scenes_digest
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.core.errors import InputError

STANDARD = ad.load_standard()
BOXES = [
    f"{i}.png,{blank},40,30,100,90" for i, blank in enumerate(["round"] * 3 + ["triangle"] * 3)
]
TABLE = "\n".join(["file,blank,x1,y1,x2,y2", *BOXES]) + "\n"


@pytest.fixture
def table(tmp_path):
    """Photos of a green disc with a warm white middle, on blue."""
    photo = Image.new("RGB", (160, 120), "blue")
    ImageDraw.Draw(photo).ellipse((40, 30, 99, 89), (160, 120, 80), "lime", 8)
    for index in range(6):
        photo.save(tmp_path / f"{index}.png")
    (tmp_path / "scenes.csv").write_text(TABLE)
    return tmp_path / "scenes.csv"


def test_the_new_sign_hides_the_old_and_takes_its_light(table):
    blanks = ad.Standard("blanks", tuple(sign.bare for sign in STANDARD.signs))
    ground = np.asarray(Synthesizer.create(blanks, ad.load_scenes(table, blanks)).grounds[0, 0])
    np.testing.assert_allclose(255 * ground[24, 24], [160, 120, 80], atol=3)
    np.testing.assert_allclose(ground[2, 2], [0, 0, 1], atol=0.01)
    assert (ground[..., 1] - ground[..., 0]).max() < 0.1


def test_corners_give_what_the_box_gives_and_a_spreadsheet_changes_nothing(table):
    expected = ad.load_scenes(table, STANDARD)
    corners = TABLE.replace("y2", "y2,x3,y3,x4,y4").replace("100,90", "100,30,100,90,40,90")
    saved = "\ufeff" + TABLE.replace(",", ";").replace("40", "40,0").replace("\n", "\r\n").title()
    for text in (corners, saved.replace("Png", "png")):
        table.write_bytes(text.encode())
        np.testing.assert_array_equal(ad.load_scenes(table, STANDARD).corners, expected.corners)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("round", "square", "line 2: blank is 'square'"),
        ("40,30,100,90", "100,30,40,90", "line 2: give left, top"),
        ("100,90", "300,90", "inside the upright photo"),
        ("0.png", "2.png", "2 usable scenes"),  # One photo may not both train and test.
        ("40,", "forty,", "x1 is 'forty'"),
        ("0.png", "lost.png", "line 2: there is no photo"),
    ],
)
def test_a_faulty_table_names_its_cause(table, old, new, message):
    table.write_text(TABLE.replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        ad.load_scenes(table, STANDARD)


def test_gtsdbs_categories_find_their_blanks(data):
    scenes = ad.load_scenes(data / "gtsdb/crops.csv", STANDARD)
    assert scenes.blurs.shape[1] > 70
    # A triangle's box is wider than high, and a disc's is not.
    upper_corners = np.asarray(scenes.backgrounds)[:, :, 17:21, 9:13]
    redness = (upper_corners[..., 0] - upper_corners[..., 2]).mean((1, 2, 3))
    assert redness[0] > redness[1] + 0.03


def test_the_digest_follows_the_photos_and_boxes_but_not_their_place(table, tmp_path_factory):
    original = scenes_digest(table, STANDARD)
    moved = tmp_path_factory.mktemp("moved") / "photos"
    shutil.copytree(table.parent, moved)
    (moved / "0.png").rename(moved / "renamed.png")
    (moved / "scenes.csv").write_text(TABLE.replace(",", ";").replace("0.png", "renamed.png"))
    assert scenes_digest(moved / "scenes.csv", STANDARD) == original

    Image.new("RGB", (160, 120), "red").save(moved / "4.png")
    table.write_text(TABLE.replace("40", "41", 1))
    changed = {scenes_digest(file, STANDARD) for file in (table, moved / "scenes.csv")}
    assert len(changed | {original}) == 3


def test_the_digest_of_built_in_scenes_computes_none_of_them(monkeypatch):
    monkeypatch.delattr(scene_files, "built_in_scenes")
    round_signs = ad.Standard("round", STANDARD.signs[:3])
    cases = [("paper", STANDARD), ("street", STANDARD), ("paper", round_signs)]
    assert len({scenes_digest(*case) for case in cases}) == 3


def without_lights(arrays):
    return {name: array for name, array in arrays.items() if name != "lights"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays: safetensors.numpy.save(arrays)[:1000],
        lambda arrays: b"",
        lambda arrays: safetensors.numpy.save({"kernel": arrays["lights"]}),
        lambda arrays: safetensors.numpy.save(without_lights(arrays)),
        lambda arrays: safetensors.numpy.save(arrays | {"blurs": arrays["blurs"][:1]}),
        lambda arrays: safetensors.numpy.save(arrays | {"blurs": arrays["blurs"] * np.nan}),
        lambda arrays: safetensors.numpy.save({name: a[:1] for name, a in arrays.items()}),
    ],
)
def test_damaged_saved_scenes_are_refused_with_the_remedy(table, damage):
    scenes = ad.load_scenes(table, STANDARD)
    save_scenes(table.parent, scenes)
    np.testing.assert_array_equal(ad.load_scenes(table.parent, STANDARD).lights, scenes.lights)
    file = table.with_name("scenes.safetensors")
    file.write_bytes(damage(safetensors.numpy.load_file(file)))
    with pytest.raises(InputError, match=r"scenes\.safetensors: .*; restore that file"):
        ad.load_scenes(table.parent, STANDARD)


def test_a_run_that_lost_its_scenes_does_not_take_the_built_in_ones(tmp_path):
    ad.save_standard(tmp_path / "original", STANDARD)
    (tmp_path / "run.json").touch()
    with pytest.raises(InputError, match=r"scenes\.safetensors is missing; restore"):
        ad.load_scenes(tmp_path / "original", STANDARD)
