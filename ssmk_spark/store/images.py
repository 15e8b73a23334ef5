"""Listing the images of a folder, a manifest or one file."""

import posixpath
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array
from ssmk_spark.files import tables
from ssmk_spark.files.location import Entry, Location
from ssmk_spark.store.folder import OWNED

IMAGE_SUFFIXES = frozenset(
    [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "gif",
        "bmp",
        "tif",
        "tiff",
        "webp",
        "avif",
        "jp2",
        "j2k",
        "jpx",
        "pbm",
        "pgm",
        "ppm",
        "pnm",
        "heic",
        "heif",
        "jxl",
    ]
)
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
}
_MANIFEST_COLUMNS = ("path", "label", "split", "group")


@dataclass(frozen=True, slots=True)
class Item:
    """An input image or word grid.

    expected: the user named it as an image, so it is an error if it is none
    entry:    its size and time, if the listing gave them
    digest:   the hash of its content, once that is known
    """

    id: str
    label: str | None = None
    split: str | None = None
    group: str | None = None
    source: Location | Array | None = field(default=None, compare=False)
    expected: bool = True
    entry: Entry | None = None
    digest: str = ""


def hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def named_as_image(name: str) -> bool:
    return posixpath.splitext(name)[1][1:].lower() in IMAGE_SUFFIXES


def parquet_parts(folder: Location, entries: Iterable[Entry]) -> list[Location]:
    """The data files of a folder that Spark or pandas wrote."""
    names = (entry.name for entry in entries if entry.name.lower().endswith(".parquet"))
    return [folder / name for name in names if not any(part[0] == "_" for part in name.split("/"))]


def _without_results(entries: list[Entry]) -> list[Entry]:
    """An output folder may lie among the images, and its files are no input."""
    marks = [entry.name.partition(f"{OWNED}/") for entry in entries]
    ours = tuple(f"{folder}{name}/" for folder, found, name in marks if found)
    return [entry for entry in entries if not f"{entry.name}/".startswith(ours)]


def folder_items(folder: Location, entries: list[Entry]) -> list[Item]:
    """The first folder on a file's way is its class, or the second where the first names a split."""
    entries = _without_results(entries)
    ways = [tables.printable(entry.name).split("/") for entry in entries]
    pictures = [way for way in ways if len(way) > 1 and named_as_image(way[-1])]
    by_split = any(len(way) > 2 for way in pictures) and all(way[0].casefold() in SPLITS for way in pictures)
    return [
        Item(
            id="/".join(way),
            label=unicodedata.normalize("NFC", way[by_split]) if len(way) > 1 + by_split else None,
            split=SPLITS.get(way[0].casefold()) if by_split else None,
            source=folder / entry.name,
            expected=named_as_image(entry.name),
            entry=entry,
        )
        for way, entry in zip(ways, entries, strict=True)
    ]


def manifest_items(manifest: Location, parts: list[Location] | None = None) -> list[Item]:
    """The rows of a CSV manifest, or of a Parquet one in these parts."""
    rows = (
        tables.read_parquet_rows(parts, _MANIFEST_COLUMNS)
        if parts
        else tables.read_csv_rows(manifest, _MANIFEST_COLUMNS)
    )
    items: dict[str, Item] = {}
    folder = manifest.parent
    for number, row in rows:
        if not any(row.values()):
            continue
        where, path = f"Row {number} of {manifest}", row["path"]
        if not path:
            raise InputError(f"{where} has no path. Fill it in, or remove the row.")
        source = folder.resolve(path if "/" in path else path.replace("\\", "/"))
        item = replace(item_of_row(path, row, where), source=source)
        if replace(earlier := items.setdefault(str(source), item), id=path) != item:
            raise InputError(f"{where} lists {earlier.id} again, with another label, split or group. Keep one row.")
    check_labels(items.values(), manifest)
    return sorted(items.values(), key=lambda item: item.id)


def item_of_row(identifier: str, row: dict[str, str], where: str) -> Item:
    """An item from the label, split and group cells of a row."""
    split = row.get("split", "").strip()
    if split and split.casefold() not in SPLITS:
        raise InputError(f"{where} has the split {split!r}. Use train, validation or test.")
    label = unicodedata.normalize("NFC", row.get("label", ""))
    return Item(identifier, label or None, SPLITS.get(split.casefold()), row.get("group") or None)


def check_labels(items: Iterable[Item], where: Location) -> None:
    """Typed labels that differ only in case may be one class or two; single letters are taken as two."""
    spellings: dict[str, str] = {}
    for label in sorted({item.label for item in items if item.label and len(item.label) > 1}):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(
                f"{where} has the labels {other!r} and {label!r}, which differ only in case. "
                "Spell them alike if they are one class, or rename one."
            )
