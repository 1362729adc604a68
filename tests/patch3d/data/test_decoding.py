import struct
import threading
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import patch3d
from patch3d.core.errors import InputError
from patch3d.data import decoding
from patch3d.data.images import open_image, read_photos

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOUR = np.stack([GREY, GREY[::-1], GREY // 2], -1)
SHORT = 3  # A type of TIFF field.


def tiff(samples, bits=None, photometric=None, tags=None):
    """An uncompressed TIFF, written by hand because Pillow writes few of these kinds."""
    height, width, channels = np.atleast_3d(samples).shape
    data = samples.tobytes()
    if bits == 12:
        data = np.packbits((samples[..., None] >> np.arange(11, -1, -1)) & 1).tobytes()
    fields = {
        256: width,
        257: height,
        258: bits or 8 * samples.itemsize,
        262: (2 if channels >= 3 else 1) if photometric is None else photometric,
        273: 8,
        277: channels,
        279: len(data),
        339: {"u": 1, "i": 2, "f": 3}[samples.dtype.kind],
    } | (tags or {})
    entries = b"".join(struct.pack("<HHII", tag, SHORT, 1, fields[tag]) for tag in sorted(fields))
    directory = struct.pack("<H", len(fields)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


def png(samples, size=None, transparent=None):
    """A 16-bit PNG, whose header may claim another `size`."""
    height, width, channels = np.atleast_3d(samples).shape
    colour_type = {1: 0, 3: 2, 4: 6}[channels]
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", *(size or (width, height)), 16, colour_type, 0, 0, 0)
    }
    if transparent is not None:
        chunks[b"tRNS"] = struct.pack(">H", transparent)
    chunks[b"IDAT"] = zlib.compress(
        b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    )
    chunks[b"IEND"] = b""
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def ppm(samples, top):
    header = f"P{5 if samples.ndim == 2 else 6} {samples.shape[1]} {samples.shape[0]} {top}\n"
    return header.encode() + samples.astype(">u2" if top > 255 else "u1").tobytes()


def scaled(samples, top):
    return np.round(samples / 255 * top).astype(np.uint16)


def read(folder, data):
    (folder / "odd.img").write_bytes(data)
    return read_photos([folder / "odd.img"], patch3d.Preprocessing(GREY.shape, 1.0))[0]


ALPHA = 255 - COLOUR.min(-1)
READ = {
    "12-bit TIFF": (tiff(scaled(GREY, 4095), bits=12), GREY),
    "16-bit TIFF": (tiff(scaled(COLOUR, 65535)), COLOUR),
    "16-bit TIFF, white at zero": (tiff(scaled(255 - GREY, 65535), photometric=0), GREY),
    "rotated grey TIFF": (tiff(np.rot90(GREY), tags={274: 6}), GREY),
    "premultiplied TIFF": (
        tiff(np.dstack([COLOUR - COLOUR.min(-1, keepdims=True), ALPHA]), tags={338: 1}),
        COLOUR,
    ),
    # CIELAB (54, 81, 70) is sRGB's red, under the D50 white of TIFF.
    "LAB TIFF": (
        tiff(np.tile(np.uint8([138, 81, 70]), (8, 32, 1)), photometric=8),
        [[[255, 0, 0]]],
    ),
    "16-bit PNG": (png(scaled(COLOUR, 65535)), COLOUR),
    "dark 16-bit PNG": (png(scaled(GREY // 32, 65535)), GREY // 32),
    "16-bit PNG with a clear grey": (
        png(scaled(GREY, 65535), transparent=257),
        np.where(GREY == 1, 255, GREY),
    ),
    "16-bit PNG, black on a clear ground": (
        png(scaled(np.dstack([0 * COLOUR, 255 - GREY]), 65535)),
        GREY,
    ),
    "4-bit PGM": (ppm(GREY % 16, 15), GREY % 16 * 17),
    "10-bit PGM": (ppm(scaled(GREY, 1023), 1023), GREY),
    "12-bit PPM": (ppm(scaled(COLOUR, 4095), 4095), COLOUR),
}
REFUSED = {
    "signed bytes": (tiff(GREY.astype(np.int8)), "signed 8-bit"),
    "signed shorts": (tiff(GREY.astype(np.int16)), "signed 16-bit"),
    "32 bits": (tiff(GREY.astype(np.uint32)), "32-bit"),
    "floats": (tiff(GREY / np.float32(255)), "floats"),
    "colour floats": (tiff(COLOUR / np.float32(255)), "sample type"),
    "8 bits in a 16-bit TIFF": (tiff(scaled(COLOUR, 255)), "darkest quarter"),
    "12 bits in a 16-bit PNG": (png(scaled(GREY, 4095)), "darkest quarter"),
    "14 bits in a 16-bit PNG": (png(scaled(COLOUR, 16383)), "darkest quarter"),
    "12 bits in a 16-bit PGM": (ppm(scaled(GREY, 4095), 65535), "darkest quarter"),
    "12 bits in a 16-bit PPM": (ppm(scaled(COLOUR, 4095), 65535), "darkest quarter"),
    "just too large": (png(GREY, size=(16_000, 16_000)), "limit of 250 megapixels"),
    "far too large": (png(GREY, size=(90_000, 90_000)), "limit of 250 megapixels"),
}


@pytest.mark.parametrize("kind", READ)
def test_unusual_samples_of_known_range_give_the_picture(tmp_path, kind):
    data, expected = READ[kind]
    tolerance = {"LAB TIFF": 8, "premultiplied TIFF": 1}.get(kind, 0)
    assert np.abs(read(tmp_path, data) - np.atleast_3d(expected).astype(int)).max() <= tolerance


@pytest.mark.parametrize("kind", REFUSED)
def test_samples_of_unknown_range_and_huge_images_are_refused_by_name(tmp_path, kind):
    data, cause = REFUSED[kind]
    usual_limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(InputError, match=rf"odd\.img .*{cause}"):
        read(tmp_path, data)
    assert usual_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "webp"])
def test_a_file_of_several_frames_is_refused(tmp_path, suffix):
    file = tmp_path / f"frames.{suffix}"
    Image.fromarray(GREY).save(file, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.raises(InputError, match=f"frames.{suffix} holds several frames"):
        open_image(file)


def test_previews_stored_with_a_photo_are_passed_over(tmp_path):
    photo, preview = Image.new("RGB", (32, 8)), Image.new("RGB", (4, 1))
    photo.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[preview])
    preview = preview.copy()  # Without the settings of the JPEG encoder.
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    photo.save(tmp_path / "scan.tif", save_all=True, append_images=[preview])
    assert [open_image(file).size for file in tmp_path.iterdir()] == [(32, 8)] * 2


def test_a_phones_heic_is_read_upright():
    """The file holds six squares of 32 pixels, stored on their side."""
    squares = [
        [[200, 30, 30], [30, 200, 30], [0, 0, 0]],
        [[30, 30, 200], [240, 240, 240], [0, 0, 0]],
    ]
    pixels = np.asarray(open_image(Path(__file__).with_name("squares.heic")), int)
    assert np.abs(pixels[16::32, 16::32] - squares).max() <= 3


@pytest.mark.slow
def test_a_photo_of_200_megapixels_is_read_without_a_warning(tmp_path):
    photo = Image.new("L", (16_320, 12_240))
    photo.paste(200, (0, 0, 8_160, 12_240))
    photo.save(tmp_path / "phone.jpg")
    with warnings.catch_warnings(action="error"):
        pixels = read_photos([tmp_path / "phone.jpg"], patch3d.Preprocessing((8, 8)))
    assert pixels[0, 4, [0, 7], 0].tolist() == [200, 0]


def test_threads_together_hold_no_more_pixels_than_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 2 * GREY.size)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    usual_limit = Image.MAX_IMAGE_PIXELS
    holders = set()
    pair = threading.Barrier(2, timeout=30)

    def count_holders(index):
        with decoding.decoded(tmp_path / "a.png"):
            holders.add(index)
            pair.wait()
            time.sleep(0.02)
            count = len(holders)
            pair.wait()
            holders.remove(index)
        return count

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(count_holders, range(8))) == {2}
    assert usual_limit == Image.MAX_IMAGE_PIXELS
