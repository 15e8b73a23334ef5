"""The parts of the benchmarks that the published figures rest on."""

import numpy as np
import pytest

from benchmarks import datasets, peers
from ssmk_spark.kernels.kernel import as_images
from ssmk_spark.kernels.parts.strings import StringPart
from ssmk_spark.kernels.strings.table import Layout
from tests.helpers import defined_matrix, random_grids


def test_data_sets_as_their_publishers_lay_them_out(tmp_path):
    msrc, caltech = "MSRC_ObjCategImageDatabase_v2", "caltech-101/101_ObjectCategories"
    names = [f"{msrc}/Images/{group}_1_s.bmp" for group in (1, 2, 13)] + [f"{msrc}/GroundTruth/2_1_s_GT.bmp"]
    names += [f"{caltech}/brain/image_0001.jpg", f"{caltech}/yak/image_0001.jpg", "caltech-101/__MACOSX/brain/._1.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = datasets.msrc(tmp_path / msrc, ["tree", "book"])
    assert [(file.name, label) for file, label in found] == [("13_1_s.bmp", "book"), ("2_1_s.bmp", "tree")]
    assert datasets.caltech(tmp_path / "caltech-101", ["brain"]) == [(tmp_path / names[4], "brain")]
    with pytest.raises(SystemExit, match="no images of cow"):
        datasets.msrc(tmp_path / msrc, ["cow"])


@pytest.mark.parametrize("neighbors", [4, 8])
def test_the_peer_computes_the_same_kernel(neighbors):
    grids = random_grids(np.random.default_rng(0), 30, 3)
    part, images = StringPart(Layout(neighbors), power=1), as_images(grids)
    assert np.array_equal(peers.rapidfuzz_kernel(part, images[:5], images), defined_matrix(grids[:5], grids, neighbors))
