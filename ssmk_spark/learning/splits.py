"""Random splits and folds that keep related images together."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array


@dataclass(frozen=True)
class Split:
    """Indices of the training and of the test images."""

    train: Array
    test: Array


def content_order(digests: Sequence[str], *seed: object) -> Array:
    """A random order that depends on each image's content alone, so one more image hardly changes it."""
    tickets = [hashlib.sha256(f"{seed} {digest}".encode()).hexdigest() for digest in digests]
    return np.array(sorted(range(len(tickets)), key=tickets.__getitem__), np.int64)


def related(digests: Sequence[str], groups: Sequence[str | None]) -> Array:
    """A number for each image, shared by those that identical content or a group ties together."""
    parent = list(range(len(digests)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first: dict[Hashable, int] = {}
    for index, (digest, group) in enumerate(zip(digests, groups, strict=True)):
        for tie in [digest] if group is None else [digest, (group,)]:
            parent[root(index)] = root(first.setdefault(tie, index))
    return np.array([root(index) for index in range(len(parent))], np.int64)


def check_classes(classes: Sequence[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"There is only one class, {classes[0]!r}, and a classifier needs two or more. "
            "Give a folder with a sub-folder per class, or a manifest with a label column."
        )


def random_split(
    classes: Sequence[str],
    labels: Array,
    units: Array,
    order: Array,
    train_per_class: int | None,
    test_per_class: int | None,
) -> Split:
    """Deal whole units to the training side, in this order, until each class has its share."""
    sizes = np.bincount(labels, minlength=len(classes))
    wanted = (sizes + 1) // 2 if train_per_class is None else np.full(len(classes), train_per_class)
    members: dict[int, list[int]] = {}
    for index in order.tolist():
        members.setdefault(int(units[index]), []).append(index)
    # Units left for each class: its last one must go to the side that still lacks the class.
    left = np.bincount(np.unique(np.stack([labels, units]), axis=1)[0], minlength=len(classes))
    for name, size, apart, needed in zip(classes, sizes, left, wanted, strict=True):
        if size <= needed or apart < 2:
            copies = f" (copies and groups leave {apart} that can be parted)" if apart < size else ""
            raise InputError(
                f"The class {name!r} has {size} image{'s' * int(size != 1)}{copies}: too few for {needed} to train "
                "on and 1 to test. Add images, remove the class, or lower evaluate.train_per_class."
            )
    taken = np.zeros((2, len(classes)), np.int64)
    sides: tuple[list[int], list[int]] = ([], [])
    for unit in members.values():
        held = np.unique(labels[unit])
        left[held] -= 1
        last = held[left[held] == 0]
        short = (wanted - taken[0])[labels[unit]].sum() > 0
        side = 0 if (taken[0, last] == 0).any() else 1 if (taken[1, last] == 0).any() else int(not short)
        sides[side].extend(unit)
        np.add.at(taken[side], labels[unit], 1)
    if not taken.all():
        raise InputError(
            f"The class {classes[int(np.argmin(taken.min(axis=0)))]!r} cannot be on both sides of a split, because "
            "its groups are shared with other classes. Use smaller groups, or give a split column."
        )
    train, test = (np.array(side, np.int64) for side in sides)
    return Split(
        np.sort(first_per_class(train, labels, train_per_class)), np.sort(first_per_class(test, labels, test_per_class))
    )


def _class_ranks(labels: Array) -> Array:
    """How many earlier entries have the same label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def first_per_class(indices: Array, labels: Array, most: int | None) -> Array:
    return indices if most is None else indices[_class_ranks(labels[indices]) < most]


def balanced(order: Array, labels: Array, count: int) -> Array:
    """`count` indices, taken from each class in turn in this order, and sorted."""
    return np.sort(order[np.argsort(_class_ranks(labels[order]), kind="stable")[:count]])


def folds(labels: Array, units: Array, count: int) -> Array:
    """Each image's fold: the units of each class are dealt round in turn."""
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    fold = np.empty(len(first), np.int64)
    fold[np.lexsort([first, labels[first]])] = np.arange(len(first)) % count
    return fold[unit]
