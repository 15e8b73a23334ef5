"""The Gram stage: the blocks that are not stored yet, computed a rectangle of shards at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, product

from ssmk_spark.core.words import ImageWords
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.kernels.kernel import Kernel, kernel_of
from ssmk_spark.pipeline.checking import check_files
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.tiling import Rectangle, missing_rectangles, plan_tasks
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.layout import Kind, Store
from ssmk_spark.store.shards import Shard
from ssmk_spark.store.versions import stage_key


@dataclass(frozen=True)
class StoredBlocks:
    """The keys of the blocks that some collections need, and of those which are stored whole.

    settled: this run has checked or written all of them before.
    """

    blocks: Blocks
    needed: set[str]
    whole: set[str]
    settled: bool

    @property
    def share(self) -> float:
        """How much of what is needed is stored, from 0 to 1."""
        return len(self.whole) / max(1, len(self.needed))

    def has_all(self, row: Shard, columns: Collection) -> bool:
        return all(self.blocks.key(row, column) in self.whole for column in columns.shards)


def find_blocks(run: Run, rows: Collection, *columns: Collection) -> StoredBlocks:
    """Looks in the run's own store first, and then in its other sources."""
    own = Blocks(run.store, stage_key("blocks", kernel_of(run.settings).identity()))
    needed = {own.key(*pair) for pair in product(rows.shards, _shards_of(columns))}
    homes: dict[str, Store] = {}
    for store in (run.store, *run.block_sources):
        for key in needed.intersection(store.keys(Kind.BLOCKS, own.kernel_key)):
            homes.setdefault(key, store)
    files = {key: store.path(Kind.BLOCKS, key) for key, store in homes.items()}
    settled = len(files) == len(needed) and run.whole_files.issuperset(files.values())
    check_files(run, "blocks", list(files.values()))
    whole = {key for key, file in files.items() if file in run.whole_files}
    elsewhere = {key: homes[key] for key in whole if homes[key] is not run.store}
    return StoredBlocks(Blocks(run.store, own.kernel_key, elsewhere, run.block_cache), needed, whole, settled)


def _shards_of(collections: Sequence[Collection]) -> list[Shard]:
    return [shard for collection in collections for shard in collection.shards]


def _read_side(shards: Sequence[Shard]) -> list[ImageWords]:
    return list(chain.from_iterable(prefetch_map(Shard.read, shards, any(shard.location.remote for shard in shards))))


def _spans(shards: Sequence[Shard]) -> dict[str, slice]:
    """Where each shard's images lie along one side of a rectangle."""
    ends = accumulate(shard.images for shard in shards)
    return {shard.key: slice(end - shard.images, end) for shard, end in zip(shards, ends, strict=True)}


def _compute(kernel: Kernel, blocks: Blocks, task: Rectangle) -> None:
    values = kernel.matrix(_read_side(task.rows), _read_side(task.columns) if task.columns else None)
    row_spans, column_spans = _spans(task.rows), _spans(task.columns or task.rows)

    def write(pair: tuple[Shard, Shard]) -> None:
        row, column = pair
        blocks.write(row, column, values[row_spans[row.key], column_spans[column.key]])

    list(prefetch_map(write, task.pairs(), blocks.home.location.remote))


def compute_blocks(run: Run, rows: Collection, *columns: Collection) -> Blocks:
    """Make sure that the blocks of the rows against each of the columns are stored."""
    stored, kernel = find_blocks(run, rows, *columns), kernel_of(run.settings)
    blocks = stored.blocks
    for key in stored.needed - blocks.elsewhere.keys():
        run.store.retain(Kind.BLOCKS, key)
    if stored.settled:
        return blocks
    with run.task_stage("Gram blocks", "blocks", len(stored.needed), len(stored.whole)) as stage:
        wholes = missing_rectangles(
            rows.shards, _shards_of(columns), lambda *pair: blocks.key(*pair) not in stored.whole
        )
        tasks = plan_tasks(wholes, kernel, stage.runner.cores) if wholes else []
        stage.report.pairs = sum(task.image_pairs() for task in tasks)
        # Tasks only write, so they need to know of no stored file.
        work = partial(_compute, kernel, Blocks(Store(run.output.location), blocks.kernel_key))
        stage.map(work, tasks, lambda task: len(task.pairs()))
    run.whole_files.update(run.store.path(Kind.BLOCKS, key) for key in stored.needed - stored.whole)
    return blocks
