"""A linear SVM on Nystrom features, for training sets whose whole Gram matrix would not fit.

With landmarks L and K(L, L) = U diag(e) U', an image's features are K(x, L) U diag(e) ** -0.5 over
the positive eigenvalues. The features are never stored: the solver works on K(images, L) through
that map. It minimises |w|^2 / 2 + C * squared hinge for all classes at once with L-BFGS, in
coordinates that make the features' covariance round.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.settings import SvmSettings
from ssmk_spark.core.words import Array
from ssmk_spark.learning.conditioning import diagonal_excess, feature_variance
from ssmk_spark.learning.fitting import CHOOSING_IMAGES, Fit, Progress, best_candidate
from ssmk_spark.learning.splits import folds
from ssmk_spark.learning.weights import SvmWeights

ITERATIONS = 40
_CHUNK = 2048


def fit_landmark_svm(
    rows: Array,
    landmarks: Array,
    labels: Array,
    groups: Array,
    settings: SvmSettings,
    threads: int,
    progress: Progress,
    *,
    held_out_values: bool = True,
    choosing_images: int = CHOOSING_IMAGES,
) -> Fit:
    """rows is K(images, landmarks) as float32 and is overwritten; landmarks indexes its rows."""
    inner = rows[landmarks].astype(np.float64)
    if settings.diagonal:
        inner[np.diag_indices(len(inner))] -= settings.diagonal * diagonal_excess(inner)
        rows[landmarks] = inner
    scale = feature_variance(inner)
    mean = rows.mean(axis=0, dtype=np.float64)
    rows -= mean.astype(np.float32)
    values, vectors = np.linalg.eigh(inner)
    positive = values > 1e-7 * max(values[-1], 1e-30)
    to_features = (vectors[:, positive] / np.sqrt(values[positive] * scale)).astype(np.float32)
    del inner, vectors

    with ThreadPoolExecutor(threads) as pool:
        solver = _Solver(rows, labels, to_features, pool)
        candidates = sorted(settings.c)
        test, values = np.empty(0, np.int64), np.empty((len(candidates), 0, int(labels.max()) + 1))
        if len(candidates) > 1 or held_out_values:
            some = np.arange(0, len(rows), ceil_div(len(rows), max(choosing_images, 20_000)))
            held_out = folds(labels[some], groups[some], 4) == 0
            train, test = some[~held_out], some[held_out]
            # The loss is a sum, so C grows to make up for the images left out.
            machines = (solver.fit(train, c * len(rows) / max(len(train), 1), ITERATIONS // 2) for c in candidates)
            values = np.stack([rows[test] @ m.weights.astype(np.float32) + m.bias for m in machines])
        best = best_candidate(labels[test], values)
        progress(0.5)
        machine = solver.fit(np.arange(len(rows)), candidates[best], ITERATIONS)
    progress(1.0)
    svm = SvmWeights(machine.weights, machine.bias - mean @ machine.weights, candidates[best])
    return Fit(svm, 0, test, values[best])


class _Solver:
    """Chunks go to threads and are summed in order, so the result does not depend on the cores."""

    def __init__(self, rows: Array, labels: Array, to_features: Array, pool: ThreadPoolExecutor) -> None:
        self._rows, self._labels, self._pool = rows, labels, pool
        self._classes = int(labels.max()) + 1
        sample = np.arange(0, len(rows), max(1, len(rows) // (3 * rows.shape[1])))
        covariance = np.zeros((to_features.shape[1],) * 2, np.float32)
        for features in pool.map(lambda chunk: rows[chunk] @ to_features, _chunks(sample)):
            covariance += features.T @ features
        variances, axes = np.linalg.eigh(covariance / len(sample))
        self._variances = np.maximum(variances, 0)[:, None].astype(np.float64)
        self._to_axes = to_features @ axes

    def fit(self, images: Array, c: float, iterations: int) -> SvmWeights:
        from scipy.optimize import minimize

        c /= 100  # the squared hinge of many images binds far harder than the hinge of the exact fit
        # About a tenth of the images lie inside a class's margin, which sets the curvature.
        curvature = 0.2 * c * len(images)
        steps = 1 / np.sqrt(1 + curvature * np.vstack([self._variances, 1]))

        def machine(point: Array) -> tuple[Array, Array, Array]:
            values = point.reshape(-1, self._classes) * steps
            return values[:-1], self._to_axes @ values[:-1].astype(np.float32), values[-1] - 1

        def objective(point: Array) -> tuple[float, Array]:
            w, weights, bias = machine(point)
            loss, by_weight, by_bias = 0.0, np.zeros_like(weights), np.zeros_like(bias)
            for part in self._pool.map(lambda chunk: self._hinge(chunk, weights, bias), _chunks(images)):
                loss, by_weight, by_bias = loss + part[0], by_weight + part[1], by_bias + part[2]
            gradient = np.vstack([w + 2 * c * (self._to_axes.T @ by_weight), 2 * c * by_bias]) * steps
            return float((w**2).sum() / 2 + c * loss), gradient.ravel()

        start = np.zeros(len(steps) * self._classes)
        options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-6}
        _, weights, bias = machine(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
        return SvmWeights(weights.astype(np.float64), bias, c)

    def _hinge(self, chunk: Array, weights: Array, bias: Array) -> tuple[float, Array, Array]:
        whole = chunk[-1] - chunk[0] + 1 == len(chunk)
        rows = self._rows[chunk[0] : chunk[-1] + 1] if whole else self._rows[chunk]
        signs = np.where(self._labels[chunk, None] == np.arange(self._classes), np.float32(1), np.float32(-1))
        shortfall = np.maximum(0, 1 - signs * (rows @ weights + bias.astype(np.float32)))
        slope = -signs * shortfall
        return (float(np.square(shortfall).sum(dtype=np.float64)), rows.T @ slope, slope.sum(axis=0, dtype=np.float64))


def _chunks(indices: Array) -> list[Array]:
    return [indices[start : start + _CHUNK] for start in range(0, len(indices), _CHUNK)]
