"""Gram blocks: one file for each pair of shards, and matrices put together from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ssmk_spark.core.words import Array
from ssmk_spark.files.arrow import arrow_of, numpy_of
from ssmk_spark.files.location import Location
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.layout import Kind, Store
from ssmk_spark.store.sealed import parse, read_sealed, seal
from ssmk_spark.store.shards import Shard


class BlockCache:
    """Keeps the blocks that are read first, up to a number of bytes, for a driver that reads them many times."""

    def __init__(self, room_bytes: int = 0) -> None:
        self._room_bytes = room_bytes
        self._kept: dict[Location, Array] = {}

    def read(self, location: Location) -> Array:
        if location in self._kept:
            return self._kept[location]
        table, facts = parse(read_sealed(location))
        values = numpy_of(table["value"]).reshape(facts["shape"])
        if values.nbytes <= self._room_bytes:
            self._room_bytes -= values.nbytes
            self._kept[location] = values
        return values


@dataclass(frozen=True)
class Blocks:
    """The blocks of one kernel. They lie in `home`, apart from those in `elsewhere`, by key.

    A file's rows belong to the shard whose own key is lower.
    """

    home: Store
    kernel_key: str
    elsewhere: Mapping[str, Store] = field(default_factory=dict)
    cache: BlockCache = field(default_factory=BlockCache)

    def key(self, one: Shard, other: Shard) -> str:
        return "-".join([self.kernel_key, *sorted([one.own_key, other.own_key])])

    def location(self, one: Shard, other: Shard) -> Location:
        key = self.key(one, other)
        return self.elsewhere.get(key, self.home).path(Kind.BLOCKS, key)

    def for_task(self, rows: Collection, columns: Collection) -> "Blocks":
        """A small copy with which a task reads the blocks of these rows and columns."""
        keys = {self.key(row, column) for row in rows.shards for column in columns.shards}
        homes = {key: Store(self.elsewhere[key].location.parent) for key in keys & self.elsewhere.keys()}
        return Blocks(Store(self.home.location.parent), self.kernel_key, homes)

    def write(self, rows: Shard, columns: Shard, values: Array) -> None:
        if rows.own_key > columns.own_key:
            values = values.T
        schema = pa.schema([pa.field("value", pa.from_numpy_dtype(values.dtype), nullable=False)])
        table = pa.Table.from_arrays([arrow_of(values)], schema=schema)
        location = self.location(rows, columns)
        # Blocks are many, and only missing ones are written. A part of one would not pass its seal.
        location.write(
            seal(location.name, table, {"shape": values.shape}, column_encoding="BYTE_STREAM_SPLIT"), atomic=False
        )

    def read(self, rows: Shard, columns: Shard) -> Array:
        values = self.cache.read(self.location(rows, columns))
        return values.T if rows.own_key > columns.own_key else values

    def diagonal(self, images: Collection) -> Array:
        """K(A, A) of each image."""
        diagonal = np.empty(len(images))
        for shard, members in zip(images.shards, images.members(), strict=True):
            diagonal[members] = self.read(shard, shard).diagonal()[images.slot[members]]
        return diagonal

    def strips(self, rows: Collection, columns: Collection) -> Iterator[tuple[Array, Array]]:
        """For each shard of the rows, its items' indices and their rows of the matrix."""
        column_members = columns.members()
        column_order = np.argsort(np.concatenate(column_members))
        remote = any(store.location.remote for store in (self.home, *self.elsewhere.values()))
        pairs = ((row, column) for row in rows.shards for column in columns.shards)
        blocks = prefetch_map(lambda pair: self.read(*pair), pairs, remote)
        for members in rows.members():
            parts = [next(blocks)[rows.slot[members]].take(columns.slot[others], axis=1) for others in column_members]
            yield members, np.hstack(parts).take(column_order, axis=1)

    def matrix(self, rows: Collection, columns: Collection, dtype: np.dtype | type) -> Array:
        matrix = np.empty((len(rows), len(columns)), dtype)
        if matrix.size:
            for members, strip in self.strips(rows, columns):
                matrix[members] = strip
        return matrix
