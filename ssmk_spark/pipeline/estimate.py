"""What a run will cost, from timing the real stages on a small sample in this process."""

import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import ImageWords, WordGrid
from ssmk_spark.files.location import Location
from ssmk_spark.kernels.kernel import BAND_IMAGES, BAND_POINTS
from ssmk_spark.pipeline.gram import kernel_of
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.runner import LocalRunner
from ssmk_spark.pipeline.shards import describe
from ssmk_spark.pipeline.survey import survey
from ssmk_spark.pipeline.training import EXACT_BYTES_A_PAIR, landmark_count
from ssmk_spark.pipeline.vocabulary import learn_vocabulary
from ssmk_spark.store import grids
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.images import Item

T = TypeVar("T")

SAMPLE_IMAGES = 200
_TIMED_IMAGES = 1600
_DRIVER_BASE_BYTES, _DRIVER_BYTES_AN_IMAGE = 350e6, 3000


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def _stand_ins(images: Sequence[ImageWords], count: int, channels: int) -> list[ImageWords]:
    """More images than were sampled: each is also seen turned and mirrored, which gives other strings."""

    def turned(grid: WordGrid, way: int) -> WordGrid:
        if grid.places is not None:
            return grid
        parts = (grid.words, grid.centres, grid.turns)
        words, centres, turns = (part if part is None else np.rot90(part.T if way & 4 else part, way) for part in parts)
        return WordGrid(np.asarray(words), centres, turns)

    return [
        tuple(turned(grid, index // len(images)) for grid in images[index % len(images)][:channels])
        for index in range(count)
    ]


def estimate(settings: Settings, items: Sequence[Item]) -> dict[str, Any]:
    """Core-hours, memory and storage of `grids`, `gram` and `train`. Start-up and the SVM's fit are left out."""
    drawn = [items[index] for index in np.random.default_rng(settings.seed).permutation(len(items))[:SAMPLE_IMAGES]]
    with tempfile.TemporaryDirectory(prefix="ssmk-") as temporary, one_thread():
        folder = Folder(Location(temporary))
        run = Run(settings.updated({"resources.shard_images": SAMPLE_IMAGES}), folder, LocalRunner())
        reading, found = _timed(lambda: survey(run, drawn))
        if not found.items:
            raise InputError("There are no readable images to plan from.")
        learned = learn_vocabulary(run, found.items)
        describing, (sample,) = _timed(lambda: describe(run, learned, found.items))
        grids.write_part(folder.store / "part.parquet", sample)
        grid_bytes = sum(
            file.stat().size for file in [folder.store / "part.parquet", *(shard.location for shard in sample.shards)]
        )
        count, images = round(len(items) * len(found.items) / len(drawn)), sample.read()

        # Time one set of layers at about a task's size; the other channels cost about the same.
        kernel, shard = kernel_of(settings), sample.shards[0]
        band = max(1, min(count, BAND_IMAGES, sample.images_in(BAND_POINTS // kernel.layout.pooled)))
        side = min(band, _TIMED_IMAGES)
        timed = _stand_ins(images, side, kernel.layout.pooled)
        matching, _ = _timed(lambda: kernel.matrix(timed))
        matching *= len(kernel.layout.layers(shard.channels)) / len(kernel.layout.pyramid)
        blocks = Blocks(folder.store, "sample", {})
        blocks.write(shard, shard, kernel.matrix(images[::2], images[1::2] or images))
        pair_bytes = min(blocks.location(shard, shard).stat().size / max(1, len(images) ** 2 / 4), 8)

    scale, pair_seconds = count / len(found.items), matching / (side**2 / 2)
    landmarks = landmark_count(settings, count, len({item.label for item in items}))
    pairs = count * (count + 1) // 2
    train_pairs = pairs if landmarks is None else count * landmarks
    grids_seconds = (reading + describing) * scale
    listing_bytes = _DRIVER_BASE_BYTES + _DRIVER_BYTES_AN_IMAGE * count
    matrix_bytes = EXACT_BYTES_A_PAIR * count**2 if landmarks is None else (4 * count + 40 * landmarks) * landmarks

    def cost(seconds: float, driver: float, stored: float) -> dict[str, float]:
        return {"core_hours": seconds / 3600, "driver_memory_gb": driver / 1e9, "storage_gb": stored / 1e9}

    return {
        "images": count,
        "sampled": len(found.items),
        "pairs": pairs,
        "landmarks": landmarks,
        "task_memory_gb": settings.resources.task_memory_mb / 1000,
        "grids": cost(grids_seconds, listing_bytes, grid_bytes * scale),
        "gram": cost(pairs * pair_seconds, listing_bytes, pairs * pair_bytes),
        "train": cost(
            grids_seconds + train_pairs * pair_seconds,
            listing_bytes + matrix_bytes,
            grid_bytes * scale / 2 + train_pairs * pair_bytes,
        ),
    }
