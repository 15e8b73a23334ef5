"""Manifests and grids find a split that goes by another name in the same way."""

import pandas as pd
import pytest

from ssmk_spark.core.errors import InputError
from tests.sources.inputs import opened

BOTH = ["Training", "test"]


@pytest.fixture(params=["csv", "parquet", "partitioned", "grids", "partitioned grids"])
def splits(request, tmp_path):
    """The splits of a table of two rows with these columns, which is partitioned by the first."""

    def read(columns):
        kind, path = request.param, tmp_path / "table"
        table = pd.DataFrame({"path": ["a.png", "b.png"], **columns})
        if "grids" in kind:
            table = table.assign(height=1, width=1, words=[[0], [1]])
        if kind == "csv":
            table.to_csv(path, index=False)
        else:
            table.to_parquet(path, partition_cols=[next(iter(columns))] if "partitioned" in kind else None)
        source = opened(path)
        items = [row.item for row in source.iter_images()] if "grids" in kind else source.items
        assert not any(item.group for item in items)
        return [item.split for item in sorted(items, key=lambda item: item.id)]

    return read


@pytest.mark.parametrize(
    "columns",
    [
        *({name: BOTH} for name in ("set", "dataset", "group")),
        {"site": ["x", "y"], "data set": BOTH},
        {"phase": BOTH, "split": [None, None]},
        {"phase": BOTH, "status": ["valid", "valid"], "note": ["test", "two\nlines"], "sizes": [[1], [2]]},
        {"split": BOTH, "old": BOTH[::-1]},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_the_column_of_split_names_is_the_split(splits, columns):
    assert splits(columns) == ["train", "test"]


@pytest.mark.parametrize("columns", [{"label": BOTH}, {"set": ["train", "bus"]}, {"status": ["valid", "valid"]}])
def test_other_columns_are_no_split(splits, columns):
    assert splits(columns) == [None, None]


def test_two_such_columns_are_refused(splits):
    with pytest.raises(InputError, match=r"could be the split: 'fold.' and 'fold.'"):
        splits({"fold1": BOTH, "fold2": BOTH[::-1]})
