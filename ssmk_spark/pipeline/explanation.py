"""Why a model gave an image its label: the decision value, shared out among the image's points."""

from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.features.describe import SampledImage
from ssmk_spark.kernels.kernel import Kernel
from ssmk_spark.kernels.shares import point_shares
from ssmk_spark.model import Model
from ssmk_spark.pipeline.survey import contents, naming
from ssmk_spark.store.images import Item
from ssmk_spark.store.shards import Collection

SHOWN_MATCHES = 4


@dataclass(frozen=True)
class Match:
    """A training image, its kernel value, and each point's part of that value."""

    item: Item
    similarity: float
    shares: Array


@dataclass(frozen=True)
class Explanation:
    """shares has an entry for each of `sites.points`, and shares.sum() + bias is the score."""

    sites: SampledImage
    label: str
    score: float
    bias: float
    shares: Array
    matches: list[Match]


def explain(model: Model, item: Item) -> Explanation:
    (content,) = contents([item])
    with one_thread():
        with naming(item):
            sites = SampledImage(content, model.vocabulary.recipe)
        image = model.vocabulary.words_at(sites)
        decisions = model.decide([image])[0]
        winner = int(decisions.argmax())

        def shared(kernel: Kernel, others: Collection, weights: Array) -> Array:
            by_channel = point_shares(kernel, image, others.read(), weights)
            return np.asarray(np.sum([shares.ravel() for shares in by_channel], axis=0))

        weights = model.machine.weights[:, winner]
        voting = np.flatnonzero(weights)
        nearest, similarities = model.gallery.nearest([image], SHOWN_MATCHES)
        matches = [
            Match(
                model.training.items[index],
                similarity,
                shared(model.gallery.kernel, model.training.take([index]), np.ones(1)),
            )
            for index, similarity in zip(nearest[0].tolist(), similarities[0].tolist(), strict=True)
        ]
        shares = shared(model.voters.kernel, model.references.take(voting), weights[voting])
    return Explanation(
        sites, model.classes[winner], float(decisions[winner]), float(model.machine.bias[winner]), shares, matches
    )
