import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.features.decode import check, decode
from tests.helpers import texture

GREY = texture(60, 90, blur=4)
RGB = np.dstack([GREY] * 3)


def saved(image, kind, **options):
    data = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(data, kind, **options)
    return data.getvalue()


def turned(kind):
    exif = Image.Exif()
    exif[274] = 6
    return saved(np.rot90(RGB), kind, exif=exif)


SAME = {
    **{kind: saved(RGB, kind) for kind in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")},
    "cmyk": saved(Image.fromarray(RGB).convert("CMYK"), "JPEG"),
    "turned jpeg": turned("JPEG"),
    "turned png": turned("PNG"),
    "turned tiff": turned("TIFF"),
    "grey 16": saved(GREY.astype(np.uint16) * 257, "PNG"),
    "grey 12 in 16": saved(GREY.astype(np.uint16) * 16, "TIFF"),
    "colour 16": cv2.imencode(".png", RGB.astype(np.uint16) * 257)[1].tobytes(),
    "colour 12 in 16": cv2.imencode(".tif", RGB.astype(np.uint16) * 16)[1].tobytes(),
    "float": saved(GREY.astype(np.float32) / 255, "TIFF"),
    "trailing bytes": saved(RGB, "JPEG") + b"more",
    "grey array": GREY,
    "float array": RGB / 255,
    "integer array": GREY.astype(np.int64)[:, :, None],
}


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("name", SAME)
def test_the_same_picture_however_saved(name, colour):
    check(SAME[name])
    assert np.abs(decode(SAME[name], colour=colour).grey.astype(int) - GREY).mean() < 3


def test_an_odd_exif_tag_does_not_hide_the_orientation():
    # Orientation 6, and a resolution that is stored as text where a fraction belongs.
    tags = struct.pack("<HHHIIHHI4sI", 2, 274, 3, 1, 6, 282, 2, 4, b"abc", 0)
    data = saved(np.rot90(RGB), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert np.abs(decode(data).grey.astype(int) - GREY).mean() < 3


def test_what_is_transparent_is_white():
    alpha = np.where(np.arange(90) < 40, 0, 255).astype(np.uint8) * np.ones((60, 1), np.uint8)
    grey = decode(saved(np.dstack([RGB, alpha]), "PNG")).grey
    assert (grey[:, :40] == 255).all()
    assert np.array_equal(grey[:, 40:], GREY[:, 40:])


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_large_photos_are_shrunk_and_small_ones_kept(kind):
    photo = saved(cv2.resize(RGB, (2700, 1800), interpolation=cv2.INTER_CUBIC), kind, compress_level=1)
    assert np.abs(decode(photo, 90).grey.astype(int) - GREY).mean() < 3
    assert decode(saved(RGB, kind), 320).grey.shape == GREY.shape


@pytest.mark.parametrize("read", [check, decode])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (SAME["JPEG"][:-600], "damaged"),
        (SAME["PNG"][:2000], "damaged"),
        (np.zeros(5), "array"),
    ],
    ids=["empty", "html", "half jpeg", "half png", "vector"],
)
def test_broken_input_is_refused(read, data, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        read(data)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_the_pixel_limit_is_checked_on_the_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = SAME["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + SAME["PNG"][33:]
    with pytest.raises(UnreadableImageError, match="150,000,000 pixels"):
        check(data)
