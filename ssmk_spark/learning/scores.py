"""Accuracy figures from true and predicted class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ssmk_spark.core.words import Array


def mean_class_accuracy(truth: Array, predicted: Array) -> float:
    """The mean of the normalised confusion matrix's diagonal, over the classes that occur."""
    sizes = np.bincount(truth)
    return float(np.mean(np.bincount(truth, truth == predicted)[sizes > 0] / sizes[sizes > 0]))


def middle_best(scores: Sequence[float] | Array) -> int:
    """The index of the best score; of several, the middle one."""
    best = np.flatnonzero(np.asarray(scores) >= np.max(scores) - 1e-12)
    return int(best[len(best) // 2])


def deviation(values: Sequence[float] | Array) -> float:
    """The sample standard deviation; 0 for one value."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def summarise(splits: Sequence[tuple[Array, Array]], classes: int) -> dict[str, Any]:
    """Means over (truth, predicted) of each split. The confusion matrix sums them, a row for each true class."""
    confusion = np.zeros((classes, classes), np.int64)
    for truth, predicted in splits:
        np.add.at(confusion, (truth, predicted), 1)
    accuracies = [float(np.mean(truth == predicted)) for truth, predicted in splits]
    by_class = [mean_class_accuracy(truth, predicted) for truth, predicted in splits]
    return {
        "accuracy": float(np.mean(accuracies)),
        "accuracy_std": deviation(accuracies),
        "mean_class_accuracy": float(np.mean(by_class)),
        "mean_class_accuracy_std": deviation(by_class),
        "accuracy_by_split": accuracies,
        "mean_class_accuracy_by_split": by_class,
        "confusion": confusion.tolist(),
    }


def paired_difference(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """The mean of first - second over the same splits, and its standard error."""
    differences = np.subtract(first, second)
    return float(differences.mean()), deviation(differences) / float(np.sqrt(len(differences)))


def review_curve(right: Array, confidence: Array, shares: Sequence[float]) -> list[dict[str, float]]:
    """For each share of the least confident answers sent to a person: the threshold, and the accuracy of the rest."""
    ascending, curve = np.sort(confidence), []
    for share in shares:
        threshold = ascending[int(share * len(ascending))]
        kept = confidence >= threshold
        curve.append(
            {"reviewed": float(1 - kept.mean()), "threshold": float(threshold), "accuracy": float(right[kept].mean())}
        )
    return curve


def calibration_error(right: Array, probability: Array) -> float:
    """The mean gap between the probability of an answer and the share that is right, over ten bins of equal width."""
    bins = np.minimum(probability * 10, 9).astype(np.int64)
    return float(np.abs(np.bincount(bins, right - probability)).sum() / len(right))
