"""What a place that holds files must offer. `local.py` and `remote.py` are the two kinds."""

import posixpath
import uuid
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

from ssmk_spark.core.errors import InputError

Kind = Literal["file", "folder"]


class AccessError(InputError):
    """The user may not read this file or folder."""


class Entry(NamedTuple):
    """A file under a folder. A size of -1 marks what is no readable file, such as a broken link.

    Only a local file system tells `changed_ns` (its ctime) and `inode`.
    """

    name: str
    size: int
    modified_ns: int
    changed_ns: int = 0
    inode: int = 0


class Backend(Protocol):
    """`Location` describes the methods. A failing disk or store is a RunError, and never a missing file."""

    def kind(self, path: str) -> Kind | None: ...
    def stat(self, path: str) -> Entry: ...
    def read(self, path: str, limit: int | None) -> bytes: ...
    def open(self, path: str) -> Any: ...
    def write(self, path: str, data: bytes, atomic: bool) -> None: ...
    def delete(self, path: str) -> None: ...
    def delete_if_empty(self, path: str) -> None: ...
    def files(self, path: str, skip: Callable[[str], bool]) -> list[Entry]: ...


def draft_path(path: str) -> str:
    """A hidden name beside a file, under which its next content is written."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name[:50]}.{uuid.uuid4().hex[:12]}.ssmk-tmp")
