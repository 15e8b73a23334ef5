"""What earlier runs found in each file, so that only changed files are read again."""

import hashlib
from collections.abc import Mapping

import numpy as np

from ssmk_spark.core.errors import DamagedFileError
from ssmk_spark.core.words import Array
from ssmk_spark.store.layout import Store
from ssmk_spark.store.sealed import parse, read_arrays, read_sealed, write_arrays
from ssmk_spark.store.versions import ALGORITHMS

FINDING = np.dtype([("address", "S16"), ("stamp", "S8"), ("usable", "?"), ("digest", "V16"), ("deep", "?")])
"""An image's digest, which holds while its reader's stamp does. deep: its pixels have more than 8 bits.

The address and the stamp are kept as their `mark_of`. An array of these takes a tenth of the memory of objects.
"""

_FINDINGS = "findings"
_FINDINGS_A_ROW = 1 << 15
"""Parquet holds several copies of the row that it is writing."""


def mark_of(text: str | None, field: str) -> bytes:
    """A hash that fills this field, or nothing for no text. numpy drops zeros from the end, so it ends in none."""
    return hashlib.blake2s(text.encode(), digest_size=FINDING[field].itemsize - 1).digest() + b"." if text else b""


def _load(store: Store) -> dict[str, Array]:
    """Nothing if the file is damaged, or another release's."""
    try:
        _, facts = parse(read_sealed(store.survey), [])
        return read_arrays(store.survey)[0] if facts.get("findings") == ALGORITHMS["survey"] else {}
    except DamagedFileError:
        return {}


def load_findings(store: Store) -> Array:
    """(images,) of FINDING, sorted by address."""
    rows = [data for key, data in _load(store).items() if key.startswith(_FINDINGS)]
    return np.concatenate([np.zeros(0, np.uint8), *rows]).view(FINDING)


def load_pack_indexes(store: Store) -> dict[str, bytes]:
    """By the key of each pack."""
    return {key: data.tobytes() for key, data in _load(store).items() if not key.startswith(_FINDINGS)}


def save_findings(store: Store, findings: Array, pack_indexes: Mapping[str, bytes]) -> None:
    arrays = {key: np.frombuffer(data, np.uint8) for key, data in pack_indexes.items()}
    for start in range(0, len(findings), _FINDINGS_A_ROW):
        arrays[f"{_FINDINGS} {start}"] = findings[start : start + _FINDINGS_A_ROW].view(np.uint8)
    write_arrays(store.survey, arrays, {"findings": ALGORITHMS["survey"]})
