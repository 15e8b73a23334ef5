"""Immutable shards of word grids, and collections: named images that point into shards."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ssmk_spark.core.words import Array, ImageWords, WordGrid
from ssmk_spark.files.location import Location, prefetch_map
from ssmk_spark.files.tables import printable
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.images import Item
from ssmk_spark.store.sealed import arrow_of, intact, key_of, numpy_of, parse, read_sealed, write_sealed

_PARTS = {"words": "<u2", "centres": "?", "turns": "u1", "places": "<f4"}
_ITEM_COLUMNS = ("id", "label", "split", "group", "digest")


@dataclass(frozen=True)
class Shard:
    """`points` sums the images' largest channels. `data`, if set, is the file's content."""

    location: Location
    images: int
    points: int
    channels: int
    data: bytes | None = None

    @property
    def key(self) -> str:
        return self.location.name.removesuffix(".parquet")

    def read(self) -> list[ImageWords]:
        table, facts = parse(self.data or read_sealed(self.location))
        # One column of bytes holds every array in turn; the facts say how to cut it.
        content, at = numpy_of(table["bytes"]).view(np.uint8), 0
        images = []
        for channels in facts["grids"]:
            grids = []
            for shape, *parts in channels:
                arrays = {}
                for part in parts:
                    arrays[part] = np.ndarray((*shape, 2) if part == "places" else shape, _PARTS[part], content, at)
                    at += -(-arrays[part].nbytes // 4) * 4
                grids.append(WordGrid(**arrays))
            images.append(tuple(grids))
        return images

    def in_memory(self) -> "Shard":
        return replace(self, data=self.data or read_sealed(self.location))


Held = tuple[Shard, Sequence[str]]
"""A shard and its images' digests."""


def fullest_first(shards: Sequence[Held], wanted: set[str]) -> list[Held]:
    """By how many wanted images they hold, and then by how few others."""
    return sorted(shards, key=lambda held: (-len(wanted.intersection(held[1])), held[0].images, held[0].key))


def shard_key(words_key: str, digests: Sequence[str]) -> str:
    """Begins with the key of the recipe and vocabulary, so that shards which go together can be listed."""
    return f"{words_key}-{key_of(words_key, list(digests))}"


def write_shard(location: Location, digests: Sequence[str], images: Sequence[ImageWords]) -> Shard:
    pieces = []
    layouts: list[list[Any]] = []
    for image in images:
        layouts.append([])
        for grid in image:
            arrays = {part: array for part in _PARTS if (array := getattr(grid, part)) is not None}
            layouts[-1].append([grid.words.shape, *arrays])
            for part, array in arrays.items():
                pieces.append((data := array.astype(_PARTS[part]).tobytes()) + bytes(-len(data) % 4))
    points = sum(max(grid.words.size for grid in image) for image in images)
    table = pa.Table.from_arrays([arrow_of(np.frombuffer(b"".join(pieces) + bytes(4), np.int32))], ["bytes"])
    write_sealed(location, table, {"digests": list(digests), "points": points, "grids": layouts})
    return Shard(location, len(images), points, len(images[0]))


def inspect_shard(location: Location) -> Held:
    _, facts = parse(read_sealed(location), [])
    return Shard(location, len(facts["digests"]), facts["points"], len(facts["grids"][0])), facts["digests"]


def grid_digest(image: ImageWords) -> str:
    digest = hashlib.sha256()
    for grid in image:
        for part, dtype in _PARTS.items():
            if (array := getattr(grid, part)) is not None:
                digest.update(f"{part} {array.shape}".encode() + array.astype(dtype).tobytes())
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Collection:
    """Item i lies at `slot[i]` of `shards[shard[i]]`. A slot that no item names is a masked row."""

    items: Sequence[Item]
    shards: Sequence[Shard]
    shard: Array
    slot: Array

    @classmethod
    def of(cls, items: Sequence[Item], shards: Sequence[Held]) -> "Collection":
        """From shards and their digests; the fullest shard to hold an image serves it."""
        shards = fullest_first(shards, {item.digest for item in items})
        places = {
            digest: (index, slot)
            for index, (_, digests) in reversed(list(enumerate(shards)))
            for slot, digest in enumerate(digests)
        }
        shard, slot = np.array([places[item.digest] for item in items], np.int64).reshape(-1, 2).T
        return cls(items, [found for found, _ in shards], shard, slot).take(np.arange(len(items)))

    def __len__(self) -> int:
        return len(self.items)

    def take(self, indices: Array | Sequence[int]) -> "Collection":
        """These items, with only the shards that they need."""
        indices = np.asarray(indices, np.int64)
        needed, shard = np.unique(self.shard[indices], return_inverse=True)
        return Collection(
            [self.items[i] for i in indices.tolist()], [self.shards[i] for i in needed], shard, self.slot[indices]
        )

    def members(self) -> list[Array]:
        """The indices of each shard's items."""
        order = np.argsort(self.shard, kind="stable")
        return (
            np.split(order, np.searchsorted(self.shard[order], np.arange(1, len(self.shards)))) if self.shards else []
        )

    def stream(self) -> Iterator[tuple[int, ImageWords]]:
        """Each item's index and words, a shard at a time."""
        for shard, members in zip(self.shards, self.members(), strict=True):
            images = shard.read()
            yield from ((index, images[self.slot[index]]) for index in members.tolist())

    def read(self) -> list[ImageWords]:
        found = dict(self.stream())
        return [found[index] for index in range(len(self))]

    def in_memory(self) -> "Collection":
        return replace(self, shards=list(prefetch_map(Shard.in_memory, self.shards, self.remote)))

    def images_in(self, points: int) -> int:
        """How many average images have this many points."""
        return points * sum(shard.images for shard in self.shards) // max(1, sum(shard.points for shard in self.shards))

    @property
    def words_key(self) -> str:
        """Collections may be matched only if this is the same."""
        return self.shards[0].key.partition("-")[0]

    @property
    def remote(self) -> bool:
        return any(shard.location.root for shard in self.shards)

    def copied_to(self, folder: Folder) -> "Collection":
        """The same collection on shards in this folder."""

        def copy(shard: Shard) -> Shard:
            target = folder.file("shards", shard.key)
            if (target != shard.location or shard.data) and not intact(target):
                target.write(shard.data or read_sealed(shard.location))
            return replace(shard, location=target, data=None)

        return replace(self, shards=list(prefetch_map(copy, self.shards, self.remote or bool(folder.store.root))))

    def save(self, folder: Folder) -> str:
        """Store the list of items, not the shards, and return its key."""
        columns = {name: [getattr(item, name) for item in self.items] for name in _ITEM_COLUMNS}
        columns["source"] = [
            printable(str(item.source)) if isinstance(item.source, Location) else None for item in self.items
        ]
        shards = [[shard.key, shard.images, shard.points, shard.channels] for shard in self.shards]
        key = key_of(columns, shards, self.shard.tolist(), self.slot.tolist())
        table = pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})
        table = table.append_column("shard", arrow_of(self.shard)).append_column("slot", arrow_of(self.slot))
        write_sealed(folder.file("collections", key), table, {"shards": shards})
        return key

    @classmethod
    def load(cls, folder: Folder, key: str) -> "Collection":
        table, facts = parse(read_sealed(folder.store / "collections" / f"{key}.parquet"))
        items = [
            Item(identifier, label, split, group, Location.parse(source) if source else None, digest=digest)
            for identifier, label, split, group, digest, source in zip(
                *(table[name].to_pylist() for name in (*_ITEM_COLUMNS, "source")), strict=True
            )
        ]
        shards = [Shard(folder.store / "shards" / f"{name}.parquet", *sizes) for name, *sizes in facts["shards"]]
        return cls(items, shards, numpy_of(table["shard"]), numpy_of(table["slot"]))
