"""The output of `ssmk grids`, as the input of another command."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.core.settings import InputSettings
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.sources.base import GridSource, Item
from ssmk_spark.sources.opening import open_source
from ssmk_spark.store import published
from ssmk_spark.store.checked import Listing
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.layout import Store
from ssmk_spark.store.manifests import GridsManifest
from ssmk_spark.store.records import read_json, write_json
from ssmk_spark.store.sealed import intact

_KNOWN_GRAMS = 8


def grids_folder(location: Location) -> Folder | None:
    """The output folder that this location is, or whose published Parquet it is."""
    if "#" in location.options or location.kind() != "folder":  # the former is `URI?OPTIONS#ID`, a packed image
        return None
    if location.name == published.FOLDER and Folder(location.parent).has(GridsManifest):
        return Folder(location.parent) if _is_as_published(location) else None
    return Folder(location) if Folder(location).has_begun(GridsManifest) else None


def _is_as_published(parts: Location) -> bool:
    """Once someone has added, removed or rewritten a part, the Parquet is read as it stands."""
    folder = Folder(parts.parent)
    names = [entry.name for entry in parts.files(lambda name: name.startswith((".", "_")))]
    shards = Collection.load(folder.store, folder.manifest(GridsManifest).collection).shards
    if len(names) != len(shards) or not all(map(published.PART.fullmatch, names)):
        return False
    checked = Listing(parts).checked  # nothing is recorded, since this folder is only an input
    return all(prefetch_map(intact, (parts / name for name in names if name not in checked), parts.remote))


def holds_its_images(folder: Folder) -> bool:
    """Whether the grids were written into the very folder of images that they were made from."""
    manifest = folder.manifest(GridsManifest)
    if manifest.beside_images is not None:
        return manifest.beside_images
    items = Collection.load(folder.store, manifest.collection).items
    return any((folder.location / item.id.lstrip("/")).kind() == "file" for item in items[:20])


def known_grams(folder: Folder) -> list[Store]:
    """Stores that may hold blocks of these grids."""
    return [Store(Location.parse(place)) for place in read_json(folder.store.known_grams, [])]


def remember_gram(folder: Folder, out: Location) -> None:
    """Note beside our grids where their blocks are, so that training finds them. Read-only grids get no note."""
    earlier = read_json(folder.store.known_grams, [])
    if str(out) not in earlier:
        with suppress(RunError):
            write_json(folder.store.known_grams, [str(out), *earlier][:_KNOWN_GRAMS])


@dataclass(frozen=True)
class Grids:
    """Word grids sorted by id. A grid is (height, width), or (points,) if its points are scattered."""

    ids: list[str]
    labels: list[str | None]
    grids: list[Array]


def load_grids(path: PathLike, channel: int = 0) -> Grids:
    """One channel of the output of `ssmk grids`, or of anyone's Parquet word grids, sorted by id."""
    location = Location.parse(path)
    rows: list[tuple[Item, ImageWords]]
    if folder := grids_folder(location):
        collection = Collection.load(folder.store, folder.manifest(GridsManifest).collection)
        channels = tuple(range(collection.channels))
        rows = [(collection.items[index], image) for index, image in collection.stream()]
    elif isinstance(source := open_source(location, InputSettings(), labelled=False), GridSource):
        channels, rows = source.channels, [(row.item, row.words) for row in source.iter_images()]
    else:
        raise no_grids(location)
    # Rows that were filtered down to one channel need not name it again.
    place = 0 if channel == 0 and len(channels) == 1 else channels.index(channel) if channel in channels else None
    if place is None:
        raise InputError(f"There is no channel {channel}: {location} has the channels {', '.join(map(str, channels))}.")
    rows.sort(key=lambda row: row[0].id)
    return Grids(
        [item.id for item, _ in rows],
        [item.label for item, _ in rows],
        [image[place].words.astype(np.int32) for _, image in rows],
    )


def no_grids(location: Location) -> InputError:
    return InputError(f"{location} holds no word grids. Make them with `ssmk grids`.")
