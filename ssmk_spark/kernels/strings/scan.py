"""One image against many: a single pass over the many, with no index to build.

The one image's distinct strings in an anchor are the bits of a machine word. Each string of the
others fetches the words for its symbols and goes through the bit-parallel circuit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import batches, ranks
from ssmk_spark.kernels.strings.circuit import looked_up, score_levels
from ssmk_spark.kernels.strings.table import Strings

BITS = 32
_CHUNK = 24_000
_TABLE_ENTRIES = 1 << 17


@dataclass(frozen=True)
class Matches:
    """Pairs of runs in the same anchor, and their sums of best tail scores in both directions.

    own, other, forward and backward are (pairs,). reached is (words, levels, pairs): the bits of
    the one image's distinct strings that reach each level.
    """

    own: Array
    other: Array
    forward: Array
    backward: Array
    reached: Array

    def best(self, pair: Array, rank: Array) -> Array:
        """The best tail score of the own run's rank-th distinct string in each given pair."""
        word, bit = np.divmod(rank, BITS)
        scores: Array = (self.reached[word, :, pair] >> bit.astype(np.uint32)[:, None] & 1).sum(axis=1)
        return scores


def matches(one: Strings, many: Strings) -> Iterator[Matches]:
    _, own_runs, entries = np.intersect1d(one.anchors, many.directory[0], True, return_indices=True)
    one, counts, _ = one.distinct()
    symbols, numbered = np.unique(one.tails, return_inverse=True)
    numbered = numbered.reshape(one.tails.shape)
    renumber = np.full(1 << 16, len(symbols), np.intp)
    renumber[symbols] = np.arange(len(symbols))
    base = len(symbols) + 1

    # Anchors that need equally many machine words go together.
    words = ceil_div(one.lengths[own_runs], BITS)
    bounds = many.directory[1]
    for width in np.unique(words).tolist():
        alike = np.flatnonzero(words == width)
        for batch in batches(np.full(len(alike), base * width), _TABLE_ENTRIES):
            own, entry = own_runs[alike[batch]], entries[alike[batch]]
            has, count_planes = _bits(one, own, numbered, counts, base, width)
            sizes = bounds[entry + 1] - bounds[entry]
            runs = np.repeat(bounds[entry], sizes) + ranks(sizes)
            anchor = np.repeat(np.arange(len(own)), sizes)
            for chunk in batches(many.lengths[runs], _CHUNK):
                part, part_anchor = many.runs(runs[chunk]), anchor[chunk]
                keys = renumber.take(part.tails.T) + np.repeat(part_anchor * base, part.lengths)
                sums = _compare(has, count_planes.take(part_anchor, axis=2), keys, part.starts)
                yield Matches(own[part_anchor], runs[chunk], *sums)


def _bits(one: Strings, runs: Array, numbered: Array, counts: Array, base: int, width: int) -> tuple[Array, Array]:
    """Which strings have each symbol, (words, positions, runs * base), and each binary digit
    of their counts, (words, digits, runs)."""
    rank = ranks(one.lengths[runs])
    anchor = np.repeat(np.arange(len(runs)), one.lengths[runs])
    string = one.starts[runs][anchor] + rank
    word, mask = rank // BITS, (1 << rank % BITS).astype(np.uint32)
    has = np.zeros((width, one.neighbors, len(runs) * base), np.uint32)
    for position in range(one.neighbors):
        np.add.at(has[:, position], (word, anchor * base + numbered[string, position]), mask)
    planes = np.zeros((width, int(counts[string].max()).bit_length(), len(runs)), np.uint32)
    for digit in range(planes.shape[1]):
        np.add.at(planes[:, digit], (word, anchor), mask * (counts[string] >> digit & 1).astype(np.uint32))
    return has, planes


def _compare(has: Array, count_planes: Array, keys: Array, starts: Array) -> tuple[Array, Array, Array]:
    forward = np.zeros(len(starts), np.int64)
    reached = np.empty((len(has), len(keys), len(starts)), np.uint32)
    if not len(keys):
        return forward, forward, reached
    best = np.zeros(keys.shape[1], np.uint8)
    for word, planes, word_reached in zip(has, count_planes, reached, strict=True):
        levels = score_levels(looked_up(list(word), list(keys)), len(keys))
        np.maximum(best, sum((level != 0).view(np.uint8) for level in levels), out=best)
        for level, out in zip(levels, word_reached, strict=True):
            np.bitwise_or.reduceat(level, starts, out=out)
        for digit, plane in enumerate(planes):
            forward += np.add.reduce(np.bitwise_count(word_reached & plane), dtype=np.int64) << digit
    return forward, np.add.reduceat(best, starts, dtype=np.int64), reached
