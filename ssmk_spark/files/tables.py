"""CSV and Parquet tables that people write, and that people read."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ssmk_spark.core.errors import InputError
from ssmk_spark.files.location import Location

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?$)'*[=+\-@\t\r]")
_TITLE_ROWS = 50
_WRITER = b"ssmk.format"


def printable(text: str) -> str:
    """A file name as valid Unicode: bytes that are not UTF-8 become \\xNN."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """UTF-8 CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return printable(text.getvalue()).encode()


def table_bytes(table: pa.Table, name: str) -> bytes:
    """The table in the format that the file's name asks for."""
    if name.lower().endswith(".csv"):
        rows = (row for batch in table.to_batches(10_000) for row in zip(*batch.to_pydict().values(), strict=True))
        return csv_bytes(table.column_names, rows)
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({_WRITER: "1"}), sink, compression="zstd")
    return bytes(sink.getvalue())


def check_table_target(location: Location, schema: pa.Schema) -> None:
    """Refuse a name of no known format, and a file that is not an earlier table of this kind."""
    if not location.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out {location} must end in .csv or .parquet.")
    kind = location.kind()
    if kind == "file" and location.name.lower().endswith(".csv"):
        header = csv_bytes(schema.names, [])
        if location.read(len(header)) == header:
            return
    elif kind == "file" and is_parquet(location):
        found = parquet_file(location).schema_arrow
        if _WRITER in (found.metadata or {}) and found.names == schema.names:
            return
    if kind:
        raise InputError(f"{location} exists, and this command did not write it. Choose another --out, or move it.")


def is_parquet(location: Location) -> bool:
    return location.read(4) == b"PAR1"


def parquet_file(location: Location) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(location.open())
    except pa.ArrowInvalid as error:
        raise InputError(f"{location} is not a whole Parquet file: {error}") from None


def column_names(names: Sequence[str], wanted: Sequence[str], where: Location) -> dict[str, int]:
    """The place of each wanted column that is there, whatever its case and the spaces around it."""
    folded = [name.strip().casefold() for name in names]
    for name in wanted:
        if folded.count(name) > 1:
            raise InputError(f"{where} has more than one column named {name!r}. Keep one.")
    return {name: folded.index(name) for name in wanted if name in folded}


def cell_text(value: Any) -> str:
    """pandas stores a column of whole numbers with gaps as floats."""
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    return "" if value is None else str(value)


def read_parquet_rows(files: Sequence[Location], wanted: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Numbered rows of the wanted columns as text. The first of those columns must be there."""
    number = 0
    for location in files:
        file = parquet_file(location)
        names = file.schema_arrow.names
        places = column_names(names, wanted, location)
        if wanted[0] not in places:
            raise InputError(f"{location} needs a column named {wanted[0]!r}, but has {', '.join(names)}.")
        for row in file.read([names[place] for place in places.values()]).to_pylist():
            number += 1
            yield number, {name: cell_text(row[names[place]]) for name, place in places.items()}


def read_csv_rows(location: Location, wanted: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """As `read_parquet_rows`, by line. The header is the first row to name that column, under any separator."""
    try:
        text = location.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text (byte {error.start}). Save it as CSV UTF-8.") from None
    try:
        reader, places, width = _after_header(text, wanted, location)
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"Line {reader.line_num} of {location} has more cells than the header. "
                    "Put quotes around a value that holds the separator."
                )
            row = {
                name: _unguarded(cells[place].strip()) if place < len(cells) else "" for name, place in places.items()
            }
            if any("\n" in value or "\r" in value for value in row.values()):
                raise InputError(
                    f"A value in {location} runs over several lines, to line {reader.line_num}. Close its quote."
                )
            if row[wanted[0]].casefold() != wanted[0]:  # joined files repeat their header
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{location} is not valid CSV: {error}. Check its quotes.") from None


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _after_header(text: str, wanted: Sequence[str], where: Location) -> tuple[Any, dict[str, int], int]:
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        for cells in islice(reader, _TITLE_ROWS):
            if wanted[0] in (places := column_names(cells, wanted, where)):
                return reader, places, len(cells)
    raise InputError(
        f"{where} has no header row with a column named {wanted[0]!r}. Its columns may be "
        f"{', '.join(wanted)}, separated by commas, semicolons or tabs."
    )
