"""A descriptor and a source are one new file each, as docs/architecture.md describes them."""

import shutil
import subprocess
import sys
import tarfile

import pytest

from tests.helpers import ROOT, SMALL, read_csv

DESCRIPTOR = """
import numpy as np
from ssmk_spark.features.descriptors.base import Descriptor, Vectors

class Patch(Descriptor):
    name = "patch"
    version = {version}

    def describe(self, image, chosen):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image.pixels.grey, 4, "edge"), (9, 9))
        y, x = self.points(image, chosen).T
        patches = windows[y, x].reshape(len(y), 81).astype(np.float32)
        return Vectors([(np.abs(patches - patches[:, 40:41]) > 50).astype(np.float32)])
"""
SOURCE = """
import io, tarfile
from dataclasses import dataclass
from ssmk_spark.sources.base import ImageSource, Item, Reader

@dataclass(frozen=True)
class Member(Reader):
    archive: object
    name: str
    address = "toy://the same for all"

    def stamp(self):
        return "never changes"

    def read(self):
        return tarfile.open(fileobj=io.BytesIO(self.archive.read())).extractfile(self.name).read()

def try_open(candidate):
    if not candidate.location.name.endswith(".toy"):
        return None
    names = [member.name for member in tarfile.open(candidate.location.path) if member.isfile()]
    items = [Item(name, reader=Member(candidate.location, name)) for name in names]
    return ImageSource(candidate.location, items, in_folders=True)
"""


@pytest.mark.slow
def test_a_toy_descriptor_on_a_toy_source(images, tmp_path):
    package = shutil.copytree(ROOT / "ssmk_spark", tmp_path / "ssmk_spark")
    (package / "sources" / "kinds" / "toy.py").write_text(SOURCE)
    with tarfile.open(tmp_path / "photos.toy", "w") as archive:
        for folder in images.iterdir():
            archive.add(folder, folder.name)

    def run(*arguments):
        command = [sys.executable, "-B", "-m", "ssmk_spark", *arguments, "--no-spark"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    for version, described in ((1, "36 images in"), (1, "36 images (36 reused)"), (2, "36 images in")):
        (package / "features" / "descriptors" / "patch.py").write_text(DESCRIPTOR.format(version=version))
        said = run("train", "photos.toy", "--out", "model", *SMALL, "--set", "descriptor.name=patch")
        assert f"Describe images: {described}" in said
    run("predict", "model", "photos.toy", "--out", "labels.csv")
    assert all(row["path"].startswith(row["label"]) for row in read_csv(tmp_path / "labels.csv"))
