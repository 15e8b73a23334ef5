"""A one-against-rest SVM on a precomputed kernel, with C chosen on the training images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ssmk_spark.core.settings import SvmSettings
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning.conditioning import diagonal_excess, feature_variance
from ssmk_spark.learning.fitting import CHOOSING_IMAGES, FOLDS, Fit, Progress, best_candidate, part_of
from ssmk_spark.learning.libsvm import fit_class
from ssmk_spark.learning.splits import balanced, folds
from ssmk_spark.learning.weights import SvmWeights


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
    candidates = sorted(settings.c)
    needs_folds = held_out_values or len(candidates) > 1
    choosing = balanced(np.arange(len(labels)), labels, choosing_images if needs_folds else 0)
    folds_end = 0.1 + 0.5 * len(choosing) / len(labels)
    progress(0.0)
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        scale = _condition(gram, settings.diagonal)
        progress(0.1)
        held_out, values = _cross_validate(
            gram, labels, groups, choosing, candidates, pool, part_of(progress, 0.1, folds_end)
        )
        best = best_candidate(labels[held_out], values)
        svm, unconverged = _fit_classes(gram, labels, candidates[best], pool, part_of(progress, folds_end, 1.0))
    progress(1.0)
    return Fit(SvmWeights(svm.weights / scale, svm.bias, svm.c), unconverged, held_out, values[best].copy())


def _condition(gram: Array, diagonal: float) -> float:
    """Lower the diagonal, centre, and scale to unit variance, in place. Returns what the matrix was divided by."""
    if diagonal:
        gram[np.diag_indices(len(gram))] -= diagonal * diagonal_excess(gram)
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


def _cross_validate(
    gram: Array,
    labels: Array,
    groups: Array,
    images: Array,
    candidates: Sequence[float],
    pool: ThreadPoolExecutor,
    progress: Progress,
) -> tuple[Array, Array]:
    """The images that could be held out, and their values, (candidates, images, classes)."""
    classes = int(labels.max()) + 1
    fold = folds(labels[images], groups[images], FOLDS)
    if not fold.any():  # a single leakage group leaves nothing to train on
        return images[:0], np.empty((len(candidates), 0, classes))
    values = np.empty((len(candidates), len(images), classes))

    def fill(label: int) -> None:
        for number in np.unique(fold):
            train, test = images[fold != number], images[fold == number]
            for index, c in enumerate(candidates):
                fitted = fit_class(gram, labels == label, c, train)
                support = np.flatnonzero(fitted.weights)
                values[index:, fold == number, label] = (
                    gram[np.ix_(test, support)] @ fitted.weights[support] + fitted.bias
                )
                if np.abs(fitted.weights).max() < c:
                    break  # no weight is held back by C, so a larger C gives the same machine

    for done, _ in enumerate(pool.map(fill, range(classes)), 1):
        progress(done / classes)
    return images, values
