import csv
import io

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

import patch3d
from patch3d.data import photo_split as chosen
from patch3d.data.images import encode_png, read_photos, to_bytes
from patch3d.data.listing import list_images
from patch3d.models.description import default_names
from patch3d.reporting import plots

HOW = patch3d.Preprocessing((224, 224))


@pytest.mark.parametrize("size", [(400, 301), (257, 500), (90, 70)])
def test_preprocessing_is_a_resize_of_the_short_side_and_a_centre_crop(photos, tmp_path, size):
    image = Image.fromarray(to_bytes(photos(*size[::-1])[0]))
    image.save(tmp_path / "a.png")
    width, height = (int(256 * side / min(size)) for side in size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    expected = image.resize((width, height), Image.BILINEAR).crop(
        (left, top, left + 224, top + 224)
    )
    assert np.abs(read_photos([tmp_path / "a.png"], HOW)[0] - np.asarray(expected, int)).max() <= 1


def test_rotated_deep_and_transparent_files_give_the_clean_picture(photos, tmp_path):
    grey = to_bytes(photos(60, 80)[2, ..., 0])
    grey[:9] = 255
    Image.fromarray(grey).save(tmp_path / "clean.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    clear = np.stack([np.where(grey == 255, 0, grey), np.where(grey == 255, 0, 255)], -1)
    Image.fromarray(clear.astype(np.uint8)).save(tmp_path / "transparent.png")
    Image.fromarray(grey).save(tmp_path / "misnamed.JPG", "PNG")
    for stray in ("._clean.png", "notes.txt"):
        (tmp_path / stray).write_text("not a photo")
    pixels = read_photos(list_images(tmp_path), HOW)
    assert len(pixels) == 5
    assert (pixels == pixels[0]).all()


def test_a_colour_profile_is_applied(photos, tmp_path):
    clean = to_bytes(photos(64, 64)[0])
    # A valid profile whose red and blue primaries have changed places.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    Image.fromarray(clean[..., ::-1]).save(tmp_path / "profiled.png", icc_profile=swapped)
    Image.fromarray(clean).save(tmp_path / "damaged_profile.png", icc_profile=profile[:200])
    Image.fromarray(clean).convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    pixels = read_photos(list_images(tmp_path), patch3d.Preprocessing((64, 64), 1.0))
    assert len(pixels) == 3
    assert np.abs(pixels - np.int32(clean)).max() <= 3


def test_imagenets_odd_files_give_upright_rgb(data):
    folder = data / "imagenet_oddities"
    rows = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))
    model = patch3d.Classifier.from_function(lambda x: x, 1000, default_names(1000))
    photos = patch3d.load_images(folder / "labels.csv", model)
    assert photos.labels.tolist() == [int(row["class_index"]) for row in rows]
    for row, pixels in zip(rows, photos.pixels, strict=True):
        with Image.open(folder / row["file"]) as stored:
            turns = -1 if stored.getexif().get(0x0112) == 6 else 0
            upright = Image.fromarray(np.rot90(np.asarray(stored.convert("RGB")), turns))
        expected = ImageOps.fit(upright, (256, 256), Image.BILINEAR).crop((16, 16, 240, 240))
        assert np.abs(np.int32(expected) - pixels).mean() < 8, row


def test_an_unreadable_photo_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(ValueError, match=r"broken\.jpg"):
        read_photos(list_images(tmp_path), HOW)


def test_labels_follow_the_models_classes_not_the_folders_present(small_model, tmp_path):
    for name in ("4", "class_b"):
        (tmp_path / name).mkdir()
        Image.new("L", (9, 9), len(name)).save(tmp_path / name / "a.png")
    classifier = patch3d.load_classifier(small_model)
    assert patch3d.load_images(tmp_path, classifier).labels.tolist() == [4, 1]
    assert patch3d.load_images(tmp_path / "4", classifier).labels is None


def test_training_and_test_photos_stay_disjoint_when_a_folder_holds_copies(tmp_path):
    for index in range(36):
        Image.new("L", (4, 4), index % 12).save(tmp_path / f"{index}.png")
    files = list_images(tmp_path)
    train, test = chosen.split(files, 3, 100, 100)
    contents = [file.read_bytes() for file in [*train.values(), *test.values()]]
    assert (len(train), len(test), len(set(contents))) == (8, 4, 12)
    assert list(chosen.held_out(files, 3, train, 100)) == list(test)
    assert chosen.held_out(files, 4, train, 100).keys() == test.keys()


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_of_one_channel_gets_pillows_grey(photos, tmp_path, stream):
    image = Image.fromarray(to_bytes(photos(20, 30)[0]))
    image.save(tmp_path / "a.png")
    how = patch3d.Preprocessing((20, 30), 1.0, channels=1)
    model = patch3d.Classifier.from_function(lambda x: x, 2, preprocessing=how)
    pixels = patch3d.load_images(tmp_path, model, stream).pixels
    assert pixels.shape == (1, 20, 30, 1)
    np.testing.assert_array_equal(pixels[0][..., 0], image.convert("L"))


@pytest.mark.parametrize(
    "draw",
    [
        encode_png,
        lambda image: plots.gallery([[image]]),
        lambda image: plots.animation([image], [""], [False]),
    ],
)
def test_one_channel_is_shown_as_grey_from_0_to_1(draw):
    shown = Image.open(io.BytesIO(draw(np.full((8, 8, 1), 0.4)))).convert("RGB")
    assert shown.getpixel((shown.width // 2, shown.height // 2)) == (102, 102, 102)
