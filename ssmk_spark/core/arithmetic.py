"""Whole-number arithmetic that Python has no name for."""

from typing import TypeVar

from ssmk_spark.core.words import Array

Whole = TypeVar("Whole", int, Array)


def ceil_div(total: Whole, part: int) -> Whole:
    """How many parts of this size it takes to hold the total."""
    return -(-total // part)
