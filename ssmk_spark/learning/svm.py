"""A one-against-rest SVM on a precomputed kernel, with C chosen on the training images."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ssmk_spark.core.settings import SvmSettings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning.conditioning import diagonal_excess, feature_variance
from ssmk_spark.learning.crossvalidation import cross_validate
from ssmk_spark.learning.fitting import CHOOSING_IMAGES, Fit, Progress, part_of
from ssmk_spark.learning.libsvm import fit_class
from ssmk_spark.learning.scores import mean_class_accuracy, middle_best
from ssmk_spark.learning.splits import balanced
from ssmk_spark.learning.weights import SvmWeights

# Rough shares of the work, for the progress. The folds take theirs when they hold every image.
_CONDITIONING_SHARE = 0.1
_FOLDS_SHARE = 0.6


def fit_svm(
    gram: Array,
    labels: Array,
    groups: Array,
    settings: SvmSettings,
    threads: int,
    progress: Progress,
    *,
    held_out_values: bool = True,
    choosing_images: int = CHOOSING_IMAGES,
) -> Fit:
    """gram is (n, n) float64 and is overwritten. Each leakage group stays in one fold.

    The folds hold at most `choosing_images`. They are skipped if there is one C and `held_out_values` is False.
    """
    gram = np.ascontiguousarray(gram, np.float64)
    candidates = sorted(settings.c)
    needs_folds = held_out_values or len(candidates) > 1
    choosing = balanced(np.arange(len(labels)), labels, choosing_images if needs_folds else 0)
    folds_end = _CONDITIONING_SHARE + _FOLDS_SHARE * len(choosing) / len(labels)
    progress(0.0)
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        scale = _condition(gram, settings.diagonal, part_of(progress, 0.0, _CONDITIONING_SHARE))
        held_out, values = cross_validate(
            gram, labels, groups, choosing, candidates, pool, part_of(progress, _CONDITIONING_SHARE, folds_end)
        )
        best = _best_candidate(labels[held_out], values)
        svm, unconverged = _fit_classes(gram, labels, candidates[best], pool, part_of(progress, folds_end, 1.0))
    progress(1.0)
    return Fit(SvmWeights(svm.weights / scale, svm.bias, svm.c), unconverged, held_out, values[best].copy())


def _condition(gram: Array, diagonal: float, progress: Progress) -> float:
    """Lower the diagonal, centre, and scale to unit variance, in place. Returns what the matrix was divided by."""
    if diagonal:
        gram[np.diag_indices(len(gram))] -= diagonal * diagonal_excess(gram, progress)
    scale = feature_variance(gram)
    # Centring changes no SVM, and spares the digits of libsvm's single-precision cache.
    gram -= gram.mean()
    gram /= scale
    return scale


def _fit_classes(
    gram: Array, labels: Array, c: float, pool: ThreadPoolExecutor, progress: Progress
) -> tuple[SvmWeights, int]:
    """The SVM of all images, and how many of its classes did not converge."""
    classes = int(labels.max()) + 1
    weights, bias, unconverged = np.zeros((len(gram), classes)), np.zeros(classes), 0
    for label, fitted in enumerate(pool.map(lambda label: fit_class(gram, labels == label, c), range(classes))):
        weights[:, label], bias[label] = fitted.weights, fitted.bias
        unconverged += not fitted.converged
        progress((label + 1) / classes)
    return SvmWeights(weights, bias, c), unconverged


def _best_candidate(labels: Array, values: Array) -> int:
    """Which C's held-out values, (candidates, images, classes), name these labels best. With no image, the middle."""
    if not len(labels):
        return len(values) // 2
    return middle_best([mean_class_accuracy(labels, each.argmax(axis=1)) for each in values])
