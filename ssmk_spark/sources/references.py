"""Single images of packed input as a user names them: by id, as in `photos.tar#cat/1.jpg`, or by a whole address."""

from collections.abc import Callable
from dataclasses import dataclass

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.settings import InputSettings
from ssmk_spark.files.location import Location
from ssmk_spark.files.parquet import named_as_part
from ssmk_spark.sources.candidate import Candidate
from ssmk_spark.sources.kinds import packs
from ssmk_spark.sources.packs.addresses import iter_cuts, name_and_place
from ssmk_spark.sources.packs.formats import named_as_archive
from ssmk_spark.sources.packs.members import Member
from ssmk_spark.sources.readers import Reader
from ssmk_spark.sources.selection import Selection


@dataclass(frozen=True)
class MissingMember(Reader):
    def read(self) -> bytes:
        raise UnreadableImageError("no such image in its pack")


class PackReferences:
    """Looks such names up, and lists each pack once for that. With `any_name`, `PACK` may also be a folder of packs."""

    def __init__(self, resolve: Callable[[str], Location], any_name: bool = False) -> None:
        self._resolve, self._any_name = resolve, any_name
        self._members: dict[str, dict[str, Member] | None] = {}

    def reader(self, reference: str) -> Reader | None:
        """None if the text names no pack, and so may be a file with a `#` in its name."""
        for pack, rest in iter_cuts(reference):
            name, place = name_and_place(rest)
            if (self._any_name or place or _named_as_pack(pack)) and (members := self._listed(pack)) is not None:
                # A pack that was written anew may hold another image at that place.
                placed = members.get(f"@{place}")
                if placed and _last_name(placed.name) == _last_name(name):
                    return placed
                return members.get(name) or MissingMember()
        return None

    def _listed(self, pack: str) -> dict[str, Member] | None:
        """Its members by their ids, and by `@` and their places."""
        if pack not in self._members:
            location = self._resolve(pack)
            kind = location.kind()
            source = packs.try_open(Candidate(location, kind == "folder", labelled=False)) if kind else None
            self._members[pack] = None
            if source:
                source.select(Selection(InputSettings(), labelled=False))
                by_id = {item.id: item.reader for item in source.items if isinstance(item.reader, Member)}
                self._members[pack] = {f"@{member.place}": member for member in by_id.values()} | by_id
        return self._members[pack]


def _named_as_pack(text: str) -> bool:
    path = text.partition("?")[0]
    return named_as_archive(path) or named_as_part(path)


def _last_name(path: str) -> str:
    """The folders in an id depend on the other packs that it was listed with."""
    return path.rpartition("/")[2]
