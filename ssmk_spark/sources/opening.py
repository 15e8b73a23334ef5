"""Finding out what an input is, by asking each kind in `kinds/`."""

import pkgutil
from importlib import import_module
from types import ModuleType

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import InputSettings
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.sources import kinds
from ssmk_spark.sources.base import ImageSource, Item, Source
from ssmk_spark.sources.candidate import Candidate
from ssmk_spark.sources.packs.members import Member
from ssmk_spark.sources.references import PackReferences
from ssmk_spark.sources.selection import Selection
from ssmk_spark.sources.workers import Workers


def open_source(
    path: PathLike | Location,
    settings: InputSettings,
    labelled: bool = True,
    group_twins: bool = False,
    workers: Workers | None = None,
) -> Source:
    """The images or word grids at a path. Without `labelled`, doubts that concern only labels are no error."""
    location = Location.parse(path)
    found = None if "#" in location.options else location.kind()
    if found is None:
        return _packed_image(location)
    candidate = Candidate(location, found == "folder", labelled, workers)
    for kind in _kinds():
        source: Source | None = kind.try_open(candidate)
        if source is not None:
            source.select(Selection(settings, labelled, group_twins))
            return source
    raise InputError(f"{location} is no folder, image, manifest or table of word grids.")


def _packed_image(location: Location) -> Source:
    """A path that leads to no file may be `PACK#ID`."""
    reader = PackReferences(Location.parse, any_name=True).reader(str(location))
    if isinstance(reader, Member):
        return ImageSource(reader.location, [Item(reader.name, reader=reader)])
    raise InputError(
        f"{location} does not exist." + (" After the # comes an id, as `predict` lists them." if reader else "")
    )


def _kinds() -> list[ModuleType]:
    modules = [import_module(f"{kinds.__name__}.{module.name}") for module in pkgutil.iter_modules(kinds.__path__)]
    return sorted(modules, key=lambda module: (getattr(module, "FALLBACK", False), module.__name__))
