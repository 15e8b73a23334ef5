"""Where the driver keeps the tasks' replies until it writes them out in another order."""

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.memory import MEGABYTE
from ssmk_spark.core.words import Array
from ssmk_spark.pipeline.tally import Tally
from ssmk_spark.sources.base import Item

Replies = dict[str, Array]
"""Named arrays with a row for each image."""

NO_ROW = -1
_BYTES_IN_MEMORY = 64 * MEGABYTE


class Spool:
    """Numbered rows of replies. Once they are many, they lie in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._record = np.dtype([])
        self._rows = 0

    def append(self, replies: Replies) -> Array:
        """Gives the numbers of these rows."""
        if not self._rows:
            self._record = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in replies.items()])
        records = np.empty(len(next(iter(replies.values()))), self._record)
        for name, values in replies.items():
            records[name] = values
        self._file.seek(self._rows * self._record.itemsize)
        self._file.write(records.tobytes())
        self._rows += len(records)
        return np.arange(self._rows - len(records), self._rows)

    def take(self, rows: Array) -> Replies:
        size, pieces = self._record.itemsize, []
        for row in rows.tolist():
            self._file.seek(row * size)
            pieces.append(self._file.read(size))
        records = np.frombuffer(b"".join(pieces), self._record)
        return {name: records[name].copy() for name in self._record.names or ()}


@dataclass(frozen=True)
class Answered:
    """rows:        (items,), each item's row in the spool, or NO_ROW if the tally accounts for it
    shortlisted: whether each was matched with only some of the targets
    """

    items: Sequence[Item]
    rows: Array
    spool: Spool
    tally: Tally
    shortlisted: bool = False

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.rows != NO_ROW))
