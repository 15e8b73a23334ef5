"""Visual words: learning them from sampled descriptors, and finding each descriptor's nearest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.features.describe import Recipe, SampledImage

_SCORES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Projection:
    """PCA. basis is (length, dimensions), and offset is the projected mean."""

    basis: Array
    offset: Array
    unit_length: bool

    @classmethod
    def learn(cls, sample: Array, dimensions: int, whiten: float, seed: int) -> "Projection":
        from sklearn.utils.extmath import randomized_svd

        if len(sample) <= dimensions:
            raise InputError(
                f"The training images give {len(sample)} descriptors, too few for {dimensions} principal "
                "components. Add images or points, or lower descriptor.dimensions."
            )
        mean = sample.mean(axis=0)
        _, spread, axes = randomized_svd(sample - mean, dimensions, n_oversamples=30, n_iter=3, random_state=seed)
        # The floor keeps whitening from blowing up directions that the sample hardly has.
        basis = (axes.T / np.maximum(spread, 1e-2 * spread[0] + 1e-9) ** whiten).astype(np.float32)
        return cls(np.ascontiguousarray(basis), mean @ basis, whiten > 0)

    def apply(self, descriptors: Array) -> Array:
        projected: Array = descriptors @ self.basis
        projected -= self.offset
        if self.unit_length:
            projected *= (1 / np.maximum(np.sqrt(np.vecdot(projected, projected)), np.float32(1e-12)))[:, None]
        return projected


def learn_words(sample: Array, size: int, seed: int) -> Array:
    """MiniBatchKMeans centres, (size, length) float32."""
    from sklearn.cluster import MiniBatchKMeans

    if len(sample) < size:
        raise InputError(
            f"The training images give {len(sample):,} descriptors, fewer than the {size:,} words asked for. "
            "Add images, or lower vocabulary.size."
        )
    kmeans = MiniBatchKMeans(
        size,
        batch_size=2048,
        max_iter=10,
        n_init=1,
        init_size=max(3 * size, 2048),
        compute_labels=False,
        random_state=seed,
    )
    centres: Array = kmeans.fit(sample).cluster_centers_
    return centres


def sample_descriptors(
    sites: SampledImage, projections: Sequence[Projection | None], count: int, rng: np.random.Generator
) -> list[Array]:
    """For each of the first len(projections) channels, the descriptors of up to `count` random points."""
    chosen = rng.permutation(len(sites.points))[:count]
    return [
        np.concatenate(
            [projection.apply(chunk) if projection else chunk for chunk in sites.describe(channel, chosen).chunks]
        )
        for channel, projection in enumerate(projections)
        if len(chosen)
    ]


@dataclass(frozen=True)
class Vocabulary:
    """Turns images into words. There is a projection and an array of centres for each channel."""

    recipe: Recipe
    projections: Sequence[Projection | None]
    centres: Sequence[Array]

    @cached_property
    def _scorers(self) -> list[Array]:
        # The nearest centre c has the largest x.c - |c|^2 / 2: one product, once x ends in a 1.
        return [np.vstack([centres.T, -np.vecdot(centres, centres) / 2]) for centres in self.centres]

    def words(self, source: bytes | Array) -> ImageWords:
        return self.words_at(SampledImage(source, self.recipe))

    def words_at(self, sites: SampledImage) -> ImageWords:
        grids = []
        for channel, (projection, scorer) in enumerate(zip(self.projections, self._scorers, strict=True)):
            described = sites.describe(channel)
            step = max(64, _SCORES_AT_ONCE // scorer.shape[1])
            words = [np.empty(0, np.intp)]
            for chunk in described.chunks:
                for start in range(0, len(chunk), step):
                    part = chunk[start : start + step]
                    extended = np.ones((len(part), len(scorer)), np.float32)
                    extended[:, :-1] = projection.apply(part) if projection else part
                    words.append((extended @ scorer).argmax(axis=1))
            grids.append(sites.word_grid(np.concatenate(words), described.angles))
        return tuple(grids)
