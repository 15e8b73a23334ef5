"""What the caller may lend to a source whose listing is heavy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ssmk_spark.files.location import Location

TaskMap = Callable[[Callable[[Any], Any], Sequence[Any], Location], list[Any]]
"""map(work, units) in tasks, which must be able to see the location."""


@dataclass(frozen=True)
class Workers:
    """map:             runs work away from the driver; without it, the driver does everything
    earlier_indexes: gives the indexes of packs that the last run kept, by their keys
    sampling:        some of many packs are enough, since the caller only estimates
    """

    map: TaskMap | None = None
    earlier_indexes: Callable[[], Mapping[str, bytes]] = dict
    sampling: bool = False
