"""Packs of some megabytes, read in ranges from each store."""

import random

import pytest

from ssmk_spark.sources.reading import iter_contents
from tests.sources.inputs import opened
from tests.sources.packing import as_binary_files, as_gzipped_tar, as_tar, as_zip


@pytest.mark.parametrize("packing", [as_binary_files, as_tar, as_gzipped_tar, as_zip])
def test_packed_images_come_back_as_they_went_in(packing, folder, tmp_path):
    rng = random.Random(0)
    files = {f"{'ab'[number % 2]}/{number}.png": rng.randbytes(200_000) for number in range(36)}
    packing(tmp_path, files)
    for file in tmp_path.iterdir():
        (folder / file.name).write(file.read_bytes())
    items = opened(folder).items
    assert dict(zip((item.id for item in items), iter_contents(items), strict=True)) == files
