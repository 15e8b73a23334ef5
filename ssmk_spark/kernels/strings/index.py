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
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import dense_ids, one_of_each, ranges, ranks
from ssmk_spark.kernels.strings.keys import LENGTH, SUBSETS, KeyedStrings, with_keys
from ssmk_spark.kernels.strings.patterns import Pattern, Positions, patterns
from ssmk_spark.kernels.strings.pieces import Pieces, RunSums
from ssmk_spark.kernels.strings.scratch import Scratch
from ssmk_spark.kernels.strings.table import Strings
from ssmk_spark.kernels.strings.totals import Terms

PANEL_COLUMNS = 1024

_WORD_BITS = 64
_PANEL_WORDS = (1, 2, 4, 8, 12, 16, 20, 24, 28, 32)  # widths that fill cache lines, or halves of them, evenly
_OPERAND_WORDS = 1 << 13  # the five operands of a look-up then stay in the L2 cache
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
        smaller = scratch.empty("terms", (len(row_images), len(column_images)), np.uint8)
        smaller = cv2.transpose(back.capped[other, : len(row_images)], smaller)
        np.minimum(smaller, there.capped[own, : len(column_images)], out=smaller)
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
    words = next(words for words in _PANEL_WORDS if panels * words * _WORD_BITS >= holders.max())
    panel_of_run, column_of_run = np.divmod(ranks(holders), words * _WORD_BITS)

    plan = _plan(queries, targets)
    pieces = Pieces(queries, panels, words, scratch)
    for panel in range(panels):
        bitsets = scratch.zeros("bitsets", (plan.count, words), np.uint64)
        runs = np.flatnonzero(panel_of_run == panel)
        _enter_targets(bitsets, plan.entered, targets, runs, column_of_run[runs])
        for merge in plan.merges:
            _unite(bitsets, merge.sources, bitsets[merge.into], scratch)
        pieces.add_up(panel, _best_scores(bitsets, plan.levels, scratch))
    return pieces


@dataclass(frozen=True)
class _Merge:
    """Bitsets that are unions of others. sources holds an array of bitset numbers for each operand."""

    into: slice
    sources: list[Array]


@dataclass(frozen=True)
class _Plan:
    """Which of `count` bitsets each distinct tail writes or reads. It is the same in every panel.

    entered: (target tails, sets of positions)
    levels: for each level, a (query tails,) array for each look-up
    """

    count: int
    entered: Array
    merges: list[_Merge]
    levels: list[list[Array]]


def _plan(queries: KeyedStrings, targets: KeyedStrings) -> _Plan:
    bitset_of, count = _number_bitsets(queries, targets)
    entered = np.stack([bitset_of[subset].take(keys) for subset, keys in targets.keys.items()], axis=1)

    def read_by(pattern: Pattern, tails: Array | slice = slice(None)) -> Array:
        return bitset_of[pattern.target].take(queries.keys[pattern.query][tails])

    # Most patterns of level 1 depend only on two neighbouring symbols, and there are far fewer such
    # pairs than tails. So their bitsets are merged once for each pair.
    unmerged, *higher_levels = patterns(LENGTH)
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
    return _Plan(count, entered, merges, [first_level, *(list(map(read_by, level)) for level in higher_levels)])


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
            bitset_of[subset] = np.full(len(asked), _EMPTY, np.intp)
            bitset_of[subset][shared] = np.arange(count, count + len(shared))
            count += len(shared)
    return bitset_of, count


def _enter_targets(bitsets: Array, entered: Array, targets: KeyedStrings, runs: Array, columns: Array) -> None:
    """Set each run's column in all the bitsets of its strings."""
    strings, row_bytes = targets.strings, bitsets[0].nbytes
    as_bytes = bitsets.view(np.uint8).ravel()
    bits, places = np.divmod(columns, row_bytes)  # the order of `counters`
    # An indexed |= keeps one write per address, which is enough while all of them set the same bit.
    for bit in range(int(bits.max(initial=0)) + 1):
        chosen = bits == bit
        lengths = strings.lengths[runs[chosen]]
        addresses = entered.take(targets.tail_ids.take(ranges(strings.starts[runs[chosen]], lengths)), axis=0)
        addresses *= row_bytes
        addresses += np.repeat(places[chosen], lengths * entered.shape[1]).reshape(addresses.shape)
        addresses = addresses.ravel()
        as_bytes[addresses] = as_bytes.take(addresses) | np.uint8(1 << bit) if bit else 1
    bitsets[_EMPTY] = 0


def _unite(bitsets: Array, sources: list[Array], out: Array, scratch: Scratch) -> None:
    """out[t] = bitsets[sources[0][t]] | bitsets[sources[1][t]] | ..."""
    found = scratch.empty("found", out.shape, np.uint64)
    np.copyto(out, bitsets.take(sources[0], axis=0, out=found, mode="clip"))
    for source in sources[1:]:
        out |= bitsets.take(source, axis=0, out=found, mode="clip")


def _best_scores(bitsets: Array, levels: list[list[Array]], scratch: Scratch) -> Array:
    """Each distinct tail's best score in each column, as bits worth 1, 2 and 1: (3, tails, words)."""
    tails, words = len(levels[0][0]), bitsets.shape[1]
    scores = scratch.empty("scores", (3, tails, words), np.uint64)
    step = _OPERAND_WORDS // words
    spare = scratch.empty("found", (2, step, words), np.uint64)
    for start in range(0, tails, step):
        part = slice(start, start + step)
        one, two, four = scores[:, part]
        three, found = spare[:, : len(one)]
        for reached, (first, *others) in zip((one, two, three, four), levels, strict=True):
            bitsets.take(first[part], axis=0, out=reached, mode="clip")
            for lookup in others:
                reached |= bitsets.take(lookup[part], axis=0, out=found, mode="clip")
        # The levels are nested, so the first three add up to their parity plus twice the second.
        one ^= two
        one ^= three
    return scores
