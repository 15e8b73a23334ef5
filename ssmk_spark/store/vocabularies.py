"""Stored vocabularies, with the settings and the images that they were learned from."""

from dataclasses import dataclass
from functools import cached_property

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.words import Array
from ssmk_spark.features.describe import Recipe
from ssmk_spark.features.vocabulary import Projection, Vocabulary
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.sealed import arrays_key, intact, key_of, read_arrays, write_arrays


@dataclass(frozen=True)
class FittedVocabulary:
    """A vocabulary, and the digests of the images that it was learned from."""

    vocabulary: Vocabulary
    seen: frozenset[str]

    def _arrays(self) -> dict[str, Array]:
        arrays = {f"centres.{channel}": centres for channel, centres in enumerate(self.vocabulary.centres)}
        for channel, projection in enumerate(self.vocabulary.projections):
            if projection:
                arrays |= {f"basis.{channel}": projection.basis, f"offset.{channel}": projection.offset}
        return arrays

    @cached_property
    def key(self) -> str:
        """The same for two vocabularies exactly when they give every image the same words."""
        return key_of(self.vocabulary.recipe.model_dump(mode="json", exclude_defaults=True), arrays_key(self._arrays()))

    def write(self, location: Location) -> None:
        write_arrays(
            location,
            self._arrays(),
            {"recipe": self.vocabulary.recipe.model_dump(mode="json"), "seen": sorted(self.seen)},
        )

    @classmethod
    def read(cls, location: Location) -> "FittedVocabulary":
        arrays, facts = read_arrays(location)
        recipe = Recipe.model_validate(facts["recipe"])
        channels = range(recipe.channels)
        projections = [
            Projection(arrays[f"basis.{c}"], arrays[f"offset.{c}"], recipe.descriptor.whiten > 0)
            if f"basis.{c}" in arrays
            else None
            for c in channels
        ]
        return cls(
            Vocabulary(recipe, projections, [arrays[f"centres.{c}"] for c in channels]), frozenset(facts["seen"])
        )

    def save(self, folder: Folder) -> str:
        """Store it for a result, and return the name for the result's manifest."""
        name = key_of(self.key, sorted(self.seen))
        if not intact(location := folder.file("vocabularies", name)):
            self.write(location)
        return name


def load_learned(folder: Folder, name: str | None) -> FittedVocabulary | None:
    return None if name is None else FittedVocabulary.read(folder.store / "vocabularies" / f"{name}.parquet")


def find_vocabulary(path: PathLike) -> tuple[FittedVocabulary, Settings]:
    """The vocabulary of stored grids or of a model, and the settings that go with it."""
    folder = Folder(Location.parse(path))
    manifest = folder.manifest("train" if folder.has("train") and not folder.has("grids") else "grids")
    learned = load_learned(folder, manifest["vocabulary"])
    if learned is None:
        raise InputError(f"{folder.location} was made from someone else's word grids, so it has no vocabulary.")
    return learned, Settings.model_validate(manifest["settings"])
