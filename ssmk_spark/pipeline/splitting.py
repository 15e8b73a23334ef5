"""The splits of an evaluation. Every reason to refuse one is found here, before any long work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.words import Array
from ssmk_spark.learning.splits import Split, content_order, first_per_class, random_split, shared_training
from ssmk_spark.pipeline.dataset import Dataset
from ssmk_spark.pipeline.labels import class_numbers, has_given_split, leakage_groups_of, training_side
from ssmk_spark.sources.base import Item


@dataclass(frozen=True)
class Plan:
    """shared: images that train in every split, for the one vocabulary. None if each split learns its own."""

    splits: list[Split]
    shared: Array | None = None


def plan_splits(settings: Settings, dataset: Dataset) -> Plan:
    """The given split, or random ones."""
    items, counts = dataset.items, settings.evaluate
    classes, labels = class_numbers(items)
    groups, digests = leakage_groups_of(items), [item.digest for item in items]
    if has_given_split(items):
        plan = Plan([_given_split(settings, items, classes, labels)])
    else:
        shared = None
        if counts.one_vocabulary and dataset.needs_vocabulary:
            order = content_order(digests, settings.seed, "vocabulary")
            shared = shared_training(labels, groups, order, counts.train_per_class, settings.vocabulary.images)
        orders = (content_order(digests, settings.seed, "split", number) for number in range(counts.splits))
        sizes = (counts.train_per_class, counts.test_per_class)
        plan = Plan([random_split(classes, labels, groups, order, *sizes, shared) for order in orders], shared)
    _refuse_seen_test_images(dataset, groups, plan.splits)
    return plan


def _given_split(settings: Settings, items: Sequence[Item], classes: Sequence[str], labels: Array) -> Split:
    order = content_order([item.digest for item in items], settings.seed, "split", 0)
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


def _refuse_seen_test_images(dataset: Dataset, groups: Array, splits: Sequence[Split]) -> None:
    seen = np.isin(groups, groups[[item.digest in dataset.seen for item in dataset.items]])
    if leaked := sorted({dataset.items[index].id for split in splits for index in split.test[seen[split.test]]}):
        raise InputError(
            f"The vocabulary was learned from {len(leaked):,} of the test images or their groups, such as "
            f"{leaked[0]}, which would flatter the scores. Evaluate the images without a given vocabulary, "
            "learn it from other images, or make the grids from a manifest with a split column."
        )
