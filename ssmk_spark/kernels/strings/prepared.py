"""One layer of reference images, made ready once for repeated queries."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.settings import KernelSettings
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.strings.engine import string_kernel
from ssmk_spark.kernels.strings.table import Strings


@dataclass(frozen=True)
class PreparedStrings:
    """The references' strings. Several threads may query them at once."""

    table: Strings
    images: int

    @classmethod
    def of(cls, table: Strings, images: int) -> "PreparedStrings":
        return cls(table, images)

    def arrays(self) -> dict[str, Array]:
        """What a model stores."""
        columns = {name: getattr(self.table, name) for name in ("tails", "anchors", "images", "lengths")}
        return {**columns, "count": np.array([self.images])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "PreparedStrings":
        table = Strings(arrays["tails"], arrays["anchors"], arrays["images"], arrays["lengths"])
        return cls(table, int(arrays["count"][0]))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def sums(self, queries: Strings, query_images: int, power: float) -> Array:
        """The layer's sums of powered terms, (query images, reference images) int64."""
        shape = query_images, self.images
        return string_kernel([(queries, self.table)], shape, KernelSettings(power=power))[0].astype(np.int64)
