"""Image files and arrays to upright 8-bit pixels on a white background.

    content --+-- a picture: 8 bits, in colours that Pillow knows ---------+--> Pixels
              +-- a raster: bands of numbers --> a range --> grey levels --+

`reading` holds the entry points. `formats` tells files apart, `pictures` and `tiff` open them, and
`rasters` chooses bands. `measuring` finds the values that a deep image spans, from their `bulk` and without
`fills`. `ranges` decides which of them become black and white, and `pixels` flattens and shrinks the result.
"""

from ssmk_spark.features.decoding.formats import MAX_PIXELS, NotAnImageError, starts_like_image
from ssmk_spark.features.decoding.pixels import Pixels, enlarged
from ssmk_spark.features.decoding.ranges import ValueRange, shared_ranges
from ssmk_spark.features.decoding.reading import Content, ImageHeader, as_content, decode, inspect_image, measure_range

__all__ = [
    "MAX_PIXELS",
    "Content",
    "ImageHeader",
    "NotAnImageError",
    "Pixels",
    "ValueRange",
    "as_content",
    "decode",
    "enlarged",
    "inspect_image",
    "measure_range",
    "shared_ranges",
    "starts_like_image",
]
