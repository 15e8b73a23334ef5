"""Spark's tasks reach each store with the credentials of their own environment."""

import os

import pytest

from ssmk_spark import load_model
from tests.emulated.servers import AZURE_KEY
from tests.files.behaviour import copy_in
from tests.helpers import SMALL
from tests.spark.processes import finish, ssmk_process


@pytest.mark.spark
def test_train_on_spark_equals_a_local_run_and_keeps_no_secret(folder, images, model):
    photos = copy_in(images, folder / "photos")
    said = finish(ssmk_process("train", photos, "--out", folder / "model", "--master", "local[2]", *SMALL))
    assert load_model(str(folder / "model")).key == load_model(model).key
    kept = said.encode() + b"".join((folder / "model" / entry.name).read() for entry in (folder / "model").files())
    assert not any(secret.encode() in kept for secret in (AZURE_KEY, os.environ["AWS_SECRET_ACCESS_KEY"]))
