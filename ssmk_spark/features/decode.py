"""Image bytes or arrays to upright 8-bit pixels on a white background."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.words import Array

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM")
_BITS_PER_SAMPLE = 258  # the TIFF tag


class NotAnImageError(UnreadableImageError):
    """The bytes do not even start like an image."""


@dataclass(frozen=True)
class Pixels:
    """grey is (height, width) uint8; rgb is (height, width, 3) uint8, if it was asked for."""

    grey: Array
    rgb: Array | None = None


def starts_like_image(head: bytes) -> bool:
    Image.init()
    return any(accept(head[:16]) for name, (_, accept) in Image.OPEN.items() if name in FORMATS and accept)


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    failure: type[UnreadableImageError] = NotAnImageError  # until there is a sound header
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as image:
            failure = UnreadableImageError
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"larger than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise failure(
            f"not an image in a known format ({', '.join(FORMATS)})" if data else "the file is empty"
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        raise failure(f"damaged image: {error}") from None


def check(source: bytes | Array) -> None:
    """Raise UnreadableImageError unless the whole image decodes. A JPEG does so at an eighth of its size."""
    decode(source, max_side=8)


def decode(source: bytes | Array, max_side: int | None = None, colour: bool = False) -> Pixels:
    if not isinstance(source, bytes):
        return _flattened(_from_array(source), max_side, colour)
    with _opened(source) as image:
        deep = _deep_colour(image, source)
        if deep is not None:
            return _flattened(deep, max_side, colour)
        image.draft("RGB" if colour else "L", _shrunk(image.size, max_side))
        # Once it is parsed, drop the raw EXIF: Pillow would write it back, which fails on some cameras' tags.
        image.load()
        image.getexif()
        image.info.pop("exif", None)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "IF":
            return _flattened(_from_array(np.asarray(image)), max_side, colour)
        return _flattened(image, max_side, colour)


def enlarged(pixels: Pixels, min_side: float) -> Pixels:
    if (scale := min_side / max(pixels.grey.shape)) <= 1:
        return pixels
    resize = partial(cv2.resize, dsize=None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return Pixels(resize(pixels.grey), None if pixels.rgb is None else resize(pixels.rgb))


def _shrunk(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    scale = min(1, max_side / max(size)) if max_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _deep_colour(image: Image.Image, data: bytes) -> Image.Image | None:
    """16-bit colour through OpenCV. Pillow keeps only the high byte, which leaves 12-bit data black."""
    if image.mode != "RGB":
        return None
    tags = getattr(image, "tag_v2", {})
    if (data[24] if image.format == "PNG" else np.max(tags.get(_BITS_PER_SAMPLE, 8))) != 16:
        return None
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    return None if bgr is None else _from_array(bgr[:, :, ::-1])


def _from_array(array: Array) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not shaped or not array.size or array.dtype.kind not in "biuf":
        raise UnreadableImageError(
            f"an image array holds numbers as (height, width) or (height, width, 3 or 4), "
            f"not {array.dtype} {array.shape}"
        )
    if array.dtype != np.uint8:
        values = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
        low, high = min(float(values.min()), 0), float(values.max())
        # Files do not say how many of their bits are used: take the first common range that fits.
        white = next((top for top in (1, 255, 1023, 4095, 16383, 65535) if high - low <= top * 1.02), high - low)
        array = np.clip(np.rint((values - low) * (255 / white)), 0, 255).astype(np.uint8)
    return Image.fromarray(array)


def _flattened(image: Image.Image, max_side: int | None, colour: bool) -> Pixels:
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image.mode == "RGB" and not colour:
        image = image.convert("L")
    if (size := _shrunk(image.size, max_side)) != image.size:
        image = image.resize(size, Image.Resampling.HAMMING, reducing_gap=3)
    if not colour:
        return Pixels(np.asarray(image))
    return Pixels(np.asarray(image.convert("L")), np.asarray(image.convert("RGB")))
