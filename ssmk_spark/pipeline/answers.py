"""The stage behind `predict` and `similar`.

Tasks keep only a few numbers of each image, and store them by its digest, so that a run can resume. A first run has no
survey: each file is read once, by the task that answers it.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.files.location import Location
from ssmk_spark.kernels.kernel import kernel_of
from ssmk_spark.model.describing import try_open
from ssmk_spark.model.predictor import takes_only_grids
from ssmk_spark.pipeline.checking import inspect_files
from ssmk_spark.pipeline.gram import find_blocks
from ssmk_spark.pipeline.inputs import Input, check_same_words
from ssmk_spark.pipeline.questions import Question, Replies
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.survey import survey
from ssmk_spark.pipeline.tally import Tally
from ssmk_spark.sources.base import Item
from ssmk_spark.sources.reading import digest_of, iter_contents
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.layout import Kind, Store
from ssmk_spark.store.sealed import read_arrays, write_arrays
from ssmk_spark.store.versions import key_of

log = logging.getLogger(__name__)

TASK_IMAGES = 2048
_SHARE_OF_A_BAND = 0.6
_LEAST_TASK_IMAGES = 16
_ALWAYS_SMALL = 16
_SMALL_IMAGES = 256
_SMALL_POINT_PAIRS = 2e9


@dataclass(frozen=True)
class Answers:
    """The replies have a row for each digest."""

    digests: Sequence[str] = ()
    replies: Replies = field(default_factory=dict)


@dataclass(frozen=True)
class Answered:
    """The replies have a row for each item; there are none without items."""

    items: Sequence[Item]
    replies: Replies
    tally: Tally


@dataclass(frozen=True)
class _GridsTask:
    """With `blocks`, all blocks of these grids against the targets are stored."""

    grids: Collection
    blocks: Blocks | None = None

    def __len__(self) -> int:
        return len(self.grids)


def _stored(question: Question, store: Store, items: Sequence[Item], replies: Replies) -> Answers:
    digests = [item.digest for item in items]
    write_arrays(store.path(Kind.ANSWERS, f"{question.key}-{key_of(digests)}"), replies, {"digests": digests})
    return Answers(digests, replies)


def _read(location: Location) -> Answers:
    replies, facts = read_arrays(location)
    return Answers(facts["digests"], replies)


def _earlier_answers(run: Run, question: Question) -> list[Answers]:
    files = [run.store.path(Kind.ANSWERS, key) for key in run.store.keys(Kind.ANSWERS, question.key)]
    return list(inspect_files(run, "answers", _read, files).values())


def _in_order_of(items: Sequence[Item], parts: Sequence[Answers]) -> Replies:
    parts = [part for part in parts if part.digests]
    if not items:
        return {}
    row = {digest: index for index, digest in enumerate(digest for part in parts for digest in part.digests)}
    order = [row[item.digest] for item in items]
    return {name: np.concatenate([part.replies[name] for part in parts])[order] for name in parts[0].replies}


def _task_images(run: Run, like: Collection) -> int:
    """How many images of about these sizes a task holds. It also holds the model, so they fill only part of a band."""
    images_a_band = len(like) / kernel_of(run.settings).band_load(len(like), like.points)
    return max(1, min(TASK_IMAGES, int(_SHARE_OF_A_BAND * images_a_band)))


def _answer_images(question: Question, store: Store, items: Sequence[Item]) -> tuple[Answers, list[Item], Tally]:
    vocabulary = question.predictor.vocabulary
    readable, words, tally = [], [], Tally()
    for item, content in zip(items, iter_contents(items), strict=True):
        image = try_open(vocabulary.extractor, content)
        if isinstance(image, UnreadableImageError):
            tally.note(item, image)
        else:
            assert not isinstance(content, UnreadableImageError)
            readable.append(replace(item, digest=digest_of(content)))
            words.append(vocabulary.words_of(image))
    answers = _stored(question, store, readable, question.of_words(words)) if words else Answers()
    return answers, readable, tally


def _answer_all_images(run: Run, question: Question, targets: Collection, items: Sequence[Item]) -> Answered:
    parts, tally = _earlier_answers(run, question), Tally()
    answered: list[Item] = []
    if parts:
        done = {digest for part in parts for digest in part.digests}
        found = survey(run, items)
        answered, tally = [item for item in found.items if item.digest in done], found.tally
        items = [item for item in found.items if item.digest not in done]
    with run.task_stage(question.stage, "images", len(answered) + len(items), len(answered)) as stage:
        tasks = stage.chunks(items, _task_images(run, targets), _LEAST_TASK_IMAGES)
        for answers, readable, others in stage.map(
            partial(_answer_images, question, Store(run.output.location)), tasks
        ):
            parts.append(answers)
            answered += readable
            tally.skipped += others.skipped
            tally.ignored += others.ignored
    return Answered(answered, _in_order_of(answered, parts), tally)


def _answer_grids(question: Question, store: Store, task: _GridsTask) -> Answers:
    if task.blocks:
        rows = task.blocks.matrix(task.grids, question.targets(), question.predictor.kernel.dtype)
        return _stored(question, store, task.grids.items, question.of_rows(rows, task.grids))
    return _stored(question, store, task.grids.items, question.of_words(task.grids.read()))


def _with_stored_blocks(run: Run, grids: Collection, targets: Collection) -> tuple[list[_GridsTask], list[int]]:
    """A task for each shard whose blocks are all stored, and the indices of the other shards' items."""
    stored, tasks, others = find_blocks(run, grids, targets), [], []
    for shard, members in zip(grids.shards, grids.members(), strict=True):
        if stored.has_all(shard, targets):
            own = grids.take(members)
            tasks.append(_GridsTask(own, stored.blocks.for_task(own, targets)))
        else:
            others += members.tolist()
    if tasks:
        log.info("Stored Gram blocks are reused for %s images", f"{sum(map(len, tasks)):,}")
    return tasks, others


def answer_grids(run: Run, question: Question, targets: Collection, grids: Collection, tally: Tally) -> Answered:
    parts = _earlier_answers(run, question)
    done = {digest for part in parts for digest in part.digests}
    distinct = {item.digest: index for index, item in enumerate(grids.items)}
    pending = grids.take([index for digest, index in distinct.items() if digest not in done])
    tasks: list[_GridsTask] = []
    fresh = [index for members in pending.members() for index in members.tolist()]
    if question.takes_stored_blocks:
        tasks, fresh = _with_stored_blocks(run, pending, targets)
    with run.task_stage(question.stage, "images", len(distinct), len(distinct) - len(pending)) as stage:
        chunks = stage.chunks(fresh, _task_images(run, grids), _LEAST_TASK_IMAGES)
        tasks += [_GridsTask(pending.take(chunk)) for chunk in chunks]
        parts += stage.map(partial(_answer_grids, question, Store(run.output.location)), tasks)
    return Answered(grids.items, _in_order_of(grids.items, parts), tally)


def answer(run: Run, question: Question, targets: Collection, source: Input) -> Answered:
    run.runner.expect(question.folder)
    if source.images is not None:
        if question.manifest.vocabulary is None:
            raise takes_only_grids()
        source.announce(run)
        answered = _answer_all_images(run, question, targets, source.images)
        return replace(answered, tally=replace(answered.tally, excluded=source.excluded))
    dataset = source.dataset(run, None)
    assert dataset.grids is not None
    check_same_words(dataset.grids, targets, (source.location, f"the model {question.folder}"))
    return answer_grids(run, question, targets, dataset.grids, dataset.tally)


def is_small(question: Question, targets: Collection, images: int) -> bool:
    """Whether one core would be done before a JVM has started."""
    points = targets.points * (1 if question.manifest.prepared else targets.channels)
    return images <= _ALWAYS_SMALL or (images <= _SMALL_IMAGES and images * points <= _SMALL_POINT_PAIRS)
