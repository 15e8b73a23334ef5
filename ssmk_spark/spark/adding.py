"""Adding columns to a DataFrame of images with `mapInArrow`, and leaving its other columns as they were."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.spark.arrow_types import arrow_safe
from ssmk_spark.spark.artifacts import ship_package
from ssmk_spark.spark.columns import FieldPath, ImageColumn, field_at, quoted
from ssmk_spark.spark.describing import IMAGE_COLUMNS, Piece, iter_pieces, spread
from ssmk_spark.spark.parcels import Parcel, parcel_of


class Addition(ABC):
    """What tasks add to each image's row. It is sent to the executors."""

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @property
    @abstractmethod
    def columns(self) -> dict[str, pa.DataType]:
        """In their order. One named `error` is filled with the reason why an image cannot be read."""

    @property
    def rows_per_image(self) -> int:
        """At most."""
        return 1

    @property
    def keeps_unanswered(self) -> bool:
        """Whether an image without an answer still gets a row."""
        return True

    def metadata(self, column: str) -> dict[str, Any]:
        return {}

    @abstractmethod
    def answer(self, piece: Piece) -> tuple[dict[str, pa.Array], Array]:
        """Columns for the piece's readable images, and how many rows each image has. A missing column is null."""


def with_columns(frame: Any, column: str | None, addition: Addition, keep_bytes: bool = False) -> Any:
    """Columns go by position on their way through Spark, since names may repeat or hold dots."""
    from pyspark.sql.pandas.types import from_arrow_type
    from pyspark.sql.types import StructField, StructType

    spark = frame.sparkSession
    names, selected = _selected(frame, ImageColumn.of(frame.schema, column), keep_bytes)
    if clashes := [name for name in addition.columns if name.lower() in map(str.lower, names)]:
        raise InputError(f"The DataFrame already has a column {clashes[0]!r}, which the result adds. Rename it.")
    kept = selected.schema.fields[IMAGE_COLUMNS:]
    added = [
        StructField(f"added{place}", from_arrow_type(kind), metadata=addition.metadata(name))
        for place, (name, kind) in enumerate(addition.columns.items())
    ]

    ship_package(spark)
    result = _cast(selected, arrow_safe(selected.schema)).mapInArrow(
        partial(_add, parcel_of(spark, addition)), arrow_safe(StructType(kept + added))
    )
    return _cast(result, StructType(kept + added)).toDF(*names, *addition.columns)


def _selected(frame: Any, images: ImageColumn, keep_bytes: bool) -> tuple[list[str], Any]:
    """The names of the columns to keep, and a frame of the images' bytes, paths and names, and those columns."""
    schema = frame.schema
    numbered = frame.toDF(*(f"c{place}" for place in range(len(schema))))
    numbered = numbered.selectExpr("*", "CAST(NULL AS BINARY) AS no_content", "CAST(NULL AS STRING) AS no_path")

    def cells(names: FieldPath | None, absent: str) -> Any:
        return numbered[quoted([f"c{schema.names.index(names[0])}", *names[1:]]) if names else absent]

    kept = {place: numbered[f"c{place}"] for place in range(len(schema))}
    if images.content and not keep_bytes:
        # Paths stay in the result, but image bytes would only weigh it down.
        column, *within = _outermost(schema, images.content)
        place = schema.names.index(column)
        if within:
            kept[place] = kept[place].dropFields(quoted(within)).alias(f"c{place}", metadata=schema[place].metadata)
        else:
            del kept[place]
    image_cells = [
        cells(images.content, "no_content").alias("content"),
        cells(images.path, "no_path").alias("path"),
        cells(images.name, "no_path").alias("name"),
    ]
    return [schema.names[place] for place in kept], numbered.select(*image_cells, *kept.values())


def _outermost(schema: Any, names: FieldPath) -> FieldPath:
    """The field, or the struct that holds nothing else."""
    while len(names) > 1 and len(field_at(schema, names[:-1]).dataType) == 1:
        names = names[:-1]
    return names


def _cast(frame: Any, schema: Any) -> Any:
    """The frame with the types of this schema, which has its names."""
    if frame.schema == schema:
        return frame
    return frame.select(
        *(frame[field.name].cast(field.dataType).alias(field.name, metadata=field.metadata) for field in schema)
    )


def _add(parcel: Parcel[Addition], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    addition = parcel.value
    with one_thread():
        for piece in iter_pieces(addition.vocabulary, batches, addition.rows_per_image):
            answers, counts = addition.answer(piece)
            typed = {
                name: answers[name].cast(kind) if name in answers else pa.nulls(int(counts.sum()), kind)
                for name, kind in addition.columns.items()
            }
            yield spread(piece, typed, counts, addition.keeps_unanswered)
