"""Files that Pillow opens: every format but the TIFFs of instruments."""

import importlib
import io
import zlib
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.words import Array
from ssmk_spark.features.decoding.formats import NotAnImageError, check_size, damage_as, format_of
from ssmk_spark.features.decoding.rasters import Raster, array_raster

# Each format's reader is called directly. `Image.open` would warn of images that are under our limit, and
# would know HEIC only after a registration that changes Pillow for the whole process.
_READERS = {
    "JPEG": ("PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    "TIFF": ("PIL.TiffImagePlugin", "TiffImageFile"),
    "WEBP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    "AVIF": ("PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": ("pillow_heif", "HeifImageFile"),
    "BMP": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "GIF": ("PIL.GifImagePlugin", "GifImageFile"),
    "JPEG2000": ("PIL.Jpeg2KImagePlugin", "Jpeg2KImageFile"),
    "PPM": ("PIL.PpmImagePlugin", "PpmImageFile"),
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_DEPTH_AT = 24
_JPEG2000_STREAM, _JPEG2000_DEPTH_AT = b"\xff\x4f\xff\x51", 42


def open_picture(data: bytes) -> ImageFile.ImageFile:
    """The file with its header read, and no pixel decoded yet."""
    name = format_of(data)
    module, reader = _READERS[name]
    with damage_as(NotAnImageError):
        file = io.BytesIO(_without_long_texts(data) if name == "PNG" else data)
        try:
            image: ImageFile.ImageFile = getattr(importlib.import_module(module), reader)(file)
        except Image.DecompressionBombError as error:
            raise UnreadableImageError(f"larger than the limit: {error}") from None
    check_size(image.height, image.width)
    return image


def has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Whether the file holds over 8 bits. Pillow's mode tells so only for grey: of colours it keeps the high byte."""
    if has_deep_mode(image):
        return True
    if image.format == "PNG":
        return data[_PNG_DEPTH_AT] > 8
    if image.format == "JPEG2000":
        return (data[data.find(_JPEG2000_STREAM) + _JPEG2000_DEPTH_AT] & 0x7F) + 1 > 8
    if image.format == "PPM":
        arguments = image.tile[0].args  # the layout, and the largest value unless that is 255
        return isinstance(arguments, tuple) and arguments[1] > 255
    return False


def deep_raster(image: ImageFile.ImageFile, data: bytes) -> Raster:
    """All the bits of a deep file."""
    import imagecodecs

    if image.format == "PNG":
        values = imagecodecs.png_decode(data)
    elif image.format == "JPEG2000":
        values = imagecodecs.jpeg2k_decode(data)
    elif image.mode == "F":
        values = np.asarray(image)
    else:
        stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is None:
            raise UnreadableImageError("damaged image: its pixels cannot be read")
        values = np.atleast_3d(stored)[:, :, ::-1]
    return array_raster(values).turned(orientation_of(image))


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. Damaged EXIF is no reason to refuse sound pixels."""
    try:
        # PNG's own method would decode the whole image, to look for EXIF behind the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:
        return 1
    return int(orientation) if orientation in _TURNS else 1


def upright(image: Image.Image) -> Image.Image:
    """The image loaded, and turned as its EXIF says."""
    image.load()
    orientation = orientation_of(image)
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def picture_array(image: Image.Image) -> Array:
    """A loaded image as grey, grey and alpha, RGB or RGBA: (height, width) or (height, width, 2 to 4)."""
    if has_deep_mode(image):
        return np.asarray(image)
    if image.mode in ("LA", "La"):
        return np.asarray(image.convert("LA"))
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA"))
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def _without_long_texts(png: bytes) -> bytes:
    """The PNG without the texts and profiles that unpack to more than Pillow accepts."""
    too_long = [chunk for chunk in _compressed_chunks(png) if _unpacks_too_far(png[chunk])]
    for chunk in reversed(too_long):
        png = png[: chunk.start] + png[chunk.stop :]
    return png


def _compressed_chunks(png: bytes) -> Iterator[slice]:
    """A chunk is its length, its name, its data and a checksum. All but the data take 4 bytes each."""
    start = 8
    while start < len(png):
        stop = start + 12 + int.from_bytes(png[start : start + 4])
        if png[start + 4 : start + 8] in (b"zTXt", b"iTXt", b"iCCP"):
            yield slice(start, stop)
        start = stop


def _unpacks_too_far(chunk: bytes) -> bool:
    _keyword, _, rest = chunk[8:-4].partition(b"\0")
    # An iTXt has two flags, a language and a translated keyword before its text; the others have one flag.
    packed = rest[2:].split(b"\0", 2)[-1] if chunk[4:8] == b"iTXt" else rest[1:]
    limit = PngImagePlugin.MAX_TEXT_CHUNK
    try:
        return len(zlib.decompressobj().decompress(packed, limit)) >= limit
    except zlib.error:
        return False
