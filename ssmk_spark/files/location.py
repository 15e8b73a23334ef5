"""A file or folder, local or behind a URI, and the few operations that the job needs on it."""

import functools
import os
import posixpath
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from stat import S_ISREG
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from ssmk_spark.core.errors import InputError, RunError

T = TypeVar("T")
R = TypeVar("R")
PathLike = str | os.PathLike[str]

_URI = re.compile(r"([a-z][a-z0-9+.-]+://)([^/?]*)(.*?)(\?\w+=[^?]*)?", re.IGNORECASE | re.DOTALL)
_CREDENTIALS = re.compile(
    r"^[^/]*://[^/]*:[^/]*@|^s3a?://[^/]*:|[?&][\w-]*(key|secret|token|sig|password|credential)[\w-]*=", re.IGNORECASE
)
_RETRY_WAITS = (0.2, 0.5, 1, 2, 4, 8)
_LASTING = re.compile(
    "ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|Permission denied|libjvm|libhdfs"
)

MOST_AHEAD = 64
"""An object takes two requests, so at 50 ms each this many at once bring 640 objects a second."""


class Entry(NamedTuple):
    """A file under a folder. A size of -1 marks one that cannot be examined, such as a broken link."""

    name: str
    size: int
    modified_ns: int


@functools.cache
def _filesystem(root: str, options: str) -> Any:
    """Each process connects for itself, so that no task carries credentials."""
    pa.set_io_thread_count(max(pa.io_thread_count(), MOST_AHEAD))  # which also sizes S3's pool of connections
    return fs.FileSystem.from_uri(root + options)[0]


@dataclass(frozen=True, slots=True)
class Location:
    """A local path, or `root` (scheme and bucket or host), a path within it, and `?options`."""

    path: str
    root: str = ""
    options: str = ""

    @classmethod
    def parse(cls, text: "PathLike | Location") -> "Location":
        """Only file:// URIs are percent-decoded; an object's key is taken as written."""
        if isinstance(text, Location):
            return text
        text = os.fspath(text)
        if text.startswith("file:/"):
            return cls(os.path.abspath(unquote(re.sub("^file:(//(localhost)?)?", "", text))))
        if not (uri := _URI.fullmatch(text)):
            if not text:
                raise InputError("A location is empty. Give a path or a URI.")
            return cls(os.path.abspath(os.path.expanduser(text)))
        if _CREDENTIALS.search(text):
            raise InputError(
                "A URI holds credentials, which would reach logs and outputs. Remove them, and use the "
                "store's environment variables, profile or instance role."
            )
        scheme = uri[1].lower().replace("s3a:", "s3:")
        if scheme not in ("s3://", "gs://", "gcs://", "hdfs://", "viewfs://"):
            raise InputError(f"{scheme} is not a supported store. Use a path, file://, s3://, gs:// or hdfs://.")
        return cls(uri[3].rstrip("/"), scheme + uri[2], uri[4] or "")

    def __str__(self) -> str:
        return self.root + self.path + self.options

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.normpath(posixpath.join(self.path or "/", name)), self.root, self.options)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path))

    def resolve(self, reference: str) -> "Location":
        """What a path or URI written in this folder means. A URI in the same bucket shares our options."""
        if not (_URI.fullmatch(reference) or reference.startswith(("file:/", "/"))):
            return self / reference
        other = Location.parse(reference)
        return replace(other, options=other.options or self.options) if other.root == self.root else other

    def _remote(self, operation: Callable[[Any, str], T]) -> T:
        """Run an operation on the store, and again while it fails in a way that may pass."""
        on_host = self.root.startswith(("hdfs", "viewfs"))
        path = self.path if on_host else (self.root.partition("://")[2].rpartition("@")[2] + self.path).rstrip("/")
        waits = iter(_RETRY_WAITS)
        while True:
            try:
                return operation(_filesystem(self.root, self.options), path)
            except FileNotFoundError:
                raise
            except ValueError as error:
                raise InputError(f"{self} cannot be used: {error}") from None
            except OSError as error:
                wait = next(waits, None)
                if wait is None or _LASTING.search(str(error)):
                    raise RunError(f"The store failed at {self}: {error}") from None
                time.sleep(wait)

    def kind(self) -> Literal["file", "folder"] | None:
        if not self.root:
            return "folder" if os.path.isdir(self.path) else "file" if os.path.isfile(self.path) else None
        found = self._remote(lambda store, path: store.get_file_info(path)).type
        return "file" if found == fs.FileType.File else "folder" if found == fs.FileType.Directory else None

    def stat(self) -> Entry:
        if not self.root:
            return _local_entry(self.name, self.path)
        info = self._remote(lambda store, path: store.get_file_info(path))
        return Entry(self.name, info.size, info.mtime_ns) if info.is_file else Entry(self.name, -1, 0)

    def read(self, limit: int | None = None) -> bytes:
        """The file's bytes, or its first `limit`."""
        if not self.root:
            with open(self.path, "rb") as file:
                return file.read(limit)

        def fetch(store: Any, path: str) -> bytes:
            with store.open_input_file(path) as file:
                return bytes(file.read(file.size() if limit is None else min(limit, file.size())))

        return self._remote(fetch)

    def open(self) -> Any:
        """A seekable pyarrow file, for data too large to read at once."""
        if not self.root:
            return fs.LocalFileSystem().open_input_file(self.path)
        return self._remote(lambda store, path: store.open_input_file(path))

    def write(self, data: bytes) -> None:
        """Put the whole file in place. Where the store can rename, readers never see a part of it."""
        temporary = f".{self.name[:100]}.{uuid.uuid4().hex[:12]}.ssmk-tmp"

        def put(store: Any, path: str) -> None:
            renames = store.type_name == "hdfs"
            target = posixpath.join(posixpath.dirname(path), temporary) if renames else path
            with store.open_output_stream(target, compression=None) as file:
                file.write(data)
            if renames:
                with suppress(FileNotFoundError):
                    store.delete_file(path)
                store.move(target, path)

        if self.root:
            return self._remote(put)
        draft = Path(self.parent.path, temporary)
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(self.path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise RunError(f"Cannot write {self}: {error.strerror}.") from None

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            if self.root:
                self._remote(lambda store, path: store.delete_file(path))
            else:
                os.unlink(self.path)

    def delete_if_empty(self) -> None:
        """Remove this folder if there is nothing but empty folders in it."""
        if not self.root:
            for folder, _, _ in os.walk(self.path, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
        elif self.kind() == "folder" and not self.files():
            self._remote(lambda store, path: store.delete_dir(path))

    def files(self, skip: Callable[[str], bool] = lambda name: False) -> list[Entry]:
        """All files below this folder, sorted, less those with a name to skip anywhere on their way."""
        if not self.root:
            return sorted(_walk(self.path, "", skip, ())) if os.path.isdir(self.path) else []

        def listed(store: Any, path: str) -> list[Entry]:
            infos = store.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
            return [
                Entry(info.path[len(path) :].lstrip("/"), info.size, info.mtime_ns) for info in infos if info.is_file
            ]

        return sorted(entry for entry in self._remote(listed) if not any(map(skip, entry.name.split("/"))))


def _local_entry(name: str, path: str) -> Entry:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return Entry(name, -1, 0)
    return Entry(name, status.st_size if S_ISREG(status.st_mode) else -1, status.st_mtime_ns)


def _walk(folder: str, prefix: str, skip: Callable[[str], bool], above: tuple[str, ...]) -> Iterator[Entry]:
    """pyarrow's own listing follows link loops, hides broken links and fails on names that are not UTF-8."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if skip(entry.name):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", skip, (*above, real))
            else:
                yield _local_entry(prefix + entry.name, entry.path)


def prefetch_map(read: Callable[[T], R], items: Iterable[T], remote: bool, ahead: int = 16) -> Iterator[R]:
    """map(read, items), a bounded number of reads ahead where a store's latency would idle the core."""
    if not remote:
        yield from map(read, items)
        return
    with ThreadPoolExecutor(ahead) as pool:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(read, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
