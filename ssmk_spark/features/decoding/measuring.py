"""The values that a deep image really spans: without fill values and hot pixels, but with sparse signal."""

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.features.decoding.ranges import COPY_SCALES, ValueRange
from ssmk_spark.features.decoding.rasters import Raster

_SAMPLED_STRIPS = 4
_TAIL_SHARE = 0.005  # of the values at either end are not the image's bulk
_FEW_PIXELS = 8
_TAIL_SPANS = 15  # what lies farther from a picture's bulk is cut off, which leaves the bulk 16 grey levels
_PEAK_SPANS = 0.25  # single pixels count if they reach no farther beyond the rest

_NO_DATA_VALUES = (-999_999, -99_999, -32_768, -32_767, -9999, -999, -(2**31), -(2**31) + 1)
_FILL_VALUES = (0, 9999, 32_767, 65_535, 2**31 - 1, 2**32 - 1)  # these may as well be a dark ground, or saturated

_COPY_ROUNDING = 0.13  # in grey levels: half a step of 10 bits
_COPY_LEVELS = 8  # fewer values could fall on whole grey levels by chance


def measure(raster: Raster) -> ValueRange:
    dtype = raster.values.dtype
    numbers = _without_fill(_sample(raster))
    known = _known(numbers)
    low, high, blank = _extent(numbers, known) if known.size else (0.0, 0.0, True)
    if scale := _photo_scale(known, low, high, dtype):
        low, high = scale
    number_type = "float" if dtype.kind == "f" else dtype.name
    return ValueRange(number_type=number_type, bands=len(raster.shown), low=low, high=high, blank=blank)


def _sample(raster: Raster) -> Array:
    """A small image whole. Of a large one, evenly spread strips, and those with the brightest and darkest spots."""
    strips = list(raster.strips())
    if len(strips) > 2 * _SAMPLED_STRIPS:
        peaks = np.array([_spot_extremes(raster.numbers(rows)) for rows in strips])
        with_values = np.flatnonzero(np.isfinite(peaks[:, 0])).tolist() or [0]
        spread = with_values[:: ceil_div(len(with_values), _SAMPLED_STRIPS)]
        darkest, brightest = int(peaks[:, 0].argmin()), int(peaks[:, 1].argmax())
        strips = [strips[index] for index in sorted({*spread, darkest, brightest})]
    return np.concatenate([raster.numbers(rows) for rows in strips])


def _known(numbers: Array) -> Array:
    """The values that are not NaN, ascending."""
    return np.sort(numbers[~np.isnan(numbers)])


def _without_fill(numbers: Array) -> Array:
    """The numbers with NaN for a customary fill value that lies apart from all others, however much it covers."""
    for extreme in (np.fmin, np.fmax):
        value = extreme.reduce(numbers, axis=None)
        if value not in _NO_DATA_VALUES + _FILL_VALUES:
            continue
        others = np.where(numbers == value, np.nan, numbers)
        known = _known(others)
        if not known.size:
            continue
        low, high = _bulk(known)
        gap = min(abs(value - known[0]), abs(value - known[-1]))
        if value in _NO_DATA_VALUES:
            is_fill = gap > (high - low) / 16
        else:
            is_fill = gap > 2 * (high - low) and known.size > numbers.size / 10 and not _is_noise(others, low, high)
        if is_fill:
            numbers = others
    return numbers


def _bulk(known: Array) -> tuple[float, float]:
    tail = max(int(_TAIL_SHARE * known.size), min(_FEW_PIXELS, known.size // 16))
    return float(known[tail]), float(known[-1 - tail])


def _is_noise(numbers: Array, low: float, high: float) -> bool:
    """Whether, between low and high, a pixel says little about its neighbours. In a picture it says much."""
    if low == high:
        return True
    grey = ((np.clip(numbers, low, high) - low) / (high - low)).mean(axis=2)
    steps = np.concatenate([np.diff(grey, axis=0).ravel(), np.diff(grey, axis=1).ravel()])
    steps = steps[~np.isnan(steps)]
    # The mean squared step is twice the variance in pure noise, and equals it at a correlation of one half.
    return not steps.size or bool(np.mean(steps**2) >= np.nanvar(grey))


def _reached_by_squares(numbers: Array, weakest: np.ufunc) -> Array:
    """The weakest value of each 2 x 2 pixels. A hot or dead pixel is alone; light from a real spot spreads."""
    pairs = weakest(numbers[1:], numbers[:-1])
    return weakest(pairs[:, 1:], pairs[:, :-1])


def _spot_extremes(numbers: Array) -> tuple[float, float]:
    darkest = np.fmin.reduce(_reached_by_squares(numbers, np.maximum), axis=None, initial=np.inf)
    brightest = np.fmax.reduce(_reached_by_squares(numbers, np.minimum), axis=None, initial=-np.inf)
    return float(darkest), float(brightest)


def _extent(numbers: Array, known: Array) -> tuple[float, float, bool]:
    """The lowest and highest values that count, and whether the image is blank."""
    bulk_low, bulk_high = _bulk(known)
    span = bulk_high - bulk_low
    if _is_noise(numbers, bulk_low, bulk_high):
        # All that there is to see lies in the tails: spots, or more single pixels than a few.
        darkest, brightest = _spot_extremes(numbers)
        blank = darkest >= bulk_low - span and brightest <= bulk_high + span
        few = min(_FEW_PIXELS, known.size // 16)
        low, high = min(darkest, known[few]), max(brightest, known[-1 - few])
        if low == high:
            return float(known[0]), float(known[-1]), blank
    else:
        low = bulk_low - _tail_length(bulk_low - _reached_by_squares(numbers, np.maximum), span)
        high = bulk_high + _tail_length(_reached_by_squares(numbers, np.minimum) - bulk_high, span)
        blank = False
    margin = _PEAK_SPANS * (high - low)
    counted = known[(known >= low - margin) & (known <= high + margin)]
    return float(counted[0]), float(counted[-1]), blank


def _tail_length(beyond: Array, span: float) -> float:
    """How far a picture's range reaches past its bulk, given how far each square of pixels does.

    Real spots fade out through many values. A block of hot pixels has one or a few, and is cut off.
    """
    tail = np.unique(beyond[(beyond > 0) & (beyond <= _TAIL_SPANS * span)])
    near = tail[tail <= _PEAK_SPANS * span]
    fades_out = tail.size - near.size > _FEW_PIXELS
    return float((tail if fades_out else near).max(initial=0))


def _photo_scale(known: Array, low: float, high: float, dtype: np.dtype) -> tuple[float, float] | None:
    """Black and white of the 8-bit photo that this is a copy of, if its values all fall on that photo's levels."""
    values = np.unique(known)
    scales = [(black, white) for black, white in COPY_SCALES if white > 1 or dtype.kind == "f"]
    if dtype.itemsize > 2 and high >= 2 * _COPY_LEVELS:
        scales.insert(0, (0, 255))  # in 16 bits, small whole numbers are rather an instrument's counts
    for black, white in scales:
        margin = _PEAK_SPANS * (white - black)
        if low < black - margin or high > white + margin:
            continue
        levels = (values[(values >= low) & (values <= high)] - black) * (255 / (white - black))
        beyond = (levels < -_COPY_ROUNDING) | (levels > 255 + _COPY_ROUNDING)
        inside = levels[~beyond]
        if np.count_nonzero(beyond) > _FEW_PIXELS or np.any(np.abs(inside - np.rint(inside)) > _COPY_ROUNDING):
            continue
        if np.unique(np.rint(inside)).size >= _COPY_LEVELS:
            return black, white
    return None
