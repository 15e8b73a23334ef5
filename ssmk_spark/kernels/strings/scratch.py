"""Working memory that the matching methods use again and again.

It is faster than new arrays in two ways. Its pages are already mapped, and its arrays begin on a
cache line, which numpy's own do not: a vector load that straddles two lines costs half as much again.
"""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

from ssmk_spark.core.words import Array

CACHE_LINE = 64


class Scratch:
    """Named buffers that grow as needed. Each thread needs its own."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def empty(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An array that is valid until its name is asked for again."""
        size = prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            buffer = np.empty(size + size // 4 + CACHE_LINE, np.uint8)  # with room for a slightly larger request
            self._buffers[name] = buffer[-buffer.ctypes.data % CACHE_LINE :]
        return self._buffers[name][:size].view(dtype).reshape(shape)

    def zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(name, shape, dtype)
        array.view(np.uint8).fill(0)
        return array
