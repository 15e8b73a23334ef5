"""Why a model gave an image its label: the decision value, shared out among the image's points."""

from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.features.image import SampledImage
from ssmk_spark.model.describing import iter_images
from ssmk_spark.model.gallery import Gallery
from ssmk_spark.model.model import Model
from ssmk_spark.sources.base import Item

SHOWN_MATCHES = 4


@dataclass(frozen=True)
class Match:
    """A training image, its kernel value, and each point's part of that value."""

    item: Item
    similarity: float
    shares: Array


@dataclass(frozen=True)
class Explanation:
    """points is (n, 2): y and x of every channel's points in turn. shares is (n,); with the bias it sums to score."""

    image: SampledImage
    points: Array
    label: str
    score: float
    bias: float
    shares: Array
    matches: list[Match]


def _shares(gallery: Gallery, words: ImageWords, indices: Array, weights: Array) -> Array:
    by_channel = gallery.kernel.point_shares(words, gallery.collection.take(indices).read(), weights)
    return np.concatenate([shares.ravel() for shares in by_channel])


def explain(model: Model, item: Item) -> Explanation:
    predictor, extractor = model.predictor, model.predictor.vocabulary.extractor
    with one_thread():
        (image,) = iter_images(extractor, [item])
        words = predictor.vocabulary.words_of(image)
        decisions = predictor.decide([words])
        winner = int(decisions.winners[0])
        weights = predictor.svm.weights[:, winner]
        weighted = np.flatnonzero(weights)
        shares = _shares(predictor.gallery, words, weighted, weights[weighted])
        (nearest,), (similarities,) = model.gallery.nearest([words], SHOWN_MATCHES)
        matches = [
            Match(model.training.items[index], similarity, _shares(model.gallery, words, np.array([index]), np.ones(1)))
            for index, similarity in zip(nearest.tolist(), similarities.tolist(), strict=True)
        ]
    points = [extractor.descriptors[channel.descriptor].place(image).points for channel in extractor.channels]
    score, bias = float(decisions.scores[0]), float(predictor.svm.bias[winner])
    return Explanation(image, np.concatenate(points), model.classes[winner], score, bias, shares, matches)
