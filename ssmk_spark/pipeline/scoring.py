"""A stored model on newly labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.model.model import Model
from ssmk_spark.pipeline.answers import Answered
from ssmk_spark.pipeline.labels import NO_LABEL, leakage_groups_of, no_labels, numbers_among
from ssmk_spark.pipeline.metrics import Tested, baseline_of, confidence_of, result_of
from ssmk_spark.pipeline.questions import Labels, Replies
from ssmk_spark.pipeline.tally import Tally
from ssmk_spark.sources.base import Item
from ssmk_spark.sources.reading import grid_digest


class LabelsToScore(Labels):
    """Also each image's words, as a digest: they tell a training image in whatever form it comes."""

    command = "score"

    @property
    def takes_stored_blocks(self) -> bool:
        return False

    def of_words(self, images: Sequence[ImageWords]) -> Replies:
        return super().of_words(images) | {"words": np.array([grid_digest(image) for image in images], "S32")}


@dataclass(frozen=True)
class Scored:
    """The labelled images. The arrays have an entry for each.

    classes: the model's, and then any that it never saw
    counted: which images the figures rest on: those that it was not trained on, unless there are none
    """

    items: Sequence[Item]
    tally: Tally
    classes: list[str]
    truth: Array
    guesses: Array
    scores: Array
    probability: Array | None
    novelty: Array | None
    trained_on: Array

    @property
    def counted(self) -> Array:
        return self.trained_on if self.trained_on.all() else ~self.trained_on


def score(model: Model, answered: Answered, where: object) -> Scored:
    labelled = [index for index, item in enumerate(answered.items) if item.label]
    if not labelled:
        raise no_labels(where)
    unlabelled = [(item.id, NO_LABEL) for item in answered.items if not item.label]
    items = [answered.items[index] for index in labelled]
    replies = {name: values[labelled] for name, values in answered.replies.items()}
    classes = model.classes + sorted({str(item.label) for item in items} - set(model.classes))
    if not any(item.label in model.classes for item in items):
        raise InputError(
            f"No label in {where} is a class of the model. It has {', '.join(model.classes[:5])}, "
            f"and they have {', '.join(classes[len(model.classes) :][:5])}."
        )
    files = {item.digest for item in model.training.items}
    words = {grid_digest(image).encode() for _, image in model.training.stream()}
    return Scored(
        items=items,
        tally=replace(answered.tally, skipped=sorted(answered.tally.skipped + unlabelled)),
        classes=classes,
        truth=numbers_among(classes, items),
        guesses=replies["classes"][:, 0],
        scores=replies["score"],
        probability=replies["probabilities"][:, 0] if "probabilities" in replies else None,
        novelty=replies.get("novelty"),
        trained_on=np.array(
            [item.digest in files or own in words for item, own in zip(items, replies["words"], strict=True)]
        ),
    )


def score_metrics(model: Model, scored: Scored) -> dict[str, Any]:
    counted = scored.counted
    truth, guesses = scored.truth[counted], scored.guesses[counted]
    _, images = np.unique([item.digest for item in scored.items], return_inverse=True)
    svm = result_of([Tested(truth, guesses, images[counted], leakage_groups_of(scored.items)[counted])], scored.classes)
    probability = None if scored.probability is None else scored.probability[counted]
    svm |= confidence_of(truth == guesses, probability, scored.scores[counted])
    svm["c"] = [model.predictor.svm.c]
    known = truth < len(model.classes)
    svm["accuracy_on_known_classes"] = float(np.mean(truth[known] == guesses[known])) if known.any() else None
    return {
        "images": len(scored.items),
        "skipped": len(scored.tally.skipped),
        "ignored": scored.tally.ignored,
        "classes": scored.classes,
        "splits": 1,
        "method": "exact" if model.exact else "landmarks",
        "unseen_classes": scored.classes[len(model.classes) :],
        "trained_on": [item.id for item, trained in zip(scored.items, scored.trained_on, strict=True) if trained],
        "baseline": baseline_of([truth], int(np.bincount(truth).argmax()), scored.classes),
        "results": {"svm": svm},
    }


def score_table(scored: Scored) -> pa.Table:
    nothing = pa.nulls(len(scored.items), pa.float64())
    columns = {
        "path": [item.id for item in scored.items],
        "label": [item.label for item in scored.items],
        "svm": [scored.classes[guess] for guess in scored.guesses],
        "score": scored.scores,
        "probability": nothing if scored.probability is None else scored.probability,
        "novelty": nothing if scored.novelty is None else scored.novelty,
        "trained_on": scored.trained_on,
    }
    return pa.table(columns).sort_by("path")
