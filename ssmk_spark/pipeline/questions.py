"""What `predict` and `similar` ask of a stored model. A question is small: each task opens the model for itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.files.location import Location
from ssmk_spark.learning.neighbours import top
from ssmk_spark.model.decisions import Decisions, rank_suffixes
from ssmk_spark.model.model import Model
from ssmk_spark.model.predictor import Predictor
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.layout import Store
from ssmk_spark.store.manifests import ModelManifest
from ssmk_spark.store.versions import stage_key

Replies = dict[str, Array]
"""Named arrays with a row for each image."""


@lru_cache(maxsize=1)
def _predictor(folder: Location, manifest: str) -> Predictor:
    return Predictor.load(Store(folder), ModelManifest.model_validate_json(manifest))


@lru_cache(maxsize=1)
def _model(folder: Location, manifest: str) -> Model:
    return Model.open(Store(folder), ModelManifest.model_validate_json(manifest))


@dataclass(frozen=True)
class Question(ABC):
    """The manifest travels with it, so a model that is retrained meanwhile cannot mix its answers in."""

    command: ClassVar[str]
    stage: ClassVar[str]
    first_columns: ClassVar[Sequence[str]]
    """How every release's table begins, by which an earlier one is known."""

    folder: Location
    manifest: ModelManifest
    count: int

    @property
    def key(self) -> str:
        """Changes whenever an answer might."""
        model = self.manifest.model_dump(mode="json", exclude={"settings": {"input", "resources"}})
        return stage_key("answers", stage_key("words"), self.command, self.count, model)

    @property
    def predictor(self) -> Predictor:
        """Opened once in each process."""
        return _predictor(self.folder, self.manifest.model_dump_json())

    @property
    @abstractmethod
    def takes_stored_blocks(self) -> bool:
        """Whether the model's own kernel values with the targets give the same replies as the words would."""

    @abstractmethod
    def targets(self) -> Collection:
        """The images that each image is matched with."""

    @abstractmethod
    def of_words(self, images: Sequence[ImageWords]) -> Replies: ...

    @abstractmethod
    def of_rows(self, rows: Array, grids: Collection) -> Replies:
        """From the kernel values of these grids, (images, targets)."""

    @abstractmethod
    def schema(self) -> pa.Schema:
        """The columns of the result."""

    @abstractmethod
    def columns(self, ids: Sequence[str], replies: Replies) -> dict[str, Any]:
        """The result's cells for these images."""


class Labels(Question):
    """Each image's `count` likeliest classes."""

    command, stage = "predict", "Predict"
    first_columns = ("path", "label", "score", "error")

    @property
    def takes_stored_blocks(self) -> bool:
        return self.manifest.prepared is None

    def targets(self) -> Collection:
        return Collection.load(Store(self.folder), self.manifest.references)

    def of_words(self, images: Sequence[ImageWords]) -> Replies:
        return self._replies(self.predictor.decide(images))

    def of_rows(self, rows: Array, grids: Collection) -> Replies:
        return self._replies(self.predictor.decide_rows(rows, grids.read()))

    def _replies(self, decisions: Decisions) -> Replies:
        numbers, probabilities = decisions.ranked(self.count)
        replies = {
            "classes": numbers,
            "score": decisions.scores,
            "probabilities": probabilities,
            "novelty": decisions.novelty,
        }
        return {name: values for name, values in replies.items() if values is not None}

    @property
    def _suffixes(self) -> list[str]:
        return rank_suffixes(self.count, self.manifest.classes)

    def schema(self) -> pa.Schema:
        text, number = pa.string(), pa.float64()
        kinds = {"path": text, "label": text, "score": number, "error": text, "probability": number, "novelty": number}
        for suffix in self._suffixes[1:]:
            kinds |= {f"label{suffix}": text, f"probability{suffix}": number}
        return pa.schema(kinds)

    def columns(self, ids: Sequence[str], replies: Replies) -> dict[str, Any]:
        columns = {"path": ids, "score": replies["score"]}
        for suffix, numbers in zip(self._suffixes, replies["classes"].T.tolist(), strict=True):
            columns[f"label{suffix}"] = [self.manifest.classes[number] for number in numbers]
        if "novelty" in replies:
            columns["novelty"] = replies["novelty"]
        if "probabilities" in replies:
            for suffix, probabilities in zip(self._suffixes, replies["probabilities"].T, strict=True):
                columns[f"probability{suffix}"] = probabilities
        return columns


class Neighbours(Question):
    """Each image's `count` nearest training images."""

    command, stage = "similar", "Search"
    first_columns = ("path", "rank", "match", "label", "score", "error")

    @property
    def predictor(self) -> Predictor:
        return self._model.predictor

    @property
    def _model(self) -> Model:
        return _model(self.folder, self.manifest.model_dump_json())

    @property
    def takes_stored_blocks(self) -> bool:
        return self.manifest.settings.kernel.normalize

    def targets(self) -> Collection:
        return Collection.load(Store(self.folder), self.manifest.training)

    def of_words(self, images: Sequence[ImageWords]) -> Replies:
        matches, scores = self._model.gallery.nearest(images, self.count)
        return {"match": matches, "score": scores}

    def of_rows(self, rows: Array, grids: Collection) -> Replies:
        matches = top(rows, self.count)
        return {"match": matches, "score": np.take_along_axis(rows, matches, axis=1)}

    def schema(self) -> pa.Schema:
        text = pa.string()
        return pa.schema(
            {"path": text, "rank": pa.int32(), "match": text, "label": text, "score": pa.float64(), "error": text}
        )

    def columns(self, ids: Sequence[str], replies: Replies) -> dict[str, Any]:
        training, ranks = self.targets().items, range(1, replies["match"].shape[1] + 1)
        matches = [training[index] for index in replies["match"].ravel().tolist()]
        return {
            "path": [name for name in ids for _ in ranks],
            "rank": [*ranks] * len(ids),
            "match": [item.id for item in matches],
            "label": [item.label for item in matches],
            "score": replies["score"].ravel().astype(np.float64),
        }
