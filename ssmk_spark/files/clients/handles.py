"""Remote files that stay open between the reads of their ranges, since opening one takes a request."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_MOST_FILES = 64
_KEPT_SECONDS = 30
"""An open file remembers its size, and on some stores its version, so it is not trusted for long."""


@dataclass
class _Handle:
    expires: float
    file: Any = None
    opening: threading.Lock = field(default_factory=threading.Lock)


class Handles:
    """One store's open files, shared by the threads of a process. A file closes when its last user drops it."""

    def __init__(self, open_file: Callable[[str], Any]) -> None:
        self._open_file = open_file
        self._handles: dict[str, _Handle] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Any:
        """The open file. Threads that want the same one wait for the first of them to open it."""
        with self._lock:
            handle = self._handles.pop(key, None)
            if handle is None or handle.expires < time.monotonic():
                handle = _Handle(time.monotonic() + _KEPT_SECONDS)
            self._handles[key] = handle
            if len(self._handles) > _MOST_FILES:
                del self._handles[next(iter(self._handles))]
        with handle.opening:
            if handle.file is None:
                handle.file = self._open_file(key)
            return handle.file

    def reopen(self, key: str) -> Any:
        self.forget(key)
        return self.get(key)

    def forget(self, key: str) -> None:
        with self._lock:
            self._handles.pop(key, None)
