"""The stage behind `predict` and `similar`: each image's best classes or nearest training images.

Tasks keep only those few numbers of each kernel row, and store them, so that a run can resume.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.files.location import Location
from ssmk_spark.learning.neighbours import top as best_columns
from ssmk_spark.model import BATCH_IMAGES, Model
from ssmk_spark.pipeline.dataset import Dataset
from ssmk_spark.pipeline.gram import reusable_blocks
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.shards import described
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.images import Item
from ssmk_spark.store.sealed import key_of, read_arrays, write_arrays
from ssmk_spark.store.shards import Collection

log = logging.getLogger(__name__)

Answers = tuple[list[str], Array, Array]
"""Digests, and for each a row of class or training-image numbers and a row of their scores."""


@dataclass(frozen=True)
class Question:
    """With `top`, the nearest training images; without, the winning class."""

    model: Model
    top: int | None = None

    @property
    def targets(self) -> Collection:
        return self.model.training if self.top else self.model.references

    def of_rows(self, rows: Array) -> tuple[Array, Array]:
        values = rows if self.top else self.model.machine.decide(rows)
        best = best_columns(values, self.top or 1)
        return best, np.take_along_axis(values, best, axis=1)


@dataclass(frozen=True)
class _Stored:
    """Grids whose blocks against the targets are all stored."""

    grids: Collection
    blocks: Blocks


_Task = Sequence[Item] | Collection | _Stored


def _items(task: _Task) -> Sequence[Item]:
    return task.grids.items if isinstance(task, _Stored) else task.items if isinstance(task, Collection) else task


def _answer(question: Question, home: Location, key: str, task: _Task) -> Answers:
    model, digests = question.model, [item.digest for item in _items(task)]
    if isinstance(task, _Stored):
        numbers, scores = question.of_rows(task.blocks.matrix(task.grids, question.targets, model.voters.kernel.dtype))
    else:
        images = task.read() if isinstance(task, Collection) else list(described(model.vocabulary, task))
        numbers, scores = (
            model.gallery.nearest(images, question.top) if question.top else question.of_rows(model.voters.rows(images))
        )
    write_arrays(
        home / f"{key}-{key_of(digests)}.parquet", {"numbers": numbers, "scores": scores}, {"digests": digests}
    )
    return digests, numbers, scores


def _read(location: Location) -> Answers:
    arrays, facts = read_arrays(location)
    return facts["digests"], arrays["numbers"], arrays["scores"]


def _grid_tasks(run: Run, question: Question, grids: Collection) -> Iterator[_Task]:
    blocks, _, whole = reusable_blocks(run, grids, question.targets)
    usable = not question.top or question.model.settings.kernel.normalize
    fresh = []
    for shard, members in zip(grids.shards, grids.members(), strict=True):
        keys = {blocks.key(shard, target) for target in question.targets.shards}
        if usable and keys <= whole:
            homes = {key: blocks.elsewhere.get(key, blocks.home) for key in keys}
            yield _Stored(grids.take(members), replace(blocks, elsewhere=homes))
        else:
            fresh += members.tolist()
    most = max(1, min(2 * BATCH_IMAGES, grids.images_in(4_000_000)))
    yield from map(grids.take, run.chunks(fresh, most, 32))


def answer(run: Run, question: Question, dataset: Dataset) -> tuple[Array, Array]:
    """Numbers and scores, a row for each of the dataset's items."""
    items, home = dataset.found.items, run.folder.store / "answers"
    key = key_of(question.model.key, question.top)
    files = [home / f"{name}.parquet" for name in run.folder.keys("answers") if name.startswith(key)]
    run.check("answers", _read, files)
    answers: list[Answers] = [run.checked[file] for file in files if run.checked[file]]
    done = set(chain.from_iterable(digests for digests, _, _ in answers))
    firsts = {item.digest: index for index, item in enumerate(items)}
    pending = [index for digest, index in firsts.items() if digest not in done]

    tasks: Sequence[_Task] = []
    if dataset.grids is None:
        most = max(1, min(2 * BATCH_IMAGES, question.targets.images_in(3_000_000)))
        tasks = run.chunks([items[index] for index in pending], most, 32)
    elif pending:
        tasks = list(_grid_tasks(run, question, dataset.grids.take(pending)))
    if stored := sum(len(task.grids) for task in tasks if isinstance(task, _Stored)):
        log.info("Stored Gram blocks are reused for %s images", f"{stored:,}")
    with run.task_stage(
        "Search" if question.top else "Predict", "images", len(firsts), len(firsts) - len(pending)
    ) as stage:
        answers += run.map(stage, partial(_answer, question, home, key), tasks, lambda task: len(_items(task)))
    if not items:
        return np.empty((0, 1), np.int64), np.empty((0, 1))
    place = {digest: index for index, digest in enumerate(chain.from_iterable(digests for digests, _, _ in answers))}
    order = [place[item.digest] for item in items]
    return np.vstack([part[1] for part in answers])[order], np.vstack([part[2] for part in answers])[order]
