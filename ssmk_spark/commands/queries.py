"""`ssmk predict`, `similar` and `explain`."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from ssmk_spark.commands.options import Options, counted
from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import FEATURE_SECTIONS
from ssmk_spark.files.location import Location
from ssmk_spark.files.tables import check_table_target, table_bytes
from ssmk_spark.model import Model, open_model
from ssmk_spark.pipeline import explanation
from ssmk_spark.pipeline.answers import Question, answer
from ssmk_spark.pipeline.dataset import check_same_words, surveyed
from ssmk_spark.pipeline.survey import check_skipped, require_images
from ssmk_spark.store.folder import work_folder
from ssmk_spark.store.inputs import ImageInput, Input, StoredGrids, open_input
from ssmk_spark.store.presets import resolve

_TEXT, _NUMBER = pa.string(), pa.float64()
PREDICTIONS = pa.schema({"path": _TEXT, "label": _TEXT, "score": _NUMBER, "error": _TEXT})
MATCHES = pa.schema(
    {"path": _TEXT, "rank": pa.int32(), "match": _TEXT, "label": _TEXT, "score": _NUMBER, "error": _TEXT}
)

_SMALL_POINT_PAIRS = 2e9  # about what one core does while a JVM starts


def _is_small(source: Input, question: Question) -> bool:
    if not isinstance(source, ImageInput | StoredGrids):
        return False
    count = len(source.items if isinstance(source, ImageInput) else source.collection)
    points = sum(shard.points * shard.channels for shard in question.targets.shards)
    return count <= 16 or (count <= 256 and count * points <= _SMALL_POINT_PAIRS)


def query(model_path: str, images: str, out: str, top: int | None, options: Options) -> list[str]:
    """Predict labels or, with `top`, list the nearest training images."""
    model, source, target = open_model(model_path), open_input(images), Location.parse(out)
    schema = MATCHES if top else PREDICTIONS
    check_table_target(target, schema)
    settings = resolve(options.preset, options.changes, model.settings, (*FEATURE_SECTIONS, "kernel", "svm", "seed"))
    question = Question(replace(model, settings=settings), top and min(top, len(model.training)))
    if isinstance(source, ImageInput):
        _ = model.vocabulary  # refuses a model that takes only grids
    with options.run(
        "similar" if top else "predict", settings, work_folder(target), None, _is_small(source, question)
    ) as run:
        run.runner.expect(Location.parse(model_path))
        dataset = surveyed(run, source, None)
        found = dataset.found
        if dataset.grids:
            check_same_words(
                dataset.grids.words_key, model.training.words_key, (source.location, f"the model {model_path}")
            )
        if found.items or found.skipped:
            numbers, scores = answer(run, question, dataset)
            rows: list[dict[str, Any]] = [{"path": name, "error": reason} for name, reason in found.skipped]
            for item, own_numbers, own_scores in zip(found.items, numbers.tolist(), scores.tolist(), strict=True):
                for rank, (number, score) in enumerate(zip(own_numbers, own_scores, strict=True), 1):
                    rows.append({"path": item.id, "rank": rank, "score": score, **_named(model, number, top)})
            rows.sort(key=lambda row: row["path"])
            target.write(table_bytes(pa.Table.from_pylist(rows, schema), target.name))
    require_images(found, source.location)
    check_skipped(found, settings.input.max_skipped, target)
    return [counted(found, target), f"{'Nearest training images' if top else 'Predictions'}: {target}"]


def _named(model: Model, number: int, top: int | None) -> dict[str, Any]:
    if not top:
        return {"label": model.classes[number]}
    return {"match": model.training.items[number].id, "label": model.training.items[number].label}


def explain(model_path: str, image: str, out: str) -> list[str]:
    from ssmk_spark.report.plots import check_picture_target, explanation_plot

    model, source, target = open_model(model_path), open_input(image), Location.parse(out)
    check_picture_target(target)
    if not isinstance(source, ImageInput) or len(source.items) != 1:
        raise InputError(f"{source.location} is not one image, which is what `explain` takes.")
    explained = explanation.explain(model, source.items[0])
    target.write(explanation_plot(explained, source.items[0].id))
    return [
        f"{explained.label}: score {explained.score:.4f} = "
        f"points' shares {explained.shares.sum():.4f} + bias {explained.bias:.4f}",
        *(f"  matches {match.item.id} ({match.item.label}): {match.similarity:.3f}" for match in explained.matches),
        f"Picture: {target}",
    ]
