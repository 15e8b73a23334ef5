"""Word grids and predictions for a DataFrame, in the caller's own SparkSession and with its settings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ssmk_spark.core.errors import InputError, UnreadableImageError
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import ImageWords
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.location import Location, PathLike, prefetch_map
from ssmk_spark.model import BATCH_IMAGES, Model, load_model
from ssmk_spark.pipeline.survey import fetch
from ssmk_spark.spark.session import ship_package
from ssmk_spark.store.grids import grid_cells
from ssmk_spark.store.images import Item
from ssmk_spark.store.vocabularies import find_vocabulary

_GRID_COLUMNS = {
    "vocabulary": "string",
    "channel": "int",
    "height": "int",
    "width": "int",
    "words": "array<int>",
    "centres": "array<boolean>",
    "turns": "array<tinyint>",
    "y": "array<float>",
    "x": "array<float>",
    "error": "string",
}
_PREDICTION_COLUMNS = {"prediction": "string", "score": "double", "error": "string"}

Described = tuple[tuple[Any, ...], ImageWords | str]
"""A row's other cells, and its words or the reason that it has none."""


def _described(vocabulary: Vocabulary, place: int, keep: bool, rows: Iterable[Any]) -> Iterator[Described]:
    def read(row: Any) -> tuple[tuple[Any, ...], Any]:
        value = row[place]
        cells = tuple(row) if keep else (*row[:place], *row[place + 1 :])
        if not value:
            return cells, UnreadableImageError("no image")
        return cells, fetch(Item(value, source=Location.parse(value))) if isinstance(value, str) else bytes(value)

    for cells, content in prefetch_map(read, rows, remote=keep):
        try:
            yield (cells, str(content) if isinstance(content, UnreadableImageError) else vocabulary.words(content))
        except UnreadableImageError as error:
            yield cells, str(error)


def _transformed(
    frame: Any,
    column: str | None,
    vocabulary: Vocabulary,
    added: dict[str, str],
    finish: Callable[[Iterator[Described]], Iterable[tuple[Any, ...]]],
) -> Any:
    from pyspark.sql.functions import lit

    column = column or ("content" if "content" in frame.columns else "path")
    kind = dict(frame.dtypes).get(column)
    if kind not in ("string", "binary"):
        raise InputError(f"The DataFrame needs a column {column!r} of paths or of image bytes, but has {frame.dtypes}.")
    # Paths stay in the result; image bytes would only weigh it down.
    keep, place = kind == "string", frame.columns.index(column)
    shape = frame if keep else frame.drop(column)
    if clashes := sorted(added.keys() & {name.lower() for name in shape.columns}):
        raise InputError(f"The DataFrame already has a column {clashes[0]!r}, which the result adds. Rename it.")
    schema = shape.select("*", *(lit(None).cast(sql).alias(name) for name, sql in added.items())).schema
    ship_package(frame.sparkSession.sparkContext)

    def partition(rows: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        with one_thread():
            yield from finish(_described(vocabulary, place, keep, rows))

    return frame.sparkSession.createDataFrame(frame.rdd.mapPartitions(partition), schema, verifySchema=False)


def _grid_rows(words_key: str, described: Iterator[Described]) -> Iterator[tuple[Any, ...]]:
    for cells, image in described:
        added: Sequence[dict[str, Any]] = (
            [{"error": image}]
            if isinstance(image, str)
            else [
                {"vocabulary": words_key, "channel": channel}
                | {name: value.tolist() for name, value in grid_cells(grid).items()}
                for channel, grid in enumerate(image)
            ]
        )
        yield from ((*cells, *map(values.get, _GRID_COLUMNS)) for values in added)


def word_grids_frame(frame: Any, vocabulary: PathLike, column: str | None = None) -> Any:
    """Add the columns of stored grids, and `error`, with a row for each image and channel.

    vocabulary is the folder of grids or of a model. column holds paths or image bytes; by default it
    is `content` if there is one, and else `path`.
    """
    learned, _ = find_vocabulary(vocabulary)
    return _transformed(frame, column, learned.vocabulary, _GRID_COLUMNS, partial(_grid_rows, learned.key))


def _prediction_rows(model: Model, described: Iterator[Described]) -> Iterator[tuple[Any, ...]]:
    while batch := list(islice(described, BATCH_IMAGES)):
        images = [image for _, image in batch if not isinstance(image, str)]
        decisions: Iterator[Any] = iter(model.decide(images) if images else [])
        for cells, image in batch:
            if isinstance(image, str):
                yield (*cells, None, None, image)
            else:
                values = next(decisions)
                yield (*cells, model.classes[int(values.argmax())], float(values.max()), None)


def predict_frame(frame: Any, model: Model | PathLike, column: str | None = None) -> Any:
    """Add `prediction`, `score` and `error`. column is as for `word_grids_frame`."""
    loaded = replace(model if isinstance(model, Model) else load_model(model), resident=False)
    return _transformed(frame, column, loaded.vocabulary, _PREDICTION_COLUMNS, partial(_prediction_rows, loaded))
