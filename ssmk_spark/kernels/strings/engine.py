"""The spatial string matching kernel of two tables of strings.

    d_g(A -> B) = sum over A's strings s in anchor g of
                      max over B's strings t in g of (M - Levenshtein(s, t))
    K(A, B)     = sum over anchors g of min(d_g(A -> B), d_g(B -> A)) ** power

Strings of an anchor share their centre, so M - Levenshtein is 1 plus the score of the tails. Several
methods give the same sums of tail scores, and this module picks the fastest for the shape at hand:
`index` for 4 neighbours, `lanes` and `pairs` for 8, and `scan` when one side has only a few images.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import cv2
import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.settings import KernelSettings
from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import batches, first_of_each
from ssmk_spark.kernels.strings import index, lanes, pairs, scan
from ssmk_spark.kernels.strings.table import Strings
from ssmk_spark.kernels.strings.totals import Totals, powered

FEW = 8
"""Up to this many images on one side are scanned against the other, one by one."""

_BATCH_STRINGS = 12_000  # small anchors go together, to spread the cost of each numpy call
_TILE_BYTES = 200e6
_FLAT_PAIRS = 100_000  # an anchor with more pairs of strings repays its own lanes
_INDEX_VISITS = 12  # indexing a string costs about as much as scanning it this often

Terms = tuple[Array, Array, Array]
"""Row images, column images, and terms: a matrix for one anchor, or one for each entry of the two lists."""


def self_sums(strings: Strings, images: int, power: float) -> Array:
    """K(A, A) of each image, (images,) int64: every string matches itself in full."""
    terms = powered(strings.lengths * (strings.neighbors + 1), power)
    return np.bincount(strings.images, terms, images).astype(np.int64)


def string_kernel(
    layers: Iterable[tuple[Strings, Strings]], shape: tuple[int, int], settings: KernelSettings
) -> tuple[Array, Array, Array]:
    """The block summed over layers, and K(A, A) of its rows and columns, as integers (see `powered`).

    A layer is a table for each side. The same table on both sides costs half as much.
    """
    if shape[1] <= FEW and shape[1] < shape[0]:
        values, own_columns, own_rows = string_kernel(((b, a) for a, b in layers), (shape[1], shape[0]), settings)
        return values.T, own_rows, own_columns
    totals = Totals(*shape, settings.power)
    own_rows, own_columns = (np.zeros(count, np.int64) for count in shape)
    for rows, columns in layers:
        own_rows += self_sums(rows, shape[0], settings.power)
        own_columns += self_sums(columns, shape[1], settings.power)
        totals.expect(int(own_rows.max()))
        if shape[0] <= FEW and _scan_pays(rows, columns):
            for image in np.unique(rows.images).tolist():
                _add_scanned(totals, rows.runs(np.flatnonzero(rows.images == image)), columns)
        else:
            terms_of = {0: _counted_terms, 4: _indexed_terms, 8: _compared_terms}[rows.neighbors]
            for batch in _shared_anchors(rows, columns):
                for some_rows, some_columns, mirror in _tiles(*batch):
                    for row_images, column_images, terms in terms_of(some_rows, some_columns):
                        totals.add(row_images, column_images, terms)
                        if mirror:
                            totals.add(column_images, row_images, terms.T)
    return totals.result(), own_rows, own_columns


def _shared_anchors(rows: Strings, columns: Strings) -> Iterator[tuple[Strings, Strings]]:
    """The anchors that both sides hold, in batches of anchors that about as many images hold."""
    _, *entries = np.intersect1d(rows.directory[0], columns.directory[0], True, return_indices=True)
    if not len(entries[0]):
        return
    holders, strings = np.zeros((2, len(entries[0])), np.int64)
    for side, entry in zip((rows, columns), entries, strict=True):
        holders = np.maximum(holders, np.diff(side.directory[1])[entry])
        strings += side.anchor_sizes()[entry]
    order = np.argsort(holders, kind="stable")
    for batch in batches(strings[order], 2 * _BATCH_STRINGS):
        some_rows = rows.select(entries[0][order[batch]])
        yield some_rows, some_rows if columns is rows else columns.select(entries[1][order[batch]])


def _tiles(rows: Strings, columns: Strings, mirror: bool = False) -> Iterator[tuple[Strings, Strings, bool]]:
    """Halve a very large anchor, such as a blank background's, until matching it fits in memory.

    The flag says that a tile also stands for its mirror image across the diagonal.
    """
    larger = max(rows, columns, key=lambda side: (len(side.lengths) > 1, len(side.tails)))
    single = len(rows.directory[0]) == 1 and len(larger.lengths) > 1
    if not single or not rows.neighbors or _bytes_needed(rows, columns) < _TILE_BYTES:
        yield rows, columns, mirror
        return
    first, second = (larger.runs(runs) for runs in np.array_split(np.arange(len(larger.lengths)), 2))
    if rows is columns:
        yield from chain(_tiles(first, first), _tiles(first, second, mirror=True), _tiles(second, second))
    else:
        for half in (first, second):
            yield from _tiles(half, columns, mirror) if larger is rows else _tiles(rows, half, mirror)


def _bytes_needed(rows: Strings, columns: Strings) -> float:
    """What matching allocates at its peak, roughly: so much a string, and more for each distinct one."""
    images = max(len(rows.lengths), len(columns.lengths))
    sides = [rows] if rows is columns else [rows, columns]
    strings = sum(len(side.tails) for side in sides)
    always, if_distinct = 70 + images / 16, 450 + min(images, 2048) / 3
    if rows.neighbors != index.LENGTH:  # `lanes` keeps a bit for every symbol and position
        if_distinct += float(np.count_nonzero(np.bincount(rows.tails.ravel())))
    if strings * (always + if_distinct) < _TILE_BYTES or strings * always > _TILE_BYTES:
        return strings * always
    hashes = (
        side.tails.view(np.uint64) @ np.array([1, 0x9E3779B97F4A7C15], np.uint64)[: side.neighbors // 4]
        for side in sides
    )
    return float(strings * always + sum(first_of_each(np.sort(part)).sum() for part in hashes) * if_distinct)


def _run_slices(strings: Strings) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(strings.directory[1].tolist())]


def _scan_pays(few: Strings, many: Strings) -> bool:
    """A scan passes over an anchor once for each machine word of a run, so on huge grids the index wins."""
    if few.neighbors != index.LENGTH or not len(many.lengths):
        return True
    anchors = many.directory[0]
    entry = np.minimum(np.searchsorted(anchors, few.anchors), len(anchors) - 1)
    visits = ceil_div(few.lengths, scan.BITS) * (anchors[entry] == few.anchors) @ many.anchor_sizes()[entry]
    return bool(visits <= _INDEX_VISITS * (len(few.tails) + len(many.tails)))


def _add_scanned(totals: Totals, one: Strings, many: Strings) -> None:
    for found in scan.matches(one, many):
        terms = np.minimum(found.forward + one.lengths[found.own], found.backward + many.lengths[found.other])
        totals.add(one.images[:1], many.images[found.other], terms)


def _counted_terms(rows: Strings, columns: Strings) -> Iterator[Terms]:
    for own, other in zip(_run_slices(rows), _run_slices(columns), strict=True):
        there, back = rows.lengths[own, None], columns.lengths[other]
        if min(there.max(), back.max()) < 256:
            there, back = (np.minimum(side, 255).astype(np.uint8) for side in (there, back))
        yield rows.images[own], columns.images[other], np.minimum(there, back)


def _compared_terms(rows: Strings, columns: Strings) -> Iterator[Terms]:
    sizes = rows.anchor_sizes() * columns.anchor_sizes()
    small = np.flatnonzero(sizes <= _FLAT_PAIRS)
    for batch in batches(sizes[small], 4 * _FLAT_PAIRS):
        some_rows, some_columns = rows.select(small[batch]), columns.select(small[batch])
        own, other, there, back = pairs.match_sums(some_rows, some_columns)
        terms = np.minimum(there + some_rows.lengths[own], back + some_columns.lengths[other])
        yield some_rows.images[own], some_columns.images[other], terms
    for anchor in np.flatnonzero(sizes > _FLAT_PAIRS)[:, None]:
        some_rows, some_columns = rows.select(anchor), columns.select(anchor)
        there, back = lanes.match_sums(some_rows, some_columns)
        there += some_rows.lengths[:, None].astype(np.int32)
        back += some_columns.lengths.astype(np.int32)
        yield some_rows.images, some_columns.images, np.minimum(there, back)


class _Directed:
    """d_g from each run to each image of its anchor: in bytes that stop at 255, and whole for long runs."""

    def __init__(self, keys: index.Keys, queries: index.Side, targets: index.Side) -> None:
        lengths = queries.strings.lengths
        self.bytes, self.wide = index.match_sums(keys, queries, targets)
        self.long = np.flatnonzero(lengths > index.PIECE)
        self.bytes += lengths.astype(np.uint8)[:, None]
        self.wide += lengths[self.long, None].astype(np.int32)
        self.bytes[self.long] = np.minimum(self.wide, 255)
        self._long_bounds = np.searchsorted(self.long, queries.strings.directory[1]).tolist()

    def long_runs(self, anchor: int) -> slice:
        return slice(self._long_bounds[anchor], self._long_bounds[anchor + 1])


def _indexed_terms(rows: Strings, columns: Strings) -> Iterator[Terms]:
    keys = index.Keys(rows) if columns is rows else index.Keys(rows, columns)
    there = _Directed(keys, keys.sides[0], keys.sides[-1])
    back = there if columns is rows else _Directed(keys, keys.sides[1], keys.sides[0])
    for anchor, (own, other) in enumerate(zip(_run_slices(rows), _run_slices(columns), strict=True)):
        row_images, column_images = rows.images[own], columns.images[other]
        terms = cv2.transpose(back.bytes[other, : len(row_images)])
        np.minimum(terms, there.bytes[own, : len(column_images)], out=terms)
        # A byte holds the minimum unless both runs are long.
        long_rows, long_columns = there.long_runs(anchor), back.long_runs(anchor)
        if long_rows.start < long_rows.stop and long_columns.start < long_columns.stop:
            i, j = there.long[long_rows] - own.start, back.long[long_columns] - other.start
            wide = np.minimum(there.wide[long_rows].take(j, axis=1), back.wide[long_columns].take(i, axis=1).T)
            terms[i[:, None], j] = 0
            yield row_images[i], column_images[j], wide
        yield row_images, column_images, terms
