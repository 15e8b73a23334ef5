"""What a model says of some images. This is the one place where decision values become labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array


@dataclass(frozen=True)
class Decisions:
    """values and probabilities are (images, classes), and novelty (images,). A model of format 1 gives only values."""

    classes: Sequence[str]
    values: Array
    probabilities: Array | None = None
    novelty: Array | None = None

    @classmethod
    def joined(cls, parts: Sequence["Decisions"]) -> "Decisions":
        """One model's decisions, in at least one part."""

        def stacked(name: str) -> Array:
            return np.concatenate([getattr(part, name) for part in parts])

        if parts[0].probabilities is None:
            return cls(parts[0].classes, stacked("values"))
        return cls(parts[0].classes, stacked("values"), stacked("probabilities"), stacked("novelty"))

    @property
    def winners(self) -> Array:
        """Each image's class number."""
        return self.values.argmax(axis=1)

    @property
    def labels(self) -> Array:
        return np.array(self.classes)[self.winners]

    @property
    def scores(self) -> Array:
        return self.values.max(axis=1)

    def ranked(self, count: int) -> tuple[Array, Array | None]:
        """The numbers and probabilities of the likeliest classes, the winner first: (images, min(count, classes))."""
        check_top(count)
        numbers = np.argsort(-self.values, axis=1, kind="stable")[:, :count]
        return numbers, None if self.probabilities is None else np.take_along_axis(self.probabilities, numbers, axis=1)


def check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")


def rank_suffixes(top: int, classes: Sequence[str]) -> list[str]:
    """What a table's column names end in, for the winner and each runner-up: nothing, _2, _3..."""
    check_top(top)
    return ["", *(f"_{rank}" for rank in range(2, min(top, len(classes)) + 1))]


def required(confidence: Array | None) -> Array:
    """Probabilities or novelty, for a caller who cannot do without."""
    if confidence is None:
        raise InputError(
            "This model was trained by an earlier release, which learned neither probabilities nor novelty. "
            "Train it again to get them."
        )
    return confidence
