"""Files in S3, GCS or HDFS, through pyarrow."""

import functools
import io
import posixpath
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.files import retries
from ssmk_spark.files.backend import Entry, Kind, draft_path
from ssmk_spark.files.prefetch import MOST_AHEAD

T = TypeVar("T")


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

    def read(self, path: str, limit: int | None) -> bytes:
        def download(key: str) -> bytes:
            with self._client.open_input_file(key) as file:
                return bytes(file.read(file.size() if limit is None else min(limit, file.size())))

        return self._request(path, download)

    def open(self, path: str) -> Any:
        file = self._request(path, lambda key: self._client.open_input_file(key))

        def read_range(start: int, count: int) -> bytes:
            return self._request(path, lambda _: bytes(file.read_at(count, start)))

        return pa.PythonFile(_RangeFile(read_range, file.size()), mode="r")

    def write(self, path: str, data: bytes, atomic: bool) -> None:
        """An upload that is interrupted still publishes what it has, so an atomic one goes to a draft first."""

        def upload(key: str) -> None:
            with self._client.open_output_stream(key, compression=None) as file:
                file.write(data)

        def upload_and_replace(key: str) -> None:
            upload(self._key(draft))
            replace = self._client.move if self._is_hadoop else self._client.copy_file
            replace(self._key(draft), key)

        # HDFS shows a file while it is written, even when nothing goes wrong.
        if not data or not (atomic or self._is_hadoop):
            return self._request(path, upload)
        draft = draft_path(path)
        try:
            self._request(path, upload_and_replace)
        finally:
            if not self._retries.dead:
                with suppress(RunError):  # a draft that stays is hidden, and does no harm
                    self.delete(draft)

    def delete(self, path: str) -> None:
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
