"""A standalone master and two workers on 127.0.0.1 that do not have the project."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from scripts.local_cluster import local_cluster, python_with
from ssmk_spark import load_model
from tests.helpers import ROOT, ssmk
from tests.spark.processes import descendants, finish, python_workers, start, wait_for_line, wait_until

pytestmark = pytest.mark.spark

BOTH_EXECUTORS = ["--conf", "spark.cores.max=2", "--conf", "spark.scheduler.minRegisteredResourcesRatio=1"]
ONE_EXECUTOR = ["--conf", "spark.cores.max=1"]


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as started:
        yield started


def submit(cluster, *arguments, spark=BOTH_EXECUTORS, cwd=None, **environment):
    return start(cluster.command(*arguments, spark=spark), env=cluster.environment | environment, cwd=cwd)


def test_an_executor_lost_then_predictions_equal_to_local_ones(cluster, job, unseen, tmp_path):
    for lacking in ("ssmk_spark", "sklearn"):
        importing = [cluster.python, "-c", f"import {lacking}"]
        assert subprocess.run(importing, cwd=tmp_path, env=cluster.environment, capture_output=True).returncode
    process = submit(cluster, "train", *job[0], "--out", tmp_path / "model")
    wait_until(lambda: list((tmp_path / "model/store/shards").glob("*.parquet")))
    descendants(cluster.workers[0], "CoarseGrainedExecutorBackend")[0].kill()
    said = finish(process)
    assert "Lost executor" in said
    assert f"on {cluster.url} started" in said
    assert load_model(tmp_path / "model").key == job[1]
    finish(
        submit(cluster, "predict", tmp_path / "model", unseen, "--out", tmp_path / "cluster.csv", spark=ONE_EXECUTOR)
    )
    ssmk("predict", tmp_path / "model", unseen, "--out", tmp_path / "local.csv")
    assert (tmp_path / "cluster.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


def test_speculation_gets_past_a_frozen_worker(cluster, job, tmp_path):
    eager = {"": "true", ".quantile": 0.1, ".multiplier": 1, ".efficiency.enabled": "false"}
    options = [part for key, value in eager.items() for part in ("--conf", f"spark.speculation{key}={value}")]
    process = submit(cluster, "train", *job[0], "--out", tmp_path, spark=[*BOTH_EXECUTORS, *options])
    wait_until(lambda: list((tmp_path / "store/shards").glob("*.parquet")))
    frozen = wait_until(lambda: python_workers(cluster.workers[0]))
    try:
        for worker in frozen:
            worker.suspend()
        wait_for_line(process, "Describe images")
    finally:
        for worker in frozen:
            with suppress(psutil.Error):
                worker.resume()
    finish(process)
    assert load_model(tmp_path).key == job[1]


def test_executors_are_checked_at_the_start(cluster, job, tmp_path):
    bare = python_with(tmp_path / "bare", "py4j*")
    process = submit(cluster, "train", *job[0], "--out", tmp_path / "out", spark=ONE_EXECUTOR, PYSPARK_PYTHON=str(bare))
    assert "cannot import numpy" in finish(process, status=2)
    # Through this link each process sees its own working folder, like a disk that is not shared.
    unshared = submit(cluster, "train", *job[0], "--out", "/proc/self/cwd/out", spark=ONE_EXECUTOR, cwd=tmp_path)
    assert "cannot see /proc/self/cwd/out" in finish(unshared, status=2)


CALLERS_JOB = """
from pyspark.sql import SparkSession
from ssmk_spark import InputError, predict_frame
from ssmk_spark.ml import SSMKClassifier
from tests.helpers import SMALL_SETTINGS

images, work = sys.argv[1:]
files = SparkSession.builder.getOrCreate().read.format("binaryFile").load(f"{images}/*")
frame = files.selectExpr("path", "content", "element_at(split(path, '/'), -2) AS label")
classifier = SSMKClassifier(preset="ssmk-paper", settings=SMALL_SETTINGS)
try:
    classifier.fit(frame)
except InputError as error:
    print(error)
model = classifier.setParams(workDir=work).fit(frame).model
print(model.key, predict_frame(frame, model).where("prediction = label").count(), "right")
"""


def test_a_callers_session_fits_and_predicts_on_executors_that_lack_the_project(cluster, images, model, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(f"import sys; sys.path.insert(0, {str(ROOT)!r}){CALLERS_JOB}")
    *submit_line, _ = cluster.command("train", spark=ONE_EXECUTOR)
    said = finish(start([*submit_line, script, images, tmp_path / "work"], env=cluster.environment, cwd=tmp_path))
    assert "Fitting on a cluster needs a work folder" in said
    assert f"{load_model(model).key} 36 right" in said
