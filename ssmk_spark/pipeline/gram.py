"""The Gram stage: the blocks that are not stored yet, computed a rectangle of shards at a time.

The kernel is faster on larger rectangles, so the shards are joined into as few *bands* as memory
allows, and then into as many more as it takes to keep every core busy to the end.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations_with_replacement, product

import numpy as np

from ssmk_spark.core.settings import Settings
from ssmk_spark.files.location import prefetch_map
from ssmk_spark.kernels.kernel import BAND_IMAGES, BAND_POINTS, Kernel
from ssmk_spark.pipeline.run import Run
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.sealed import intact, key_of
from ssmk_spark.store.shards import Collection, Shard

_SET_UP_IMAGES = 500  # preparing an image costs as much as matching it with this many others
_TASK_PAIRS = 60_000  # starting a task costs as much as this many pairs


def kernel_of(settings: Settings) -> Kernel:
    return Kernel(settings.kernel, len(settings.descriptor.bin_sizes))


def find_blocks(run: Run) -> tuple[Blocks, set[str]]:
    """The run's blocks, and the keys of those that seem to be stored here or in its other sources."""
    kernel = kernel_of(run.settings)
    own = set(run.folder.keys("blocks"))
    kernel_key = key_of(kernel.identity())
    elsewhere = {
        key: Folder(source).store / "blocks"
        for source in run.block_sources
        for key in Folder(source).keys("blocks")
        if key.startswith(kernel_key) and key not in own
    }
    return Blocks(run.folder.store / "blocks", kernel_key, elsewhere), own | elsewhere.keys()


@dataclass(frozen=True)
class Rectangle:
    """One task: each row shard with each column shard. No columns means the rows' upper triangle."""

    rows: Sequence[Shard]
    columns: Sequence[Shard] = ()

    def pairs(self) -> list[tuple[Shard, Shard]]:
        return list(product(self.rows, self.columns) if self.columns else combinations_with_replacement(self.rows, 2))

    def cost(self) -> float:
        """Matching in one direction costs the one side's points times the other side's images."""
        sides = [(self.rows, self.columns), (self.columns, self.rows)] if self.columns else [(self.rows, self.rows)]
        mean_points = sum(shard.points for shard in self.rows) / sum(shard.images for shard in self.rows)
        return _TASK_PAIRS * 2 * mean_points + sum(
            sum(shard.points for shard in queries) * (sum(shard.images for shard in targets) + _SET_UP_IMAGES)
            for queries, targets in sides
        )


def band_load(shards: Sequence[Shard], settings: Settings) -> float:
    """How many bands these shards fill. Some 250 MB of a task go to the libraries and the index."""
    room = (settings.resources.task_memory_mb - 250) / 650
    pooled = kernel_of(settings).layout.pooled
    points, images = sum(shard.points for shard in shards), sum(shard.images for shard in shards)
    return float(max(points * pooled / (BAND_POINTS * room), images / (BAND_IMAGES * room**0.5)))


def _bands(shards: Sequence[Shard], count: int) -> list[list[Shard]]:
    """The largest shard goes to the lightest band, and so on."""
    bands: list[list[Shard]] = [[] for _ in range(min(count, len(shards)))]
    loads = [(0, index) for index in range(len(bands))]
    for shard in sorted(shards, key=lambda shard: -shard.points):
        load, index = heapq.heappop(loads)
        bands[index].append(shard)
        heapq.heappush(loads, (load + shard.points + shard.images, index))
    return bands


def _fewest_bands(shards: Sequence[Shard], settings: Settings) -> int:
    count = max(1, int(np.ceil(band_load(shards, settings))))
    while any(len(band) > 1 and band_load(band, settings) > 1 for band in _bands(shards, count)):
        count += 1 + count // 20
    return count


def bands_of(shards: Sequence[Shard], settings: Settings) -> list[list[Shard]]:
    """As few bands as fit a task's memory."""
    return _bands(shards, _fewest_bands(shards, settings))


def _tiled(whole: Rectangle, rows: int, columns: int) -> Iterator[Rectangle]:
    row_bands = _bands(whole.rows, rows)
    if whole.columns:
        yield from (Rectangle(*pair) for pair in product(row_bands, _bands(whole.columns, columns)))
    else:
        yield from (Rectangle(a, () if a is b else b) for a, b in combinations_with_replacement(row_bands, 2))


def _finish_time(tasks: Sequence[Rectangle], cores: int) -> float:
    busy = [0.0] * cores
    for cost in sorted((task.cost() for task in tasks), reverse=True):
        heapq.heapreplace(busy, busy[0] + cost)
    return max(busy)


def plan_tasks(wholes: Sequence[Rectangle], settings: Settings, cores: int) -> list[Rectangle]:
    """The tiling that should finish first, costliest task first."""
    fewest = [(_fewest_bands(whole.rows, settings), _fewest_bands(whole.columns, settings)) for whole in wholes]
    plans: list[list[Rectangle]] = []
    for extra in range(2 * int(np.sqrt(cores)) + 4):
        plans.append([])
        for whole, (rows, columns) in zip(wholes, fewest, strict=True):
            for _ in range(extra):  # cut the longer side
                if (
                    not whole.columns
                    or band_load(whole.rows, settings) / rows >= band_load(whole.columns, settings) / columns
                ):
                    rows += 1
                else:
                    columns += 1
            plans[-1].extend(_tiled(whole, rows, columns))
        if len(plans[-1]) > 30 * cores:
            break
    return sorted(min(plans, key=lambda tasks: _finish_time(tasks, cores)), key=lambda task: -task.cost())


def missing_rectangles(
    rows: Sequence[Shard], columns: Sequence[Shard], is_missing: Callable[[Shard, Shard], bool]
) -> list[Rectangle]:
    """Rectangles and triangles that hold each missing pair once.

    Shards that lack the same partners form a class. Two classes lack all of their pairs or none.
    """
    shards = list({shard.key: shard for shard in chain(rows, columns)}.values())
    partners: dict[str, set[str]] = {shard.key: set() for shard in shards}
    for one, other in product(rows, columns):
        if is_missing(one, other):
            partners[one.key].add(other.key)
            partners[other.key].add(one.key)
    classes: dict[frozenset[str], list[Shard]] = {}
    for shard in shards:
        classes.setdefault(frozenset(partners[shard.key]), []).append(shard)
    wholes, later = [], sorted(classes.values(), key=len, reverse=True)
    while later:
        members = later.pop(0)
        lacking = partners[members[0].key]
        if members[0].key in lacking:
            wholes.append(Rectangle(members))
        if others := [shard for group in later if group[0].key in lacking for shard in group]:
            wholes.append(Rectangle(members, others))
    return wholes


def _compute(kernel: Kernel, blocks: Blocks, task: Rectangle) -> None:
    remote = bool(blocks.home.root)
    rows, columns = (
        list(chain.from_iterable(prefetch_map(Shard.read, side, remote))) for side in (task.rows, task.columns)
    )
    values = kernel.matrix(rows, columns if task.columns else None)
    spans: dict[str, slice] = {}
    for side in (task.rows, task.columns):
        ends = np.cumsum([shard.images for shard in side], dtype=np.int64).tolist()
        spans |= {shard.key: slice(end - shard.images, end) for shard, end in zip(side, ends, strict=True)}
    list(
        prefetch_map(
            lambda pair: blocks.write(*pair, values[spans[pair[0].key], spans[pair[1].key]]), task.pairs(), remote
        )
    )


def reusable_blocks(run: Run, rows: Collection, *columns: Collection) -> tuple[Blocks, set[str], set[str]]:
    """The run's blocks, the keys that these collections need, and those of them that are stored whole."""
    blocks, seen = find_blocks(run)
    others = [shard for side in columns for shard in side.shards]
    needed = {blocks.key(*pair): pair for pair in product(rows.shards, others)}
    files = {key: blocks.location(*pair) for key, pair in needed.items() if key in seen}
    run.check("blocks", intact, files.values())
    whole = {key for key, file in files.items() if run.checked[file]}
    return (
        replace(blocks, elsewhere={key: home for key, home in blocks.elsewhere.items() if key in whole}),
        set(needed),
        whole,
    )


def compute_blocks(run: Run, rows: Collection, *columns: Collection) -> Blocks:
    """Make sure that the blocks of the rows against each of the columns are stored."""
    blocks, needed, whole = reusable_blocks(run, rows, *columns)
    with run.task_stage("Gram blocks", "blocks", len(needed), len(whole)) as stage:
        others = [shard for side in columns for shard in side.shards]
        wholes = missing_rectangles(rows.shards, others, lambda *pair: blocks.key(*pair) not in whole)
        tasks = plan_tasks(wholes, run.settings, run.runner.cores) if wholes else []
        stage.report["pairs"] = sum(
            a.images * (b.images + 1) // 2 if a == b else a.images * b.images for task in tasks for a, b in task.pairs()
        )
        # Tasks write only to this folder, so they need not know of the others.
        work = partial(_compute, kernel_of(run.settings), replace(blocks, elsewhere={}))
        run.map(stage, work, tasks, lambda task: len(task.pairs()))
    run.checked.update((run.folder.file("blocks", key), True) for key in needed - blocks.elsewhere.keys())
    return blocks
