"""The pattern index: 4-neighbour matching that never compares two strings.

A query tail scores at least k in an image if one of the image's tails agrees with it on a pattern
of level k (see `patterns`). So for each set of target positions and the symbols found there, the
index keeps a bitset of the images that have them:

    image 0 has the tail  a b c d        positions (0, 1) = a b  ->  images 0 and 1
    image 1 has the tail  a b x y        positions (1, 2) = b c  ->  image 0         ...

The query `a b c z` looks up its 27 patterns and ORs the rows of each level:

    level 1: images 0 and 1     level 2: images 0 and 1     level 3: image 0     level 4: none

Its best score in an image is the number of levels that have the image's bit: 3 and 2. That is its
best match in every image at once, 64 images to a machine word. The steps for a batch of anchors:

1. `Keys` numbers the distinct tails, and the symbols at each set of their positions.
2. `_set_bits` builds the index of one side.
3. `_best_scores` looks up each distinct tail of the other side.
4. `_Pieces` adds up the scores of each run in bit-sliced counters.

A bit stands for an image's place among those that hold the anchor, so rare anchors are narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import dense_ids, longer_than, ranges, ranks, stable_order
from ssmk_spark.kernels.strings.counters import Counters
from ssmk_spark.kernels.strings.patterns import Pattern, Positions, patterns
from ssmk_spark.kernels.strings.table import Strings

LENGTH = 4
PIECE = 32
"""Runs are summed in pieces of at most this many strings, so that a sum fits a byte."""

_SUBSETS = [list(combinations(range(LENGTH), size)) for size in range(1, LENGTH + 1)]
_CACHED_WORDS = 1 << 14  # an operand of this many machine words stays in the L2 cache
_PANEL_COLUMNS = 1024
_MERGED_PAIRS = ((0, 1), (2, 3), (1, 2))


@dataclass(frozen=True)
class Side:
    """The strings of the rows or of the columns.

    tail: (strings,), each string's place among this side's distinct tails
    keys: for each size, (subsets of that size, distinct tails): the id of the symbols there
    """

    strings: Strings
    tail: Array
    keys: list[Array]

    def at(self, subset: Positions) -> Array:
        return self.keys[len(subset) - 1][_SUBSETS[len(subset) - 1].index(subset)]


class Keys:
    """Ids for (anchor, symbols), shared by both sides and by all position sets of one size."""

    def __init__(self, *sides: Strings) -> None:
        tails = np.concatenate([side.tails for side in sides])
        anchor = np.concatenate([np.repeat(side.anchors, side.lengths) for side in sides])
        base, anchors = int(tails.max()) + 1, int(anchor.max()) + 1
        half, halves = dense_ids((anchor * base + tails[:, 0]) * base + tails[:, 1], anchors * base**2)
        whole, wholes = dense_ids((half * base + tails[:, 2]) * base + tails[:, 3], halves * base**2)

        example = np.empty(wholes, np.intp)
        example[whole] = np.arange(len(whole))
        symbols = np.ascontiguousarray(tails.take(example, axis=0).T, np.intp)
        ids: dict[Positions, Array] = {(): anchor.take(example)}
        keys, self.counts, count = [], [], anchors
        for subsets in _SUBSETS[:-1]:
            extended = np.empty((len(subsets), wholes), np.intp)
            for row, subset in zip(extended, subsets, strict=True):
                np.multiply(ids[subset[:-1]], base, out=row)
                row += symbols[subset[-1]]
            numbered, count = dense_ids(extended, count * base)
            ids.update(zip(subsets, numbered, strict=True))
            keys.append(numbered)
            self.counts.append(count)
        self.counts.append(wholes)

        self.sides = []
        for side, own in zip(sides, np.split(whole, [len(sides[0].tails)]), strict=False):
            tail, distinct = dense_ids(own, wholes)
            present = np.empty(distinct, np.intp)
            present[tail] = own
            self.sides.append(Side(side, tail, [*(k.take(present, axis=1) for k in keys), present[None]]))


def match_sums(keys: Keys, queries: Side, targets: Side) -> tuple[Array, Array]:
    """The sum of each query run's best tail scores, in each target image of its anchor.

    Returns (runs, columns) uint8, which is right for runs of at most PIECE strings, and
    (longer runs, columns) int32 for the others. A column is an image's place within the anchor.
    """
    rows, total = _number_rows(keys, queries, targets)
    # The index is built and read a panel of columns at a time, to keep it in the processor's cache.
    sizes = np.diff(targets.strings.directory[1])
    panels = ceil_div(int(sizes.max()), _PANEL_COLUMNS)
    words = ceil_div(int(sizes.max()), 64 * panels)
    panel, column = np.divmod(ranks(sizes), 64 * words)
    held = np.stack([rows[subset].take(targets.at(subset)) for subset in rows], axis=1).astype(np.intp) * (8 * words)
    lookups, merges = _lookups(rows, total, queries)
    pieces = _Pieces(queries)
    sums = np.empty((len(pieces.place), panels, 64 * words), np.uint8)
    for index in range(panels):
        bitsets = np.zeros((total + sum(len(sources[0]) for sources in merges), words), np.uint64)
        _set_bits(bitsets, held, targets, np.flatnonzero(panel == index), column)
        start = total
        for sources in merges:
            _union(bitsets, sources, bitsets[start : start + len(sources[0])])
            start += len(sources[0])
        pieces.add_up(_best_scores(bitsets, lookups), sums[:, index])
    return pieces.by_run(sums.reshape(len(sums), -1))


def _number_rows(keys: Keys, queries: Side, targets: Side) -> tuple[dict[Positions, Array], int]:
    """For each set of target positions the index's row of each key, and the number of rows.

    Only keys that both sides have get a row. The others share row 0, which stays empty.
    """
    rows: dict[Positions, Array] = {}
    total = 1
    for subsets, count, asked, held in zip(_SUBSETS, keys.counts, queries.keys, targets.keys, strict=True):
        wanted = np.zeros(count, bool)
        wanted[asked] = True
        for subset, held_keys in zip(subsets, held, strict=True):
            shared = np.zeros(count, bool)
            shared[held_keys] = True
            shared &= wanted
            present = np.flatnonzero(shared)
            rows[subset] = np.zeros(count, np.int32)
            rows[subset][present] = np.arange(total, total + len(present), dtype=np.int32)
            total += len(present)
    return rows, total


def _lookups(rows: dict[Positions, Array], total: int, queries: Side) -> tuple[list[list[Array]], list[list[Array]]]:
    """For each level, the rows that each distinct tail reads; and the rows to merge into new ones first.

    Most patterns of level 1 depend only on two neighbouring symbols, and there are far fewer such
    pairs than tails. So their rows are merged once for each pair.
    """

    def rows_of(pattern: Pattern, tails: Array | slice = slice(None)) -> Array:
        return rows[pattern.target].take(queries.at(pattern.query)[tails]).astype(np.intp)

    unmerged, *higher = patterns(LENGTH)
    first, merges = [], []
    for pair in _MERGED_PAIRS:
        key, distinct = dense_ids(queries.at(pair), len(rows[pair]))
        example = np.empty(distinct, np.intp)
        example[key] = np.arange(len(key))
        merges.append([rows_of(pattern, example) for pattern in unmerged if set(pattern.query) <= set(pair)])
        unmerged = [pattern for pattern in unmerged if not set(pattern.query) <= set(pair)]
        first.append(key + total)
        total += distinct
    return [[*first, *map(rows_of, unmerged)], *([*map(rows_of, level)] for level in higher)], merges


def _set_bits(bitsets: Array, held: Array, targets: Side, runs: Array, column: Array) -> None:
    """Enter these runs. held is (distinct tails, position sets): where each of a tail's rows begins, in bytes."""
    as_bytes, strings = bitsets.view(np.uint8).ravel(), targets.strings
    bit, byte = np.divmod(column[runs], 8 * bitsets.shape[1])
    # An indexed |= keeps one write per address, which is enough while all of them set the same bit.
    for value in range(int(bit.max(initial=0)) + 1):
        some = bit == value
        lengths = strings.lengths[runs[some]]
        addresses = held.take(targets.tail.take(ranges(strings.starts[runs[some]], lengths)), axis=0)
        addresses += np.repeat(byte[some], lengths)[:, None]
        addresses = addresses.ravel()
        as_bytes[addresses] = as_bytes.take(addresses) | np.uint8(1 << value) if value else 1
    bitsets[0] = 0


def _union(bitsets: Array, rows: Sequence[Array], out: Array) -> None:
    out[:] = bitsets.take(rows[0], axis=0)
    for more in rows[1:]:
        out |= bitsets.take(more, axis=0)


def _best_scores(bitsets: Array, lookups: list[list[Array]]) -> Array:
    """Each distinct tail's best score in each image: planes worth 1, 2 and 1, (3, tails, words)."""
    count, words = len(lookups[0][0]), bitsets.shape[1]
    scores = np.empty((3, count, words), np.uint64)
    step = max(1, _CACHED_WORDS // words)
    spare = np.empty((2, step, words), np.uint64)
    for start in range(0, count, step):
        part = slice(start, start + step)
        odd, two, four = scores[:, part]
        three, found = spare[:, : len(odd)]
        for reached, (first, *others) in zip((odd, two, three, four), lookups, strict=True):
            bitsets.take(first[part], axis=0, out=reached, mode="clip")
            for lookup in others:
                reached |= bitsets.take(lookup[part], axis=0, out=found, mode="clip")
        # The levels are nested, so the first three add up to their parity plus twice the second.
        odd ^= two
        odd ^= three
    return scores


class _Pieces:
    """The query runs, cut into pieces of at most PIECE strings and ordered with the longest first.

    The pieces that have a k-th string are then a prefix, and all their k-th strings are added at once.
    """

    def __init__(self, queries: Side) -> None:
        strings = queries.strings
        self._counts = ceil_div(strings.lengths, PIECE)
        skipped = ranks(self._counts) * PIECE
        lengths = np.minimum(np.repeat(strings.lengths, self._counts) - skipped, PIECE)
        order, _ = stable_order(PIECE - lengths)
        starts = (np.repeat(strings.starts, self._counts) + skipped)[order]
        self._slots = [queries.tail.take(starts[:count] + k) for k, count in enumerate(longer_than(lengths).tolist())]
        self.place = np.empty_like(order)
        self.place[order] = np.arange(len(order))

    def add_up(self, scores: Array, out: Array) -> None:
        """Each piece's sum of its strings' scores, into (pieces, columns) bytes."""
        parts = ceil_div(len(out) * scores.shape[2], _CACHED_WORDS)
        step = ceil_div(len(out), parts)
        for start in range(0, len(out), step):
            part = slice(start, start + step)
            counters = Counters(len(out[part]), scores.shape[2])
            for tails in self._slots:
                if len(tails) > start:
                    for plane, digit in zip(scores, (0, 1, 0), strict=True):
                        counters.add(plane.take(tails[part], axis=0), digit)
            counters.unpack(out[part])

    def by_run(self, sums: Array) -> tuple[Array, Array]:
        """Each run's first piece, and the whole sums of the runs that have more."""
        firsts = np.cumsum(self._counts) - self._counts
        long_firsts, long_counts = firsts[self._counts > 1], self._counts[self._counts > 1]
        wide = np.zeros((len(long_firsts), sums.shape[1]), np.int32)
        for piece in range(int(long_counts.max(initial=0))):
            has = np.flatnonzero(long_counts > piece)
            wide[has] += sums.take(self.place[long_firsts[has] + piece], axis=0)
        return sums.take(self.place[firsts], axis=0), wide
