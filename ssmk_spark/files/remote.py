"""Files in S3, GCS or HDFS, through pyarrow."""

import functools
import io
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.files import retries
from ssmk_spark.files.backend import Entry, Kind, check_unchanged, draft_path, write_chunks
from ssmk_spark.files.handles import Handles
from ssmk_spark.files.prefetch import MOST_AHEAD

T = TypeVar("T")

_UPLOAD_BYTES = 16 << 20
"""How much of an upload is in memory at a time."""
_END_MARKS = (0xC1, 0xF5)
"""Bytes that end no text, and no whole JPEG, PNG or Parquet file."""


def widen_io_pool() -> None:
    """Let all reads ahead run at once: Arrow's I/O pool also sizes S3's pool of connections.

    It changes the whole process, so only our own processes call it, before they first touch a store.
    """
    pa.set_io_thread_count(max(pa.io_thread_count(), MOST_AHEAD))


@functools.cache
def store_at(root: str, options: str) -> "RemoteStore":
    """Each process connects for itself, so that no task carries credentials."""
    return RemoteStore(root, options)


class RemoteStore:
    """One bucket or HDFS cluster."""

    def __init__(self, root: str, options: str) -> None:
        self._root, self._options = root, options
        self._is_hadoop = root.startswith(("hdfs", "viewfs"))
        self._retries = retries.Retries()
        self._handles = Handles(lambda key: self._client.open_input_file(key))

    @functools.cached_property
    def _client(self) -> Any:
        return _connect(self._root, self._options)

    def _key(self, path: str) -> str:
        """A path as pyarrow takes it, which starts with the bucket."""
        if self._is_hadoop:
            return path or "/"
        bucket = self._root.partition("://")[2].rpartition("@")[2]
        return (bucket + path).rstrip("/")

    def _request(self, path: str, operation: Callable[[str], T]) -> T:
        """Run an operation on the path's key, and again while it fails in a way that may pass."""
        where = self._root + path + self._options
        try:
            return self._retries.run(lambda: operation(self._key(path)), where)
        except ValueError as error:
            raise InputError(f"{where} cannot be used: {error}") from None

    def _info(self, path: str) -> Any:
        return self._request(path, lambda key: self._client.get_file_info(key))

    def kind(self, path: str) -> Kind | None:
        found = self._info(path).type
        return "file" if found == fs.FileType.File else "folder" if found == fs.FileType.Directory else None

    def stat(self, path: str) -> Entry:
        info, name = self._info(path), posixpath.basename(path)
        return Entry(name, info.size, info.mtime_ns or 0) if info.is_file else Entry(name, -1, 0)

    def read(self, path: str, limit: int | None, size: int | None) -> bytes:
        def download(key: str) -> bytes:
            with self._client.open_input_file(key) as file:
                return _read_at(file, 0, file.size() if limit is None else limit)

        return self._request(path, download)

    def read_range(self, path: str, start: int, count: int, size: int | None) -> bytes:
        def download(key: str) -> bytes:
            file = self._handles.get(key)
            out_of_date = start + count > file.size() if size is None else size != file.size()
            if out_of_date:
                file = self._reopen(key)
            check_unchanged(self._root + path, size, file.size())
            try:
                return _read_at(file, start, count)
            except OSError:
                self._handles.forget(key)
                raise

        return self._request(path, download)

    def _reopen(self, key: str) -> Any:
        self._handles.forget(key)
        return self._handles.get(key)

    def open(self, path: str, size: int | None) -> Any:
        found = self._request(path, self._reopen if size is None else self._handles.get).size()
        size = found if size is None else size
        return pa.PythonFile(_RangeFile(functools.partial(self.read_range, path, size=size), size), mode="r")

    def write(self, path: str, data: bytes, atomic: bool) -> None:
        self._upload(path, io.BytesIO(data), atomic and bool(data))

    def write_from(self, path: str, chunks: Iterable[bytes]) -> None:
        with tempfile.SpooledTemporaryFile(_UPLOAD_BYTES) as content:
            write_chunks(chunks, content, f"a temporary file in {tempfile.gettempdir()}")
            self._upload(path, content, atomic=True)

    def _upload(self, path: str, content: IO[bytes], atomic: bool) -> None:
        """An upload that is interrupted still publishes what it has, so an atomic one goes to a draft first."""

        def upload(key: str) -> None:
            content.seek(0)
            with self._client.open_output_stream(key, compression=None) as file:
                shutil.copyfileobj(content, file, _UPLOAD_BYTES)

        def upload_and_replace(key: str) -> None:
            upload(self._key(draft))
            replace = self._client.move if self._is_hadoop else self._client.copy_file
            replace(self._key(draft), key)

        self._handles.forget(self._key(path))
        # HDFS shows a file while it is written, even when nothing goes wrong.
        if not (atomic or self._is_hadoop):
            return self._request(path, upload)
        draft = draft_path(path)
        try:
            self._request(path, upload_and_replace)
        finally:
            if not self._retries.dead:
                with suppress(RunError):  # a draft that stays is hidden, and does no harm
                    self.delete(draft)

    def delete(self, path: str) -> None:
        self._handles.forget(self._key(path))
        if self._is_hadoop and self.kind(path) is None:  # HDFS reports a missing file as an I/O error
            return
        with suppress(FileNotFoundError):
            self._request(path, lambda key: self._client.delete_file(key))

    def delete_if_empty(self, path: str) -> None:
        if self.kind(path) == "folder" and not self.files(path, lambda name: False):
            self._request(path, lambda key: self._client.delete_dir(key))

    def files(self, path: str, skip: Callable[[str], bool]) -> list[Entry]:
        def listed(key: str) -> list[Entry]:
            infos = self._client.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=True))
            files = (info for info in infos if info.is_file)
            return [Entry(info.path[len(key) :].lstrip("/"), info.size, info.mtime_ns or 0) for info in files]

        return sorted(entry for entry in self._request(path, listed) if not any(map(skip, entry.name.split("/"))))


def _read_at(file: Any, start: int, count: int) -> bytes:
    """A range of an open file, cut at the size that the file had when it was opened.

    If an object has shrunk since, pyarrow's S3 client reports a full read and leaves the rest of the buffer as it was.
    So the buffer's last byte is marked, and an answer that ends in that mark by chance is told apart by a second read.
    """
    count = min(count, file.size() - start)
    if count <= 0:
        return b""
    buffer = bytearray(count)
    for mark in _END_MARKS:
        buffer[-1] = mark
        if file.get_stream(start, count).readinto(buffer) == count and buffer[-1] != mark:
            return bytes(buffer)
    raise OSError("the file was cut short while it was read")


def _connect(root: str, options: str) -> Any:
    """A client that gives up soon, since `Retries` does the retrying."""
    if root == "hdfs://":
        root = "hdfs://default"
    if root.startswith(("gs:", "gcs:")) and "retry_limit_seconds=" not in options:
        options += f"{'&' if options else '?'}retry_limit_seconds={retries.TIMEOUT_SECONDS}"
    client, _ = fs.FileSystem.from_uri(root + options)
    if client.type_name != "s3":
        return client
    # A URI cannot set these, and only its pickled form shows what a client made of the URI.
    _, (arguments,) = client.__reduce__()
    arguments["connect_timeout"] = arguments["request_timeout"] = retries.TIMEOUT_SECONDS
    arguments["background_writes"] = False  # which would queue a whole upload in memory
    if "allow_delayed_open" in arguments:
        arguments["allow_delayed_open"] = True  # a small file then takes one request instead of three
    return fs.S3FileSystem(**arguments, retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1))


class _RangeFile(io.RawIOBase):
    """A seekable file over `read_range(start, count)`, so that each of its reads is retried."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range, self._size, self._position = read_range, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        count = left if size < 0 else min(size, left)
        data = self._read_range(self._position, count) if count else b""
        self._position += len(data)
        return data
