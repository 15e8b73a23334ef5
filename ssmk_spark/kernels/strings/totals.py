"""The sum over anchors that makes a Gram block."""

import cv2
import numpy as np

from ssmk_spark.core.words import Array

UNIT = 256
"""Terms raised to a power are rounded to 1 / UNIT, so that sums do not depend on their order."""

_DENSE = 0.2  # above this share of the rows, moving whole rows beats addressing single entries


def powered(terms: Array, power: float) -> Array:
    """Integer terms as they are or, in units of 1 / UNIT, raised to the power."""
    if power == 1:
        return terms
    return np.rint(terms.astype(np.float64) ** power * UNIT).astype(np.int64)


class Totals:
    """A rows x columns sum to which each anchor adds the terms of the images that hold it."""

    def __init__(self, rows: int, columns: int, power: float) -> None:
        self._power = power
        self._table = powered(np.arange(256), power).astype(np.uint16)
        # Kept as columns x rows, the shape that `add` has after one transposition.
        self._wide = np.zeros((columns, rows), np.int32)
        self._narrow = np.zeros((columns, rows), np.uint16)
        self._room = 0xFFFF

    def expect(self, largest: int) -> None:
        """Make room for sums up to this."""
        if largest > np.iinfo(self._wide.dtype).max:
            self._wide = self._wide.astype(np.int64)

    def add(self, rows: Array, columns: Array, terms: Array) -> None:
        """Add terms, (len(rows), len(columns)), at distinct rows and columns; or a term for each row and column."""
        if terms.ndim == 1:
            self._add_entries(rows, columns, terms)
            return
        height = self._wide.shape[1]
        if terms.dtype != np.uint8 or len(rows) < _DENSE * height:
            self._add_entries(rows[:, None], columns, terms)
            return
        spread = np.zeros((height, len(columns)), np.uint8)
        spread[rows] = terms
        turned: Array = cv2.transpose(spread)
        if self._power != 1:
            turned = cv2.LUT(turned, self._table)
        if self._room < self._table[-1]:
            self._flush()
        self._room -= int(self._table[-1])
        self._narrow[columns] += turned

    def _add_entries(self, rows: Array, columns: Array, terms: Array) -> None:
        """Add each term at its own row and column; the three broadcast together."""
        values = self._table.take(terms) if terms.dtype == np.uint8 else powered(terms, self._power)
        addresses = columns.astype(np.intp) * self._wide.shape[1] + rows
        np.add.at(self._wide.ravel(), addresses.T.ravel(), values.T.astype(self._wide.dtype, order="C").ravel())

    def _flush(self) -> None:
        self._wide += self._narrow
        self._narrow[:] = 0
        self._room = 0xFFFF

    def result(self) -> Array:
        self._flush()
        return self._wide.T
