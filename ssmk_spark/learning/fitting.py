"""What the exact fit and the landmark fit share: their result, their folds and their progress."""

from collections.abc import Callable
from dataclasses import dataclass

from ssmk_spark.core.words import Array
from ssmk_spark.learning.weights import SvmWeights

FOLDS = 4
CHOOSING_IMAGES = 2000
"""By default, C is chosen on the held-out values of at most this many images."""

ABSENT = -1e9
"""The decision value of a class that had no image to train on."""

Progress = Callable[[float], None]
"""Is told the share of the work that is done, from 0 to 1, in the thread that called the fit."""


@dataclass(frozen=True)
class Fit:
    svm: SvmWeights
    unconverged: int
    """How many classes stopped at the solver's cap on iterations."""
    held_out: Array
    """The indices of the training images that have out-of-fold values, ascending."""
    held_out_values: Array
    """(held_out, classes): decision values at the chosen C, from fits that never saw the image's leakage group."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """The progress of a step that takes the whole from `start` to `end`."""
    return lambda share: progress(min(end, start + share * (end - start)))
