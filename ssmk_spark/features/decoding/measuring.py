"""The values that a deep image really spans: without fill values and hot pixels, but with sparse signal."""

from dataclasses import replace

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.features.decoding.bulk import FEW_PIXELS, bulk_of, is_noise, known_values
from ssmk_spark.features.decoding.fills import fill_values
from ssmk_spark.features.decoding.ranges import COPY_SCALES, ValueRange
from ssmk_spark.features.decoding.rasters import Raster

_SAMPLED_STRIPS = 4
_TAIL_SPANS = 15  # what lies farther from a picture's bulk is cut off, which leaves the bulk 16 grey levels
_PEAK_SPANS = 0.25  # single pixels count if they reach no farther beyond the rest
_LINE_SPANS = 2  # a line one pixel wide that lies farther from a picture is a fault of the sensor

_COPY_ROUNDING = 0.13  # in grey levels: half a step of 10 bits
_COPY_LEVELS = 8  # fewer values could fall on whole grey levels by chance


def measure(raster: Raster) -> ValueRange:
    dtype = raster.values.dtype
    numbers = np.concatenate([raster.numbers(rows) for rows in _sampled_strips(raster)])
    numbers[np.isin(numbers, fill_values(numbers))] = np.nan
    numbers = _without_hot_lines(numbers)
    known = known_values(numbers)
    low, high, blank = _extent(numbers, known) if known.size else (0.0, 0.0, True)
    if scale := _photo_scale(known, low, high, dtype):
        low, high = scale
    number_type = "float" if dtype.kind == "f" else dtype.name
    return ValueRange(number_type=number_type, bands=len(raster.shown), low=low, high=high, blank=blank)


def with_band_fills(raster: Raster) -> Raster:
    """The raster, knowing each band's fills if its grey is their mean. In the mean they are no longer one value."""
    if not (raster.deep and raster.averaged):
        return raster
    bands = np.concatenate([raster.band_numbers(rows) for rows in _sampled_strips(raster)])
    of_all = fill_values(bands)  # a band that is all fill shows only beside the others
    fills = [np.union1d(of_all, fill_values(band)) for band in np.split(bands, bands.shape[2], axis=2)]
    return replace(raster, band_fills={band: values for band, values in enumerate(fills) if values.size})


def _sampled_strips(raster: Raster) -> list[slice]:
    """A small image whole. Of a large one, evenly spread strips, and those with the brightest and darkest spots."""
    strips = list(raster.strips())
    if len(strips) > 2 * _SAMPLED_STRIPS:
        peaks = np.array([_spot_extremes(raster.numbers(rows)) for rows in strips])
        with_values = np.flatnonzero(np.isfinite(peaks[:, 0])).tolist() or [0]
        spread = with_values[:: ceil_div(len(with_values), _SAMPLED_STRIPS)]
        darkest, brightest = int(peaks[:, 0].argmin()), int(peaks[:, 1].argmax())
        strips = [strips[index] for index in sorted({*spread, darkest, brightest})]
    return strips


def _reached_by_squares(numbers: Array, weakest: np.ufunc) -> Array:
    """The weakest value of each 2 x 2 pixels. A hot or dead pixel is alone; light from a real spot spreads."""
    pairs = weakest(numbers[1:], numbers[:-1])
    return weakest(pairs[:, 1:], pairs[:, :-1])


def _spot_extremes(numbers: Array) -> tuple[float, float]:
    darkest = np.fmin.reduce(_reached_by_squares(numbers, np.maximum), axis=None, initial=np.inf)
    brightest = np.fmax.reduce(_reached_by_squares(numbers, np.minimum), axis=None, initial=-np.inf)
    return float(darkest), float(brightest)


def _without_hot_lines(numbers: Array) -> Array:
    """The numbers with NaN for a picture's hot or dead columns, which may be too long to count as a tail."""
    darkest, brightest = _spot_extremes(numbers)
    if not darkest < brightest:
        return numbers
    reach = _LINE_SPANS * (brightest - darkest)
    hot = (numbers < darkest - reach) | (numbers > brightest + reach)
    if np.count_nonzero(hot) <= FEW_PIXELS:
        return numbers
    rest = np.where(hot, np.nan, numbers)
    return numbers if is_noise(rest, *bulk_of(known_values(rest))) else rest


def _extent(numbers: Array, known: Array) -> tuple[float, float, bool]:
    """The lowest and highest values that count, and whether the image is blank."""
    bulk_low, bulk_high = bulk_of(known)
    span = bulk_high - bulk_low
    if is_noise(numbers, bulk_low, bulk_high):
        # All that there is to see lies in the tails: spots, or more single pixels than a few.
        darkest, brightest = _spot_extremes(numbers)
        blank = darkest >= bulk_low - span and brightest <= bulk_high + span
        few = min(FEW_PIXELS, known.size // 16)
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
    fades_out = tail.size - near.size > FEW_PIXELS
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
        if np.count_nonzero(beyond) > FEW_PIXELS or np.any(np.abs(inside - np.rint(inside)) > _COPY_ROUNDING):
            continue
        if np.unique(np.rint(inside)).size >= _COPY_LEVELS:
            return black, white
    return None
