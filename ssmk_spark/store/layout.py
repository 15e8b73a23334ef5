"""Where everything lies under `store/`. No other module builds a path there.

A stored file is named by a hash of its inputs and settings, and never changes.
"""

import re
import time
from collections.abc import Collection
from enum import StrEnum

from ssmk_spark.files.location import Location
from ssmk_spark.files.owned import OWNED
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.store.records import read_json, write_json

_STORED = re.compile(r"[a-z]+/[0-9a-f]{20}(-[0-9a-f]{20})*\.parquet")
_TEMPORARY = re.compile(r"(.*/)?\..*\.[0-9a-f]{12}\.ssmk-tmp")


class Kind(StrEnum):
    ANSWERS = "answers"
    BLOCKS = "blocks"
    COLLECTIONS = "collections"
    NETWORKS = "networks"
    PREPARED = "prepared"
    SHARDS = "shards"
    VOCABULARIES = "vocabularies"
    WEIGHTS = "machines"


class Store:
    """The `store/` of one output folder. `retained` gathers the files that the current run's result needs."""

    def __init__(self, folder: Location) -> None:
        self.location = folder / "store"
        self.retained: set[str] = set()

    @property
    def marks(self) -> Location:
        return self.location.parent / OWNED

    @property
    def runs(self) -> Location:
        return self.location / "runs"

    @property
    def survey(self) -> Location:
        return self.location / "survey.parquet"

    @property
    def known_grams(self) -> Location:
        return self.location / "grams.json"

    @property
    def _retired(self) -> Location:
        return self.location / "retired.json"

    def exists(self) -> bool:
        return self.location.kind() == "folder"

    def path(self, kind: Kind, key: str) -> Location:
        return self.location / f"{kind}/{key}.parquet"

    def retain(self, kind: Kind, key: str) -> None:
        """List this file in the run's manifest, which keeps it from being deleted."""
        self.retained.add(f"{kind}/{key}.parquet")

    def keys(self, kind: Kind, prefix: str = "") -> list[str]:
        """The keys of the files that seem to be stored; they may still be damaged."""
        names = (entry.name for entry in (self.location / kind).files())
        ours = (name for name in names if name.startswith(prefix) and _STORED.fullmatch(f"{kind}/{name}"))
        return [name.removesuffix(".parquet") for name in ours]

    def holds_foreign_files(self) -> bool:
        """Whether this is someone else's file or folder that happens to be named `store`."""
        if self.location.kind() == "file":
            return True
        # The mark is written first, so it is looked at last: a run that starts beside this one is not foreign.
        mark = self.marks / "store"
        return not mark.kind() and bool(self.location.files(self.marks.name.__eq__)) and not mark.kind()

    def collect_garbage(self, needed: Collection[str], grace_seconds: float) -> int:
        """Delete our files that have not been needed for the grace period, and count them.

        The wait is for readers of the previous result.
        """
        names = (entry.name for entry in self.location.files())
        spare = [name for name in names if name not in needed and _is_content(name)]
        now, earlier = time.time(), read_json(self._retired, {})
        retired = {name: earlier.get(name, now) for name in spare}
        expired = {name for name, since in retired.items() if now - since >= grace_seconds}
        list(prefetch_map(Location.delete, (self.location / name for name in expired), self.location.remote))
        if retired or earlier:
            write_json(self._retired, {name: since for name, since in retired.items() if name not in expired})
        return len(expired)

    def remove(self) -> None:
        """Delete all that is ours. The runs' records go last, since they keep other runs out."""
        content = [self.location / entry.name for entry in self.location.files() if _is_content(entry.name)]
        list(prefetch_map(Location.delete, content, self.location.remote))
        self.survey.delete()
        self._retired.delete()
        for folder in (self.marks, self.runs):
            for entry in folder.files():
                (folder / entry.name).delete()


def _is_content(name: str) -> bool:
    return bool(_STORED.fullmatch(name) or _TEMPORARY.fullmatch(name))
