"""Nearest neighbours under a kernel. Only each row's best few are ever kept."""

from collections.abc import Sequence

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.learning.scores import mean_class_accuracy, middle_best

_ENTRIES_AT_ONCE = 1 << 18
"""Rows are searched in chunks of about this size, which stay in the processor's cache."""


def top(similarities: Array, count: int) -> Array:
    """(rows, count): the columns of each row's largest values, best first; a tie goes to the earlier column."""
    count = min(count, similarities.shape[1])
    columns = np.empty((len(similarities), count), np.int64)
    if count:
        step = ceil_div(_ENTRIES_AT_ONCE, similarities.shape[1])
        for start in range(0, len(similarities), step):
            columns[start : start + step] = _top_of_chunk(similarities[start : start + step], count)
    return columns


def _top_of_chunk(similarities: Array, count: int) -> Array:
    threshold = np.partition(similarities, -count, axis=1)[:, [-count]]
    # Ties at the threshold give a row more than `count` contenders.
    rows, columns = np.divmod(np.flatnonzero(similarities >= threshold), similarities.shape[1])
    best_first = columns[np.lexsort([-similarities[rows, columns], rows])]
    row_starts = np.searchsorted(rows, np.arange(len(similarities)))
    return best_first[row_starts[:, None] + np.arange(count)]


class Best:
    """Each row's best few columns among those offered so far. A tie goes to the lower column.

    columns, scores: (rows, count), best first. A place that is still empty scores minus infinity.
    """

    def __init__(self, rows: int, count: int) -> None:
        self.columns: Array = np.zeros((rows, count), np.int32)
        self.scores: Array = np.full((rows, count), -np.inf, np.float32)

    def offer(self, rows: Array, columns: Array, scores: Array) -> None:
        """rows: (rows,), distinct. columns and scores: (rows, any), none of which that row was offered before."""
        columns, scores = np.hstack([self.columns[rows], columns]), np.hstack([self.scores[rows], scores])
        kept = np.lexsort([columns, -scores])[:, : self.columns.shape[1]]
        self.columns[rows] = np.take_along_axis(columns, kept, axis=1)
        self.scores[rows] = np.take_along_axis(scores, kept, axis=1)

    def offer_block(self, rows: Array, columns: Array, block: Array) -> None:
        """block: (rows, columns). The columns ascend."""
        contenders = block >= self.scores[rows, -1:]
        most = min(int(np.count_nonzero(contenders, axis=1).max(initial=0)), self.columns.shape[1])
        changed = np.flatnonzero(contenders.any(axis=1))
        block = block[changed]
        places = top(block, most)
        self.offer(rows[changed], columns[places], np.take_along_axis(block, places, axis=1))


def unrelated_neighbours(rows: Array, row_groups: Array, column_groups: Array, count: int) -> Array:
    """(rows, count): as `top`, among the columns outside each row's own leakage group.

    Where fewer than `count` lie outside, the row's own group fills the last places.
    """
    return top(np.where(row_groups[:, None] != column_groups, rows, -np.inf), count)


def vote(neighbour_labels: Array, k: int) -> Array:
    """The commonest label among each row's first k; a tie goes to the label that is met first."""
    near = neighbour_labels[:, :k]
    support = np.stack([(near == near[:, [rank]]).sum(axis=1) for rank in range(near.shape[1])], axis=1)
    winners: Array = near[np.arange(len(near)), support.argmax(axis=1)]
    return winners


def choose_k(neighbour_labels: Array, labels: Array, candidates: Sequence[int]) -> int:
    """neighbour_labels are those of each training image's nearest unrelated training images."""
    usable = sorted(k for k in candidates if k <= neighbour_labels.shape[1]) or [neighbour_labels.shape[1]]
    return usable[middle_best([mean_class_accuracy(labels, vote(neighbour_labels, k)) for k in usable])]
