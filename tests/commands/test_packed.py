"""Commands on packed images give what they give on the loose files."""

import numpy as np
import pytest

from ssmk_spark import load_model
from tests.helpers import SMALL, read_csv, ssmk
from tests.sources.packing import PACKINGS, files_of


@pytest.fixture(scope="module")
def loose_labels(model, unseen, tmp_path_factory):
    out = tmp_path_factory.mktemp("labels") / "labels.csv"
    ssmk("predict", model, unseen, "--out", out)
    return read_csv(out)


@pytest.mark.slow
@pytest.mark.parametrize("packing", PACKINGS)
def test_results_equal_those_on_loose_files(packing, images, unseen, model, loose_labels, tmp_path):
    packed = packing(tmp_path / "packed", files_of(images))
    assert "36 images, 0 skipped\n" in ssmk("train", packed, "--out", tmp_path / "model", *SMALL)
    ours, theirs = load_model(tmp_path / "model"), load_model(model)
    assert ours.training.items == theirs.training.items
    assert ours.predictor.fitted.key == theirs.predictor.fitted.key
    for one, other in zip(ours.training.read(), theirs.training.read(), strict=True):
        assert np.array_equal(one[0].words, other[0].words)
    assert all(item.reader.read() == (images / item.id).read_bytes() for item in ours.training.items)
    ssmk("predict", tmp_path / "model", packing(tmp_path / "new", files_of(unseen)), "--out", tmp_path / "labels.csv")
    assert read_csv(tmp_path / "labels.csv") == loose_labels
