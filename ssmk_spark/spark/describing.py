"""What a DataFrame function's tasks do first: Arrow batches of images become pieces of described rows.

A batch holds each image's bytes, its path and its name, and then the columns that are to be kept.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.words import ARRAY_TYPES, Array, ImageWords
from ssmk_spark.features.decoding import Content
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.arrow import arrow_of, text_array
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.model.describing import BATCH_IMAGES, try_open
from ssmk_spark.sources.memory import items_of
from ssmk_spark.sources.reading import digest_of, read_item
from ssmk_spark.spark.columns import location_of

IMAGE_COLUMNS = 3
_PIECE_BYTES = 32 << 20
_ANSWER_BYTES = 200  # about what a row of the result takes beyond its kept cells and its words


@dataclass(frozen=True)
class Described:
    """An image's words, or the reason that it has none."""

    words: ImageWords | None = None
    digest: str = ""
    error: str | None = None
    name: str | None = None

    @property
    def nbytes(self) -> int:
        arrays = (getattr(grid, name) for grid in self.words or () for name in ARRAY_TYPES)
        return sum(array.nbytes for array in arrays if array is not None)


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows."""

    images: Sequence[Described]
    kept: Sequence[pa.Array]

    @property
    def readable(self) -> list[Described]:
        return [image for image in self.images if image.words is not None]

    @property
    def words(self) -> list[ImageWords]:
        return [image.words for image in self.images if image.words is not None]


def iter_pieces(vocabulary: Vocabulary, batches: Iterable[pa.RecordBatch], copies: int) -> Iterator[Piece]:
    """Pieces of a size that suits the kernel and the memory, however large or small the batches are.

    `copies` is how many rows of the result will repeat a row's kept cells.
    """
    images: list[Described] = []
    parts: list[list[pa.Array]] = []
    size = 0
    for batch in batches:
        kept, start = batch.columns[IMAGE_COLUMNS:], 0
        row_bytes = copies * (_ANSWER_BYTES + sum(column.nbytes for column in kept) // max(1, batch.num_rows))
        for end, image in enumerate(_iter_described(vocabulary, batch), 1):
            images.append(image)
            size += image.nbytes + row_bytes
            full = len(images) >= BATCH_IMAGES or size >= _PIECE_BYTES
            if full or end == batch.num_rows:
                # A copy, since a slice would keep the whole batch alive, with its images.
                parts.append([column.take(arrow_of(np.arange(start, end))) for column in kept])
                start = end
            if full:
                yield _joined(images, parts)
                images, parts, size = [], [], 0
    if images:
        yield _joined(images, parts)


def _joined(images: Sequence[Described], parts: Sequence[Sequence[pa.Array]]) -> Piece:
    return Piece(images, [pa.concat_arrays(list(chunks)) for chunks in zip(*parts, strict=True)])


def content_at(batch: pa.RecordBatch, row: int) -> Content | UnreadableImageError:
    """The row's bytes, or else those at its path."""
    if content := batch.column(0)[row].as_py():
        return content
    path = batch.column(1)[row].as_py()
    return read_item(*items_of([location_of(path)])) if path else UnreadableImageError("no image")


def _iter_described(vocabulary: Vocabulary, batch: pa.RecordBatch) -> Iterator[Described]:
    reads_files = batch.column(0).null_count > 0
    for row, content in enumerate(prefetch_map(partial(content_at, batch), range(batch.num_rows), reads_files)):
        image, name = try_open(vocabulary.extractor, content), batch.column(2)[row].as_py()
        if isinstance(image, UnreadableImageError):
            yield Described(error=str(image), name=name)
        else:
            assert not isinstance(content, UnreadableImageError)
            yield Described(vocabulary.words_of(image), digest_of(content), name=name)


def spread(piece: Piece, answers: dict[str, pa.Array], counts: Array, keep_unanswered: bool) -> pa.RecordBatch:
    """The kept columns and then the answers, of which `error` is filled here.

    counts is (readable images,): how many consecutive rows of the answers each has. With `keep_unanswered`, any other
    image gets one row of nulls.
    """
    answered = np.zeros(len(piece.images), np.int64)
    answered[[image.words is not None for image in piece.images]] = counts
    sources = np.repeat(np.arange(len(piece.images)), np.maximum(answered, int(keep_unanswered)))
    present = answered[sources] > 0
    places = _nullable(np.cumsum(present) - 1, present)
    added = {name: column.take(places) for name, column in answers.items()}
    if "error" in added:
        added["error"] = text_array([image.error for image in piece.images]).take(arrow_of(sources))
    columns = [*(column.take(arrow_of(sources)) for column in piece.kept), *added.values()]
    return pa.RecordBatch.from_arrays(columns, [f"c{place}" for place in range(len(columns))])


def _nullable(values: Array, present: Array) -> pa.Array:
    buffers = [np.packbits(present, bitorder="little"), np.where(present, values, 0).astype(np.int64)]
    return pa.Array.from_buffers(pa.int64(), len(values), list(map(pa.py_buffer, buffers)))
