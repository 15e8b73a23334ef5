"""Word grids as plain Parquet: the files that we publish, and anyone else's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array, ImageWords, WordGrid, checked_words
from ssmk_spark.files import tables
from ssmk_spark.files.location import Location
from ssmk_spark.store.images import Item, check_labels, item_of_row
from ssmk_spark.store.sealed import arrow_of, key_of, write_sealed
from ssmk_spark.store.shards import Collection, grid_digest

PART = re.compile(r"part-[0-9a-f]{20}\.parquet")
_REQUIRED = ("id", "height", "width", "words")
_DESCRIPTIVE = ("label", "split", "group")
_LISTS = {"words": pa.int32(), "centres": pa.bool_(), "turns": pa.int8(), "y": pa.float32(), "x": pa.float32()}


@dataclass(frozen=True)
class Grids:
    """Word grids sorted by id. A grid is (height, width), or (points,) if its points are scattered."""

    ids: list[str]
    labels: list[str | None]
    grids: list[Array]


def part_name(part: Collection) -> str:
    rows = [(item.id, item.label, item.split, item.group, item.digest) for item in part.items]
    return f"part-{key_of([shard.key for shard in part.shards], rows)}.parquet"


def grid_cells(grid: WordGrid) -> dict[str, Any]:
    """A grid's columns, as numpy scalars and flat arrays."""
    # Scattered points get a height and width of 0, which no reader can take for a grid of their words.
    height, width = np.array(grid.words.shape if grid.places is None else (0, 0), np.int32)
    y, x = (None, None) if grid.places is None else grid.places.T
    lists = {"words": grid.words.astype(np.int32), "centres": grid.centres, "turns": grid.turns, "y": y, "x": x}
    return {"height": height, "width": width} | {
        name: values.ravel() for name, values in lists.items() if values is not None
    }


def write_part(location: Location, part: Collection) -> None:
    """A row for each item and channel."""
    rows = [
        (item, channel, grid_cells(grid))
        for item, image in zip(part.items, part.read(), strict=True)
        for channel, grid in enumerate(image)
    ]
    columns = {
        name: pa.array([getattr(item, name) for item, _, _ in rows], pa.string()) for name in ("id", *_DESCRIPTIVE)
    }
    columns["vocabulary"] = pa.array([part.words_key] * len(rows))
    columns["channel"] = arrow_of(np.array([channel for _, channel, _ in rows], np.int32))
    for name in ("height", "width"):
        columns[name] = arrow_of(np.array([cells[name] for _, _, cells in rows]))
    for name, dtype in _LISTS.items():
        if name in rows[0][2]:
            lists = [cells[name] for _, _, cells in rows if name in cells]
            lengths = np.array([len(cells.get(name, ())) for _, _, cells in rows])
            absent = arrow_of(np.array([name not in cells for _, _, cells in rows])).cast(pa.bool_())
            offsets = arrow_of(np.cumsum([0, *lengths], dtype=np.int32))
            columns[name] = pa.ListArray.from_arrays(offsets, arrow_of(np.concatenate(lists)).cast(dtype), mask=absent)
    write_sealed(location, pa.table(columns), use_dictionary=True)


def count_rows(files: Sequence[Location]) -> int:
    return sum(tables.parquet_file(file).metadata.num_rows for file in files)


def holds_grids(file: Location) -> bool:
    return "words" in tables.column_names(tables.parquet_file(file).schema_arrow.names, ["words"], file)


def read_foreign(files: Sequence[Location], root: Location) -> Iterator[tuple[Item, ImageWords]]:
    """Each image of anyone's Parquet files, checked. Holds only the images whose channels are not all read."""
    channels = _channels(files, root)
    waiting: dict[str, dict[int, WordGrid]] = {}
    items: dict[str, Item] = {}
    for file in files:
        for item, channel, grid in _rows(file, root):
            found = waiting.setdefault(item.id, {})
            if item.id in items or channel in found:
                raise InputError(f"The id {item.id!r} appears twice in {root}. Ids must be unique.")
            found[channel] = grid
            if len(found) == channels:
                image = tuple(grid for _, grid in sorted(waiting.pop(item.id).items()))
                items[item.id] = replace(item, digest=grid_digest(image))
                yield items[item.id], image
    if waiting:
        raise InputError(f"{next(iter(waiting))!r} in {root} does not have all {channels} channels.")
    check_labels(items.values(), root)


def _distinct(files: Sequence[Location], column: str, absent: Any) -> set[Any]:
    values: set[Any] = set()
    for location in files:
        file = tables.parquet_file(location)
        names = file.schema_arrow.names
        place = tables.column_names(names, [column], location).get(column)
        values.update([absent] if place is None else file.read([names[place]])[0].to_pylist())
    return values


def _channels(files: Sequence[Location], root: Location) -> int:
    numbers = _distinct(files, "channel", 0)
    if not all(isinstance(number, int) and number >= 0 for number in numbers):
        raise InputError(f"The channel column of {root} must hold integers from 0.")
    return max(1, len(numbers))


def foreign_words_key(files: Sequence[Location], root: Location) -> str:
    """Our own rows name their vocabulary, also after Spark or pandas has filtered them."""
    name, *others = _distinct(files, "vocabulary", None) or [None]
    if others:
        raise InputError(f"{root} mixes grids from {len(others) + 1} vocabularies, whose words cannot be compared.")
    return (
        str(name)
        if re.fullmatch("[0-9a-f]{20}", str(name))
        else key_of("words from elsewhere", str(name), _channels(files, root))
    )


def _rows(location: Location, root: Location) -> Iterator[tuple[Item, int, WordGrid]]:
    file = tables.parquet_file(location)
    names = file.schema_arrow.names
    places = tables.column_names(names, (*_REQUIRED, *_DESCRIPTIVE, "channel", *_LISTS), location)
    # Spark's partitionBy keeps a column's value in the folder's name.
    folders = (part.partition("=") for part in location.parent.path[len(root.path) :].split("/"))
    inherited = {
        name.casefold(): unquote(value) for name, _, value in folders if value and value != "__HIVE_DEFAULT_PARTITION__"
    }
    if missing := [name for name in _REQUIRED if name not in places]:
        raise InputError(f"{location} lacks the column {missing[0]!r}. Word grids need {', '.join(_REQUIRED)}.")
    if not hasattr(kind := file.schema_arrow.types[places["words"]], "value_type") or not (
        pa.types.is_integer(kind.value_type) or pa.types.is_null(kind.value_type)
    ):
        raise InputError(f"The words of {location} are {kind}, but must be a list of integers, row by row.")
    for batch in file.iter_batches(256, columns=[names[place] for place in places.values()]):
        columns = {name: batch[names[place]] for name, place in places.items()}
        for index in range(batch.num_rows):
            cells = {name: column[index] for name, column in columns.items()}
            identifier = tables.cell_text(cells["id"].as_py())
            if not identifier:
                raise InputError(f"A row of {location} has no id.")
            where = f"The grid {identifier!r} in {location}"
            text = {name: tables.cell_text(cells[name].as_py()) for name in _DESCRIPTIVE if name in cells}
            channel = cells["channel"].as_py() if "channel" in cells else 0
            yield item_of_row(identifier, inherited | text, where), channel, _grid(cells, where)


def _grid(cells: dict[str, Any], where: str) -> WordGrid:
    lists = {name: cell.values for name, cell in cells.items() if isinstance(cell, pa.ListScalar) and cell.is_valid}
    if "words" not in lists or lists["words"].null_count:
        raise InputError(f"{where} has missing words.")
    arrays = {name: values.to_numpy(zero_copy_only=False) for name, values in lists.items()}
    count, height, width = len(arrays["words"]), cells["height"].as_py(), cells["width"].as_py()
    if any(len(array) != count for array in arrays.values()):
        raise InputError(f"{where} has lists of different lengths.")
    if height == width == 0 and {"y", "x"} <= arrays.keys():
        places = np.clip(np.stack([arrays["y"], arrays["x"]], axis=1), 0, 1).astype(np.float32)
        return WordGrid(checked_words(arrays["words"][None], where)[0], places=places)
    if not all(isinstance(side, int) and side >= 0 for side in (height, width)) or height * width != count:
        raise InputError(f"{where} has {count} words, but a height of {height!r} and a width of {width!r}.")
    centres, turns = (arrays[name].reshape(height, width) if name in arrays else None for name in ("centres", "turns"))
    return WordGrid(
        checked_words(arrays["words"].reshape(height, width), where),
        None if centres is None else centres.astype(bool),
        None if turns is None else (turns % 8).astype(np.uint8),
    )
