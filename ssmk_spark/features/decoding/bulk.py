"""Where most of an image's values lie, and whether they show a picture or only noise."""

import numpy as np

from ssmk_spark.core.words import Array

FEW_PIXELS = 8
_TAIL_SHARE = 0.005  # of the values at either end are not the image's bulk


def known_values(numbers: Array) -> Array:
    """The values that are not NaN, ascending."""
    return np.sort(numbers[~np.isnan(numbers)])


def bulk_of(known: Array) -> tuple[float, float]:
    """The lowest and highest of these ascending values, without their tails."""
    tail = max(int(_TAIL_SHARE * known.size), min(FEW_PIXELS, known.size // 16))
    return float(known[tail]), float(known[-1 - tail])


def is_noise(numbers: Array, low: float, high: float) -> bool:
    """Whether, between low and high, a pixel says little about its neighbours. In a picture it says much."""
    if low == high:
        return True
    grey = ((np.clip(numbers, low, high) - low) / (high - low)).mean(axis=2)
    steps = np.concatenate([np.diff(grey, axis=0).ravel(), np.diff(grey, axis=1).ravel()])
    steps = steps[~np.isnan(steps)]
    # The mean squared step is twice the variance in pure noise, and equals it at a correlation of one half.
    return not steps.size or bool(np.mean(steps**2) >= np.nanvar(grey))
