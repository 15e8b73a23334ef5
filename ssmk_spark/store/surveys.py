"""What earlier runs found in each file, so that only changed files are read again."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from ssmk_spark.core.errors import DamagedFileError
from ssmk_spark.store.layout import Store
from ssmk_spark.store.sealed import parse, read_sealed, write_sealed
from ssmk_spark.store.versions import ALGORITHMS


@dataclass(frozen=True, slots=True)
class Finding:
    """An image's digest, which holds while its reader's stamp does. deep: its pixels have more than 8 bits."""

    stamp: str | None
    digest: str
    deep: bool


def load_findings(store: Store) -> dict[str, Finding]:
    """By the reader's address."""
    try:
        table, facts = parse(read_sealed(store.survey))
    except DamagedFileError:
        return {}
    if facts.get("algorithm") != ALGORITHMS["survey"]:
        return {}
    return {address: Finding(*cells) for address, *cells in zip(*table.to_pydict().values(), strict=True)}


def save_findings(store: Store, findings: Mapping[str, Finding]) -> None:
    columns = {
        "source": pa.array(list(findings), pa.string()),
        "stamp": pa.array([finding.stamp for finding in findings.values()], pa.string()),
        "digest": pa.array([finding.digest for finding in findings.values()], pa.string()),
        "deep": pa.array([finding.deep for finding in findings.values()], pa.bool_()),
    }
    write_sealed(store.survey, pa.table(columns), {"algorithm": ALGORITHMS["survey"]})
