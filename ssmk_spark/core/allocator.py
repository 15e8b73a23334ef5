"""Keeps numpy's temporaries on pages that the process already has."""

import functools

import numpy as np


@functools.cache
def keep_freed_pages() -> None:
    """Free one large block, so that glibc serves smaller ones from its heap from then on.

    Otherwise each temporary of a few megabytes is mapped afresh, and its page faults cost more
    than the arithmetic. See M_MMAP_THRESHOLD in mallopt(3). Other allocators are unaffected.
    """
    np.empty(31 << 20, np.uint8)
