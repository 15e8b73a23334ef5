"""Fill values: single values that stand for "no data" or a dead sensor, however many pixels they cover.

A fill lies far from the rest of the values. So may all that there is to see, and these are no fills:

    a saturated region     the pixels around it are bright too, whereas a fill has a sharp edge
    spots on a dark ground the rest is noise, and no picture
    that ground itself     the rest is a small part of the image
"""

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.features.decoding.bulk import FEW_PIXELS, bulk_of, is_noise

_MOST_FILLS = 8  # at either end of the values
_FAR_SPANS = 2
_PICTURE_SHARE = 0.1
_FLATTENING_SPANS = 64  # from this far, a value leaves even a small picture under 4 grey levels
_SENSOR_SPANS = 1 << 16  # no sensor measures a value this far from all its others

_CUSTOMARY = (-999_999, -99_999, -32_768, -32_767, -9999, -999, -(2**31), -(2**31) + 1)
_CUSTOMARY_SPANS = 1 / 16  # these are fills even close to the rest, as -9999 is beside heights in metres


def fill_values(numbers: Array) -> Array:
    """The fills among these (rows, width, bands) numbers, in which NaN is missing already."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    # All suspects are set aside at once, so that one fill cannot hide another.
    customary = np.isin(values, _CUSTOMARY)
    outermost = min(_MOST_FILLS, values.size // 4)
    inner = ~customary
    inner[:outermost] = inner[values.size - outermost :] = False
    if not inner.any():
        return values[:0]
    low, high = bulk_of(np.repeat(values[inner], counts[inner]))
    span = high - low
    suspects, counts, customary = values[~inner], counts[~inner], customary[~inner]
    distances = np.maximum(low - suspects, suspects - high)
    far = distances > span * np.where(customary, _CUSTOMARY_SPANS, _FAR_SPANS)
    impossible = (distances > _SENSOR_SPANS * span) | ((suspects < 0) & (low >= 0))
    is_fill = far & (customary | (impossible & (span > 0)))
    doubtful = far & ~is_fill & (counts > FEW_PIXELS)
    if doubtful.any():
        rest = np.where(np.isin(numbers, suspects[far]), np.nan, numbers)
        if np.count_nonzero(~np.isnan(rest)) <= _PICTURE_SHARE * rest.size:
            doubtful &= distances > _FLATTENING_SPANS * span
        if not is_noise(rest, low, high):
            is_fill[doubtful] = [_has_sharp_edge(numbers == value, rest, low, high) for value in suspects[doubtful]]
    return suspects[is_fill]


def _has_sharp_edge(region: Array, rest: Array, low: float, high: float) -> bool:
    """Whether the pixels next to a region are mostly ordinary ones, within a span of the bulk from low to high."""
    beside = np.zeros_like(region)
    beside[1:] |= region[:-1]
    beside[:-1] |= region[1:]
    beside[:, 1:] |= region[:, :-1]
    beside[:, :-1] |= region[:, 1:]
    rim, span = rest[beside & ~np.isnan(rest)], high - low
    return 2 * int(np.count_nonzero((rim < low - span) | (rim > high + span))) <= rim.size
