"""Cuts the matching of a very large anchor, such as a blank background's, into *tiles* that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ssmk_spark.kernels.ragged import first_of_each
from ssmk_spark.kernels.strings.keys import LENGTH
from ssmk_spark.kernels.strings.table import Strings, tail_hashes

TILE_BYTES = 200e6

# What the index allocates at its peak, roughly.
_STRING_BYTES = 70  # a string's tail, ids and sorting keys
_SUM_BYTES_PER_IMAGE = 1 / 16  # a string's share of its run's sums
_TAIL_BYTES = 550  # a distinct tail's keys and look-ups
_BIT_BYTES_PER_IMAGE = 1 / 3  # a distinct tail's scores and bitsets
_MOST_IMAGES_WITH_BITS = 2048  # bits are held for one panel at a time


@dataclass(frozen=True)
class Tile:
    """Runs to match with each other. A mirrored tile also stands for its image across the diagonal."""

    rows: Strings
    columns: Strings
    mirrored: bool = False


def tiles(whole: Tile) -> Iterator[Tile]:
    """Halve the larger side until the tile fits, or has one run a side. Several anchors come in small batches."""
    rows, columns = whole.rows, whole.columns
    larger = max(rows, columns, key=lambda side: (len(side.lengths) > 1, len(side.tails)))
    if len(rows.directory[0]) > 1 or len(larger.lengths) == 1 or _fits(rows, columns):
        yield whole
        return
    first, second = (larger.runs(runs) for runs in np.array_split(np.arange(len(larger.lengths)), 2))
    if rows is columns:
        halves = [Tile(first, first), Tile(first, second, mirrored=True), Tile(second, second)]
    elif larger is rows:
        halves = [Tile(half, columns, whole.mirrored) for half in (first, second)]
    else:
        halves = [Tile(rows, half, whole.mirrored) for half in (first, second)]
    for half in halves:
        yield from tiles(half)


def _fits(rows: Strings, columns: Strings) -> bool:
    sides = [rows] if rows is columns else [rows, columns]
    strings = sum(len(side.tails) for side in sides)
    images = max(len(side.lengths) for side in sides)
    per_string = _STRING_BYTES + _SUM_BYTES_PER_IMAGE * images
    per_tail = _TAIL_BYTES + _BIT_BYTES_PER_IMAGE * min(images, _MOST_IMAGES_WITH_BITS)
    if rows.neighbors != LENGTH:  # `lanes` keeps two bits for every symbol and position
        per_tail += 2 * int(np.count_nonzero(np.bincount(rows.tails.ravel())))
    room_for_tails = (TILE_BYTES - strings * per_string) / per_tail
    # Counting the distinct tails takes a sort, so it is done only where it decides.
    return room_for_tails >= strings or (room_for_tails > 0 and room_for_tails >= sum(map(_distinct_tails, sides)))


def _distinct_tails(strings: Strings) -> int:
    return int(first_of_each(np.sort(tail_hashes(strings.tails))).sum())
