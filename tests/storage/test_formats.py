"""What a release stored must open in every later one. Never regenerate these files; add a folder for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from ssmk_spark import load_gram, load_grids, load_model, ssmk_kernel
from tests.helpers import read_json, ssmk

STORED = Path(__file__).parent / "format-1"


def test_format_1_opens_whole():
    grids, gram, model = load_grids(STORED), load_gram(STORED), load_model(STORED)
    assert (
        grids.ids == gram.row_ids == [f"{name}/0{number}.png" for name in ("discs", "squares") for number in range(3)]
    )
    assert np.array_equal(gram.matrix, ssmk_kernel(grids.grids))
    assert all(
        np.array_equal(a, b)
        for a, b in zip(load_grids(next(STORED.glob("grids/part-*"))).grids, grids.grids, strict=True)
    )
    assert model.predictor.fitted.key == model.training.words_key
    assert model.decision_function([STORED / "query.png"])[0] == pytest.approx(
        read_json(STORED / "expected.json"), abs=0.02
    )


def test_format_1_blocks_are_reused(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    assert "1 blocks (1 reused)" in ssmk("train", folder, "--out", tmp_path / "model")
