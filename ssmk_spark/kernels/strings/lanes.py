"""8-neighbour matching: every pair of strings in an anchor goes through the bit-parallel circuit.

Tails of eight have 2,945 patterns, too many to index. Here each distinct column string is one bit,
and a byte, or *lane*, holds strings of one image only. So a row string's best match in an image is
the number of levels at which any of the image's lanes is not zero, and a column string's best
match is the number of levels at which the OR over the row image's strings has its bit.
"""

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import first_of_each, longer_than, ranks
from ssmk_spark.kernels.strings.circuit import looked_up, score_levels
from ssmk_spark.kernels.strings.table import Strings

_OPERAND_BYTES = 40_000  # some twenty operands are alive at once, and should share the L2 cache


class _Lanes:
    """One anchor's column strings as bits: the first lane of every image, then the second, ..."""

    def __init__(self, columns: Strings, symbols: Array) -> None:
        columns, counts, _ = columns.distinct()
        self.order = np.argsort(-columns.lengths, kind="stable")
        self.place = np.argsort(self.order)
        self.sizes = longer_than(ceil_div(columns.lengths, 8))
        self.offsets = np.cumsum(self.sizes) - self.sizes
        self.width = 8 * ceil_div(int(self.sizes.sum()), 8)

        slot, bit = np.divmod(ranks(columns.lengths), 8)
        image = np.repeat(self.place, columns.lengths)
        lane = self.offsets[slot] + image
        masks = (1 << bit).astype(np.uint8)
        # has[j, s] has the bits of the strings with symbols[s] at position j.
        self.has = np.zeros((columns.neighbors, len(symbols), self.width), np.uint8)
        symbol = np.minimum(np.searchsorted(symbols, columns.tails), len(symbols) - 1)
        string, position = np.nonzero(symbols[symbol] == columns.tails)
        addresses = (position * len(symbols) + symbol[string, position]) * self.width + lane[string]
        np.add.at(self.has.ravel(), addresses, masks[string])

        repeated = np.flatnonzero(counts > 1)
        self.repeat_lanes, self.repeat_masks = lane[repeated], masks[repeated]
        self.repeats = (counts[repeated] - 1).astype(np.int32)
        self.repeat_starts = np.flatnonzero(first_of_each(image[repeated]))
        self.repeat_images = image[repeated][self.repeat_starts]

    def per_image(self, values: Array, combine: np.ufunc) -> Array:
        """Combine each image's lanes: (..., lanes) to (..., images)."""
        result = values[..., : self.sizes[0]].copy()
        for offset, size in zip(self.offsets[1:].tolist(), self.sizes[1:].tolist(), strict=True):
            combine(result[..., :size], values[..., offset : offset + size], out=result[..., :size])
        return result

    def sum_matches(self, reached: Array) -> Array:
        """The sum of each image's best scores, from (levels, runs, lanes) to (runs, images)."""
        bits = np.add.reduce(np.bitwise_count(reached), dtype=np.uint8)
        sums = self.per_image(bits.astype(np.int32), np.add)
        if len(self.repeats):
            hits = (reached.take(self.repeat_lanes, axis=2) & self.repeat_masks) != 0
            extra = np.add.reduce(hits.view(np.uint8), dtype=np.uint8) * self.repeats
            sums[:, self.repeat_images] += np.add.reduceat(extra, self.repeat_starts, axis=1)
        return sums


def match_sums(rows: Strings, columns: Strings) -> tuple[Array, Array]:
    """For one anchor, the sums of best tail scores in both directions, each (rows, columns) int32."""
    rows, counts, _ = rows.distinct()
    symbols, numbered = np.unique(rows.tails, return_inverse=True)
    numbered = np.ascontiguousarray(numbered.reshape(rows.tails.shape).T)
    lanes = _Lanes(columns, symbols)
    forward, backward = np.empty((2, len(rows.lengths), len(columns.lengths)), np.int32)
    for length in np.unique(rows.lengths).tolist():
        alike = np.flatnonzero(rows.lengths == length)
        step = max(1, 32 * _OPERAND_BYTES // (lanes.width * length))
        for runs in np.array_split(alike, ceil_div(len(alike), step)):
            strings = rows.starts[runs] + np.arange(length)[:, None]
            best, reached = _compare(numbered[:, strings], lanes)
            forward[runs] = np.einsum("sr,sri->ri", counts[strings].astype(np.int32), best)
            backward[runs] = lanes.sum_matches(reached)
    return forward.take(lanes.place, axis=1), backward.take(lanes.place, axis=1)


def _compare(tails: Array, lanes: _Lanes) -> tuple[Array, Array]:
    """Match runs of one length, given as (positions, strings, runs), with all lanes.

    Returns each string's best score, (strings, runs, images), and the levels that each column
    string reaches in each run, (levels, runs, lanes).
    """
    positions, length, count = tails.shape
    best = np.zeros((length, count, lanes.width), np.uint8)
    reached = np.zeros((positions, count, lanes.width), np.uint8)
    room = max(1, _OPERAND_BYTES // lanes.width)
    has = list(lanes.has.view(np.uint64))
    for strings in _even_slices(length, max(1, room // count)):
        for runs in _even_slices(count, room):
            part = list(np.ascontiguousarray(tails[:, strings, runs]))
            levels = score_levels(looked_up(has, part), positions)
            scores = np.zeros(levels[0].view(np.uint8).shape, np.uint8)
            for level, any_string in zip(levels, reached.view(np.uint64)[:, runs], strict=True):
                scores += (level.view(np.uint8) != 0).view(np.uint8)
                any_string |= np.bitwise_or.reduce(level) if len(level) > 1 else level[0]
            best[strings, runs] = scores
    return lanes.per_image(best, np.maximum), reached


def _even_slices(total: int, most: int) -> list[slice]:
    parts = ceil_div(total, most)
    return [slice(total * part // parts, total * (part + 1) // parts) for part in range(parts)]
