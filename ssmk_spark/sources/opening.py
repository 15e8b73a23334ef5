"""Finding out what an input is, by asking each kind in `kinds/`."""

import pkgutil
from importlib import import_module
from types import ModuleType

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import InputSettings
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.sources import kinds
from ssmk_spark.sources.base import Source
from ssmk_spark.sources.candidate import Candidate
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
    found = location.kind()
    if found is None:
        raise InputError(f"{location} does not exist.")
    candidate = Candidate(location, found == "folder", labelled, workers)
    for kind in _kinds():
        source: Source | None = kind.try_open(candidate)
        if source is not None:
            source.select(Selection(settings, labelled, group_twins))
            return source
    raise InputError(f"{location} is no folder, image, manifest or table of word grids.")


def _kinds() -> list[ModuleType]:
    modules = [import_module(f"{kinds.__name__}.{module.name}") for module in pkgutil.iter_modules(kinds.__path__)]
    return sorted(modules, key=lambda module: (getattr(module, "FALLBACK", False), module.__name__))
