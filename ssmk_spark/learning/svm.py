"""A one-against-rest SVM on a precomputed kernel, with C chosen on the training images."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.learning.scores import mean_class_accuracy
from ssmk_spark.learning.splits import balanced, folds

FOLDS = 4
CHOOSING_IMAGES = 2000
"""C is chosen on at most this many images."""


@dataclass(frozen=True)
class SvmWeights:
    """Decision values are kernel_rows @ weights + bias, with weights (references, classes)."""

    weights: Array
    bias: Array
    c: float

    def decide(self, rows: Array) -> Array:
        """(images, classes). One product an image, so that its value does not depend on the batch."""
        values = np.empty((len(rows), len(self.bias)))
        for row, out in zip(rows, values, strict=True):
            np.matmul(row.astype(np.float64), self.weights, out=out)
        decisions: Array = values + self.bias
        return decisions


def diagonal_excess(gram: Array) -> Array:
    """How far each diagonal entry can be lowered with the matrix staying positive semi-definite.

    An image matches itself far better than any other, which acts as a large ridge. Lowering all
    entries alike stops at the smallest eigenvalue, and one duplicate makes that zero. So each entry
    is lowered in proportion to its gap to the image's best other match, which for a duplicate is none.
    """
    own = gram.diagonal().copy()
    np.fill_diagonal(gram, -np.inf)
    gaps = np.maximum(own - gram.max(axis=1), 0)
    np.fill_diagonal(gram, own)
    ridge = 1e-3 * own.mean() + 1e-12
    scale = 1 / np.sqrt(gaps + ridge)

    def scaled(vector: Array) -> Array:
        product: Array = (gram @ (vector * scale) + ridge * vector * scale) * scale
        return product

    excess: Array = gaps * np.clip(_smallest_eigenvalue(scaled, len(gram)), 0, 1)
    return excess


def _smallest_eigenvalue(multiply: Callable[[Array], Array], size: int, steps: int = 150) -> float:
    """Lanczos' estimate after a fixed number of steps, so that its time is bounded and its result repeats."""
    basis = np.zeros((min(steps, size), size))
    products = np.zeros_like(basis)
    vector = np.random.default_rng(0).standard_normal(size)
    for step in range(len(basis)):
        for _ in range(2):
            vector = vector - (basis[:step] @ vector) @ basis[:step]
        if (length := np.linalg.norm(vector)) < 1e-9:
            basis, products = basis[:step], products[:step]
            break
        basis[step] = vector / length
        vector = products[step] = multiply(basis[step])
    return float(np.linalg.eigvalsh(basis @ products.T)[0])


def spread(gram: Array) -> float:
    """The images' variance in the kernel's feature space."""
    return max(float(gram.diagonal().mean() - gram.mean()), 1e-9 * abs(float(gram.diagonal().mean())), 1e-30)


def middle_best(scores: Sequence[float] | Array) -> int:
    """The index of the best score; of several, the middle one."""
    best = np.flatnonzero(np.asarray(scores) >= np.max(scores) - 1e-12)
    return int(best[len(best) // 2])


def fit_svm(
    gram: Array, labels: Array, units: Array, candidates: Sequence[float], diagonal: float, threads: int
) -> SvmWeights:
    """gram is (n, n) float64 and is overwritten. Images that share a unit stay in one fold."""
    if diagonal:
        gram[np.diag_indices(len(gram))] -= diagonal * diagonal_excess(gram)
    scale = spread(gram)
    # Centring changes no SVM, and spares the digits of libsvm's single-precision cache.
    gram -= gram.mean()
    gram /= scale
    classes, candidates = int(labels.max()) + 1, sorted(candidates)
    with ThreadPoolExecutor(threads) as pool:
        c = _choose_c(gram, labels, units, candidates, pool) if len(candidates) > 1 else candidates[0]
        (machine,) = _fit_each(gram, labels, classes, [c], pool)
    return SvmWeights(machine.weights / scale, machine.bias, c)


def _choose_c(gram: Array, labels: Array, units: Array, candidates: Sequence[float], pool: ThreadPoolExecutor) -> float:
    some = balanced(np.arange(len(labels)), labels, CHOOSING_IMAGES)
    fold = folds(labels[some], units[some], FOLDS)
    classes = int(labels.max()) + 1
    predicted = np.zeros((len(candidates), len(some)), np.int64)
    for held_out in (fold == index for index in range(FOLDS)):
        if held_out.any() and not held_out.all():
            train = some[~held_out]
            rows = gram[np.ix_(some[held_out], train)]
            for guesses, machine in zip(
                predicted, _fit_each(gram[np.ix_(train, train)], labels[train], classes, candidates, pool), strict=True
            ):
                guesses[held_out] = (rows @ machine.weights + machine.bias).argmax(axis=1)
    return candidates[middle_best([mean_class_accuracy(labels[some], guesses) for guesses in predicted])]


def _fit_each(
    gram: Array, labels: Array, classes: int, candidates: Sequence[float], pool: ThreadPoolExecutor
) -> list[SvmWeights]:
    """A machine for each C, ascending."""
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC

    weights = np.zeros((len(candidates), len(gram), classes))
    bias = np.zeros((len(candidates), classes))

    def fit(label: int) -> None:
        positive = labels == label
        if positive.all() or not positive.any():
            bias[:, label] = 1 if positive.any() else -1e9
            return
        for index, c in enumerate(candidates):
            # The cap on iterations ends the fit on a kernel that is not positive semi-definite.
            svm = SVC(C=c, kernel="precomputed", cache_size=100, max_iter=20_000 + 50 * len(gram))
            with config_context(assume_finite=True, skip_parameter_validation=True):
                svm.fit(gram, positive)
            weights[index:, :, label] = 0
            weights[index:, svm.support_, label] = svm.dual_coef_[0]
            bias[index:, label] = svm.intercept_[0]
            if np.abs(svm.dual_coef_).max() < c:
                break  # no weight is held back by C, so a larger C gives the same machine

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        list(pool.map(fit, range(classes)))
    return [SvmWeights(*parts) for parts in zip(weights, bias, candidates, strict=True)]
