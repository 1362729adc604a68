import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import patch3d
from patch3d.core.errors import InputError
from patch3d.data import photos
from patch3d.data.listing import list_images, list_photos
from patch3d.models.description import default_names

TABLE = "file,label\nsub/a.png,toaster\nb.png,954\n"
IMAGENET = patch3d.Classifier.from_function(
    lambda x: x, 1000, default_names(1000), patch3d.Preprocessing((4, 4))
)
COLOURS = patch3d.Classifier.from_function(
    lambda x: x, 3, ["red", "blue", "train"], patch3d.Preprocessing((4, 4))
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
        'file,label,note\nsub/a.png,toaster,"Two lines,\nin one cell"\nb.png,954,24" wide\n',
        'file;label;"size, in cm, or px, roughly"\n"sub/a.png" ;toaster\nb.png;954\n',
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
        ("b.png", "sub/a.png", "line 3: lists .* again, after .* line 2"),
        ("b.png", "other/../sub/a.png", "line 3: lists .* again, after .* line 2"),
        ("b.png", "copy.png", "line 3 .* is the same photo as .* line 2"),
        ("b.png,954", "copy.png,toaster", "line 3 .* is the same photo as .* line 2"),
        ("label\n", 'label,note\nother/a.png,1,"24 inch\n', "line 2: a quote opens"),
        ("label\n", 'label,note\nother/a.png,1,"24\nc.png,1,12"\n', "line 2: a quote opens"),
        ("label\n", 'label,note\nother/a.png,1,"24\nc.png,1,"a b"\n', "line 2: a quote opens"),
        pytest.param("toaster", '"' + "x,1\n" * 40_000, "line 2: a quote opens", id="long"),
    ],
)
def test_a_faulty_table_names_its_line(tmp_path, old, new, message):
    make(tmp_path, "sub/a.png", "other/a.png", "b.png")
    shutil.copy(tmp_path / "sub/a.png", tmp_path / "copy.png")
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


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["blue/1/a.png", "red/1/b.png", "red/2/c.png"], [1, 0, 0]),
        (["blue/images/a.png", "red/b.png", "red/red/c.png"], [1, 0, 0]),
        (["00001/a.png", "00002/day/b.png"], [1, 2]),
        (["a.png", "holiday/2024/b.png"], None),
    ],
)
def test_the_label_is_the_folder_directly_under_the_one_given(tmp_path, names, labels):
    make(tmp_path, *names)
    np.testing.assert_equal(patch3d.load_images(tmp_path, COLOURS).labels, labels)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["test/red/a.png", "val/red/b.png"], "give .*test if that holds the class folders"),
        (["train/red/a.png"], "red is named as a class"),
        (["1/red/a.png"], "red is named as a class"),
        (["0/1/a.png"], "1 is named as a class"),
        (["val/0/a.png"], "give .*val itself"),
        (["red/a.png", "bleu/b.png"], "bleu does not name a class.*did you mean 'blue'"),
        (["red/a.png", "b.png"], r"outside class folders, such as b\.png"),
    ],
)
def test_faulty_or_ambiguous_class_folders_are_refused_unless_labels_are_unwanted(
    tmp_path, names, message
):
    make(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        patch3d.load_images(tmp_path, COLOURS)
    assert len(patch3d.load_images(tmp_path, COLOURS, labelled=False).files) == len(names)


def test_a_copy_counts_once_in_its_own_class_and_is_refused_in_another(tmp_path):
    make(tmp_path, "blue/a.png", "red/b.png", "red/c.png")
    shutil.copy(tmp_path / "red/b.png", tmp_path / "red/b2.png")
    loaded = patch3d.load_images(tmp_path, COLOURS)
    assert loaded.pixels[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert loaded.labels.tolist() == [1, 0, 0]
    listing = list_photos(tmp_path)
    labels = listing.labels(COLOURS.class_names)
    assert listing.distinct(labels, [2, 1, 3, 0], most=2).tolist() == [2, 3]
    shutil.copy(tmp_path / "red/b.png", tmp_path / "blue/d.png")
    with pytest.raises(InputError, match=r"red/b\.png is the same photo as .*blue/d\.png"):
        patch3d.load_images(tmp_path, COLOURS)


def test_imagenets_own_duplicates_are_kept(tmp_path):
    make(tmp_path, "n04442312/ILSVRC2012_val_00000001.JPEG")
    make(tmp_path, "n07753592/ILSVRC2012_val_00000002.JPEG")
    assert patch3d.load_images(tmp_path, IMAGENET).labels.tolist() == [859, 954]


def test_links_are_followed_but_never_back_up(tmp_path):
    make(tmp_path, "photos/blue/a.png", "elsewhere/b.png")
    root = tmp_path / "photos"
    (root / "red").symlink_to(tmp_path / "elsewhere")
    (root / "blue/all").symlink_to(root)
    (root / "blue/above").symlink_to(tmp_path)
    assert patch3d.load_images(root, COLOURS).labels.tolist() == [1, 0]
    (root / "train").symlink_to(root / "blue")
    with pytest.raises(InputError, match="is the same photo"):
        patch3d.load_images(root, COLOURS)
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"red links to .*elsewhere, which is missing"):
        list_images(root)


def test_run_directories_are_passed_over(tmp_path):
    make(tmp_path, "sub/a.png", "runs/p/figures/a.png", "runs/p/patch.png")
    (tmp_path / "runs/p/run.json").write_text("{}")
    (tmp_path / "list.csv").write_text("file\na.png\n")
    for source in (tmp_path, tmp_path / "list.csv"):
        assert patch3d.load_images(source, COLOURS).files == (tmp_path / "sub/a.png",)


@pytest.mark.parametrize("name", ["b.jxl", "b.CR2", "b", "b.jpg_large", "b.2024"])
def test_an_image_that_would_be_left_out_is_named(tmp_path, name):
    make(tmp_path, "a.jpg", "a.NEF", "a.jpg.bak")
    for stray in ("Thumbs.db", "clip.mov", "README"):
        (tmp_path / stray).write_text("no photo")
    assert list_images(tmp_path) == [tmp_path / "a.jpg"]
    make(tmp_path, name)
    with pytest.raises(InputError, match=f"/{name} is"):
        list_images(tmp_path)


def test_faults_in_imagenets_labels_are_not_taken_for_their_absence(tmp_path):
    make(tmp_path, "ILSVRC2012_val_00000001.JPEG")
    assert patch3d.load_images(tmp_path, IMAGENET).labels is None
    (tmp_path / "ILSVRC2012_devkit_t12/data").mkdir(parents=True)
    (tmp_path / "ILSVRC2012_devkit_t12/data/meta.mat").touch()
    with pytest.raises(InputError, match="unpack the kit again"):
        patch3d.load_images(tmp_path, IMAGENET)
    (tmp_path / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n")
    with pytest.raises(InputError, match=r"none for .*00000001"):
        patch3d.load_images(tmp_path, IMAGENET)


def test_a_path_is_found_whatever_its_case_and_however_its_accents_are_stored(tmp_path):
    make(tmp_path, "Cafe\N{COMBINING ACUTE ACCENT}/a.JPG", "other/a.JPG")
    (tmp_path / "list.csv").write_text("file\ncafé/a.jpg\n", "utf-8")
    assert [file.parent.name[:3] for file in list_images(tmp_path / "list.csv")] == ["Caf"]
