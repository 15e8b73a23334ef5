"""The vocabulary stage: tasks sample descriptors, and the driver clusters them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import chain

import numpy as np
from threadpoolctl import threadpool_limits

from ssmk_spark.core.errors import DamagedFileError, InputError
from ssmk_spark.core.words import Array
from ssmk_spark.features.describe import Recipe, SampledImage
from ssmk_spark.features.vocabulary import Projection, Vocabulary, learn_words, sample_descriptors
from ssmk_spark.learning.splits import content_order
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.survey import contents
from ssmk_spark.store.images import Item
from ssmk_spark.store.sealed import key_of
from ssmk_spark.store.vocabularies import FittedVocabulary

_PCA_SAMPLES = {"sift": 12_000, "pca-sift": 3000}
_PCA_IMAGES = 150


def _sample(
    recipe: Recipe, projections: Sequence[Projection | None], count: int, items: Sequence[Item]
) -> list[list[Array]]:
    return [
        sample_descriptors(
            SampledImage(content, recipe),
            projections,
            count,
            np.random.default_rng([recipe.seed, int(item.digest, 16)]),
        )
        for item, content in zip(items, contents(items), strict=True)
    ]


def _samples(
    run: Run, name: str, items: Sequence[Item], projections: Sequence[Projection | None], total: int
) -> list[Array]:
    """About `total` descriptors for each vocabulary that these channels need."""
    recipe = Recipe.of(run.settings)
    with run.task_stage(name, "images", len(items)) as stage:
        work = partial(_sample, recipe, projections, -(-total // len(items)))
        by_image = [image for image in chain.from_iterable(run.map(stage, work, run.chunks(items, 250, 16))) if image]
    if not by_image:
        raise InputError(
            f"sampling.method={recipe.sampling.method} found 0 points in the training images. Choose another."
        )
    channels = [np.concatenate(parts) for parts in zip(*by_image, strict=True)]
    if run.settings.vocabulary.shared:
        scales = np.concatenate([part[scale :: recipe.scales] for scale, part in enumerate(channels[: recipe.scales])])
        return [scales, *channels[recipe.scales :]]
    return channels


def learn_vocabulary(run: Run, training: Sequence[Item]) -> FittedVocabulary:
    """From a bounded sample that depends only on the seed and the images' content."""
    settings, recipe = run.settings, Recipe.of(run.settings)
    distinct = list({item.digest: item for item in training}.values())
    order = content_order([item.digest for item in distinct], settings.seed, "vocabulary")
    items = [distinct[index] for index in order[: settings.vocabulary.images]]
    digests = [item.digest for item in items]
    location = run.folder.file(
        "vocabularies", key_of(recipe.model_dump(mode="json"), settings.vocabulary.model_dump(), digests)
    )
    with suppress(DamagedFileError):
        learned = FittedVocabulary.read(location)
        with run.stage("Learn vocabulary", "channels", recipe.channels, recipe.channels):
            return learned

    copies = recipe.scales if settings.vocabulary.shared else 1
    with ThreadPoolExecutor(run.driver_threads) as pool:
        loading = pool.submit(import_module, "sklearn.cluster")  # a slow import, done while the tasks run
        projections: list[Projection | None] = [None] * recipe.scales
        if recipe.dimensions:
            samples = _samples(
                run, "Sample for PCA", items[:_PCA_IMAGES], projections, _PCA_SAMPLES[recipe.descriptor.name]
            )
            loading.result()
            learn = partial(
                Projection.learn, dimensions=recipe.dimensions, whiten=recipe.descriptor.whiten, seed=settings.seed
            )
            with threadpool_limits(1):
                projections = [*pool.map(learn, samples)] * copies
        projections += [None] * (recipe.channels - recipe.scales)
        samples = _samples(
            run,
            "Sample descriptors",
            items,
            projections,
            max(settings.vocabulary.samples, 10 * settings.vocabulary.size),
        )
        sizes = [settings.vocabulary.size] * (recipe.scales // copies) + [recipe.descriptor.colour_words]
        loading.result()
        with run.stage("Learn vocabulary", "channels", recipe.channels), threadpool_limits(1):
            centres = list(pool.map(partial(_cluster, seed=settings.seed), samples, sizes))
    learned = FittedVocabulary(
        Vocabulary(recipe, projections, centres[:1] * (copies - 1) + centres), frozenset(digests)
    )
    learned.write(location)
    return learned


def _cluster(sample: Array, size: int, seed: int) -> Array:
    with threadpool_limits(1, user_api="openmp"):  # OpenMP's limit holds for one thread only
        return learn_words(sample, size, seed)
