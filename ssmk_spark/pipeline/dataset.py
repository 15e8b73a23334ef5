"""A command's input after the survey, whether its words are stored or still to be made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.words import Array
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline import shards
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.survey import Survey, report_skipped, require_labels, survey
from ssmk_spark.pipeline.vocabulary import learn_vocabulary
from ssmk_spark.store.inputs import ForeignGrids, ImageInput, Input, StoredGrids, known_grams
from ssmk_spark.store.presets import resolve
from ssmk_spark.store.shards import Collection
from ssmk_spark.store.vocabularies import FittedVocabulary, find_vocabulary


@dataclass(frozen=True)
class Dataset:
    """`grids`, if stored, has the items of `found` in the same order. `learned` is a given vocabulary."""

    found: Survey
    learned: FittedVocabulary | None = None
    grids: Collection | None = None

    def words(self, run: Run, teachers: Array, *parts: Array) -> tuple[FittedVocabulary | None, list[Collection]]:
        """The grids of each part, under the given vocabulary or one learned from the teachers."""
        if self.grids is not None:
            return self.learned, [self.grids.take(part) for part in parts]
        items = self.found.items
        learned = self.learned or learn_vocabulary(run, [items[index] for index in teachers])
        return learned, shards.describe(run, learned, *([items[index] for index in part] for part in parts))


def settings_for(
    source: Input, vocabulary: str | None, preset: str | None, changes: Mapping[str, Any]
) -> tuple[Settings, FittedVocabulary | None]:
    """The run's settings, and the vocabulary if one is given or comes with the grids."""
    learned, made_with = find_vocabulary(vocabulary) if vocabulary else (None, None)
    if isinstance(source, StoredGrids):
        if learned and learned.key != source.collection.words_key:
            raise InputError(f"The grids in {source.location} were made with another vocabulary than {vocabulary}.")
        learned, made_with = source.learned, source.settings
    if isinstance(source, ForeignGrids) and not (preset or made_with):
        preset = "ssmk-paper"
    settings = resolve(preset, changes, made_with)
    if learned and learned.vocabulary.recipe.scattered and settings.kernel.name == "ssmk" and settings.kernel.neighbors:
        raise InputError(
            "These words belong to scattered points, which have no neighbours. Choose a histogram "
            "kernel, or start from the images with kernel.name=ssmk."
        )
    return settings, learned


def grids_of(run: Run, source: StoredGrids | ForeignGrids) -> Collection:
    if isinstance(source, ForeignGrids):
        return shards.import_grids(run, source)
    run.runner.expect(source.location)
    return source.collection


def check_same_words(one: str, other: str, names: tuple[Location | str, Location | str]) -> None:
    if one != other:
        raise InputError(
            f"{names[0]} and {names[1]} do not share a vocabulary, so their words cannot be compared. "
            "Make both with the same one: `ssmk grids IMAGES --vocabulary FROM`."
        )


def surveyed(run: Run, source: Input, learned: FittedVocabulary | None) -> Dataset:
    if isinstance(source, ImageInput):
        # Tasks read the images and not the manifest, so it is one of those that they must see.
        files = (item.source for item in source.items[:20] if isinstance(item.source, Location))
        run.runner.expect(next((file for file in files if file.kind()), source.location))
        return Dataset(survey(run, source.items), learned)
    grids = grids_of(run, source)
    if learned:
        check_same_words(grids.words_key, learned.key, (source.location, "the given model or vocabulary"))
    run.block_sources.extend([source.location, *known_grams(source)] if isinstance(source, StoredGrids) else [])
    return Dataset(Survey(list(grids.items)), learned, grids)


def labelled(run: Run, source: Input, learned: FittedVocabulary | None) -> Dataset:
    """The input's images that are readable and have a label; the others are reported."""
    dataset = surveyed(run, source, learned)
    found = require_labels(dataset.found, source.location)
    report_skipped(run, found, source.location)
    grids = dataset.grids and dataset.grids.take(np.flatnonzero([bool(item.label) for item in dataset.found.items]))
    return Dataset(found, learned, grids)
