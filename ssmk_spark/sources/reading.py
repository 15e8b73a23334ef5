"""Reading items in order, and the hashes by which their content is known."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.words import ARRAY_TYPES, ImageWords
from ssmk_spark.features.decoding import Content
from ssmk_spark.files.prefetch import MOST_AHEAD, prefetch_map
from ssmk_spark.sources.items import Item

R = TypeVar("R")

_BYTES_AHEAD = 256 << 20
_ASSUMED_FILE_BYTES = 4 << 20
_FEWEST_AHEAD = 2
_DIGEST_DIGITS = 32


def digest_of(content: Content) -> str:
    data = content if isinstance(content, bytes) else f"{content.dtype} {content.shape}".encode() + content.tobytes()
    return hashlib.sha256(data).hexdigest()[:_DIGEST_DIGITS]


def grid_digest(image: ImageWords) -> str:
    digest = hashlib.sha256()
    for grid in image:
        for name, dtype in ARRAY_TYPES.items():
            if (array := getattr(grid, name)) is not None:
                digest.update(f"{name} {array.shape}".encode() + array.astype(dtype).tobytes())
    return digest.hexdigest()[:_DIGEST_DIGITS]


def read_item(item: Item) -> Content | UnreadableImageError:
    """An item's content, or what is wrong with this one image. A failing disk or store raises instead."""
    if item.reader is None:
        return UnreadableImageError("only its words are known")
    try:
        return item.reader.read()
    except UnreadableImageError as error:
        return error


def iter_contents(items: Sequence[Item]) -> Iterator[Content | UnreadableImageError]:
    """`read_item` of each item, in order."""
    return prefetch_items(read_item, items)


def prefetch_items(work: Callable[[Item], R], items: Sequence[Item]) -> Iterator[R]:
    """map(work, items). For items in a store the work runs ahead in threads, as far as their sizes allow."""
    remote = any(item.reader and item.reader.location and item.reader.location.remote for item in items)
    # A large video among images is never read, but images without a suffix are.
    images = [item for item in items if item.expected] or items
    largest = max(map(_likely_bytes, images), default=1)
    return prefetch_map(work, items, remote, max(_FEWEST_AHEAD, min(MOST_AHEAD, _BYTES_AHEAD // largest)))


def _likely_bytes(item: Item) -> int:
    size = item.reader.size if item.reader else None
    return _ASSUMED_FILE_BYTES if size is None else max(size, 1)
