"""From items to their pixels and words, for callers that either stop at an unreadable image or note it."""

from collections.abc import Iterator, Sequence

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.words import ImageWords
from ssmk_spark.features.decoding import Content
from ssmk_spark.features.extractor import Extractor
from ssmk_spark.features.image import SampledImage
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.sources.base import Item
from ssmk_spark.sources.reading import iter_contents

BATCH_IMAGES = 1024


def try_open(extractor: Extractor, content: Content | UnreadableImageError) -> SampledImage | UnreadableImageError:
    if isinstance(content, UnreadableImageError):
        return content
    try:
        return extractor.open(content)
    except UnreadableImageError as error:
        return error


def cannot_be_read(identifier: str, reason: object) -> str:
    return f"{identifier} cannot be read: {reason}."


def iter_images(extractor: Extractor, items: Sequence[Item]) -> Iterator[SampledImage]:
    """An unreadable image raises an error that names it."""
    for item, content in zip(items, iter_contents(items), strict=True):
        image = try_open(extractor, content)
        if isinstance(image, UnreadableImageError):
            raise UnreadableImageError(cannot_be_read(item.id, image))
        yield image


def iter_word_grids(vocabulary: Vocabulary, items: Sequence[Item]) -> Iterator[ImageWords]:
    return map(vocabulary.words_of, iter_images(vocabulary.extractor, items))


def iter_batches(vocabulary: Vocabulary, items: Sequence[Item]) -> Iterator[list[ImageWords]]:
    """The items' words, no more at a time than is kind to memory."""
    for start in range(0, len(items), BATCH_IMAGES):
        yield list(iter_word_grids(vocabulary, items[start : start + BATCH_IMAGES]))
