"""From decision values to probabilities: softmax(sharpness * values), which keeps the order of the classes."""

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.learning.fitting import ABSENT

_UNTESTED_SHARPNESS = 1.0
"""Where no image could be held out. An image on the margin of one of two classes then gets 0.88."""
_SHARPNESS_RANGE = (1e-2, 1e4)
_HALVINGS = 30


def softmax(values: Array, sharpness: float) -> Array:
    """(images, classes) from (images, classes). Each row sums to 1."""
    odds = np.exp(sharpness * (values - values.max(axis=1, keepdims=True)))
    return odds / odds.sum(axis=1, keepdims=True)


def had_a_chance(labels: Array, values: Array) -> Array:
    """Which held-out images, (images,) bool, came from a fit that knew their class and some other."""
    known = values > ABSENT / 2
    return known[np.arange(len(labels)), labels] & (known.sum(axis=1) > 1)


def fit_sharpness(labels: Array, values: Array) -> float:
    """The sharpness under which the labels are likeliest, given their out-of-fold values, (images, classes).

    As in Platt's scaling, one image's worth of belief is spread over the wrong classes. So n images
    that are all named rightly give probabilities near 1 - 1 / n, and not 1.
    """
    usable = had_a_chance(labels, values)
    if not usable.any():
        return _UNTESTED_SHARPNESS
    labels, values = labels[usable], values[usable]
    own = values[np.arange(len(labels)), labels]
    known = values > ABSENT / 2
    others = (np.sum(values, axis=1, where=known) - own) / (known.sum(axis=1) - 1)
    target = np.mean(own + (others - own) / (len(labels) + 2))

    # The likelihood peaks where the expected value meets the target, and that value rises with the sharpness.
    low, high = _SHARPNESS_RANGE
    for _ in range(_HALVINGS):
        middle = float(np.sqrt(low * high))
        expected = np.sum(softmax(values, middle) * values, axis=1, where=known).mean()
        low, high = (middle, high) if expected < target else (low, middle)
    return low
