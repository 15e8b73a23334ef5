"""What a score rests on: recall and precision by class, with intervals that count each leakage group once.

Over several splits an image is tested several times, and near-copies fail together, so neither is new evidence. Each
image therefore has a weight of 1 in all, and an interval is Wilson's for the *effective* number of leakage groups:
(sum of their weights) ** 2 / (sum of their squared weights). The weights give only an interval's width. A share itself
counts every test, as the confusion matrix does.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssmk_spark.core.words import Array

_Z = 1.96  # of a 95% interval


@dataclass(frozen=True)
class Verdicts:
    """Each array has an entry for each time that an image was tested. `image` and `group` number them."""

    truth: Array
    guesses: Array
    image: Array
    group: Array

    @cached_property
    def weights(self) -> Array:
        return 1 / np.bincount(self.image)[self.image]

    def effective_groups(self, chosen: Array | slice = slice(None)) -> float:
        by_group = np.bincount(np.unique(self.group[chosen], return_inverse=True)[1], self.weights[chosen])
        return float(by_group.sum() ** 2 / (by_group**2).sum())


@dataclass(frozen=True)
class ClassScore:
    """A share is None where nothing was tested, or nothing was taken for the class."""

    images: int
    groups: int
    recall: float | None
    recall_interval: tuple[float, float] | None
    precision: float | None
    precision_interval: tuple[float, float] | None


def wilson_interval(share: float, trials: float) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * trials)
    reach = _Z * math.sqrt(max(share * (1 - share), 0) / trials + _Z**2 / (4 * trials**2))
    scale = 1 + _Z**2 / trials
    # At a share of 0 or 1, rounding could put an end on the wrong side of it.
    return float(np.clip((centre - reach) / scale, 0, share)), float(np.clip((centre + reach) / scale, share, 1))


def class_scores(verdicts: Verdicts, classes: int) -> list[ClassScore]:
    right = verdicts.truth == verdicts.guesses

    def share_right(chosen: Array) -> tuple[float | None, tuple[float, float] | None]:
        if not len(chosen):
            return None, None
        share = float(right[chosen].mean())
        return share, wilson_interval(share, verdicts.effective_groups(chosen))

    scores = []
    for own, taken in zip(_members(verdicts.truth, classes), _members(verdicts.guesses, classes), strict=True):
        images, groups = len(np.unique(verdicts.image[own])), len(np.unique(verdicts.group[own]))
        scores.append(ClassScore(images, groups, *share_right(own), *share_right(taken)))
    return scores


def mean_class_interval(verdicts: Verdicts, mean_class_accuracy: float) -> tuple[float, float]:
    """A mean of C shares, each from n trials, is as sure as one share from C ** 2 / sum(1 / n) trials."""
    sizes = [
        verdicts.effective_groups(own) for own in _members(verdicts.truth, int(verdicts.truth.max()) + 1) if len(own)
    ]
    return wilson_interval(mean_class_accuracy, len(sizes) ** 2 / sum(1 / size for size in sizes))


def _members(numbers: Array, count: int) -> list[Array]:
    """The indices at which each number from 0 stands."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))
