"""What a run will cost, from timing the real stages on a small sample in this process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.memory import exact_fit_bytes, landmark_fit_bytes, listing_bytes
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import ImageWords, WordGrid
from ssmk_spark.kernels.kernel import Kernel, kernel_of
from ssmk_spark.pipeline.grids import describe
from ssmk_spark.pipeline.rejects import RejectedImagesError
from ssmk_spark.pipeline.run import Run, temporary_run
from ssmk_spark.pipeline.runner import ThreadRunner
from ssmk_spark.pipeline.survey import survey
from ssmk_spark.pipeline.training import landmark_count
from ssmk_spark.pipeline.vocabulary import VocabularyResult, learn_vocabulary
from ssmk_spark.sources.base import Item
from ssmk_spark.store import published
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.collections import Collection

T = TypeVar("T")

SAMPLE_IMAGES = 200
_FIRST_TIMED_IMAGES = 50
_TIMING_SECONDS = 1.5


@dataclass(frozen=True)
class Cost:
    core_hours: float
    driver_memory_gb: float
    storage_gb: float

    @classmethod
    def of(cls, seconds: float, driver_bytes: float, stored_bytes: float) -> "Cost":
        return cls(seconds / 3600, driver_bytes / 1e9, stored_bytes / 1e9)


@dataclass(frozen=True)
class Estimate:
    """Start-up and the SVM's fit are left out."""

    images: int
    sampled: int
    pairs: int
    landmarks: int | None
    task_memory_gb: float
    grids: Cost
    gram: Cost
    train: Cost


@dataclass(frozen=True)
class Rates:
    """What one image and one pair cost. An image is stored in a shard, and by `grids` also as plain Parquet."""

    image_seconds: float
    shard_bytes: float
    parquet_bytes: float
    pair_seconds: float
    pair_bytes: float


def project(settings: Settings, rates: Rates, images: int, classes: int, sampled: int) -> Estimate:
    landmarks = landmark_count(settings, images, classes)
    pairs = images * (images + 1) // 2
    train_pairs = pairs if landmarks is None else images * landmarks
    fit_bytes = exact_fit_bytes(images) if landmarks is None else landmark_fit_bytes(images, landmarks, classes)
    listing, describing = listing_bytes(images), images * rates.image_seconds
    return Estimate(
        images=images,
        sampled=sampled,
        pairs=pairs,
        landmarks=landmarks,
        task_memory_gb=settings.resources.task_memory_mb / 1000,
        grids=Cost.of(describing, listing, images * (rates.shard_bytes + rates.parquet_bytes)),
        gram=Cost.of(pairs * rates.pair_seconds, listing, pairs * rates.pair_bytes),
        train=Cost.of(
            describing + train_pairs * rates.pair_seconds,
            listing + fit_bytes,
            images * rates.shard_bytes + train_pairs * rates.pair_bytes,
        ),
    )


def estimate(settings: Settings, items: Sequence[Item]) -> Estimate:
    drawn = [items[index] for index in np.random.default_rng(settings.seed).permutation(len(items))[:SAMPLE_IMAGES]]
    one_shard = settings.updated({"resources.shard_images": SAMPLE_IMAGES})
    with temporary_run("plan", one_shard, ThreadRunner()) as run, one_thread():
        seconds, sample = _described(run, drawn)
        count = round(len(items) * len(sample) / len(drawn))
        kernel, images, shard = kernel_of(settings), sample.read(), sample.shards[0]
        part = run.output.location.parent / "part.parquet"
        published.write_part(part, sample, published.WordsNote(sample.words_key, "", frozenset()))
        blocks, values = Blocks(run.store, "0" * 20), kernel.matrix(images[:64:2], images[1:64:2] or images)
        blocks.write(shard, shard, values)
        bands = max(1, kernel.band_load(count, sample.points * count // len(sample)))
        rates = Rates(
            image_seconds=seconds / len(sample),
            shard_bytes=sum(shard.location.stat().size for shard in sample.shards) / len(sample),
            parquet_bytes=part.stat().size / len(sample),
            pair_seconds=_pair_seconds(kernel, images, int(count / bands)),
            pair_bytes=min(blocks.location(shard, shard).stat().size / values.size, values.itemsize),
        )
    return project(settings, rates, count, len({item.label for item in items}), len(sample))


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def _described(run: Run, drawn: Sequence[Item]) -> tuple[float, Collection]:
    """The seconds that it takes to survey and describe the readable ones, and their grids."""
    reading, found = _timed(lambda: survey(run, drawn))
    items = found.items
    while items:
        try:
            learned = VocabularyResult(learn_vocabulary(run, items, found.deep).fitted)  # without its decoded pixels
            describing, (sample,) = _timed(partial(describe, run, learned, items))
        except RejectedImagesError as error:
            rejected = [*error.rejects.changed, *(item for item, _ in error.rejects.unreadable)]
            items = [item for item in items if item not in rejected]
        else:
            return reading + describing, sample
    raise InputError("There are no readable images to plan from.")


def _pair_seconds(kernel: Kernel, sample: Sequence[ImageWords], band_images: int) -> float:
    """The time a pair in a block of a task's size, from blocks that are doubled until they take long enough.

    A block of n images takes a * n to set up and b * n ** 2 to match, and the last two timings give both.
    """
    sides: list[int] = []
    seconds: list[float] = []
    while not sides or (sides[-1] < band_images and (len(sides) < 2 or seconds[-1] < _TIMING_SECONDS)):
        sides.append(max(1, min(band_images, 2 * sides[-1] if sides else _FIRST_TIMED_IMAGES)))
        seconds.append(_timed(partial(kernel.matrix, _stand_ins(sample, sides[-1])))[0])
    an_image = np.divide(seconds, sides)
    slope = max(0, (an_image[-1] - an_image[-2]) / (sides[-1] - sides[-2])) if len(sides) > 1 else 0
    return float(2 * (an_image[-1] + slope * (band_images - sides[-1])) / max(band_images, 1))


def _stand_ins(images: Sequence[ImageWords], count: int) -> list[ImageWords]:
    """More images than were sampled: each is also seen turned and mirrored, which gives other strings."""
    return [
        tuple(_turned(grid, index // len(images)) for grid in images[index % len(images)]) for index in range(count)
    ]


def _turned(grid: WordGrid, way: int) -> WordGrid:
    """One of the eight ways to turn and mirror a grid."""
    if grid.places is not None:
        return grid
    parts = (grid.words, grid.centres, grid.turns)
    words, centres, turns = (part if part is None else np.rot90(part.T if way & 4 else part, way) for part in parts)
    return WordGrid(np.asarray(words), centres, turns, pooled=grid.pooled)
