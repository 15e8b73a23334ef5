"""Near-copies: images that show the same thing, found without labels.

The Gram matrix gives a shortlist. With b for what two images usually score with their other neighbours,

    closeness = (similarity - b) / (1 - b)

That alone cannot tell a copy from a second image of a small or uniform class. So a shortlisted pair is linked only if
its words agree when one image is laid over the other (see `overlay`), and by more than they do with other images.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.learning.neighbours import top
from ssmk_spark.learning.overlay import WordMap, agreement, sole_agreement

WordReader = Callable[[Array], list[ImageWords]]
"""Gives the word grids of the images at some ascending indices."""

_RANKS = np.array([0, 1, 2, 3, 7, 15, 31, 63])
"""The neighbours that may be linked. The far ones tie together the parts of a long burst."""
_USUAL_FROM, _USUAL_TO = 10, 30
_STRANGER_QUANTILE = 0.1

_CLOSE = 0.15
"""Pairs at least this close are shortlisted."""
_CLOSE_BESIDE_STRANGERS = 0.45
"""So are pairs this close with a stranger's similarity as b, since in a long burst the usual neighbours are copies."""
_LEAST_SHORTLIST, _SHORTLIST_PER_IMAGE = 800, 1 / 4
"""The shortlist is filled up to the larger of these with the next closest pairs."""
_CLOSE_UNVERIFIED = 0.5

_AGREEMENT = 0.16
"""What a pair must show. Twice what its images show with their lookalikes is added to this."""
_LOOKALIKE_WEIGHT = 2
_MOST_FOR_LOOKALIKES = 0.25
"""A lookalike raises the bar by no more than this, since in a long burst it is a copy."""
_LEAST_FOR_CONTROLS = 8
"""Among fewer images, all may well be copies of one."""
_PAIRS_AT_ONCE = 2000


@dataclass(frozen=True)
class _Neighbourhoods:
    """What is kept of each image's row.

    nearest, similarities: (images, ranks) the neighbours at `_RANKS`
    usual:                 (images,) the mean similarity to the 11th to 30th nearest
    lookalikes:            (images,) the 30th nearest
    strangers, remote:     (images,) one of the least similar images, and the similarity to it
    """

    nearest: Array
    similarities: Array
    usual: Array
    lookalikes: Array
    strangers: Array
    remote: Array


def find_near_copies(strips: Iterable[tuple[Array, Array]], count: int, words: WordReader | None = None) -> Array:
    """(pairs, 2): the indices of linked images, the lower first. Chains of links make the groups.

    strips: row indices and their rows of the normalised Gram matrix, (rows, count), in any order
    words:  without it, and for scattered points or tiny grids, only very close pairs are linked, unverified
    """
    if count < 2:
        return np.empty((0, 2), np.int64)
    around = _read_neighbourhoods(strips, count)
    pairs, closeness = _shortlist(around)
    if words is None:
        return pairs[closeness > _CLOSE_UNVERIFIED]
    agreements = _measured(partial(sole_agreement, least=_AGREEMENT), pairs, words)
    bars = np.full(count, _AGREEMENT)
    if count >= _LEAST_FOR_CONTROLS:
        suspects = np.unique(pairs[agreements > 0])
        bars[suspects] += _raises(suspects, around, words)
    linked = np.where(np.isnan(agreements), closeness > _CLOSE_UNVERIFIED, agreements > bars[pairs].mean(axis=1))
    return pairs[linked]


def _read_neighbourhoods(strips: Iterable[tuple[Array, Array]], count: int) -> _Neighbourhoods:
    ranks = _RANKS[: np.searchsorted(_RANKS, count - 1)]
    usual_to = min(_USUAL_TO, count - 1)
    usual_ranks = slice(usual_to * _USUAL_FROM // _USUAL_TO, usual_to)
    stranger_place = 1 + int(_STRANGER_QUANTILE * (count - 1))  # the image itself is sorted first
    around = _Neighbourhoods(
        nearest=np.zeros((count, len(ranks)), np.int64),
        similarities=np.zeros((count, len(ranks))),
        usual=np.zeros(count),
        lookalikes=np.zeros(count, np.int64),
        strangers=np.zeros(count, np.int64),
        remote=np.zeros(count),
    )
    for indices, rows in strips:
        each_row = np.arange(len(indices))
        others = np.array(rows, np.float32)
        others[each_row, indices] = -np.inf
        nearest = top(others, min(_RANKS[-1] + 1, count - 1))
        similarities = np.take_along_axis(others, nearest, axis=1).astype(float)
        around.nearest[indices], around.similarities[indices] = nearest[:, ranks], similarities[:, ranks]
        around.usual[indices] = similarities[:, usual_ranks].mean(axis=1)
        around.lookalikes[indices] = nearest[:, usual_to - 1]
        remote = np.partition(others, stranger_place, axis=1)[:, stranger_place]
        around.remote[indices], around.strangers[indices] = remote, (others == remote[:, None]).argmax(axis=1)
    return around


def _shortlist(around: _Neighbourhoods) -> tuple[Array, Array]:
    """(pairs, 2) worth verifying, in ascending order, and their closeness."""
    count, ranks = around.nearest.shape
    directed = np.column_stack([np.arange(count).repeat(ranks), around.nearest.ravel()])
    pairs, firsts = np.unique(np.sort(directed, axis=1), axis=0, return_index=True)
    similarities = around.similarities.ravel()[firsts]

    def closeness_beside(levels: Array) -> Array:
        level = levels[pairs].mean(axis=1)
        closeness: Array = (similarities - level) / np.maximum(1 - level, 1e-6)
        return closeness

    closeness = closeness_beside(around.usual)
    least_length = min(max(_LEAST_SHORTLIST, int(_SHORTLIST_PER_IMAGE * count)), len(pairs))
    cutoff = min(_CLOSE, np.sort(closeness)[-least_length])
    chosen = (closeness >= cutoff) | (closeness_beside(around.remote) > _CLOSE_BESIDE_STRANGERS)
    return pairs[chosen], closeness[chosen]


def _raises(images: Array, around: _Neighbourhoods, words: WordReader) -> Array:
    """(images,): how much more agreement each must show, because it also agrees with images that it is no copy of.

    Centred digits or catalogue photos agree with their lookalikes. From a fixed camera even strangers agree, and then
    a copy must beat the lookalike however high that is.
    """

    def agreement_with(others: Array, some: Array) -> Array:
        return np.nan_to_num(_measured(agreement, np.column_stack([some, others[some]]), words))

    with_lookalikes = agreement_with(around.lookalikes, images)
    raises: Array = np.minimum(_LOOKALIKE_WEIGHT * with_lookalikes, _MOST_FOR_LOOKALIKES)
    crowded = np.flatnonzero(with_lookalikes > _MOST_FOR_LOOKALIKES)
    of_one_scene = crowded[agreement_with(around.strangers, images[crowded]) > _AGREEMENT]
    raises[of_one_scene] = with_lookalikes[of_one_scene]
    return raises


def _measured(measure: Callable[[WordMap, WordMap], float], pairs: Array, words: WordReader) -> Array:
    """(pairs,): the measure of each, or NaN where the images cannot be overlaid. Few images are in memory at a time."""
    values = np.full(len(pairs), np.nan)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        batch = pairs[start : start + _PAIRS_AT_ONCE]
        needed = np.unique(batch)
        images = zip(needed.tolist(), words(needed), strict=True)
        maps = {index: WordMap(image) for index, image in images if WordMap.can_hold(image)}
        for place, (first, second) in enumerate(batch.tolist(), start):
            if first in maps and second in maps:
                values[place] = measure(maps[first], maps[second])
    return values
