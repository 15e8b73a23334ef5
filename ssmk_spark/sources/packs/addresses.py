"""Finding a packed image again by its address, such as `photos.tar#cat/1.jpg@tar:1536:2048`."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from ssmk_spark.core.errors import InputError
from ssmk_spark.sources.packs.formats import FORMATS
from ssmk_spark.sources.packs.members import Member, Pack
from ssmk_spark.sources.readers import FileReader, Reader, file_at, stamp_of

_PLACED = re.compile(rf"(?P<name>.*)@(?P<place>({'|'.join(FORMATS)})(:-?\d+)+)", re.DOTALL)


def reader_at(address: str) -> Reader | None:
    """The reader of the file or the packed image that has this `address`. Any other kind cannot be read back."""
    return _reader_at(address, _pack_at)


def readers_at(addresses: Iterable[str]) -> list[Reader | None]:
    """`reader_at` of each, with one look at each pack."""
    pack_at = cache(_pack_at)
    return [_reader_at(address, pack_at) for address in addresses]


def _reader_at(address: str, pack_at: Callable[[str], Pack | None]) -> Reader | None:
    try:
        member, file = _member_at(address, pack_at), file_at(address)
    except InputError:
        return None
    # The name of a member whose pack is gone would become part of a URI's options.
    return member or (None if "#" in file.options else FileReader(file))


def name_and_place(text: str) -> tuple[str, str]:
    """The text before its `@` and place, and that place, which is "" if it has none."""
    found = _PLACED.fullmatch(text)
    return (found["name"], found["place"]) if found else (text, "")


def iter_cuts(text: str) -> Iterator[tuple[str, str]]:
    """Each way to read `PACK#NAME`. Both may hold a `#` of their own."""
    return ((text[: mark.start()], text[mark.end() :]) for mark in re.finditer("#", text) if mark.start())


def _member_at(address: str, pack_at: Callable[[str], Pack | None]) -> Member | None:
    member, place = name_and_place(address)
    format, *numbers = place.split(":")
    for pack_address, name in iter_cuts(member) if place else ():
        if pack := pack_at(pack_address):
            return FORMATS[format].member_at(pack, name, list(map(int, numbers)))
    return None


def _pack_at(address: str) -> Pack | None:
    file, asked_ns = file_at(address), time.time_ns()
    entry = file.stat()
    # What is remembered of a pack must not outlive a change, so one without a stamp gets a new one each time.
    return Pack(file, entry.size, stamp_of(entry, asked_ns) or str(asked_ns)) if entry.size >= 0 else None
