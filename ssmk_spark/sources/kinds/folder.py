"""A folder of image files, at any depth."""

from ssmk_spark.files.tables import printable
from ssmk_spark.sources.base import ImageSource, Item
from ssmk_spark.sources.candidate import Candidate, named_as_image
from ssmk_spark.sources.readers import FileReader, stamp_of

FALLBACK = True


def try_open(candidate: Candidate) -> ImageSource | None:
    if not candidate.is_folder or candidate.parquet_parts:
        return None
    items = []
    for entry in candidate.entries:
        expected = named_as_image(entry.name)
        reader = FileReader(candidate.location / entry.name, expected, entry.size, stamp_of(entry, candidate.opened_ns))
        items.append(Item(printable(entry.name), reader=reader, expected=expected))
    return ImageSource(candidate.location, items, in_folders=True)
