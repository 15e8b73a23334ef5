"""Planning the Gram stage: which rectangles of shards are missing, and how to cut them into tasks.

The kernel is faster on larger rectangles, so the shards are joined into as few bands as memory allows, and then into
as many more as it takes to keep every core busy to the end.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, product

from ssmk_spark.kernels.kernel import Kernel
from ssmk_spark.model.bands import band_load, even_bands, fewest_bands
from ssmk_spark.store.shards import Shard

_SET_UP_IMAGES = 500  # preparing an image costs as much as matching it with this many others
_TASK_PAIRS = 60_000  # starting a task costs as much as this many pairs
_MOST_ROUNDS = 30  # with this many tasks a core, cutting further evens out nothing


@dataclass(frozen=True)
class Rectangle:
    """One task: each row shard with each column shard. No columns means the rows' upper triangle."""

    rows: Sequence[Shard]
    columns: Sequence[Shard] = ()

    def pairs(self) -> list[tuple[Shard, Shard]]:
        return list(product(self.rows, self.columns) if self.columns else combinations_with_replacement(self.rows, 2))

    def image_pairs(self) -> int:
        return sum(a.images * (b.images + 1) // 2 if a == b else a.images * b.images for a, b in self.pairs())

    def cost(self) -> float:
        """Matching in one direction costs the one side's points times the other side's images."""
        sides = [(self.rows, self.columns), (self.columns, self.rows)] if self.columns else [(self.rows, self.rows)]
        mean_points = sum(shard.points for shard in self.rows) / sum(shard.images for shard in self.rows)
        return _TASK_PAIRS * 2 * mean_points + sum(
            sum(shard.points for shard in queries) * (sum(shard.images for shard in targets) + _SET_UP_IMAGES)
            for queries, targets in sides
        )


def _tiled(whole: Rectangle, rows: int, columns: int) -> Iterator[Rectangle]:
    row_bands = even_bands(whole.rows, rows)
    if whole.columns:
        yield from (Rectangle(*pair) for pair in product(row_bands, even_bands(whole.columns, columns)))
    else:
        yield from (Rectangle(a, () if a is b else b) for a, b in combinations_with_replacement(row_bands, 2))


def _finish_time(tasks: Sequence[Rectangle], cores: int) -> float:
    busy = [0.0] * cores
    for cost in sorted((task.cost() for task in tasks), reverse=True):
        heapq.heapreplace(busy, busy[0] + cost)
    return max(busy)


def _cut(whole: Rectangle, kernel: Kernel, rows: int, columns: int, extra: int) -> Iterator[Rectangle]:
    """In `extra` more bands than the fewest. Each of those cuts the side whose bands are heavier."""
    row_load, column_load = band_load(whole.rows, kernel), band_load(whole.columns, kernel)
    for _ in range(extra):
        if not whole.columns or row_load / rows >= column_load / columns:
            rows += 1
        else:
            columns += 1
    return _tiled(whole, rows, columns)


def plan_tasks(wholes: Sequence[Rectangle], kernel: Kernel, cores: int) -> list[Rectangle]:
    """The tiling that should finish first, costliest task first."""
    fewest = [(whole, fewest_bands(whole.rows, kernel), fewest_bands(whole.columns, kernel)) for whole in wholes]
    plans = []
    for extra in range(2 * math.isqrt(cores) + 4):
        plans.append([task for whole, rows, columns in fewest for task in _cut(whole, kernel, rows, columns, extra)])
        if len(plans[-1]) > _MOST_ROUNDS * cores:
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
