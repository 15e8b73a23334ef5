"""Handing shares of a kernel value from a layer's anchors back to the image's points."""

from collections.abc import Iterable

import numpy as np

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.kernels.counts import layer_anchors
from ssmk_spark.kernels.ragged import stable_order
from ssmk_spark.kernels.strings.table import Layout


def no_shares(image: ImageWords) -> list[Array]:
    """Zeros, (centres,) for each channel."""
    return [np.zeros(len(grid.chosen(grid.words))) for grid in image]


def by_channel(layout: Layout, image: ImageWords, by_layer: Iterable[Array]) -> list[Array]:
    """Each centre's share summed over the layers, (centres,) for each channel.

    by_layer gives each layer's shares in the order of its table: sorted by anchor.
    """
    shares = no_shares(image)
    for (channels, cells), ordered in zip(layout.layers(len(image)), by_layer, strict=True):
        order, _ = stable_order(layer_anchors(image, channels, cells, layout.polar))
        remaining = ordered[np.argsort(order)]
        for channel in channels:
            own, remaining = np.split(remaining, [len(shares[channel])])
            shares[channel] += own
    return shares


def on_grids(image: ImageWords, shares: Iterable[Array]) -> list[Array]:
    """The centres' shares, shaped like each channel's words. Other points get 0."""
    grids = []
    for grid, values in zip(image, shares, strict=True):
        laid_out = np.zeros(grid.words.shape)
        laid_out[np.ones(grid.words.shape, bool) if grid.centres is None else grid.centres] = values
        grids.append(laid_out)
    return grids
