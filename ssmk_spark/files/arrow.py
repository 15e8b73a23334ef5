"""Arrow arrays from their buffers.

pa.array imports pandas wherever that is installed, which takes a third of the time of a one-image prediction.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from ssmk_spark.core.words import Array


def arrow_of(values: Array) -> pa.Array:
    """A flat view of a numeric array."""
    values = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values.ravel())])


def numpy_of(column: pa.ChunkedArray) -> Array:
    return np.from_dlpack(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())


def binary_array(cells: Sequence[bytes | None]) -> pa.Array:
    present = np.packbits(np.array([cell is not None for cell in cells], bool), bitorder="little")
    offsets = np.array([0, *accumulate(len(cell or b"") for cell in cells)], np.int64)
    buffers = [present, offsets, b"".join(filter(None, cells))]
    return pa.Array.from_buffers(pa.large_binary(), len(cells), list(map(pa.py_buffer, buffers)))


def text_array(cells: Sequence[str | None]) -> pa.Array:
    return binary_array([None if cell is None else cell.encode() for cell in cells]).cast(pa.string())
