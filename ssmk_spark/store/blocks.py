"""Gram blocks: one file for each pair of shards, and matrices put together from them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array
from ssmk_spark.files.location import Location, PathLike, prefetch_map
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.sealed import arrow_of, numpy_of, parse, read_sealed, write_sealed
from ssmk_spark.store.shards import Collection, Shard


@dataclass(frozen=True)
class Blocks:
    """The blocks of one kernel. They lie in `home`, apart from those in `elsewhere`, by key."""

    home: Location
    kernel_key: str
    elsewhere: Mapping[str, Location]

    def key(self, one: Shard, other: Shard) -> str:
        return "-".join([self.kernel_key, *sorted(shard.key[-20:] for shard in (one, other))])

    def location(self, one: Shard, other: Shard) -> Location:
        key = self.key(one, other)
        return self.elsewhere.get(key, self.home) / f"{key}.parquet"

    def write(self, rows: Shard, columns: Shard, values: Array) -> None:
        """The file's rows belong to the shard whose key ends lower."""
        if rows.key[-20:] > columns.key[-20:]:
            values = values.T
        table = pa.Table.from_arrays(
            [arrow_of(values)], schema=pa.schema([pa.field("value", pa.from_numpy_dtype(values.dtype), False)])
        )
        write_sealed(self.location(rows, columns), table, {"shape": values.shape}, column_encoding="BYTE_STREAM_SPLIT")

    def read(self, rows: Shard, columns: Shard) -> Array:
        table, facts = parse(read_sealed(self.location(rows, columns)))
        values = numpy_of(table["value"]).reshape(facts["shape"])
        return values.T if rows.key[-20:] > columns.key[-20:] else values

    def strips(self, rows: Collection, columns: Collection) -> Iterator[tuple[Array, Array]]:
        """For each shard of the rows, its items' indices and their rows of the matrix."""
        column_members = columns.members()
        place = np.argsort(np.concatenate(column_members))
        remote = any(folder.root for folder in (self.home, *self.elsewhere.values()))
        pairs = ((row, column) for row in rows.shards for column in columns.shards)
        blocks = prefetch_map(lambda pair: self.read(*pair), pairs, remote)
        for members in rows.members():
            parts = [next(blocks)[rows.slot[members]].take(columns.slot[others], axis=1) for others in column_members]
            yield members, np.hstack(parts).take(place, axis=1)

    def matrix(self, rows: Collection, columns: Collection, dtype: np.dtype | type) -> Array:
        matrix = np.empty((len(rows), len(columns)), dtype)
        if matrix.size:
            for members, strip in self.strips(rows, columns):
                matrix[members] = strip
        return matrix


@dataclass(frozen=True)
class Gram:
    """matrix[i, j] is the kernel of row_ids[i] and column_ids[j]."""

    matrix: Array
    row_ids: list[str]
    column_ids: list[str]


Selection = Iterable[str] | Iterable[int] | slice | None


def _memory_bytes() -> int:
    """The machine's memory, or the container's limit."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = Path("/sys/fs/cgroup/memory.max")
    return min(total, int(text)) if limit.exists() and (text := limit.read_text().strip()).isdigit() else total


def _selected(collection: Collection, selection: Selection, axis: str) -> Collection:
    if selection is None:
        return collection
    if isinstance(selection, slice):
        return collection.take(range(len(collection))[selection])
    positions = {item.id: index for index, item in enumerate(collection.items)}
    chosen: Sequence[str | int] = [selection] if isinstance(selection, str) else list(selection)
    for wanted in chosen:
        known = wanted in positions if isinstance(wanted, str) else -len(collection) <= wanted < len(collection)
        if not known or isinstance(wanted, bool | np.bool_):
            raise InputError(f"The matrix has no {axis} {wanted!r}. Give ids, positions or a slice.")
    return collection.take([positions[wanted] if isinstance(wanted, str) else wanted for wanted in chosen])


def load_gram(path: PathLike, rows: Selection = None, columns: Selection = None, max_bytes: int | None = None) -> Gram:
    """The output of `ssmk gram`, sorted by id; or the rows and columns chosen by id, position or slice.

    A matrix above `max_bytes`, by default 80% of the machine's memory, is refused before it is read.
    """
    folder = Folder(Location.parse(path))
    manifest = folder.manifest("gram")
    own = _selected(Collection.load(folder, manifest["rows"]), rows, "row")
    other = _selected(Collection.load(folder, manifest["columns"]), columns, "column")
    dtype = np.dtype(manifest["dtype"])
    size, limit = (
        len(own) * len(other) * dtype.itemsize,
        int(0.8 * _memory_bytes()) if max_bytes is None else max_bytes,
    )
    if size > limit:
        raise InputError(
            f"A {len(own):,} x {len(other):,} matrix needs {size / 1e6:,.1f} MB, more than the {limit / 1e6:,.1f} MB "
            "allowed. Load a part of it with rows= and columns=."
        )
    matrix = Blocks(folder.store / "blocks", manifest["kernel"], {}).matrix(own, other, dtype)
    return Gram(matrix, [item.id for item in own.items], [item.id for item in other.items])
