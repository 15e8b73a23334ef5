"""Remembering which files of a folder have passed their seal, so that each is hashed once and not by every run.

A file counts as checked for as long as the folder's listing gives it the same stamp. Damage that no stamp shows is
found by whoever reads the file: `read_sealed` then deletes this record, and the next run hashes the whole folder.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import pyarrow as pa

from ssmk_spark.core.errors import DamagedFileError
from ssmk_spark.files.arrow import text_array
from ssmk_spark.files.location import Entry, Location
from ssmk_spark.sources.readers import stamp_of
from ssmk_spark.store.layout import CHECKED
from ssmk_spark.store.sealed import parse, read_sealed, write_sealed

_COLUMNS = ("name", "stamp", "note")


class Listing:
    """A folder's files at one moment. It is taken before any of them is hashed, so a later change shows next time."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._asked_ns = time.time_ns()
        self.stamps: dict[str, str | None] = {}
        for entry in folder.files():
            self.include(entry.name, entry)

    def include(self, name: str, entry: Entry) -> None:
        """Count this among the files, if it is one. `name` is its path from the folder."""
        if entry.size >= 0:
            self.stamps[name] = stamp_of(entry, self._asked_ns)

    @cached_property
    def checked(self) -> dict[str, str]:
        """The files that were whole and have not changed since, with what was noted of each."""
        if CHECKED in self.stamps:
            with suppress(DamagedFileError):
                table, _ = parse(read_sealed(self.folder / CHECKED))
                rows = zip(*(table[column].to_pylist() for column in _COLUMNS), strict=True)
                return {name: note for name, stamp, note in rows if self.stamps.get(name) == stamp}
        return {}

    def record(self, whole: Mapping[str, str]) -> None:
        """Add these files, each with a note, to those that are checked."""
        notes = self.checked | {name: note for name, note in whole.items() if self.stamps[name]}
        if notes:
            stamps = [self.stamps[name] for name in notes]
            columns = [text_array(list(notes)), text_array(stamps), text_array(list(notes.values()))]
            write_sealed(self.folder / CHECKED, pa.table(columns, _COLUMNS))
