"""What a model says of some images. This is the one place where decision values become labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.words import Array


@dataclass(frozen=True)
class Decisions:
    """values is (images, classes)."""

    classes: Sequence[str]
    values: Array

    @classmethod
    def joined(cls, classes: Sequence[str], parts: Sequence["Decisions"]) -> "Decisions":
        return cls(classes, np.vstack([np.empty((0, len(classes))), *(part.values for part in parts)]))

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
