"""Holding BLAS and OpenCV to one thread for the length of a call."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache

import cv2
from threadpoolctl import ThreadpoolController


def local_cores() -> int:
    """The cores that this process may use, under its affinity and its container's CPU limit. For the driver only."""
    from joblib import cpu_count

    return cpu_count()


@lru_cache(maxsize=1)
def _blas(loaded_modules: int) -> ThreadpoolController:
    """Finding the libraries is slow, so it is done again only after an import, which may have brought another.

    Before threadpoolctl 3.8 this search could deadlock with an import in another thread.
    """
    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """The limits belong to the whole process, so the first call to enter sets them and the last restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._restore = ExitStack()
        self._limited: ThreadpoolController | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._restore.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(0)
            if (blas := _blas(len(sys.modules))) is not self._limited:
                self._restore.enter_context(blas.limit(limits=1))
                self._limited = blas
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore.close()
                    self._limited = None


_LIMIT = _SharedLimit()


def one_thread() -> AbstractContextManager[None]:
    """Tasks are the unit of parallelism, and BLAS must round alike however many cores there are."""
    return _LIMIT.held()
