"""What is measured on a training kernel before a fit: its excess diagonal and its scale."""

from collections.abc import Callable

import numpy as np

from ssmk_spark.core.words import Array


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


def feature_variance(gram: Array) -> float:
    """The images' variance in the kernel's feature space."""
    return max(float(gram.diagonal().mean() - gram.mean()), 1e-9 * abs(float(gram.diagonal().mean())), 1e-30)
