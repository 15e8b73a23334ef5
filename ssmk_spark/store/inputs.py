"""What a command's input turns out to be: images, our grids, or someone else's."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.core.settings import Settings
from ssmk_spark.features.decode import starts_like_image
from ssmk_spark.files import tables
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.store import grids, images
from ssmk_spark.store.folder import MANIFESTS, OWNED, Folder, read_json, write_json
from ssmk_spark.store.grids import Grids
from ssmk_spark.store.images import Item
from ssmk_spark.store.shards import Collection
from ssmk_spark.store.vocabularies import FittedVocabulary, load_learned

_GRAMS = "store/grams.json"


@dataclass(frozen=True)
class ImageInput:
    location: Location
    items: list[Item]


@dataclass(frozen=True)
class StoredGrids:
    location: Location
    collection: Collection
    learned: FittedVocabulary | None
    settings: Settings


@dataclass(frozen=True)
class ForeignGrids:
    location: Location
    files: list[Location]


Input = ImageInput | StoredGrids | ForeignGrids


def open_input(path: PathLike | Location, prefer_images: bool = False) -> Input:
    """A folder can hold both images and the grids made from them; `prefer_images` decides."""
    location = Location.parse(path)
    kind = location.kind()
    if kind is None:
        raise InputError(f"{location} does not exist.")
    if kind == "file":
        return _open_file(location)
    # The published Parquet files stand for the folder that they lie in.
    folder = Folder(location.parent if location.name == "grids" and Folder(location.parent).has("grids") else location)
    if not prefer_images and (folder.location / OWNED / MANIFESTS["grids"]).kind():
        manifest = folder.manifest("grids")
        collection = Collection.load(folder, manifest["collection"])
        return StoredGrids(
            folder.location,
            collection,
            load_learned(folder, manifest["vocabulary"]),
            Settings.model_validate(manifest["settings"]),
        )
    try:
        entries = location.files(images.hidden)
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be listed: permission denied.") from None
    items = images.folder_items(location, entries)
    if not any(item.expected for item in items) and (
        parts := images.parquet_parts(location, (i.entry for i in items if i.entry))
    ):
        return _open_parquet(location, parts)
    return ImageInput(location, items)


def open_grids(path: PathLike) -> StoredGrids | ForeignGrids:
    found = open_input(path)
    if isinstance(found, ImageInput):
        raise InputError(f"{found.location} holds no word grids. Make them with `ssmk grids`.")
    return found


def _open_file(location: Location) -> Input:
    head = location.read(16)
    if head.startswith(b"PAR1"):
        return _open_parquet(location, [location])
    if head.startswith(b"PK\3\4"):
        raise InputError(f"{location} is a zip archive or a workbook. Unpack it, or save it as CSV.")
    is_text = location.name.lower().endswith((".csv", ".tsv", ".txt"))
    if not is_text and (images.named_as_image(location.name) or starts_like_image(head)):
        return ImageInput(location, [Item(tables.printable(location.name), source=location)])
    return ImageInput(location, images.manifest_items(location))


def _open_parquet(location: Location, parts: list[Location]) -> Input:
    if grids.holds_grids(parts[0]):
        return ForeignGrids(location, parts)
    if "path" not in (names := [name.strip().casefold() for name in tables.parquet_file(parts[0]).schema_arrow.names]):
        raise InputError(
            f"{location} has the columns {', '.join(names)}. "
            "A manifest needs path; word grids need id, height, width and words."
        )
    return ImageInput(location, images.manifest_items(location, parts))


def remember_gram(source: Input, out: Location) -> None:
    """Note beside our grids where their blocks are, so that training finds them. Read-only grids get no note."""
    if isinstance(source, StoredGrids) and out not in (earlier := known_grams(source)):
        with suppress(RunError):
            write_json(source.location / _GRAMS, [str(place) for place in [out, *earlier][:8]])


def known_grams(source: Input) -> list[Location]:
    """Folders that may hold blocks of these grids."""
    if not isinstance(source, StoredGrids):
        return []
    return [Location.parse(place) for place in read_json(source.location / _GRAMS, [])]


def items_of(sources: Any) -> list[Item]:
    """Items for a library caller's paths or pixel arrays, in their order."""
    if isinstance(sources, str | PurePath | bytes):
        raise InputError("Expected a list of paths or image arrays. Put a single image in a list.")
    if hasattr(sources, "columns"):  # iterating a DataFrame would give its column names
        sources = np.asarray(sources)
    if isinstance(sources, np.ndarray) and sources.ndim == 2:
        if sources.shape[1] != 1 or sources.dtype.kind not in "OU":
            raise InputError(
                f"Expected a list of images, not one array of shape {sources.shape}. Put a single image in a list."
            )
        sources = sources[:, 0]
    return [
        Item(tables.printable(str(source)), source=Location.parse(source))
        if isinstance(source, str | PurePath | Location)
        else Item(f"image {index}", source=np.asarray(source))
        for index, source in enumerate(sources)
    ]


def load_grids(path: PathLike, channel: int = 0) -> Grids:
    """One channel of the output of `ssmk grids`, or of anyone's Parquet word grids, sorted by id."""
    found = open_grids(path)
    if isinstance(found, StoredGrids):
        rows = [(found.collection.items[index], image) for index, image in found.collection.stream()]
    else:
        rows = list(grids.read_foreign(found.files, found.location))
    rows.sort(key=lambda row: row[0].id)
    if rows and not 0 <= channel < len(rows[0][1]):
        raise InputError(
            f"There is no channel {channel}: {found.location} has the channels 0 to {len(rows[0][1]) - 1}."
        )
    return Grids(
        [item.id for item, _ in rows],
        [item.label for item, _ in rows],
        [image[channel].words.astype(np.int32) for _, image in rows],
    )
