"""Sharing a weighted sum of kernel values among one image's points.

A string kernel is a sum over anchors, and an anchor's term goes to the image's strings in that anchor
in proportion to their best matches. A histogram kernel is shared in proportion to each word's part
of the dot product.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.kernels import histograms
from ssmk_spark.kernels.kernel import Kernel, norms
from ssmk_spark.kernels.ragged import ranks, stable_order
from ssmk_spark.kernels.strings import scan
from ssmk_spark.kernels.strings.table import Strings, anchors_of
from ssmk_spark.kernels.strings.totals import UNIT, powered


def point_shares(kernel: Kernel, image: ImageWords, others: Sequence[ImageWords], weights: Array) -> list[Array]:
    """Each point's part of sum(weights * K(image, others)): per channel, shaped like its words."""
    centres = [np.zeros(len(grid.chosen(grid.words))) for grid in image]
    share = _string_shares if kernel.on_strings else _histogram_shares
    for band in kernel.slices(others):
        by_layer = share(kernel, image, others[band], weights[band])
        for (channels, cells), by_string in zip(kernel.layout.layers(len(image)), by_layer, strict=True):
            order, _ = stable_order(
                np.concatenate([anchors_of(image[channel], cells, kernel.layout.polar) for channel in channels])
            )
            by_point = by_string[np.argsort(order)]
            for channel in channels:
                own, by_point = np.split(by_point, [len(centres[channel])])
                centres[channel] += own
    shares = []
    for grid, values in zip(image, centres, strict=True):
        laid_out = np.zeros(grid.words.shape)
        laid_out[np.ones(grid.words.shape, bool) if grid.centres is None else grid.centres] = values
        shares.append(laid_out)
    return shares


def _string_shares(kernel: Kernel, image: ImageWords, others: Sequence[ImageWords], weights: Array) -> Iterator[Array]:
    power = kernel.settings.power
    if kernel.settings.normalize:
        weights = weights / norms(kernel.diagonal([image]), kernel.diagonal(others))[0]
    elif power != 1:
        weights = weights / UNIT
    for one, many in zip(kernel.layout.tables([image]), kernel.layout.tables(others), strict=True):
        distinct, _, place = one.distinct()
        # Every string gets 1 for its centre in each match, and its tail's score on top.
        by_run, by_tail = np.zeros(len(one.lengths)), np.zeros(len(distinct.tails))
        for found in scan.matches(one, many):
            there = found.forward + one.lengths[found.own]
            terms = powered(np.minimum(there, found.backward + many.lengths[found.other]), power)
            rate = weights[many.images[found.other]] * terms / there
            by_run += np.bincount(found.own, rate, len(by_run))
            lengths = distinct.lengths[found.own]
            run, rank = np.repeat(np.arange(len(lengths)), lengths), ranks(lengths)
            by_tail += np.bincount(
                distinct.starts[found.own][run] + rank, rate[run] * found.best(run, rank), len(by_tail)
            )
        yield np.repeat(by_run, one.lengths) + by_tail[place]


def _histogram_shares(
    kernel: Kernel, image: ImageWords, others: Sequence[ImageWords], weights: Array
) -> Iterator[Array]:
    tables: list[Strings] = list(kernel.layout.tables([image]))
    own = histograms.histograms(tables, 1, kernel.settings.power)
    by_bin = np.zeros(len(own.bins))
    if len(own.bins):
        many = histograms.histograms(kernel.layout.tables(others), len(others), kernel.settings.power)
        parts = many.dense(own.bins) * own.values
        parts[~parts.any(axis=1)] = own.values  # the constant part of a kernel, where no word is shared
        values = kernel.block(kernel.band([image]), kernel.band(others))[0]
        by_bin = (weights * values / parts.sum(axis=1)) @ parts
    for table in tables:
        layer, by_bin = np.split(by_bin, [len(table.lengths)])
        yield np.repeat(layer / table.lengths, table.lengths)
