"""What a model learned from its held-out training images about how far to trust an answer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.learning.calibration import softmax


@dataclass(frozen=True)
class Confidence:
    """familiarities: those of the held-out images, ascending."""

    sharpness: float
    familiarities: Array

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Confidence":
        return cls(arrays["sharpness"].item(), arrays["familiarities"])

    def arrays(self) -> dict[str, Array]:
        return {"sharpness": np.array([self.sharpness]), "familiarities": self.familiarities}

    def probabilities(self, values: Array) -> Array:
        return softmax(values, self.sharpness)

    def novelty(self, values: Array) -> Array:
        places = np.searchsorted(self.familiarities, values.max(axis=1), side="right")
        return (len(self.familiarities) - places) / max(1, len(self.familiarities))
