"""Near-copies: images that show the same thing, found without labels."""

from collections.abc import Callable, Iterable

import numpy as np

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.learning.neighbours import top

_NEAREST = 30
_CLOSE = 0.3


def find_near_copies(
    strips: Iterable[tuple[Array, Array]], count: int, words: Callable[[Array], list[ImageWords]] | None = None
) -> Array:
    """(pairs, 2): the indices of linked images, the lower first.

    strips: row indices and their rows of the normalised Gram matrix, (rows, count), in any order
    words:  gives the word grids of the images at some indices
    """
    kept = min(_NEAREST, count - 1)
    if kept < 1:
        return np.empty((0, 2), np.int64)
    nearest, similarities = np.zeros((count, kept), np.int64), np.zeros((count, kept))
    for indices, rows in strips:
        others = np.where(np.asarray(indices)[:, None] == np.arange(count), -np.inf, rows)
        nearest[indices] = top(others, kept)
        similarities[indices] = np.take_along_axis(others, nearest[indices], axis=1)
    usual = similarities[:, kept // 3 :].mean(axis=1)
    background = (usual[:, None] + usual[nearest]) / 2
    images, ranks = np.nonzero(similarities - background > _CLOSE * (1 - background))
    return np.unique(np.sort(np.column_stack([images, nearest[images, ranks]]), axis=1), axis=0)
