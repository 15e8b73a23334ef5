"""Which stored shards serve a run's images, and merging those that have become too small."""

from collections.abc import Sequence
from dataclasses import dataclass

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.pipeline.checking import inspect_files
from ssmk_spark.pipeline.run import Run
from ssmk_spark.sources.base import Item
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.layout import Kind
from ssmk_spark.store.shards import Series, ShardContents, ShardWriter, fullest_first, inspect_shard

LARGEST_SHARD = 1024
_SMALLEST_SHARD = 64
_SHARDS_WANTED = 24
_SMALL_SHARDS = 8
"""A shard is small at this fraction of the usual size, and this many small ones are merged."""


@dataclass(frozen=True)
class _Serving:
    contents: ShardContents
    images: int


def shard_size(run: Run, images: int) -> int:
    usual = min(max(ceil_div(images, _SHARDS_WANTED), _SMALLEST_SHARD), LARGEST_SHARD)
    return run.settings.resources.shard_images or usual


def stored_shards(run: Run, series: Series) -> list[ShardContents]:
    """The whole shards of this series in the run's folder."""
    files = [run.store.path(Kind.SHARDS, key) for key in run.store.keys(Kind.SHARDS, series.words_key)]
    unchecked = [file for file in files if file not in run.whole_shards]
    run.whole_shards.update(inspect_files(run, "grids", inspect_shard, unchecked))
    return [contents for file in files if (contents := run.whole_shards.get(file)) and series.includes(contents)]


def reusable_shards(run: Run, series: Series, stored: Sequence[ShardContents], wanted: set[str]) -> list[ShardContents]:
    """Shards that hold all wanted images which are stored, after merging.

    Shards that serve few images are merged once there are several, or at once if they are mostly masked rows.
    Their blocks are then computed again, so a run merges at most half a shard's worth.
    """
    serving, size = _covering(stored, wanted), shard_size(run, len(wanted))
    small = [shard for shard in serving if shard.images <= max(1, size // _SMALL_SHARDS)]
    if len(small) < _SMALL_SHARDS:
        small = [shard for shard in small if shard.images * 2 < shard.contents.shard.images]
    writer, merged, room = ShardWriter(run.store, series, size), set(), size // 2
    for shard in sorted(small, key=lambda shard: shard.images):
        room -= shard.images
        if room >= 0:
            merged.add(shard.contents.shard.key)
            for digest, image in zip(shard.contents.digests, shard.contents.shard.read(), strict=True):
                if digest in wanted:
                    writer.add(digest, image)
    return [*writer.finish(), *(shard.contents for shard in serving if shard.contents.shard.key not in merged)]


def _covering(stored: Sequence[ShardContents], wanted: set[str]) -> list[_Serving]:
    """The shards to keep, and how many wanted images each serves."""
    left, kept = set(wanted), []
    for contents in fullest_first(stored, wanted):
        if served := left.intersection(contents.digests):
            kept.append(_Serving(contents, len(served)))
            left -= served
    return kept


def retained_collection(run: Run, items: Sequence[Item], shards: Sequence[ShardContents]) -> Collection:
    run.whole_shards.update((contents.shard.location, contents) for contents in shards)
    collection = Collection.of(items, shards)
    for shard in collection.shards:
        run.store.retain(Kind.SHARDS, shard.key)
    return collection
