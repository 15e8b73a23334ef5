"""A trained model: its vocabulary, the training images' word grids, and the SVM on top."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.kernels.kernel import Band, Kernel
from ssmk_spark.learning.neighbours import top as best_columns
from ssmk_spark.learning.svm import SvmWeights
from ssmk_spark.pipeline.gram import bands_of, kernel_of
from ssmk_spark.pipeline.run import open_run
from ssmk_spark.pipeline.runner import LocalRunner
from ssmk_spark.pipeline.shards import described
from ssmk_spark.store.folder import MANIFESTS, Folder
from ssmk_spark.store.inputs import items_of
from ssmk_spark.store.sealed import arrays_key, key_of, read_arrays, write_arrays
from ssmk_spark.store.shards import Collection
from ssmk_spark.store.vocabularies import FittedVocabulary, load_learned

BATCH_IMAGES = 1024
_KEPT_STRINGS = 40_000_000  # at about 20 bytes each


class Targets:
    """Stored images to match others with, a band at a time. With `keep`, small sets stay prepared."""

    def __init__(self, collection: Collection, kernel: Kernel, settings: Settings, keep: bool) -> None:
        self.kernel, self._collection, self._settings = kernel, collection, settings
        layers = len(kernel.layout.layers(collection.shards[0].channels))
        small = sum(shard.points for shard in collection.shards) * layers * kernel.layout.pooled <= _KEPT_STRINGS
        self._kept = list(self._bands(keep=True)) if keep and small else None

    def _bands(self, keep: bool = False) -> Iterator[tuple[Array, Band]]:
        members = dict(zip((shard.key for shard in self._collection.shards), self._collection.members(), strict=True))
        for shards in bands_of(self._collection.shards, self._settings):
            indices = np.sort(np.concatenate([members[shard.key] for shard in shards]))
            yield indices, self.kernel.band(self._collection.take(indices).read(), keep)

    def blocks(self, images: Sequence[ImageWords]) -> Iterator[tuple[Array, Array]]:
        """Indices of some targets, ascending, and the images' kernel values with them."""
        for indices, band in self._kept or self._bands():
            parts = [self.kernel.block(self.kernel.band(images[part]), band) for part in self.kernel.slices(images)]
            yield indices, np.vstack(parts)

    def rows(self, images: Sequence[ImageWords]) -> Array:
        rows: Array = np.empty((len(images), len(self._collection)), self.kernel.dtype)
        for indices, values in self.blocks(images):
            rows[:, indices] = values
        return rows

    def nearest(self, images: Sequence[ImageWords], count: int) -> tuple[Array, Array]:
        """The indices and the kernel values of each image's best matches, both (images, count)."""
        indices: Array = np.empty((len(images), 0), np.int64)
        scores: Array = np.empty((len(images), 0), self.kernel.dtype)
        for columns, values in self.blocks(images):
            best = best_columns(values, count)
            indices, scores = (
                np.hstack([indices, columns[best]]),
                np.hstack([scores, np.take_along_axis(values, best, 1)]),
            )
            order = np.lexsort([indices, -scores])[:, :count]
            indices, scores = np.take_along_axis(indices, order, 1), np.take_along_axis(scores, order, 1)
        return indices, scores


@dataclass(frozen=True)
class Model:
    """`references` are the images that the SVM weighs: all training images, or the landmarks.

    `learned` is None for a model of someone else's word grids, which then takes only grids.
    """

    settings: Settings
    learned: FittedVocabulary | None
    classes: list[str]
    machine: SvmWeights
    training: Collection
    references: Collection
    resident: bool = False

    @property
    def method(self) -> str:
        return "exact" if len(self.references) == len(self.training) else "landmarks"

    @property
    def _arrays(self) -> dict[str, Array]:
        return {"weights": self.machine.weights, "bias": self.machine.bias}

    @cached_property
    def key(self) -> str:
        """Changes whenever an answer might."""
        return key_of(
            arrays_key(self._arrays),
            kernel_of(self.settings).identity(),
            self.training.words_key,
            [i.digest for i in self.training.items],
        )

    @cached_property
    def voters(self) -> Targets:
        return Targets(self.references, kernel_of(self.settings), self.settings, self.resident)

    @cached_property
    def gallery(self) -> Targets:
        """All training images under the normalised kernel, in which a copy scores 1."""
        if self.method == "exact" and self.settings.kernel.normalize:
            return self.voters
        return Targets(
            self.training, kernel_of(self.settings.updated({"kernel.normalize": True})), self.settings, self.resident
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if not isinstance(value, Targets)}

    @property
    def vocabulary(self) -> Vocabulary:
        if self.learned is None:
            raise InputError("This model was trained on word grids from elsewhere, so it takes grids and not images.")
        return self.learned.vocabulary

    def decide(self, images: Sequence[ImageWords]) -> Array:
        return self.machine.decide(self.voters.rows(images))

    def _batches(self, images: Iterable[Any]) -> Iterator[list[ImageWords]]:
        items = items_of(images)
        for start in range(0, len(items), BATCH_IMAGES):
            yield list(described(self.vocabulary, items[start : start + BATCH_IMAGES]))

    def decision_function(self, images: Iterable[Any]) -> Array:
        """Each class's decision value for paths or pixel arrays, (images, classes)."""
        with one_thread():
            return np.vstack([np.empty((0, len(self.classes))), *map(self.decide, self._batches(images))])

    def predict(self, images: Iterable[Any]) -> Array:
        """The label of each path or pixel array. An unreadable image raises an InputError that names it."""
        labels: Array = np.array(self.classes)[self.decision_function(images).argmax(axis=1)]
        return labels

    def similar(self, images: Iterable[Any], top: int = 5) -> list[list[tuple[str, float]]]:
        """For each image, the ids and scores of its `top` nearest training images, best first."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        with one_thread():
            return [
                [
                    (self.training.items[index].id, score)
                    for index, score in zip(indices.tolist(), scores.tolist(), strict=True)
                ]
                for batch in self._batches(images)
                for indices, scores in zip(*self.gallery.nearest(batch, top), strict=True)
            ]

    def in_memory(self) -> "Model":
        """A copy that no longer needs its folder, and keeps its references prepared between calls."""
        training = self.training.in_memory()
        references = training if self.method == "exact" else self.references.in_memory()
        return replace(self, training=training, references=references, resident=True)

    def save(self, path: PathLike) -> None:
        """Write a folder that `load_model` and the commands read."""
        with open_run("train", self.settings, Location.parse(path), LocalRunner(), [MANIFESTS["train"]]) as run:
            self.commit(run.folder)

    def commit(self, folder: Folder) -> None:
        write_arrays(folder.file("machines", machine := arrays_key(self._arrays)), self._arrays, {})
        training = self.training.copied_to(folder).save(folder)
        facts = {
            "classes": self.classes,
            "method": self.method,
            "training_images": len(self.training),
            "landmarks": None if self.method == "exact" else len(self.references),
            "c": self.machine.c,
            "settings": self.settings.model_dump(mode="json"),
            "vocabulary": self.learned.save(folder) if self.learned else None,
            "machine": machine,
            "training": training,
            "references": training if self.method == "exact" else self.references.copied_to(folder).save(folder),
        }
        folder.commit("train", facts)


def open_model(path: PathLike) -> Model:
    """A model that reads its word grids from its folder when it needs them."""
    folder = Folder(Location.parse(path))
    manifest = folder.manifest("train")
    arrays, _ = read_arrays(folder.store / "machines" / f"{manifest['machine']}.parquet")
    training = Collection.load(folder, manifest["training"])
    return Model(
        Settings.model_validate(manifest["settings"]),
        load_learned(folder, manifest["vocabulary"]),
        manifest["classes"],
        SvmWeights(np.array(arrays["weights"]), arrays["bias"], manifest["c"]),
        training,
        training if manifest["method"] == "exact" else Collection.load(folder, manifest["references"]),
    )


def load_model(path: PathLike) -> Model:
    """The model that `ssmk train` or `save` wrote, checked and read whole. Loading runs no stored code."""
    return open_model(path).in_memory()
