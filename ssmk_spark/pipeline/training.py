"""The fitting stage: an exact SVM while its matrix fits the driver, and one on landmarks beyond."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning.landmarks import affordable_landmarks, fit_landmark_svm
from ssmk_spark.learning.splits import balanced, check_classes, content_order, related
from ssmk_spark.learning.svm import fit_svm
from ssmk_spark.model import Model
from ssmk_spark.pipeline.gram import compute_blocks, reusable_blocks
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.shards import repack
from ssmk_spark.store.blocks import Blocks
from ssmk_spark.store.images import Item
from ssmk_spark.store.shards import Collection
from ssmk_spark.store.vocabularies import FittedVocabulary

log = logging.getLogger(__name__)

EXACT_BYTES_A_PAIR = 10


@dataclass(frozen=True)
class Fitted:
    """chosen: the references' indices among the training images. own: their K(A, A)."""

    model: Model
    blocks: Blocks
    chosen: Array
    own: Array


def class_numbers(items: Sequence[Item]) -> tuple[list[str], Array]:
    """The sorted class names, at least two, and each item's place among them."""
    classes = sorted({str(item.label) for item in items})
    check_classes(classes)
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers[str(item.label)] for item in items])


def units_of(items: Sequence[Item]) -> Array:
    return related([item.digest for item in items], [item.group for item in items])


def training_side(items: Sequence[Item]) -> Array:
    """The indices of what may be learned from: all items, or those whose given split is `train`."""
    if not any(item.split for item in items):
        return np.arange(len(items))
    sides: dict[str, bool] = {}
    for item in items:
        if not item.split:
            raise InputError(
                f"{item.id} has no split, but other images have one. Fill in the whole column, or remove it."
            )
        if item.group and sides.setdefault(item.group, item.split == "train") != (item.split == "train"):
            raise InputError(f"The group {item.group!r} is on both sides of the given split. Move it to one side.")
    held_out = {item.digest for item in items if item.split != "train"}
    listed = [index for index, item in enumerate(items) if item.split == "train"]
    kept = [index for index in listed if items[index].digest not in held_out]
    if len(kept) < len(listed):
        log.info("Left out of training: %s copies of held-out images", f"{len(listed) - len(kept):,}")
    if not kept:
        raise InputError(
            "No image has the split `train`, so there is nothing to learn from. Give --vocabulary, or mark some."
        )
    return np.array(kept)


def landmark_count(settings: Settings, images: int, classes: int) -> int | None:
    """None where the exact matrix fits the driver's budget."""
    budget = settings.resources.driver_memory_mb << 20
    if EXACT_BYTES_A_PAIR * images**2 <= budget:
        return None
    count = min(settings.svm.landmarks, affordable_landmarks(images, classes, budget), images - 1)
    if count < min(classes, settings.svm.landmarks):
        raise InputError(
            f"resources.driver_memory_mb={settings.resources.driver_memory_mb} leaves {count} landmarks for "
            f"{images:,} images of {classes} classes. Raise it."
        )
    return count


def fit(run: Run, learned: FittedVocabulary | None, training: Collection, *queries: Collection) -> Fitted:
    """Fit a model. The blocks of any queries against its references are computed in the same stage."""
    settings = run.settings
    # Ordered by content, so that names and folders cannot change the solver's path.
    training = training.take(
        sorted(range(len(training)), key=lambda i: (training.items[i].digest, training.items[i].label))
    )
    (classes, labels), units = class_numbers(training.items), units_of(training.items)
    count = landmark_count(settings, len(training), len(classes))
    chosen, references = np.arange(len(training)), training
    if count is not None:
        log.info(
            "The exact matrix of %s images would not fit resources.driver_memory_mb=%s: using %s landmarks (Nystrom)",
            f"{len(training):,}",
            settings.resources.driver_memory_mb,
            f"{count:,}",
        )
        chosen = balanced(
            content_order([item.digest for item in training.items], settings.seed, "landmarks"), labels, count
        )
        references = training.take(chosen)
        _, needed, whole = reusable_blocks(run, references, training, *queries)
        if 2 * len(whole) < len(needed):  # otherwise a stored Gram matrix has most of their columns
            references = repack(run, references)
    blocks = compute_blocks(run, references, training, *queries)
    with run.stage("Fit SVM", "classes", len(classes)), one_thread():
        matrix = blocks.matrix(training, references, np.float64 if count is None else np.float32)
        own = matrix[chosen, np.arange(len(chosen))]
        options = (labels, units, settings.svm.c, settings.svm.diagonal, run.driver_threads)
        machine = fit_svm(matrix, *options) if count is None else fit_landmark_svm(matrix, chosen, *options)
    return Fitted(Model(settings, learned, classes, machine, training, references), blocks, chosen, own)
