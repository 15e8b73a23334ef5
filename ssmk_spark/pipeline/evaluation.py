"""Train and test on each split, with an SVM and with nearest neighbours."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning import neighbours
from ssmk_spark.learning.scores import summarise
from ssmk_spark.learning.splits import Split, content_order, first_per_class, random_split
from ssmk_spark.pipeline.dataset import Dataset
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.training import Fitted, class_numbers, fit, training_side, units_of
from ssmk_spark.store.images import Item
from ssmk_spark.store.shards import Collection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """One split. The arrays have an entry for each test image; `nearest` indexes the model's references."""

    fitted: Fitted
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


def make_splits(settings: Settings, dataset: Dataset) -> list[Split]:
    """The given split, or random ones. Every reason to refuse is found here, before any long work."""
    items, counts = dataset.found.items, settings.evaluate
    (classes, labels), units = class_numbers(items), units_of(items)
    orders = (
        content_order([item.digest for item in items], settings.seed, "split", number)
        for number in range(counts.splits)
    )
    if any(item.split for item in items):
        splits = [_given_split(items, classes, labels, next(orders), settings)]
    else:
        splits = [
            random_split(classes, labels, units, order, counts.train_per_class, counts.test_per_class)
            for order in orders
        ]
    if dataset.learned:
        seen = np.isin(units, units[[item.digest in dataset.learned.seen for item in items]])
        if leaked := sorted({items[index].id for split in splits for index in split.test[seen[split.test]]}):
            raise InputError(
                f"The vocabulary was learned from {len(leaked):,} of the test images or their groups, such as "
                f"{leaked[0]}, which would flatter the scores. Evaluate the images without a given vocabulary, "
                "learn it from other images, or make the grids from a manifest with a split column."
            )
    return splits


def _given_split(
    items: Sequence[Item], classes: Sequence[str], labels: Array, order: Array, settings: Settings
) -> Split:
    held_out = "test" if any(item.split == "test" for item in items) else "validation"
    train = order[np.isin(order, training_side(items))]
    test = order[[items[index].split == held_out for index in order]]
    if not len(test):
        raise InputError("No image has the split `test` or `validation`. Mark some, or remove the column.")
    if len(absent := np.setdiff1d(labels, labels[train])):
        raise InputError(f"The class {classes[absent[0]]!r} has no training image in the given split.")
    counts = settings.evaluate
    return Split(
        np.sort(first_per_class(train, labels, counts.train_per_class)),
        np.sort(first_per_class(test, labels, counts.test_per_class)),
    )


def evaluate_split(run: Run, dataset: Dataset, split: Split) -> Outcome:
    learned, (training, test) = dataset.words(run, split.train, split.train, split.test)
    fitted = fit(run, learned, training, test)
    model = fitted.model
    numbers = {name: number for number, name in enumerate(model.classes)}
    labels, truth = (np.array([numbers[str(item.label)] for item in side.items]) for side in (model.training, test))
    units, voters = units_of(model.training.items), labels[fitted.chosen]
    depth = max(1, min(max(run.settings.knn.k), len(voters) - 1))
    # Nearest in the kernel's feature space. Normalised, that is simply the largest value.
    handicap = 0 if run.settings.kernel.normalize else fitted.own / 2

    with run.stage("Score", "images", len(training) + len(test)) as stage, one_thread():
        around = np.empty((len(training), depth), np.int64)
        for members, rows in fitted.blocks.strips(model.training, model.references):
            unrelated = units[members, None] != units[fitted.chosen]
            around[members] = neighbours.top(np.where(unrelated, rows - handicap, -np.inf), depth)
            stage.advance(len(members))
        k = neighbours.choose_k(voters[around], labels, run.settings.knn.k)
        decisions, nearest = np.empty((len(test), len(numbers))), np.empty((len(test), depth), np.int64)
        for members, rows in fitted.blocks.strips(test, model.references):
            decisions[members], nearest[members] = (model.machine.decide(rows), neighbours.top(rows - handicap, depth))
            stage.advance(len(members))
    knn_by_k = {
        each: neighbours.vote(voters[nearest], each) for each in sorted({k, *run.settings.knn.k}) if each <= depth
    }
    return Outcome(fitted, test, truth, decisions.argmax(axis=1), decisions.max(axis=1), k, knn_by_k, nearest[:, :3])


def evaluate(run: Run, dataset: Dataset) -> list[Outcome]:
    splits, outcomes = make_splits(run.settings, dataset), []
    for number, split in enumerate(splits, 1):
        outcomes.append(outcome := evaluate_split(run, dataset, split))
        svm, knn = (100 * np.mean(guesses == outcome.truth) for guesses in (outcome.svm, outcome.knn))
        log.info("Split %d of %d: SVM %.1f%%, KNN %.1f%%", number, len(splits), svm, knn)
    return outcomes


def metrics_of(dataset: Dataset, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    model = outcomes[0].fitted.model
    shared_k = sorted(set.intersection(*(set(outcome.knn_by_k) for outcome in outcomes)))
    return {
        "images": len(dataset.found.items),
        "skipped": len(dataset.found.skipped),
        "ignored": dataset.found.ignored,
        "classes": model.classes,
        "splits": len(outcomes),
        "method": model.method,
        "results": {
            "svm": {
                **summarise([(o.truth, o.svm) for o in outcomes], len(model.classes)),
                "c": [o.fitted.model.machine.c for o in outcomes],
            },
            "knn": {
                **summarise([(o.truth, o.knn) for o in outcomes], len(model.classes)),
                "k": [o.k for o in outcomes],
                "accuracy_by_k": {
                    str(k): [float(np.mean(o.knn_by_k[k] == o.truth)) for o in outcomes] for k in shared_k
                },
            },
        },
    }
