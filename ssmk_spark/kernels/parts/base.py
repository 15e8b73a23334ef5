"""What a kernel asks of each of its parts.

A part works in its own units and knows nothing of the other parts. Each of its values must depend on
two images alone, bit for bit, so parts sum whole numbers. No list of images that it is given is empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Protocol

import numpy as np

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.kernels.features import Features, histogram_features
from ssmk_spark.kernels.named import joined, separated
from ssmk_spark.kernels.strings.table import Layout
from ssmk_spark.kernels.strings.totals import UNIT

Images = Sequence[ImageWords]


@dataclass(frozen=True)
class Block:
    """values: (rows, columns). The diagonals hold K(A, A) of each row image and of each column image."""

    values: Array
    row_diagonal: Array
    column_diagonal: Array


@dataclass(frozen=True)
class ClassSums:
    """values: (images, classes) float64. diagonal: K(A, A) of each image."""

    values: Array
    diagonal: Array


class Prepared(Protocol):
    """One band of references, ready for repeated queries."""

    @property
    def diagonal(self) -> Array:
        """K(B, B) of each reference."""

    def block(self, images: Images) -> Block:
        """The same as the part's `block(images, references)`."""

    def arrays(self) -> dict[str, Array]:
        """All that it holds."""


class Weighted(Protocol):
    """References with a weight for each class."""

    def sums(self, images: Images) -> ClassSums:
        """The part's values with the references, times their weights. An image's result ignores its batch."""

    def arrays(self) -> dict[str, Array]:
        """All that it holds."""


class Part(ABC):
    """One term of a kernel. A kind of part implements the abstract methods, and may improve on the others."""

    whole_numbers = False
    """Whether the values are integers even after division by `unit`."""
    unit = 1
    """The value that stands for 1."""
    tabulates = False
    """Whether `weigh` makes a prediction's cost independent of the number of references."""
    pooled_channels = 1
    """The most channels that it holds in memory at once."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What the values depend on, as JSON. It keys stored blocks."""

    @abstractmethod
    def block(self, rows: Images, columns: Images | None) -> Block:
        """Each row image with each column image or, without columns, with each row image."""

    @abstractmethod
    def diagonal(self, images: Images) -> Array:
        """K(A, A) of each image, (images,)."""

    @abstractmethod
    def shares(self, image: ImageWords, others: Images, weights: Array) -> list[Array]:
        """sum(weights * K(image, others)), shared among the image's points: (centres,) for each channel."""

    @abstractmethod
    def prepare(self, references: Images) -> Prepared:
        """Do once what each block against these references would repeat."""

    @abstractmethod
    def restore_prepared(self, arrays: Mapping[str, Array]) -> Prepared:
        """The inverse of `Prepared.arrays`."""

    @abstractmethod
    def prepared_bytes(self, images: int, points: int, channels: int) -> int:
        """About what `prepare` would keep. points is the sum of the images' largest channels."""

    def features(self, images: Images) -> Features:
        """Vectors whose cosines are roughly the part's normalised values. They serve only to shortlist."""
        return histogram_features(Layout(0), images, 0.5)

    def weigh(self, bands: Sequence[Images], weights: Array, normalize: bool) -> Weighted:
        """Attach weights, (references, classes), to the references of all bands.

        With `normalize`, it uses `normalised_weights`; the kernel then divides by the query's own length.
        """
        prepared = [self.prepare(band) for band in bands]
        return WeightedRows(prepared, normalised_weights(weights, prepared) if normalize else weights)

    def restore_weighted(self, arrays: Mapping[str, Array]) -> Weighted:
        """The inverse of `Weighted.arrays`."""
        return WeightedRows([self.restore_prepared(band) for band in separated("band", arrays)], arrays["weights"])

    def weighted_bytes(self, images: int, points: int, channels: int, classes: int) -> int:
        """About what `weigh` would keep."""
        return self.prepared_bytes(images, points, channels) + images * classes * np.dtype(np.float64).itemsize


class AnchorSumPart(Part):
    """What strings and intersection share: each sums a term, raised to a power, over every layer's anchors."""

    def __init__(self, layout: Layout, power: float) -> None:
        self.layout, self.power = layout, power
        self.whole_numbers = power == 1
        self.unit = 1 if power == 1 else UNIT
        self.pooled_channels = layout.pooled

    def identity(self) -> dict[str, Any]:
        # Intersection is the string kernel with no neighbours, and is named so.
        return {"form": "strings", "layout": astuple(self.layout), "power": float(self.power)}

    def features(self, images: Images) -> Features:
        """The geometric mean of two terms stands in for the lesser one."""
        return histogram_features(self.layout, images, self.power / 2)


@dataclass(frozen=True)
class WeightedRows:
    """The way to a weighted sum that suits any part: compute each image's row, and multiply."""

    bands: Sequence[Prepared]
    weights: Array

    def sums(self, images: Images) -> ClassSums:
        blocks = [band.block(images) for band in self.bands]
        rows = (np.concatenate([block.values[index] for block in blocks]) for index in range(len(images)))
        return ClassSums(np.array([row_times(row, self.weights) for row in rows]), blocks[0].row_diagonal)

    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, **joined("band", (band.arrays() for band in self.bands))}


def row_times(row: Array, weights: Array) -> Array:
    """row @ weights in float64, without BLAS, whose order of additions varies with its threads and the batch."""
    return np.einsum("r,rc->c", row.astype(np.float64), weights)


def lengths(diagonal: Array) -> Array:
    """sqrt(K(A, A)), or 1 for an image with no points, whose values are all 0."""
    return np.sqrt(np.where(diagonal > 0, diagonal, 1), dtype=np.float64)


def normalised_weights(weights: Array, bands: Sequence[Prepared]) -> Array:
    """Weights, (references, classes), divided by their references' lengths."""
    return weights / lengths(np.concatenate([band.diagonal for band in bands]))[:, None]
