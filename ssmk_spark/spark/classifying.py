"""The columns of a pyspark.ml classifier. Executors load this, and have no need of pyspark.ml."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.words import Array
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.arrow import arrow_of, text_array
from ssmk_spark.model.describing import cannot_be_read
from ssmk_spark.model.predictor import Predictor
from ssmk_spark.spark.adding import Addition
from ssmk_spark.spark.describing import Piece


@dataclass(frozen=True)
class Classes(Addition):
    """labels:  the class at each place of the two lists. One that the model never saw is impossible
    numeric: whether the prediction is that place, and not the class
    invalid: "error", "skip" or "keep"

    A column without a name is left out.
    """

    predictor: Predictor
    labels: Sequence[str]
    numeric: bool
    raw_column: str
    probability_column: str
    prediction_column: str
    invalid: str

    @property
    def vocabulary(self) -> Vocabulary:
        return self.predictor.vocabulary

    @property
    def columns(self) -> dict[str, pa.DataType]:
        columns = {
            self.raw_column: pa.list_(pa.float64()),
            self.probability_column: pa.list_(pa.float64()),
            self.prediction_column: pa.float64() if self.numeric else pa.string(),
        }
        return {name: kind for name, kind in columns.items() if name}

    @property
    def keeps_unanswered(self) -> bool:
        return self.invalid == "keep"

    def metadata(self, column: str) -> dict[str, Any]:
        """That by which IndexToString names the classes."""
        if self.numeric and column == self.prediction_column:
            return {"ml_attr": {"type": "nominal", "vals": list(self.labels)}}
        return {}

    def answer(self, piece: Piece) -> tuple[dict[str, pa.Array], Array]:
        for image in piece.images:
            if image.error and self.invalid == "error":
                problem = cannot_be_read(image.name or "An image", image.error)
                raise UnreadableImageError(f"{problem} Set handleInvalid to 'skip' or 'keep' to go on without it.")
        decisions = self.predictor.decide(piece.words)
        place_of = {label: place for place, label in enumerate(self.labels)}
        places = np.array([place_of[name] for name in decisions.classes])
        winners = arrow_of(places[decisions.winners])
        answers = {
            self.raw_column: self._lists(decisions.values, places, -np.inf),
            self.prediction_column: winners if self.numeric else text_array(self.labels).take(winners),
        }
        if self.probability_column:
            answers[self.probability_column] = self._lists(decisions.required_probabilities(), places, 0)
        return answers, np.ones(len(winners), np.int64)

    def _lists(self, values: Array, places: Array, unseen: float) -> pa.Array:
        """values is (images, the model's classes)."""
        cells = np.full((len(values), len(self.labels)), unseen, np.float64)
        cells[:, places] = values
        offsets = np.arange(len(values) + 1, dtype=np.int32) * np.int32(len(self.labels))
        return pa.ListArray.from_arrays(arrow_of(offsets), arrow_of(cells))
