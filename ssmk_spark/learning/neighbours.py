"""Nearest neighbours under a kernel. Only each row's best few are ever kept."""

from collections.abc import Sequence

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.learning.scores import mean_class_accuracy
from ssmk_spark.learning.svm import middle_best


def top(similarities: Array, count: int) -> Array:
    """The columns of each row's largest values, best first; a tie goes to the earlier column."""
    count = min(count, similarities.shape[1])
    columns = np.empty((len(similarities), count), np.int64)
    for row, out in zip(similarities, columns, strict=True):
        contenders = np.flatnonzero(row >= np.partition(row, -count)[-count])
        out[:] = contenders[np.argsort(-row[contenders], kind="stable")[:count]]
    return columns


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
