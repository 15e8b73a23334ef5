"""Stored images to match others with."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ssmk_spark.core.memory import PREPARED_BYTES
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.kernels.kernel import Kernel, PreparedRows
from ssmk_spark.learning.neighbours import top
from ssmk_spark.model.bands import even_bands, fewest_bands
from ssmk_spark.store.collections import Collection


class Gallery:
    """Matches a band at a time. If `resident`, bands stay prepared between calls, as many as fit PREPARED_BYTES."""

    def __init__(self, collection: Collection, kernel: Kernel, resident: bool = False) -> None:
        self.collection, self.kernel, self._resident = collection, kernel, resident

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    @cached_property
    def _bands(self) -> list[Array]:
        """The indices of each band's images, ascending."""
        shards = self.collection.shards
        members = {shard.key: indices for shard, indices in zip(shards, self.collection.members(), strict=True)}
        bands = even_bands(shards, fewest_bands(shards, self.kernel))
        return [np.sort(np.concatenate([members[shard.key] for shard in band])) for band in bands]

    @cached_property
    def _prepared(self) -> dict[int, PreparedRows]:
        prepared, room = {}, PREPARED_BYTES if self._resident else 0
        for number, indices in enumerate(self._bands):
            band = self.collection.take(indices)
            if room and self.kernel.prepared_bytes(len(band), band.points, band.channels) <= room:
                prepared[number] = self.kernel.prepare(band.read())
                room -= prepared[number].nbytes
        return prepared

    def _blocks(self, images: Sequence[ImageWords]) -> Iterator[tuple[Array, Array]]:
        """The indices of each band, and the images' kernel values with it."""
        for number, indices in enumerate(self._bands):
            if number in self._prepared:
                yield indices, self._prepared[number].rows(images)
            else:
                yield indices, self.kernel.matrix(images, self.collection.take(indices).read())

    def rows(self, images: Sequence[ImageWords]) -> Array:
        """(images, gallery)."""
        rows: Array = np.empty((len(images), len(self.collection)), self.kernel.dtype)
        for indices, values in self._blocks(images):
            rows[:, indices] = values
        return rows

    def nearest(self, images: Sequence[ImageWords], count: int) -> tuple[Array, Array]:
        """The indices and the kernel values of each image's best matches, both (images, count)."""
        indices: Array = np.empty((len(images), 0), np.int64)
        scores: Array = np.empty((len(images), 0), self.kernel.dtype)
        for band, values in self._blocks(images):
            best = top(values, count)
            indices = np.hstack([indices, band[best]])
            scores = np.hstack([scores, np.take_along_axis(values, best, axis=1)])
            kept = np.lexsort([indices, -scores])[:, :count]
            indices, scores = np.take_along_axis(indices, kept, axis=1), np.take_along_axis(scores, kept, axis=1)
        return indices, scores
