"""The grids stage: every image gets a place in a shard, and only new images are described."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import ImageWords
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.survey import contents, naming
from ssmk_spark.store import grids
from ssmk_spark.store.images import Item
from ssmk_spark.store.inputs import ForeignGrids
from ssmk_spark.store.sealed import intact
from ssmk_spark.store.shards import Collection, Held, fullest_first, inspect_shard, shard_key, write_shard
from ssmk_spark.store.vocabularies import FittedVocabulary

SHARD_POINTS = 2_500_000
"""A shard closes early at this many points, so that two of them always fit a task."""

_SMALL_SHARDS = 8


def shard_size(run: Run, images: int) -> int:
    return run.settings.resources.shard_images or min(max(-(-images // 24), 64), 1024)


class _Packer:
    """Writes the images given to it into shards."""

    def __init__(self, home: Location, words_key: str, size: int) -> None:
        self._home, self._words_key, self._size = home, words_key, size
        self._open: dict[str, ImageWords] = {}
        self._points = 0
        self._written: list[Held] = []

    def add(self, digest: str, image: ImageWords) -> None:
        self._open[digest] = image
        self._points += max(grid.words.size for grid in image)
        if len(self._open) >= self._size or self._points >= SHARD_POINTS:
            self.finish()

    def finish(self) -> list[Held]:
        if digests := list(self._open):
            location = self._home / f"{shard_key(self._words_key, digests)}.parquet"
            self._written.append((write_shard(location, digests, list(self._open.values())), digests))
            self._open, self._points = {}, 0
        return self._written


def _packer(run: Run, words_key: str, size: int) -> _Packer:
    return _Packer(run.folder.store / "shards", words_key, size)


def _stored(run: Run, words_key: str) -> list[Held]:
    home = run.folder.store / "shards"
    files = [home / f"{key}.parquet" for key in run.folder.keys("shards") if key.startswith(words_key)]
    run.check("grids", inspect_shard, files)
    return [run.checked[file] for file in files if run.checked[file]]


def _covering(stored: Sequence[Held], wanted: set[str]) -> list[tuple[Held, int]]:
    """The shards to keep, and how many wanted images each serves."""
    left, kept = set(wanted), []
    for held in fullest_first(stored, wanted):
        if served := left.intersection(held[1]):
            kept.append((held, len(served)))
            left -= served
    return kept


def _merged(run: Run, words_key: str, kept: list[tuple[Held, int]], wanted: set[str]) -> list[Held]:
    """Merge shards that serve few images once there are several, or that are mostly masked rows.

    Their blocks are computed again, so a run merges at most half a shard's worth.
    """
    size = shard_size(run, len(wanted))
    small = [pair for pair in kept if pair[1] <= max(1, size // _SMALL_SHARDS)]
    if len(small) < _SMALL_SHARDS:
        small = [(held, served) for held, served in small if served * 2 < held[0].images]
    packer, merged, room = _packer(run, words_key, size), set(), size // 2
    for (shard, digests), served in sorted(small, key=lambda pair: pair[1]):
        if (room := room - served) >= 0:
            merged.add(shard.key)
            for digest, image in zip(digests, shard.read(), strict=True):
                if digest in wanted:
                    packer.add(digest, image)
    return [*packer.finish(), *(held for held, _ in kept if held[0].key not in merged)]


def _collection(run: Run, items: Sequence[Item], shards: Sequence[Held]) -> Collection:
    run.checked.update((held[0].location, held) for held in shards)
    collection = Collection.of(items, shards)
    for shard in collection.shards:
        run.folder.file("shards", shard.key)
    return collection


def described(vocabulary: Vocabulary, items: Sequence[Item]) -> Iterator[ImageWords]:
    for item, content in zip(items, contents(items), strict=True):
        with naming(item):
            image = vocabulary.words(content)
        yield image


def _describe(vocabulary: Vocabulary, home: Location, words_key: str, items: Sequence[Item]) -> list[Held]:
    packer = _Packer(home, words_key, len(items))
    for item, image in zip(items, described(vocabulary, items), strict=True):
        packer.add(item.digest, image)
    return packer.finish()


def describe(run: Run, learned: FittedVocabulary, *parts: Sequence[Item]) -> list[Collection]:
    """Word grids for each list of surveyed items. New images of different lists go to different shards."""
    wanted = {item.digest for part in parts for item in part}
    shards = _merged(run, learned.key, _covering(_stored(run, learned.key), wanted), wanted)
    placed = wanted.intersection(chain.from_iterable(digests for _, digests in shards))
    with run.task_stage("Describe images", "images", len(wanted), len(placed)) as stage:
        tasks: list[Sequence[Item]] = []
        for part in parts:
            new = sorted(
                {item.digest: item for item in part if item.digest not in placed}.values(), key=lambda item: item.digest
            )
            placed.update(item.digest for item in new)
            size = shard_size(run, len(wanted))
            tasks += [new[start : start + size] for start in range(0, len(new), size)]
        work = partial(_describe, learned.vocabulary, run.folder.store / "shards", learned.key)
        shards += chain.from_iterable(run.map(stage, work, sorted(tasks, key=len, reverse=True)))
    return [_collection(run, part, shards) for part in parts]


def import_grids(run: Run, foreign: ForeignGrids) -> Collection:
    """Copy anyone's Parquet grids into shards, a batch at a time."""
    total = grids.count_rows(foreign.files)
    words_key = grids.foreign_words_key(foreign.files, foreign.location)
    stored = _stored(run, words_key)
    placed = set(chain.from_iterable(digests for _, digests in stored))
    packer, items = _packer(run, words_key, shard_size(run, total)), []
    with run.stage("Read grids", "rows", total) as stage:
        for item, image in grids.read_foreign(foreign.files, foreign.location):
            items.append(item)
            stage.advance(len(image))
            if item.digest not in placed:
                placed.add(item.digest)
                packer.add(item.digest, image)
    if not items:
        raise InputError(f"There are no word grids in {foreign.location}.")
    wanted = {item.digest for item in items}
    shards = _merged(run, words_key, _covering(stored, wanted), wanted) + packer.finish()
    return _collection(run, sorted(items, key=lambda item: item.id), shards)


def repack(run: Run, collection: Collection) -> Collection:
    """The same items in shards of their own, so that blocks against them hold nothing else."""
    packer = _packer(run, collection.words_key, run.settings.resources.shard_images or 1024)
    for index, image in collection.stream():
        packer.add(collection.items[index].digest, image)
    return _collection(run, collection.items, packer.finish())


def _write_parts(parts: Iterable[tuple[Location, Collection]]) -> None:
    for location, part in parts:
        grids.write_part(location, part)


def publish(run: Run, collection: Collection) -> None:
    """Make `grids/` hold exactly this collection as plain Parquet, rewriting only the parts that changed."""
    home = run.folder.location / "grids"
    wanted = {grids.part_name(part): part for part in map(collection.take, collection.members())}
    present = {entry.name for entry in home.files() if grids.PART.fullmatch(entry.name)}
    run.check("Parquet", intact, (home / name for name in present & wanted.keys()))
    missing = [(home / name, part) for name, part in wanted.items() if not run.checked.get(home / name)]
    if not missing and present == wanted.keys() and (home / "_SUCCESS").kind():
        return
    (home / "_SUCCESS").delete()
    with run.task_stage("Write Parquet", "files", len(wanted), len(wanted) - len(missing)) as stage:
        run.map(stage, _write_parts, run.chunks(missing, 32, 4))
        for name in present - wanted.keys():
            (home / name).delete()
        (home / "_SUCCESS").write(b"")
