"""A kernel as its settings describe it: channels, pyramid levels, power and normalisation."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import KernelSettings
from ssmk_spark.core.words import Array, ImageWords, WordGrid, checked_words
from ssmk_spark.kernels import histograms
from ssmk_spark.kernels.strings import engine
from ssmk_spark.kernels.strings.table import Layout, Strings
from ssmk_spark.kernels.strings.totals import UNIT

BAND_IMAGES = 3400
BAND_POINTS = 5_000_000
"""The most that one side of a block holds at a time; a block then needs under 900 MB."""


class Band:
    """Images on one side of a block. Their tables are built a layer at a time, or once if kept."""

    def __init__(self, images: Sequence[ImageWords], layout: Layout, keep: bool = False) -> None:
        self.images, self._layout = images, layout
        self._kept = list(layout.tables(images)) if keep else None

    def __len__(self) -> int:
        return len(self.images)

    def tables(self) -> Iterable[Strings]:
        return self._layout.tables(self.images) if self._kept is None else self._kept


class Kernel:
    """scales is the number of leading channels that are bin sizes, which `pool_scales` joins."""

    def __init__(self, settings: KernelSettings, scales: int = 1) -> None:
        self.settings = settings
        self.on_strings = settings.name in ("ssmk", "intersection")
        neighbors = settings.neighbors if settings.name == "ssmk" else 0
        self.layout = Layout(
            neighbors,
            settings.distance if neighbors else 1,
            settings.pyramid,
            scales if settings.pool_scales else 1,
            settings.polar,
        )

    def identity(self) -> dict[str, Any]:
        """What the values depend on: kernels that differ only in idle settings share their blocks."""
        settings = self.settings
        form = {"polynomial": settings.degree, "rbf": settings.gamma}.get(settings.name)
        return {
            "form": "strings" if self.on_strings else [settings.name, form],
            "layout": astuple(self.layout),
            "power": float(settings.power),
            "normalize": settings.normalize,
        }

    @property
    def dtype(self) -> type:
        if self.settings.normalize:
            return np.float32
        return np.int64 if self.on_strings and self.settings.power == 1 else np.float64

    def band(self, images: Sequence[ImageWords], keep: bool = False) -> Band:
        return Band(images, self.layout, keep)

    def block(self, rows: Band, columns: Band | None = None) -> Array:
        """The kernel of each row image with each column image, or with each row image."""
        shape = len(rows), len(rows if columns is None else columns)
        if not all(shape):
            return np.zeros(shape, self.dtype)
        if columns is None:
            pairs: Iterable[tuple[Strings, Strings]] = ((table, table) for table in rows.tables())
        else:
            pairs = zip(rows.tables(), columns.tables(), strict=True)
        compute = engine.string_kernel if self.on_strings else histograms.histogram_kernel
        values, own_rows, own_columns = compute(pairs, shape, self.settings)
        if not self.settings.normalize:
            return values / UNIT if self.on_strings and self.settings.power != 1 else values
        result = np.empty(shape, np.float32)
        for start in range(0, shape[0], 64):
            part = slice(start, start + 64)
            result[part] = values[part] / norms(own_rows[part], own_columns)
        return result

    def diagonal(self, images: Sequence[ImageWords]) -> Array:
        """K(A, A) before normalisation, in the units that the sums are made in."""
        tables = self.layout.tables(images)
        if self.on_strings:
            return np.sum([engine.self_sums(table, len(images), self.settings.power) for table in tables], axis=0)
        return histograms.diagonal(histograms.histograms(tables, len(images), self.settings.power), self.settings)

    def slices(self, images: Sequence[ImageWords]) -> list[slice]:
        """Even bands of a list of any length."""
        points = np.cumsum([0, *(self.layout.widest(image) for image in images)])
        load = np.maximum(points / BAND_POINTS, np.arange(len(points)) / BAND_IMAGES)
        count = int(np.ceil(load[-1]))
        bounds = np.unique([*np.searchsorted(load, np.arange(count) * load[-1] / max(count, 1)), len(images)])
        return [slice(start, stop) for start, stop in pairwise(bounds.tolist())]

    def matrix(self, images: Sequence[ImageWords], others: Sequence[ImageWords] | None = None) -> Array:
        """`block` for lists of any length. A symmetric matrix's lower half is copied, not computed."""
        columns = images if others is None else others
        if len({len(image) for image in chain(images, columns)}) > 1:
            raise InputError("These word grids have different numbers of channels, so they cannot be compared.")
        row_slices, column_slices = self.slices(images), self.slices(columns)
        if len(row_slices) == len(column_slices) == 1:
            return self.block(self.band(images), None if others is None else self.band(others))
        result: Array = np.empty((len(images), len(columns)), self.dtype)
        for own in row_slices:
            for other in column_slices:
                if others is None and other.start < own.start:
                    result[own, other] = result[other, own].T
                else:
                    same = others is None and own == other
                    result[own, other] = self.block(self.band(images[own]), None if same else self.band(columns[other]))
        return result


def norms(own_rows: Array, own_columns: Array) -> Array:
    """sqrt(K(A, A) K(B, B)) for each pair. An image with no points is like nothing, itself included."""
    products: Array = np.sqrt(np.multiply.outer(own_rows, own_columns, dtype=np.float64))
    return products if own_rows.all() and own_columns.all() else np.where(products > 0, products, 1)


def as_images(grids: Iterable[ArrayLike | ImageWords], name: str = "grids") -> list[ImageWords]:
    """A list of 2-D word arrays, or of word grids by channel, as the latter."""
    return [
        grid
        if isinstance(grid, tuple) and grid and isinstance(grid[0], WordGrid)
        else (WordGrid(checked_words(grid, f"{name}[{index}]")),)  # type: ignore[arg-type]
        for index, grid in enumerate(grids)
    ]


def ssmk_kernel(grids: Iterable[ArrayLike], others: Iterable[ArrayLike] | None = None, neighbors: int = 4) -> Array:
    """The spatial string matching kernel as exact integers, (len(grids), len(others)) int64.

    Each grid is a 2-D array of words from 0 to 65,534. Without `others`, the grids are matched
    with themselves. `neighbors` is 0, 4 or 8.
    """
    if neighbors not in (0, 4, 8):
        raise InputError(f"neighbors must be 0, 4 or 8, not {neighbors!r}.")
    kernel = Kernel(KernelSettings.model_validate({"neighbors": int(neighbors), "normalize": False}))
    columns = None if others is None or others is grids else as_images(others, "others")
    return np.ascontiguousarray(kernel.matrix(as_images(grids), columns), np.int64)
