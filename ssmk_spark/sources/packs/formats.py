"""Telling the formats of packs apart."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from ssmk_spark.core.errors import InputError
from ssmk_spark.files.location import Location
from ssmk_spark.sources.packs import gzipped_tars, tables, tars, zips
from ssmk_spark.sources.packs.members import Index, Member, Pack


class Format(Protocol):
    """The functions of a format's module."""

    def bytes_to_index(self, pack: Pack) -> int:
        """The work of `read_index`, as the size of a tar that takes as long."""

    def read_index(self, pack: Pack) -> Index:
        """Raises InputError if the pack is not whole."""

    def members(self, pack: Pack, index: Index, names: Sequence[str]) -> Iterator[Member]:
        """A reader for each of the index's members, under these names."""

    def member_at(self, pack: Pack, name: str, numbers: Sequence[int]) -> Member | None:
        """The member whose `place` has these numbers."""


TABLE = "row"
FORMATS: dict[str, Format] = {"tar": tars, "tgz": gzipped_tars, "zip": zips, TABLE: tables}
"""By the word with which their members' `place` begins."""

_ARCHIVE_SUFFIX = re.compile(r"\.(tar|zip|tar\.(gz|bz2|xz|zstd?|lz4)|tgz|tbz2?|txz|tzst|7z|rar)$", re.IGNORECASE)
_TAR_START = re.compile(rb".{257}ustar(\x0000|  \x00)", re.DOTALL)
_ZIP_STARTS = (b"PK\3\4", b"PK\5\6")
_GZIP_START = b"\x1f\x8b"
_DECOMPRESSORS = {"bz": "bunzip2", "xz": "unxz", "zs": "unzstd", "lz": "unlz4"}


def named_as_archive(name: str) -> bool:
    return _ARCHIVE_SUFFIX.search(name) is not None


def stem_of(name: str) -> str:
    """A pack's file name without its suffix."""
    return _ARCHIVE_SUFFIX.sub("", name) if named_as_archive(name) else posixpath.splitext(name)[0]


def archive_format(file: Location, head: bytes = b"") -> str | None:
    """By its first bytes if they tell, and else by its name. Refuses a kind that is not read."""
    if _TAR_START.match(head):
        return "tar"
    if head.startswith(_ZIP_STARTS):
        return "zip"
    if not named_as_archive(file.name):
        return None
    suffix = file.name.rpartition(".")[2].lower()
    if suffix == "gz" or head.startswith(_GZIP_START):
        return "tgz"
    if suffix in FORMATS:
        return suffix
    if suffix in ("7z", "rar"):
        raise InputError(f"{file} is a {suffix} archive, which cannot be read in parts. Pack it as a tar or a zip.")
    tool = _DECOMPRESSORS[suffix.removeprefix("t")[:2]]
    raise gzipped_tars.refusal(file, "a compressed tar, and of those only .tar.gz is read", tool)
