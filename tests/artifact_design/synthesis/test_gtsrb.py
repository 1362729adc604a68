import numpy as np
import pytest
from PIL import Image

import artifact_design as ad

TABLE = "Filename;Width;ClassId\n0.ppm;30;29\n1.ppm;30;1\n2.ppm;30;9\n"


@pytest.fixture
def root(tmp_path):
    images = tmp_path / "GTSRB/Final_Test/Images"
    images.mkdir(parents=True)
    for index in range(3):
        Image.new("RGB", (30, 41), (index, 0, 0)).save(images / f"{index}.ppm")
    return tmp_path


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace(";", ",").replace("\n", "\r\n"),
        "Test labels\n\n" + TABLE.replace(";", "\t") + "\t\t\n",
        TABLE.replace(";", "; ").replace("29", '"29.0"').lower(),
    ],
)
def test_photos_get_the_standards_labels_however_the_table_was_saved(root, table):
    (root / "GT-final_test.csv").write_bytes(table.encode())
    for folder in (root, root / "GTSRB"):
        photos = ad.load_gtsrb(folder, ad.load_standard())
        assert photos.labels.tolist() == [6, 0]
        assert photos.pixels[:, 47, 47, 0].tolist() == [0, 2]


def test_missing_labels_and_bad_rows_are_named(root):
    with pytest.raises(ValueError, match="separate download"):
        ad.load_gtsrb(root, ad.load_standard())
    (root / "GT-final_test.csv").write_text(TABLE.replace(";1\n", ";\n"))
    with pytest.raises(ValueError, match="line 3"):
        ad.load_gtsrb(root, ad.load_standard())


@pytest.mark.parametrize("layout", ["official_layout_sample", "kaggle_layout_sample"])
def test_both_real_layouts_give_the_published_images(data, layout):
    photos = ad.load_gtsrb(data / "gtsrb" / layout, ad.load_standard())
    rows = [int(file.stem) for file in photos.files]
    with np.load(data / "gtsrb/test48_part1.npz") as published:
        np.testing.assert_array_equal(photos.pixels, published["images"][rows])
        ids = np.array([9, 10, 16, 23, 25, 28, 29])
        np.testing.assert_array_equal(ids[photos.labels], published["labels"][rows])
    assert len(rows) == 21


def test_both_real_layouts_give_the_same_training_photos(data):
    official, kaggle = (
        ad.load_gtsrb(data / f"gtsrb/{name}_layout_sample", ad.load_standard(), split="train")
        for name in ("official", "kaggle")
    )
    pairs = [set(zip(map(bytes, p.pixels), p.labels, strict=True)) for p in (official, kaggle)]
    assert pairs[0] == pairs[1]
    assert len(pairs[0]) == 21


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.replace("2.ppm", "0.ppm"), "line 4: lists .* again, after .* line 2"),
        (TABLE.replace(";9\n", ";99\n"), "line 4: classid is 99"),
        (TABLE.replace("1.ppm;30", '1.ppm;"30'), "line 3: a quote opens"),
        ("Filename;ClassId\n", "lists no photos"),
    ],
)
def test_a_table_that_would_lose_or_double_photos_is_refused(root, table, message):
    (root / "GT-final_test.csv").write_text(table)
    with pytest.raises(ValueError, match=message):
        ad.load_gtsrb(root, ad.load_standard())


def test_a_training_class_without_its_table_is_not_left_out(tmp_path):
    for name in ("00009", "00010"):
        (folder := tmp_path / "Final_Training/Images" / name).mkdir(parents=True)
        Image.new("RGB", (30, 41)).save(folder / "0.ppm")
    for name in ("GT-00010.csv", "GT-00010 copy.csv"):
        (folder / name).write_text("Filename;ClassId\n0.ppm;10\n")
    with pytest.raises(ValueError, match=r"has no GT-00009\.csv"):
        ad.load_gtsrb(tmp_path, ad.load_standard(), split="train")
    (folder.parent / "00009/GT-00009.csv").write_text("Filename;ClassId\n0.ppm;9\n")
    assert ad.load_gtsrb(tmp_path, ad.load_standard(), split="train").labels.tolist() == [0, 1]
