"""The first stage: which files look like whole images, and the hash of each one's content. Nothing is decoded yet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.memory import MEGABYTE
from ssmk_spark.features.decoding import Content, inspect_image
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.tally import Tally
from ssmk_spark.sources.base import Item
from ssmk_spark.sources.reading import digest_of, prefetch_items, read_item
from ssmk_spark.store.surveys import Finding, load_findings, save_findings

_LIGHT_FILES = 20_000
_LIGHT_BYTES = 500 * MEGABYTE


@dataclass(frozen=True)
class Survey:
    """The usable items with their digests, the digests of those with deep pixels, and what became of the others."""

    items: list[Item]
    deep: frozenset[str]
    tally: Tally


@dataclass(frozen=True)
class _Task:
    """Items to look at, and by address the earlier findings that may still hold for them."""

    items: Sequence[Item]
    earlier: dict[str, Finding]

    def __len__(self) -> int:
        return len(self.items)


def is_light(items: Sequence[Item], most_files: int, most_bytes: int) -> bool:
    """Whether these are few enough, and near enough, for the driver to read."""
    if len(items) > most_files:
        return False
    readers = [item.reader for item in items if item.reader]
    if any(reader.location and reader.location.remote for reader in readers):
        return False
    sizes = (
        reader.location.stat().size if reader.size is None and reader.location else reader.size or 0
        for reader in readers
    )
    return sum(sizes) <= most_bytes


def _address(item: Item) -> str:
    return (item.reader and item.reader.address) or ""


def _examine(task: _Task) -> list[Finding | UnreadableImageError]:
    def read(item: Item) -> Finding | UnreadableImageError | tuple[str | None, Content]:
        assert item.reader is not None
        # The stamp is taken first: a change during the read then shows in the next run's.
        stamp, earlier = item.reader.stamp(), task.earlier.get(_address(item))
        if stamp and earlier and earlier.stamp == stamp:
            return earlier
        content = read_item(item)
        return content if isinstance(content, UnreadableImageError) else (stamp, content)

    return [_finding(*found) if isinstance(found, tuple) else found for found in prefetch_items(read, task.items)]


def _finding(stamp: str | None, content: Content) -> Finding | UnreadableImageError:
    try:
        return Finding(stamp, digest_of(content), inspect_image(content).deep)
    except UnreadableImageError as error:
        return error


def _still_holds(item: Item, earlier: Finding | None) -> bool:
    return bool(earlier and item.reader and item.reader.listed and item.reader.stamp() == earlier.stamp)


def survey(run: Run, items: Sequence[Item]) -> Survey:
    """Reads only the files whose stamp differs from the last run's."""
    earlier = load_findings(run.store)
    findings: list[Finding | UnreadableImageError | None] = [earlier.get(_address(item)) for item in items]
    pending = [index for index, item in enumerate(items) if not _still_holds(item, earlier.get(_address(item)))]
    unread = [items[index] for index in pending]
    if any(item.expected and _address(item) not in earlier for item in unread):
        run.runner.start()  # new images mean work for it
    light = is_light(unread, _LIGHT_FILES, _LIGHT_BYTES)
    with run.task_stage("Read images", "files", len(items), len(items) - len(pending), light) as stage:
        tasks = [
            _Task(chunk, {address: earlier[address] for address in map(_address, chunk) if address in earlier})
            for chunk in stage.chunks(unread, 4000, 64)
        ]
        for index, finding in zip(pending, chain.from_iterable(stage.map(_examine, tasks)), strict=True):
            findings[index] = finding

    usable, deep, tally, lasting = [], set(), Tally(), {}
    namesakes = Counter(map(_address, items))
    for item, found in zip(items, findings, strict=True):
        assert found is not None
        if isinstance(found, UnreadableImageError):
            tally.note(item, found)
            continue
        usable.append(replace(item, digest=found.digest))
        if found.deep:
            deep.add(found.digest)
        if found.stamp and _address(item) and namesakes[_address(item)] == 1:
            lasting[_address(item)] = found
    if lasting != earlier:
        save_findings(run.store, lasting)
    return Survey(usable, frozenset(deep), tally)
