"""Linear, polynomial and Gaussian kernels on word histograms.

An image's histogram counts its anchors in all layers, is scaled to sum to 1, and is raised to a
power. Entries are rounded to multiples of 2 ** -20, so that dot products are exact in float64
and do not depend on which other images share the block.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.settings import KernelSettings
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.strings.table import Strings

_STEPS = 2.0**20
_BINS_AT_ONCE = 1024


@dataclass(frozen=True)
class Histograms:
    """The entries that are not zero, sorted by bin."""

    count: int
    bins: Array
    images: Array
    values: Array

    def dense(self, bins: Array) -> Array:
        """Sorted bins of every image, (images, bins)."""
        part = slice(*np.searchsorted(self.bins, [bins[0], bins[-1] + 1]))
        column = np.searchsorted(bins, self.bins[part])
        held = bins[column] == self.bins[part]
        matrix = np.zeros((self.count, len(bins)))
        matrix[self.images[part][held], column[held]] = self.values[part][held]
        return matrix

    def squares(self) -> Array:
        return np.bincount(self.images, self.values**2, self.count)


def histograms(tables: Iterable[Strings], count: int, power: float) -> Histograms:
    layers = [
        (table.anchors + np.int64(layer << 32), table.images, table.lengths) for layer, table in enumerate(tables)
    ]
    bins, images, counts = (np.concatenate(column) for column in zip(*layers, strict=True))
    shares = counts / np.bincount(images, counts, count)[images]
    return Histograms(count, bins, images, np.rint(shares**power * _STEPS) / _STEPS)


def dot_products(rows: Histograms, columns: Histograms) -> Array:
    shared = np.intersect1d(rows.bins, columns.bins)
    dots = np.zeros((rows.count, columns.count))
    for start in range(0, len(shared), _BINS_AT_ONCE):
        bins = shared[start : start + _BINS_AT_ONCE]
        dots += rows.dense(bins) @ columns.dense(bins).T
    return dots


def _from_dots(dots: Array, row_squares: Array, column_squares: Array, settings: KernelSettings) -> Array:
    if settings.name == "polynomial":
        dots = (dots + 1) ** settings.degree
    elif settings.name == "rbf":
        dots = np.exp(-settings.gamma * (row_squares + column_squares - 2 * dots))
    return dots


def diagonal(own: Histograms, settings: KernelSettings) -> Array:
    squares = own.squares()
    return _from_dots(squares, squares, squares, settings)


def histogram_kernel(
    pairs: Iterable[tuple[Strings, Strings]], shape: tuple[int, int], settings: KernelSettings
) -> tuple[Array, Array, Array]:
    """The block, and K(A, A) of its rows and of its columns."""
    rows, columns = (
        histograms(tables, count, settings.power) for tables, count in zip(zip(*pairs, strict=True), shape, strict=True)
    )
    values = _from_dots(dot_products(rows, columns), rows.squares()[:, None], columns.squares(), settings)
    return values, diagonal(rows, settings), diagonal(columns, settings)
