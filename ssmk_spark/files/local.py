"""Files on a local or mounted file system."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any

import pyarrow as pa

from ssmk_spark.core.errors import RunError
from ssmk_spark.files.backend import AccessError, Entry, Kind, draft_path

_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)


class LocalDisk:
    def kind(self, path: str) -> Kind | None:
        status = _status(path)
        if status is None:
            return None
        return "folder" if S_ISDIR(status.st_mode) else "file" if S_ISREG(status.st_mode) else None

    def stat(self, path: str) -> Entry:
        return _entry(os.path.basename(path), _status(path))

    def read(self, path: str, limit: int | None) -> bytes:
        with _explained("read", path), open(path, "rb") as file:
            return file.read(limit)

    def open(self, path: str) -> Any:
        with _explained("read", path):
            return pa.OSFile(os.fsencode(path))

    def write(self, path: str, data: bytes, atomic: bool) -> None:
        """A rename costs next to nothing, so every write is atomic."""
        draft = Path(draft_path(path))
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(path)
        except BaseException as error:
            with suppress(OSError):
                draft.unlink()
            if isinstance(error, OSError):
                raise RunError(f"Cannot write {path}: {error.strerror}.") from None
            raise

    def delete(self, path: str) -> None:
        try:
            os.unlink(path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise RunError(f"Cannot delete {path}: {error.strerror}.") from None

    def delete_if_empty(self, path: str) -> None:
        for folder, _, _ in os.walk(path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)

    def files(self, path: str, skip: Callable[[str], bool]) -> list[Entry]:
        return sorted(_walk(path, "", skip, ()))


@contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    """Tell a missing file from a forbidden one, and both from a failing disk."""
    try:
        yield
    except PermissionError:
        raise AccessError(f"Cannot {action} {path}: permission denied.") from None
    except OSError as error:
        if error.errno in _NO_SUCH_FILE:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
        raise RunError(f"Cannot {action} {path}: {error.strerror or error}.") from None


def _status(path: str) -> os.stat_result | None:
    """None where nothing is there."""
    try:
        with _explained("examine", path):
            return None if "\0" in path else os.stat(path)
    except FileNotFoundError:
        return None


def _entry(name: str, status: os.stat_result | None) -> Entry:
    if status is None:
        return Entry(name, -1, 0)
    size = status.st_size if S_ISREG(status.st_mode) else -1
    return Entry(name, size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _walk(folder: str, prefix: str, skip: Callable[[str], bool], above: tuple[str, ...]) -> Iterator[Entry]:
    """pyarrow's own listing follows link loops, hides broken links and fails on names that are not UTF-8."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        with _explained("list", folder):
            names = os.listdir(folder)
    except FileNotFoundError:
        return
    for name in names:
        if skip(name):
            continue
        path = f"{folder}/{name}"
        try:
            status = _status(path)
        except AccessError:
            status = None  # one forbidden link does not end the listing; reading it gives the reason
        if status and S_ISDIR(status.st_mode):
            yield from _walk(path, f"{prefix}{name}/", skip, (*above, real))
        else:
            yield _entry(prefix + name, status)
