"""One image file."""

from ssmk_spark.features.decoding import starts_like_image
from ssmk_spark.files.tables import printable
from ssmk_spark.sources.base import ImageSource, Item
from ssmk_spark.sources.candidate import Candidate, named_as_image
from ssmk_spark.sources.readers import FileReader

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
"""Text can start like an image: a header `BMI,path` does."""


def try_open(candidate: Candidate) -> ImageSource | None:
    file = candidate.location
    if candidate.is_folder or file.name.lower().endswith(_TEXT_SUFFIXES):
        return None
    if not (named_as_image(file.name) or starts_like_image(candidate.head)):
        return None
    return ImageSource(file, [Item(printable(file.name), reader=FileReader(file))])
