"""The pattern index: 4-neighbour matching that never compares two strings.

A query tail scores at least k in an image if one of the image's tails agrees with it on a pattern
of level k (see `patterns`). So for each set of target positions and the symbols found there, the
index keeps a *bitset* of the images that have them:

    image 0 has the tail  a b c d        positions (0, 1) = a b  ->  images 0 and 1
    image 1 has the tail  a b x y        positions (1, 2) = b c  ->  image 0         ...

The query `a b c z` looks up its 27 patterns and ORs the bitsets of each level:

    level 1: images 0 and 1     level 2: images 0 and 1     level 3: image 0     level 4: none

Its best score in an image is the number of levels that have the image's bit: 3 and 2. That is its
best match in every image at once, 64 images to a machine word.

A *column* is an image's place among those that hold the anchor, so a rare anchor's bitsets are
short. They are built and read for a *panel* of columns at a time, to keep them in the cache.

The steps in each direction, for a batch of anchors:

1. `_plan` gives a bitset to each key that both sides have, and finds those that each tail needs.
2. `_Entries` sets the target images' bits.
3. `_best_scores` looks up each distinct query tail.
4. `Pieces` adds up the scores of each run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import dense_ids, one_of_each, ranks, sorted_distinct
from ssmk_spark.kernels.strings.keys import LENGTH, SUBSETS, KeyedStrings, with_keys
from ssmk_spark.kernels.strings.patterns import Pattern, Positions, patterns
from ssmk_spark.kernels.strings.pieces import Pieces, RunSums
from ssmk_spark.kernels.strings.scratch import Scratch
from ssmk_spark.kernels.strings.table import Strings
from ssmk_spark.kernels.strings.totals import Terms

PANEL_COLUMNS = 1024

_BYTE_BITS = 8
_WORD_BITS = 64
_OPERAND_WORDS = 1 << 15  # the four operands of a look-up then fill the L2 cache
_TRANSPOSED_ROWS = 128
_EMPTY = 0  # the bitset of all keys that only one side has
_MERGED_PAIRS = ((0, 1), (2, 3), (1, 2))


def terms(rows: Strings, columns: Strings, scratch: Scratch) -> Iterator[Terms]:
    """The terms of each anchor. Both sides hold the same anchors, numbered from 0."""
    if columns is rows:
        (keyed,) = with_keys(rows)
        there = back = _summed_matches(keyed, keyed, scratch).by_run("there")
    else:
        keyed_rows, keyed_columns = with_keys(rows, columns)
        there = _summed_matches(keyed_rows, keyed_columns, scratch).by_run("there")
        back = _summed_matches(keyed_columns, keyed_rows, scratch).by_run("back")
    for own, other in zip(rows.run_slices(), columns.run_slices(), strict=True):
        row_images, column_images = rows.images[own], columns.images[other]
        # In place, even where `back` is `there`: an entry that is already the minimum gives the same minimum.
        smaller = there.capped[own, : len(column_images)]
        for start in range(0, len(row_images), _TRANSPOSED_ROWS):
            part = slice(start, min(start + _TRANSPOSED_ROWS, len(row_images)))
            np.minimum(smaller[part], cv2.transpose(back.capped[other, part]), out=smaller[part])
        # A byte holds the minimum unless both runs are long.
        (long_rows, exact_there), (long_columns, exact_back) = _long_runs(there, own), _long_runs(back, other)
        if len(long_rows) and len(long_columns):
            exact = np.minimum(exact_there.take(long_columns, axis=1), exact_back.take(long_rows, axis=1).T)
            smaller[long_rows[:, None], long_columns] = 0
            yield Terms(row_images[long_rows], column_images[long_columns], exact)
        yield Terms(row_images, column_images, smaller)


def _long_runs(sums: RunSums, runs: slice) -> tuple[Array, Array]:
    """The places of the long runs among these, and their exact sums."""
    part = slice(*sums.long_runs.searchsorted([runs.start, runs.stop]))
    return sums.long_runs[part] - runs.start, sums.exact[part]


def _summed_matches(queries: KeyedStrings, targets: KeyedStrings, scratch: Scratch) -> Pieces:
    """Each piece's sum of best tail scores in each target image of its anchor."""
    holders = np.diff(targets.strings.directory[1])
    panels = ceil_div(int(holders.max()), PANEL_COLUMNS)
    words = ceil_div(int(holders.max()), panels * _WORD_BITS)
    if words > 1:
        words += words % 2  # rows of an even width are copied faster

    plan = _plan(queries, targets)
    entries = _Entries(targets, plan.entered, panels, words)
    pieces = Pieces(queries, plan.whole, panels, words, scratch)
    for panel in range(panels):
        bitsets = scratch.zeros("bitsets", (plan.count, words), np.uint64)
        entries.set_bits(bitsets, panel)
        for merge in plan.merges:
            _unite(bitsets, merge.sources, bitsets[merge.into], scratch)
        pieces.add_up(panel, _best_scores(bitsets, plan.levels, scratch), bitsets)
    return pieces


@dataclass(frozen=True)
class _Merge:
    """Bitsets that are unions of others. sources holds an array of bitset numbers for each operand."""

    into: slice
    sources: list[Array]


@dataclass(frozen=True)
class _Plan:
    """Which of `count` bitsets each distinct tail writes or reads. It is the same in every panel.

    entered: a (target tails,) array for each set of positions
    levels: for the levels 1 to 3, a (query tails,) array for each look-up
    whole: (query tails,), the one look-up of level 4
    """

    count: int
    entered: list[Array]
    merges: list[_Merge]
    levels: list[list[Array]]
    whole: Array


def _plan(queries: KeyedStrings, targets: KeyedStrings) -> _Plan:
    bitset_of, count = _number_bitsets(queries, targets)
    entered = [bitset_of[subset].take(keys) for subset, keys in targets.keys.items()]

    def read_by(pattern: Pattern, tails: Array | slice = slice(None)) -> Array:
        return bitset_of[pattern.target].take(queries.keys[pattern.query][tails])

    # Most patterns of level 1 depend only on two neighbouring symbols, and there are far fewer such
    # pairs than tails. So their bitsets are merged once for each pair.
    unmerged, second, third, (whole,) = patterns(LENGTH)
    first_level, merges = [], []
    for pair in _MERGED_PAIRS:
        pair_ids, distinct = dense_ids(queries.keys[pair], queries.key_counts[2])
        examples = one_of_each(pair_ids, distinct)
        within = [pattern for pattern in unmerged if set(pattern.query) <= set(pair)]
        unmerged = [pattern for pattern in unmerged if pattern not in within]
        merges.append(_Merge(slice(count, count + distinct), [read_by(pattern, examples) for pattern in within]))
        first_level.append(count + pair_ids)
        count += distinct
    first_level += map(read_by, unmerged)
    levels = [first_level, list(map(read_by, second)), list(map(read_by, third))]
    return _Plan(count, entered, merges, levels, read_by(whole))


def _number_bitsets(queries: KeyedStrings, targets: KeyedStrings) -> tuple[dict[Positions, Array], int]:
    """For each set of target positions the bitset of each key, (keys,), and the number of bitsets."""
    bitset_of = {}
    count = _EMPTY + 1
    for size, subsets in SUBSETS.items():
        asked = np.zeros(queries.key_counts[size], bool)
        for subset in subsets:
            asked[queries.keys[subset]] = True
        for subset in subsets:
            held = np.zeros_like(asked)
            held[targets.keys[subset]] = True
            shared = np.flatnonzero(held & asked)
            bitset_of[subset] = np.full(len(asked), _EMPTY, np.int32)
            bitset_of[subset][shared] = np.arange(count, count + len(shared))
            count += len(shared)
    return bitset_of, count


class _Entries:
    """The bits that the target strings set: one for each distinct (tail, column), in all the tail's bitsets.

    An indexed |= keeps one write for each address, which is enough only while all writes set the
    same bit of their bytes. So the entries are sorted into *rounds*, one for each panel and bit.
    """

    def __init__(self, targets: KeyedStrings, entered: list[Array], panels: int, words: int) -> None:
        row_bytes = words * _WORD_BITS // _BYTE_BITS
        self._row_starts = np.array(entered, np.intp)
        self._row_starts *= row_bytes
        # An entry is packed as (round, tail, byte), with the columns in the order of `counters`.
        tail_shift = row_bytes.bit_length()
        round_shift = tail_shift + len(entered[0]).bit_length()
        rounds, places = np.divmod(ranks(np.diff(targets.strings.directory[1])), row_bytes)
        packed = np.repeat(rounds << round_shift | places, targets.strings.lengths) | targets.tail_ids << tail_shift
        packed = sorted_distinct(packed)
        self._bytes = packed & ((1 << tail_shift) - 1)
        self._tails = (packed & ((1 << round_shift) - 1)) >> tail_shift
        self._bounds = packed.searchsorted(np.arange(panels * _BYTE_BITS + 1) << round_shift).tolist()

    def set_bits(self, bitsets: Array, panel: int) -> None:
        """Fill one panel's empty bitsets, (bitsets, words)."""
        as_bytes = bitsets.view(np.uint8).ravel()
        for bit in range(_BYTE_BITS):
            turn = panel * _BYTE_BITS + bit
            part = slice(self._bounds[turn], self._bounds[turn + 1])
            addresses = self._row_starts.take(self._tails[part], axis=1, mode="wrap")
            addresses += self._bytes[part]
            addresses = addresses.ravel()
            earlier_bits = as_bytes.take(addresses, mode="wrap") if bit else 0
            as_bytes[addresses] = earlier_bits | np.uint8(1 << bit)
        bitsets[_EMPTY] = 0


def _unite(bitsets: Array, sources: list[Array], out: Array, scratch: Scratch) -> None:
    """out[t] |= bitsets[source[t]] for each source."""
    found = scratch.empty("found", out.shape, np.uint64)
    for source in sources:
        out |= bitsets.take(source, axis=0, out=found, mode="clip")


def _best_scores(bitsets: Array, levels: list[list[Array]], scratch: Scratch) -> Array:
    """How many of the levels 1 to 3 each distinct tail reaches in each column, in binary: (2, tails, words)."""
    tails, words = len(levels[0][0]), bitsets.shape[1]
    scores = scratch.empty("scores", (2, tails, words), np.uint64)
    step = _OPERAND_WORDS // words
    spare = scratch.empty("found", (2, step, words), np.uint64)
    for start in range(0, tails, step):
        part = slice(start, start + step)
        one, two = scores[:, part]
        three, found = spare[:, : len(one)]
        for reached, (first, *others) in zip((one, two, three), levels, strict=True):
            # With the default mode, take would write to a copy of `out`.
            bitsets.take(first[part], axis=0, out=reached, mode="clip")
            for lookup in others:
                reached |= bitsets.take(lookup[part], axis=0, out=found, mode="clip")
        # The levels are nested, so they add up to their parity plus twice the second.
        one ^= two
        one ^= three
    return scores
