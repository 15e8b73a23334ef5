"""The word grid: what features produce and kernels consume."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ssmk_spark.core.errors import InputError

Array = NDArray[Any]

MAX_WORD = 65_534
MAX_POINTS = 1 << 22
ARRAY_TYPES = {"words": "<u2", "centres": "?", "turns": "u1", "places": "<f4", "pooled": "<i2"}
"""How a grid's arrays are stored and hashed, in this order."""
POOLED_ONE = (1 << 15) - 1
"""The whole number that stands for 1 in a pooled vector."""


@dataclass(frozen=True)
class WordGrid:
    """One channel of one image.

    words:   (height, width) uint16, or (points,) when the points are scattered
    centres: like words, bool: which points are string centres. None means all.
    turns:   like words, uint8: each point's orientation in eighths of a turn, clockwise
    places:  (points, 2) float32: y and x of scattered points, as fractions of the image's sides
    pooled:  (length,) int16: in a network's channel, its vector of the whole image, of the length POOLED_ONE
    """

    words: Array
    centres: Array | None = None
    turns: Array | None = None
    places: Array | None = None
    pooled: Array | None = None

    def chosen(self, values: Array) -> Array:
        """The entries of a per-point array that belong to string centres, row by row."""
        if self.centres is not None:
            return values[self.centres]
        return values.reshape(self.words.size, *values.shape[self.words.ndim :])


ImageWords = tuple[WordGrid, ...]
"""An image's word grids, one per channel."""


def checked_words(words: ArrayLike, name: str) -> Array:
    """Someone's word grid as (height, width) uint16."""
    try:
        grid = np.asarray(words)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths.") from None
    if grid.ndim != 2:
        raise InputError(
            f"{name} has {grid.ndim} dimensions, but a word grid has 2. "
            "Scattered points have no neighbours, so they cannot stand in for a grid."
        )
    if grid.size > MAX_POINTS:
        raise InputError(f"{name} has {grid.size:,} points; the limit is {MAX_POINTS:,}.")
    if grid.size:
        if grid.dtype.kind not in "iub":
            raise InputError(f"{name} holds {grid.dtype} values, but words are integers.")
        if grid.max() > MAX_WORD or grid.min() < 0:
            raise InputError(
                f"{name} holds words from {grid.min()} to {grid.max()}; they must lie between 0 and {MAX_WORD:,}."
            )
    return grid.astype(np.uint16, copy=False)
