"""The first stage: which files are images that decode, and the hash of each one's content."""

import errno
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ssmk_spark.core.errors import DamagedFileError, InputError, RunError, UnreadableImageError
from ssmk_spark.core.words import Array
from ssmk_spark.features import decode
from ssmk_spark.files import tables
from ssmk_spark.files.location import MOST_AHEAD, Entry, Location, prefetch_map
from ssmk_spark.pipeline.run import Run
from ssmk_spark.store import sealed
from ssmk_spark.store.images import Item

T = TypeVar("T")
R = TypeVar("R")

MAX_FILE_BYTES = 1 << 30
_BYTES_AHEAD = 256 << 20
IGNORED = "ignored"
_ABOUT_THE_FILE = (errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class Finding(NamedTuple):
    """A file's digest if it decodes, else the problem. It holds while the size and time do."""

    size: int
    modified_ns: int
    digest: str
    problem: str = ""


@dataclass
class Survey:
    """The usable items, the (id, reason) of the others, and the number of files that are no images."""

    items: list[Item]
    skipped: list[tuple[str, str]] = field(default_factory=list)
    ignored: int = 0


def fetch(item: Item) -> bytes | Array | UnreadableImageError:
    """An item's content, or what is wrong with this one file. A failing store or disk raises instead."""
    if not isinstance(item.source, Location):
        return np.asarray(item.source)
    try:
        entry = item.entry or (None if item.source.root else item.source.stat())
        if entry and entry.size < 0:
            raise FileNotFoundError
        if not item.expected and not decode.starts_like_image(item.source.read(16)):
            return decode.NotAnImageError("not an image")
        if entry and entry.size > MAX_FILE_BYTES:
            return UnreadableImageError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return item.source.read()
    except FileNotFoundError:
        return UnreadableImageError("no such file") if item.expected else decode.NotAnImageError("not a file")
    except OSError as error:
        if error.errno not in _ABOUT_THE_FILE:
            raise RunError(f"Cannot read {item.source}: {error.strerror}.") from None
        return UnreadableImageError(str(error.strerror).lower())


def problem_of(item: Item, error: UnreadableImageError) -> str:
    return IGNORED if isinstance(error, decode.NotAnImageError) and not item.expected else str(error)


def _prefetched(read: Callable[[T], R], things: Sequence[T], items: Sequence[Item]) -> Iterator[R]:
    """Reads of these items from a store run ahead, as far as their sizes allow."""
    remote = any(isinstance(item.source, Location) and item.source.root for item in items)
    largest = max((item.entry.size if item.entry else 4 << 20 for item in items if item.expected), default=1)
    return prefetch_map(read, things, remote, max(2, min(MOST_AHEAD, _BYTES_AHEAD // max(largest, 1))))


def digest_of(content: bytes | Array) -> str:
    data = content if isinstance(content, bytes) else f"{content.dtype} {content.shape}".encode() + content.tobytes()
    return hashlib.sha256(data).hexdigest()[:32]


@contextmanager
def naming(item: Item) -> Iterator[None]:
    """Say which image it is that cannot be read."""
    try:
        yield
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{item.id} cannot be read: {error}.") from None


def contents(items: Sequence[Item]) -> Iterator[bytes | Array]:
    """The content of each item. That of a surveyed item must be what the survey saw."""
    for item, content in zip(items, _prefetched(fetch, items, items), strict=True):
        if item.digest and (isinstance(content, UnreadableImageError) or digest_of(content) != item.digest):
            raise RunError(f"{item.id} changed or vanished during the run. Run the command again.")
        if isinstance(content, UnreadableImageError):
            with naming(item):
                raise content
        yield content


def _unchanged(item: Item, earlier: Finding | None) -> bool:
    return bool(earlier and item.entry and earlier[:2] == item.entry[1:])


def _examine(task: Sequence[tuple[Item, Finding | None]]) -> list[Finding]:
    def read(pair: tuple[Item, Finding | None]) -> tuple[Item, Finding | bytes | Array | UnreadableImageError]:
        item, earlier = pair
        if item.entry is None and isinstance(item.source, Location):
            item = replace(item, entry=item.source.stat())
        return item, earlier if earlier and _unchanged(item, earlier) else fetch(item)

    findings = []
    for item, content in _prefetched(read, task, [item for item, _ in task]):
        if isinstance(content, Finding):
            findings.append(content)
        elif isinstance(content, UnreadableImageError):
            findings.append(Finding(-1, 0, "", problem_of(item, content)))
        else:
            size, modified = item.entry[1:] if item.entry else (-1, 0)
            try:
                decode.check(content)
                findings.append(Finding(size, modified, digest_of(content)))
            except UnreadableImageError as error:
                findings.append(Finding(-1, 0, "", problem_of(item, error)))
    return findings


def survey(run: Run, items: Sequence[Item]) -> Survey:
    """Reads only the files whose size or time differs from the last run's."""
    record, started = run.folder.store / "survey.parquet", time.time_ns()
    try:
        table, _ = sealed.parse(sealed.read_sealed(record))
        earlier = {name: Finding(*row) for name, *row in zip(*table.to_pydict().values(), strict=True)}
    except DamagedFileError:
        earlier = {}
    names = [tables.printable(str(item.source)) if isinstance(item.source, Location) else "" for item in items]
    findings = [earlier.get(name) for name in names]
    pending = [index for index, item in enumerate(items) if not _unchanged(item, findings[index])]
    with run.task_stage("Read images", "files", len(items), len(items) - len(pending)) as stage:
        tasks = run.chunks([(items[index], findings[index]) for index in pending], 4000, 64)
        for index, finding in zip(pending, chain.from_iterable(run.map(stage, _examine, tasks)), strict=True):
            findings[index] = finding

    result, lasting = Survey([]), []
    for item, name, found in zip(items, names, findings, strict=True):
        assert found is not None
        if found.problem == IGNORED:
            result.ignored += 1
        elif found.problem:
            result.skipped.append((item.id, found.problem))
        else:
            result.items.append(replace(item, digest=found.digest, entry=Entry("", *found[:2])))
            # A store's clock ticks in seconds: a file this fresh could change again and keep its time.
            if name and not 0 <= started - found.modified_ns < (2e9 if found.modified_ns % 10**9 == 0 else 2e7):
                lasting.append((name, *found[:3]))
    if pending and lasting:
        columns = ("source", "size", "modified_ns", "digest")
        sealed.write_sealed(record, pa.table(dict(zip(columns, zip(*lasting, strict=True), strict=True))))
    return result


def require_labels(found: Survey, where: Location) -> Survey:
    if found.items and not any(item.label for item in found.items):
        raise InputError(
            f"The images in {where} have no labels. Give a folder with a sub-folder per class, "
            "or a table with a label column."
        )
    unlabelled = [
        (item.id, "no label: not in a class folder, or an empty cell") for item in found.items if not item.label
    ]
    return Survey([item for item in found.items if item.label], sorted(found.skipped + unlabelled), found.ignored)


def report_skipped(run: Run, found: Survey, where: Location) -> None:
    """Write skipped.csv, and stop if there are no images or too many were skipped."""
    listing = run.folder.location / "skipped.csv"
    listing.write(tables.csv_bytes(("path", "reason"), found.skipped))
    require_images(found, where)
    check_skipped(found, run.settings.input.max_skipped, listing)


def require_images(found: Survey, where: Location) -> None:
    if not found.items and not found.skipped:
        raise InputError(
            f"There are no images in {where}" + (f", only {found.ignored:,} other files." if found.ignored else ".")
        )


def check_skipped(found: Survey, allowed: float, listing: Location) -> None:
    total = len(found.items) + len(found.skipped)
    if len(found.skipped) > allowed * total or not found.items:
        reason, _ = Counter(reason for _, reason in found.skipped).most_common(1)[0]
        example = next(name for name, other in found.skipped if other == reason)
        what = f"{len(found.skipped):,} of {total:,} images were skipped, such as {example} ({reason})."
        if not found.items:
            raise InputError(f"{what} That leaves no images. Mend the files listed in {listing}.")
        raise RunError(
            f"{what} That is more than input.max_skipped={allowed:g} allows. "
            f"Mend the files listed in {listing}, or raise it."
        )
