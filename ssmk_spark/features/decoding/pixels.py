"""The decoder's result, and the last steps to it: a white background, grey or RGB, and the size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from PIL import Image

from ssmk_spark.core.words import Array

_STRIP_PIXELS = 1 << 18


@dataclass(frozen=True)
class Pixels:
    """grey is (height, width) uint8; rgb is (height, width, 3) uint8, if it was asked for."""

    grey: Array
    rgb: Array | None = None


def enlarged(pixels: Pixels, min_side: float) -> Pixels:
    """The pixels with a longer side of at least min_side."""
    scale = min_side / max(pixels.grey.shape)
    if scale <= 1:
        return pixels
    resize = partial(cv2.resize, dsize=None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return Pixels(resize(pixels.grey), None if pixels.rgb is None else resize(pixels.rgb))


def shrunk_size(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    scale = min(1, max_side / max(size)) if max_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def row_strips(height: int, width: int) -> Iterator[slice]:
    """Runs of rows that are small enough to copy and convert freely."""
    rows = max(_STRIP_PIXELS // width, 2)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def picture_pixels(image: Image.Image, max_side: int | None, colour: bool) -> Pixels:
    """The pixels of a loaded 8-bit picture of any mode."""
    image = _flattened(image, colour)
    size = shrunk_size(image.size, max_side)
    if size != image.size:
        image = image.resize(size, Image.Resampling.HAMMING, reducing_gap=3)
    strips = (image.crop((0, rows.start, image.width, rows.stop)) for rows in row_strips(image.height, image.width))
    return _joined(strips, image.size, colour)


def strip_pixels(strips: Iterable[Image.Image], size: tuple[int, int], max_side: int | None, colour: bool) -> Pixels:
    """The pixels of a picture of this width and height that arrives in strips, from the top."""
    flat_strips = (_flattened(strip, colour) for strip in strips)
    if shrunk_size(size, max_side) == size:
        return _joined(flat_strips, size, colour)
    whole, top = None, 0
    for strip in flat_strips:
        whole = whole or Image.new(strip.mode, size)
        whole.paste(strip, (0, top))
        top += strip.height
    assert whole is not None
    return picture_pixels(whole, max_side, colour)


def _flattened(image: Image.Image, colour: bool) -> Image.Image:
    """The image on white, in mode L, or RGB if it has colours and they are wanted."""
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image.convert("L") if image.mode == "RGB" and not colour else image


def _joined(strips: Iterable[Image.Image], size: tuple[int, int], colour: bool) -> Pixels:
    width, height = size
    grey = np.empty((height, width), np.uint8)
    rgb = np.empty((height, width, 3), np.uint8) if colour else None
    top = 0
    for strip in strips:
        rows = slice(top, top + strip.height)
        grey[rows] = np.asarray(strip.convert("L"))
        if rgb is not None:
            rgb[rows] = np.asarray(strip.convert("RGB"))
        top = rows.stop
    return Pixels(grey, rgb)
