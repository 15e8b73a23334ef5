"""Word grids and predictions for a DataFrame, in the caller's own SparkSession and with its settings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ssmk_spark.core.errors import InputError, UnreadableImageError
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import ImageWords
from ssmk_spark.features.decoding import Content
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.location import PathLike
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.model.decisions import Decisions, rank_suffixes
from ssmk_spark.model.describing import BATCH_IMAGES, try_open
from ssmk_spark.model.model import Model, load_model
from ssmk_spark.model.predictor import Predictor
from ssmk_spark.sources.memory import items_of
from ssmk_spark.sources.reading import digest_of, read_item
from ssmk_spark.spark.session import ship_package
from ssmk_spark.store.origins import Origin, Provenance
from ssmk_spark.store.published import WordsNote, grid_columns
from ssmk_spark.store.vocabularies import FittedVocabulary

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
    "provenance": "string",
    "vocabulary_saw": "boolean",
}
_PREDICTION_COLUMNS = {
    "prediction": "string",
    "score": "double",
    "error": "string",
    "probability": "double",
    "novelty": "double",
}

Cells = tuple[Any, ...]


@dataclass(frozen=True)
class _Row:
    """A row's own cells, and either its image's words or the reason that it has none."""

    cells: Cells
    words: ImageWords | None = None
    digest: str = ""
    error: str | None = None


def _iter_rows(vocabulary: Vocabulary, place: int, paths: bool, rows: Iterable[Any]) -> Iterator[_Row]:
    def read(row: Any) -> tuple[Cells, Content | UnreadableImageError]:
        cells = tuple(row) if paths else (*row[:place], *row[place + 1 :])
        return cells, read_item(*items_of([row[place]])) if row[place] else UnreadableImageError("no image")

    for cells, content in prefetch_map(read, rows, remote=paths):
        image = try_open(vocabulary.extractor, content)
        if isinstance(image, UnreadableImageError):
            yield _Row(cells, error=str(image))
        else:
            assert not isinstance(content, UnreadableImageError)
            yield _Row(cells, vocabulary.words_of(image), digest_of(content))


def _transformed(
    frame: Any,
    column: str | None,
    vocabulary: Vocabulary,
    added: dict[str, str],
    finish: Callable[[Iterator[_Row]], Iterable[Cells]],
) -> Any:
    from pyspark.sql.functions import lit

    column = column or ("content" if "content" in frame.columns else "path")
    kind = dict(frame.dtypes).get(column)
    if kind not in ("string", "binary"):
        raise InputError(f"The DataFrame needs a column {column!r} of paths or of image bytes, but has {frame.dtypes}.")
    # Paths stay in the result; image bytes would only weigh it down.
    paths, place = kind == "string", frame.columns.index(column)
    kept = frame if paths else frame.drop(column)
    if clashes := sorted(added.keys() & {name.lower() for name in kept.columns}):
        raise InputError(f"The DataFrame already has a column {clashes[0]!r}, which the result adds. Rename it.")
    schema = kept.select("*", *(lit(None).cast(sql).alias(name) for name, sql in added.items())).schema
    ship_package(frame.sparkSession.sparkContext)

    def partition(rows: Iterable[Any]) -> Iterator[Cells]:
        with one_thread():
            yield from finish(_iter_rows(vocabulary, place, paths, rows))

    return frame.sparkSession.createDataFrame(frame.rdd.mapPartitions(partition), schema, verifySchema=False)


def _with_broadcast_network(frame: Any, fitted: FittedVocabulary) -> FittedVocabulary:
    """A copy whose network, if it has one, reaches each executor once and not with every task."""
    if fitted.vocabulary.network is None:
        return fitted
    graph = frame.sparkSession.sparkContext.broadcast(fitted.vocabulary.network.source.value)
    return replace(fitted, vocabulary=fitted.vocabulary.with_graph_from(graph))


def _grid_rows(note: WordsNote, added: Sequence[str], rows: Iterator[_Row]) -> Iterator[Cells]:
    for row in rows:
        columns = {"error": [row.error]}
        if row.words is not None:
            columns = {name: array.to_pylist() for name, array in grid_columns([row.words], [row.digest], note).items()}
        for values in zip(*columns.values(), strict=True):
            yield (*row.cells, *map(dict(zip(columns, values, strict=True)).get, added))


def word_grids_frame(frame: Any, vocabulary: PathLike, column: str | None = None) -> Any:
    """Add the columns of stored grids, and `error`, with a row for each image and channel.

    vocabulary is the folder of grids or of a model. column holds paths or image bytes; by default it
    is `content` if there is one, and else `path`.
    """
    origin = Origin.at(vocabulary)
    note = WordsNote(origin.fitted.key, Provenance.text(origin.settings, origin.folder.location), origin.fitted.seen)
    fitted = _with_broadcast_network(frame, origin.fitted)
    added = _GRID_COLUMNS | ({"pooled": "array<smallint>"} if fitted.vocabulary.network else {})
    return _transformed(frame, column, fitted.vocabulary, added, partial(_grid_rows, note, list(added)))


def _prediction_columns(suffixes: Sequence[str]) -> dict[str, str]:
    columns = dict(_PREDICTION_COLUMNS)
    for suffix in suffixes[1:]:
        columns |= {f"prediction{suffix}": "string", f"probability{suffix}": "double"}
    return columns


def _iter_answers(decisions: Decisions, suffixes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each image's cells, by column."""
    numbers, probabilities = decisions.ranked(len(suffixes))
    for image, score in enumerate(decisions.scores.tolist()):
        answer = {"score": score}
        if decisions.novelty is not None:
            answer["novelty"] = float(decisions.novelty[image])
        for rank, suffix in enumerate(suffixes):
            answer[f"prediction{suffix}"] = decisions.classes[numbers[image, rank]]
            if probabilities is not None:
                answer[f"probability{suffix}"] = float(probabilities[image, rank])
        yield answer


def _prediction_rows(predictor: Predictor, suffixes: Sequence[str], rows: Iterator[_Row]) -> Iterator[Cells]:
    columns = _prediction_columns(suffixes)
    while batch := list(islice(rows, BATCH_IMAGES)):
        answers = _iter_answers(predictor.decide([row.words for row in batch if row.words is not None]), suffixes)
        for row in batch:
            answer = {"error": row.error} if row.words is None else next(answers)
            yield (*row.cells, *map(answer.get, columns))


def predict_frame(frame: Any, model: Model | PathLike, column: str | None = None, *, top: int = 1) -> Any:
    """Add `prediction`, `score`, `error`, `probability` and `novelty`. column is as for `word_grids_frame`.

    With `top` above 1, the runners-up follow as `prediction_2`, `probability_2` and so on.
    """
    predictor = replace((model if isinstance(model, Model) else load_model(model)).predictor, resident=False)
    if predictor.fitted:
        predictor = replace(predictor, fitted=_with_broadcast_network(frame, predictor.fitted))
    suffixes = rank_suffixes(top, predictor.classes)
    finish = partial(_prediction_rows, predictor, suffixes)
    return _transformed(frame, column, predictor.vocabulary, _prediction_columns(suffixes), finish)
