"""Train and test on each split, with an SVM and with nearest neighbours."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning import neighbours
from ssmk_spark.model.decisions import Decisions
from ssmk_spark.pipeline.dataset import Dataset
from ssmk_spark.pipeline.gram import compute_blocks
from ssmk_spark.pipeline.labels import numbers_among
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.splitting import Plan
from ssmk_spark.pipeline.training import Training, fit, fits_exactly
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.vocabularies import FittedVocabulary

log = logging.getLogger(__name__)

SHOWN_NEIGHBOURS = 3


@dataclass(frozen=True)
class Outcome:
    """One split. The arrays have an entry for each test image; `nearest` indexes the model's references."""

    training: Training
    test: Collection
    truth: Array
    svm: Array
    scores: Array
    k: int
    knn_by_k: dict[int, Array]
    nearest: Array

    @property
    def knn(self) -> Array:
        return self.knn_by_k[self.k]


@dataclass(frozen=True)
class _Sides:
    fitted: FittedVocabulary | None
    train: Collection
    test: Collection


def evaluate(run: Run, dataset: Dataset, plan: Plan) -> list[Outcome]:
    outcomes = []
    for number, sides in enumerate(_iter_sides(run, dataset, plan), 1):
        outcome = _score(run, fit(run, sides.fitted, sides.train, sides.test), sides.test)
        svm, knn = (100 * np.mean(guesses == outcome.truth) for guesses in (outcome.svm, outcome.knn))
        log.info("Split %d of %d: SVM %.1f%%, KNN %.1f%%", number, len(plan.splits), svm, knn)
        outcomes.append(outcome)
    return outcomes


def _iter_sides(run: Run, dataset: Dataset, plan: Plan) -> Iterator[_Sides]:
    """The words of each split's images. Under one vocabulary they are made once, and so is their Gram matrix."""
    if len(plan.splits) == 1 or (plan.shared is None and dataset.needs_vocabulary):
        for split in plan.splits:
            vocabulary_images = split.train if plan.shared is None else plan.shared
            fitted, (train, test) = dataset.words(run, vocabulary_images, split.train, split.test)
            yield _Sides(fitted, train, test)
        return
    used = np.unique(np.concatenate([side for split in plan.splits for side in (split.train, split.test)]))
    fitted, (images,) = dataset.words(run, used[:0] if plan.shared is None else plan.shared, used)
    if fits_exactly(run.settings, len(used) // 2):
        compute_blocks(run, images, images)
    for split in plan.splits:
        yield _Sides(
            fitted, images.take(np.searchsorted(used, split.train)), images.take(np.searchsorted(used, split.test))
        )


def _score(run: Run, training: Training, test: Collection) -> Outcome:
    model, candidates = training.model, run.settings.knn.k
    references = model.predictor.references
    labels = numbers_among(model.classes, model.training.items)
    reference_labels, reference_groups = labels[training.references], training.groups[training.references]
    depth = max(1, min(max(candidates), len(references) - 1))
    # Nearest in the kernel's feature space. Normalised, that is simply the largest value.
    handicap = 0 if run.settings.kernel.normalize else training.diagonal / 2

    with run.stage("Score", "images", len(labels) + len(test)) as stage, one_thread():
        around = np.empty((len(labels), depth), np.int64)
        for members, rows in training.blocks.strips(model.training, references):
            own_groups = training.groups[members]
            around[members] = neighbours.unrelated_neighbours(rows - handicap, own_groups, reference_groups, depth)
            stage.advance(len(members))
        k = neighbours.choose_k(reference_labels[around], labels, candidates)
        values, nearest = np.empty((len(test), len(model.classes))), np.empty((len(test), depth), np.int64)
        for members, rows in training.blocks.strips(test, references):
            values[members] = model.predictor.decide_rows(rows).values
            nearest[members] = neighbours.top(rows - handicap, depth)
            stage.advance(len(members))
    decisions = Decisions(model.classes, values)
    usable = sorted(each for each in {k, *candidates} if each <= depth)
    knn_by_k = {each: neighbours.vote(reference_labels[nearest], each) for each in usable}
    truth = numbers_among(model.classes, test.items)
    return Outcome(
        training, test, truth, decisions.winners, decisions.scores, k, knn_by_k, nearest[:, :SHOWN_NEIGHBOURS]
    )
