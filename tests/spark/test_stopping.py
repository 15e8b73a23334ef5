"""A command that is stopped ends soon, quietly, and with all of its processes."""

import json
import os
import signal

import psutil
import pytest

from tests.helpers import ssmk
from tests.spark.processes import descendants, finish, ssmk_process, wait_until


def describing(out):
    wait_until(lambda: list((out / "store" / "shards").glob("*.parquet")))


def assert_all_end(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    wait_until(lambda: all(map(ended, processes)))


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 1), (signal.SIGKILL, -9)])
def test_workers_end_with_a_driver_without_spark(job, tmp_path, sent, status):
    process = ssmk_process("train", *job[0], "--out", tmp_path, "--no-spark")
    describing(tmp_path)
    workers = descendants(process, "")
    process.send_signal(sent)
    process.communicate(timeout=30)  # returns once nothing holds the pipe
    assert process.returncode == status
    assert_all_end(workers)


@pytest.mark.parametrize(
    "runner", [pytest.param([], marks=pytest.mark.spark), pytest.param(["--no-spark"], marks=pytest.mark.slow)], ids=str
)
def test_ctrl_c_prints_one_line(job, tmp_path, runner):
    process = ssmk_process("train", *job[0], "--out", tmp_path, *runner, start_new_session=True)
    describing(tmp_path)
    family = descendants(process, "")
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process, status=1).splitlines()[-1] == "Stopped. The same command resumes."
    assert json.loads(ssmk("status", tmp_path, "--json"))["state"] == "failed"
    assert_all_end(family)
