"""Putting a question to a stored model, and writing its answers as one table."""

from typing import Any

import numpy as np
import pyarrow as pa

from ssmk_spark.cli.batch import Batch, counted, settings_used, written
from ssmk_spark.cli.command import Summary
from ssmk_spark.core.settings import MODEL_KEYS
from ssmk_spark.files.arrow import arrow_of, text_array
from ssmk_spark.files.location import Location
from ssmk_spark.files.tables import check_table_target, table_bytes
from ssmk_spark.pipeline.answers import Answered, answer, is_small
from ssmk_spark.pipeline.inputs import open_input
from ssmk_spark.pipeline.questions import Question
from ssmk_spark.store.folder import Folder, work_folder
from ssmk_spark.store.manifests import ModelManifest
from ssmk_spark.store.output import Results
from ssmk_spark.store.presets import resolve


def open_question(kind: type[Question], count: int, model: str, batch: Batch) -> Question:
    folder = Folder(Location.parse(model))
    manifest = folder.manifest(ModelManifest)
    settings = resolve(batch.preset, batch.choices.changes, manifest.settings, MODEL_KEYS)
    return kind(folder.location, manifest.model_copy(update={"settings": settings}), count)


def ask(
    kind: type[Question], count: int, model: str, images: str, out: str, shared: dict[str, Any], title: str
) -> Summary:
    batch, target = Batch(**shared), Location.parse(out)
    question = open_question(kind, count, model, batch)
    settings, targets = question.manifest.settings, question.targets()
    source = open_input(images, settings.input, labelled=False)
    check_table_target(target, question.first_columns)
    small = is_small(question, targets, source.likely_size)
    with batch.run(Results(kind.command), settings, work_folder(target), small) as run:
        answered = answer(run, question, targets, source)
        if answered.items or answered.tally.skipped:
            data = table_bytes(_table(question, answered), target.name)
            run.output.lease.confirm()
            check_table_target(target, question.first_columns)
            target.write(data)
    answered.tally.check(len(answered.items), settings.input.max_skipped, source.location, target)
    return (
        counted(len(answered.items), answered.tally, target) + settings_used(settings) + written(title, "table", target)
    )


def _table(question: Question, answered: Answered) -> pa.Table:
    """Sorted by path, with a row that holds only the error for each image that was skipped."""
    schema = question.schema()
    skipped = answered.tally.skipped
    parts = [{"path": [name for name, _ in skipped], "error": [reason for _, reason in skipped]}]
    if answered.items:
        parts.append(question.columns([item.id for item in answered.items], answered.replies))
    tables = [pa.Table.from_arrays([_column(field, cells) for field in schema], schema=schema) for cells in parts]
    return pa.concat_tables(tables).sort_by("path")


def _column(field: pa.Field, cells: dict[str, Any]) -> pa.Array:
    if field.name not in cells:
        return pa.nulls(len(cells["path"]), field.type)
    values = cells[field.name]
    return text_array(values) if field.type == pa.string() else arrow_of(np.asarray(values)).cast(field.type)
