"""Each image's nearest neighbours in a gallery, for a DataFrame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ssmk_spark.core.words import Array
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.arrow import arrow_of, text_array
from ssmk_spark.files.location import PathLike
from ssmk_spark.model.decisions import check_top
from ssmk_spark.model.gallery import Gallery
from ssmk_spark.model.model import Model
from ssmk_spark.model.search import Match, Searcher, find_matches
from ssmk_spark.spark.adding import Addition, with_columns
from ssmk_spark.spark.columns import address_named
from ssmk_spark.spark.describing import Piece

_COLUMNS = {
    "rank": pa.int32(),
    "match": pa.string(),
    "match_label": pa.string(),
    "score": pa.float64(),
    "error": pa.string(),
}


@dataclass(frozen=True)
class _Neighbours(Addition):
    """Tasks open a stored gallery themselves. That of a loaded model is sent to them."""

    words: Vocabulary
    gallery: Searcher | Gallery
    top: int

    @property
    def vocabulary(self) -> Vocabulary:
        return self.words

    @property
    def columns(self) -> dict[str, pa.DataType]:
        return _COLUMNS

    @property
    def rows_per_image(self) -> int:
        return self.top

    def _matches(self, piece: Piece) -> list[list[Match]]:
        names = [image.name for image in piece.readable]
        addresses = list(map(address_named, names))
        if isinstance(self.gallery, Searcher):
            return self.gallery.matches(piece.words, self.top, names, addresses)
        return find_matches(self.gallery, piece.words, self.top, names, addresses)

    def answer(self, piece: Piece) -> tuple[dict[str, pa.Array], Array]:
        by_image = self._matches(piece)
        matches = [match for ranking in by_image for match in ranking]
        ranks = [rank for ranking in by_image for rank in range(1, len(ranking) + 1)]
        answers = {
            "rank": arrow_of(np.array(ranks, np.int32)),
            "match": text_array([match.id for match in matches]),
            "match_label": text_array([match.label for match in matches]),
            "score": arrow_of(np.array([match.score for match in matches], np.float64)),
        }
        return answers, np.array(list(map(len, by_image)), np.int64)


def similar_frame(frame: Any, gallery: Model | PathLike, column: str | None = None, top: int = 5) -> Any:
    """Add `rank`, `match`, `match_label`, `score` and `error`, with a row for each of an image's `top` best matches.

    gallery is a model, or the folder of a model or of grids, which the executors must be able to see. An image is not
    its own match, if its path shows that it is that image. column is as for `word_grids_frame`.
    """
    check_top(top)
    if isinstance(gallery, Model):
        images = Gallery(gallery.gallery.collection.in_memory(), gallery.gallery.kernel)
        return with_columns(frame, column, _Neighbours(gallery.predictor.vocabulary.in_memory(), images, top))
    searcher = Searcher.at(gallery, resident=False)  # the caller's workers must not be left holding it
    return with_columns(frame, column, _Neighbours(searcher.vocabulary, searcher, top))
