"""How the runs that were given a --run-id ended, for a scheduler that cannot see their exit status.

A receipt is closed when the whole command has ended, and outlasts the work folder of a command that writes one file.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from ssmk_spark.core.errors import RunError
from ssmk_spark.files.location import Location
from ssmk_spark.store.folder import work_folder
from ssmk_spark.store.layout import Store
from ssmk_spark.store.records import read_json, write_json
from ssmk_spark.store.runs import RunRecord, read_records

_KEPT_RECEIPTS = 50


class Receipt(BaseModel):
    """record: the id of the run's record, which shows whether a run that has not ended is still alive."""

    run_id: str
    record: str
    command: str
    started: str
    state: Literal["running", "done", "failed", "killed"] = "running"
    error: str | None = None


def _receipts_file(folder: Location, kept: bool) -> Location:
    """Within a folder that is kept, and beside one that only holds work."""
    if kept:
        return Store(folder).runs / ".receipts.json"
    return folder.parent / f"{folder.name.removesuffix('-work')}-receipts.json"


def _read(file: Location) -> list[Receipt]:
    try:
        return TypeAdapter(list[Receipt]).validate_python(read_json(file) if file.kind() == "file" else [])
    except ValidationError:
        return []


def _write(file: Location, receipts: list[Receipt]) -> None:
    write_json(file, [receipt.model_dump(mode="json") for receipt in receipts[-_KEPT_RECEIPTS:]])


def _put(file: Location, receipt: Receipt) -> None:
    _write(file, [*(other for other in _read(file) if other.run_id != receipt.run_id), receipt])


@contextmanager
def receipt_for(run_id: str, record: RunRecord, folder: Location, kept: bool) -> Iterator[None]:
    """Note that the run has begun in this folder, and then how it ended."""
    file = _receipts_file(folder, kept)
    receipt = Receipt(run_id=run_id, record=record.id, command=record.command, started=record.started)
    _put(file, receipt)
    try:
        yield
    except BaseException as error:
        receipt.state, receipt.error = "failed", str(error) or type(error).__name__
        with suppress(RunError):  # the first failure is the one to report
            _put(file, receipt)
        raise
    receipt.state = "done"
    _put(file, receipt)


def _places(out: Location) -> list[tuple[Location, Location]]:
    """Where a run with this --out may work, each with its file of receipts."""
    return [(folder, _receipts_file(folder, kept)) for folder, kept in ((out, True), (work_folder(out), False))]


def forget_receipt(out: Location, run_id: str) -> None:
    """A scheduler's second try has the id of its first, and may fail before it has a receipt of its own."""
    for _, file in _places(out):
        receipts = _read(file)
        if any(receipt.run_id == run_id for receipt in receipts):
            _write(file, [receipt for receipt in receipts if receipt.run_id != run_id])


def find_receipt(out: Location, run_id: str) -> Receipt | None:
    """That of the run with this --out, if it ever began. One that stopped without a word is `killed`."""
    for folder, file in _places(out):
        for receipt in _read(file):
            if receipt.run_id == run_id:
                if receipt.state == "running" and not _is_alive(receipt, folder):
                    receipt.state = "killed"
                return receipt
    return None


def _is_alive(receipt: Receipt, folder: Location) -> bool:
    return any(record.id == receipt.record and record.state == "running" for record in read_records(Store(folder)))
