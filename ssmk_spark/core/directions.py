"""Directions as bytes. Their dot products are small whole numbers, and so exact in float32 in any order."""

import numpy as np

from ssmk_spark.core.words import Array

_LENGTH = np.iinfo(np.int8).max


def unit_bytes(vectors: Array) -> Array:
    """Each row scaled to the length 127 and rounded, as int8. A row of zeros stays one."""
    lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=1, keepdims=True))
    rounded: Array = np.rint(_LENGTH * (vectors / np.where(lengths > 0, lengths, 1))).astype(np.int8)
    return rounded


def dots(directions: Array, others: Array) -> Array:
    """(directions, others) float32."""
    products: Array = directions.astype(np.float32) @ others.astype(np.float32).T
    return products
