"""The stage that finds near-copies in the Gram matrix of a collection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.memory import MEGABYTE, exact_fit_bytes
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning.groups import leakage_groups
from ssmk_spark.learning.near_copies import find_near_copies
from ssmk_spark.pipeline.gram import compute_blocks
from ssmk_spark.pipeline.run import Run
from ssmk_spark.sources.base import Item
from ssmk_spark.store.collections import Collection


@dataclass(frozen=True)
class CopyCounts:
    """How many groups the copies and near-copies form, how many images those hold, and how many the largest does."""

    groups: int
    images: int
    largest: int

    @classmethod
    def of(cls, items: Sequence[Item], links: Array) -> "CopyCounts":
        sizes = np.bincount(copy_groups(items, links))
        return cls(int((sizes > 1).sum()), int(sizes[sizes > 1].sum()), int(sizes[sizes > 1].max(initial=0)))

    def __str__(self) -> str:
        if not self.groups:
            return "none found"
        return f"{self.images:,} images in {self.groups:,} group{'s' * (self.groups > 1)} of up to {self.largest:,}"


def copy_groups(items: Sequence[Item], links: Array) -> Array:
    """A number for each item, shared by its copies and near-copies whatever a manifest says."""
    return leakage_groups([item.digest for item in items], [None] * len(items), links)


def affords_whole_matrix(settings: Settings, images: int) -> bool:
    """Whether halves of these images would be fitted exactly, so that all pairs cost about what the fits do."""
    return exact_fit_bytes(images // 2) <= settings.resources.driver_memory_mb * MEGABYTE


def link_near_copies(run: Run, images: Collection) -> Array:
    """(pairs, 2): the indices of images that are near-copies of each other."""
    blocks = compute_blocks(run, images, images)
    _, firsts = np.unique([item.digest for item in images.items], return_index=True)
    distinct = images.take(firsts)
    with run.stage("Find near-copies", "images", len(distinct)) as stage, one_thread():
        lengths = None if run.settings.kernel.normalize else np.sqrt(np.maximum(blocks.diagonal(distinct), 1e-30))

        def iter_normalised_strips() -> Iterator[tuple[Array, Array]]:
            for members, rows in blocks.strips(distinct, distinct):
                yield (
                    members,
                    rows if lengths is None else (rows / np.outer(lengths[members], lengths)).astype(np.float32),
                )
                stage.advance(len(members))

        links = find_near_copies(iter_normalised_strips(), len(distinct), lambda some: distinct.take(some).read())
    return firsts[links]
