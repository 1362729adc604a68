import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import patch3d
from patch3d.core import photos
from patch3d.models.description import default_names

TABLE = "file,label\nsub/a.png,toaster\nb.png,954\n"
IMAGENET = patch3d.Classifier.from_function(
    lambda x: x, 1000, default_names(1000), patch3d.Preprocessing((4, 4))
)


def make(folder, *names):
    for level, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (9, 9), level).save(folder / name, "PNG")


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n").replace("/", "\\") + ";\r\n",
        'My photos\n\n File Name \tClass\n"a.png"\t Toaster \nb\t954.0\n',
        "path,wnid,name\nsub/a.png,n04442312,x\nb.png,n07753592,y\n",
    ],
)
def test_a_table_gives_the_models_labels_however_it_was_saved(tmp_path, table):
    make(tmp_path, "sub/a.png", "b.png", "unlisted.png")
    (tmp_path / "labels.csv").write_bytes(table.encode())
    found = patch3d.load_images(tmp_path / "labels.csv", IMAGENET)
    assert (found.labels.tolist(), found.pixels[:, 0, 0, 0].tolist()) == ([859, 954], [0, 1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("toaster", "toster", "line 2 does not name a class.*did you mean 'toaster'"),
        ("954", "", "line 3: has no label"),
        ("954", "1000", "line 3 does not name a class"),
        ("b.png", "c.png", "line 3: 0 photos"),
        ("sub/a.png", "a.png", "line 2: 2 photos"),
        ("toaster", "mailbox, letter box", "line 2: has more cells"),
    ],
)
def test_a_faulty_table_names_its_line(tmp_path, old, new, message):
    make(tmp_path, "sub/a.png", "other/a.png", "b.png")
    (tmp_path / "labels.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(ValueError, match=message):
        patch3d.load_images(tmp_path / "labels.csv", IMAGENET)


def test_imagenets_validation_folder_is_labelled_by_kaggles_table_or_the_official_kit(tmp_path):
    names = [f"ILSVRC2012_val_0000000{i}" for i in (1, 2)]
    kaggle, official = tmp_path / "k/ILSVRC/Data/CLS-LOC/val", tmp_path / "o/val"
    for folder in (kaggle, official):
        make(folder, *(f"{name}.JPEG" for name in names))
    (tmp_path / "k/LOC_val_solution.csv").write_text(
        f"ImageId,PredictionString\n{names[1]},n07753592 1 2 3 4 \n{names[0]},n04442312 1 2 3 4 \n"
    )
    (kit := tmp_path / "o/ILSVRC2012_devkit_t12/data").mkdir(parents=True)
    synsets = np.array(
        [(1, "n07753592"), (2, "n04442312")], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
    )
    savemat(kit / "meta.mat", {"synsets": synsets})
    (kit / "ILSVRC2012_validation_ground_truth.txt").write_text("2\n1\n")
    for folder in (kaggle, official):
        assert patch3d.load_images(folder, IMAGENET).labels.tolist() == [859, 954]


@pytest.mark.parametrize(
    "table", ["official_layout_sample/GT-final_test.csv", "kaggle_layout_sample/Test.csv"]
)
def test_gtsrbs_tables_label_a_model_of_its_43_classes(data, table):
    found = patch3d.load_images(
        data / "gtsrb" / table, patch3d.Classifier.from_function(lambda x: x, 43)
    )
    with np.load(data / "gtsrb/test48_part1.npz") as published:
        np.testing.assert_array_equal(
            found.labels, published["labels"][[int(f.stem) for f in found.files]]
        )


def test_many_photos_stream_and_a_broken_one_is_named_at_once(tmp_path, monkeypatch):
    make(tmp_path, "a.png", "b.png", "c.png")
    monkeypatch.setattr(photos, "_KEPT_BYTES", 0)
    files = sorted(tmp_path.iterdir())
    stream = photos.open_photos(files, IMAGENET.preprocessing)
    assert isinstance(stream, photos.PhotoStream)
    assert (stream[np.array([2, 0, 2])][:, 0, 0, 0].tolist(), stream[1].shape) == (
        [2, 0, 2],
        (4, 4, 3),
    )
    files[2].write_bytes(b"")
    with pytest.raises(ValueError, match=r"c\.png"):
        photos.open_photos(files, IMAGENET.preprocessing)
