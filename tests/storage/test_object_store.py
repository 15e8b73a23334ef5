"""The commands on an S3 mock at 127.0.0.1 that can be made slow or unreliable."""

import logging
import threading
import time
from types import SimpleNamespace

import boto3
import numpy as np
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from ssmk_spark.store.inputs import open_input
from werkzeug.serving import make_server

from ssmk_spark import RunError, load_gram, load_model
from ssmk_spark.files import location
from ssmk_spark.pipeline.survey import contents, fetch
from tests.helpers import SMALL, ssmk, stages
from tests.spark.processes import finish, ssmk_process


@pytest.fixture(scope="module")
def store(images):
    state = SimpleNamespace(delay=0, failures=0, waiting=0, most_waiting=0)
    moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def application(request, respond):
        if request["PATH_INFO"].endswith(".png") and state.failures > 0:
            state.failures -= 1
            respond("400 Bad Request", [("Content-Length", "0")])  # the S3 client does not retry this itself
            return []
        with lock:
            state.waiting += 1
            state.most_waiting = max(state.most_waiting, state.waiting)
        time.sleep(state.delay)
        with lock:
            state.waiting -= 1
            return moto(request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    state.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{server.port}", region_name="us-east-1")
    state.client.create_bucket(Bucket="bucket")
    for file in images.glob("*/*"):
        state.client.put_object(
            Bucket="bucket", Key=f"my %20 photos#/{file.relative_to(images)}", Body=file.read_bytes()
        )
    state.uri = lambda key: f"s3://bucket/{key}?endpoint_override=127.0.0.1:{server.port}&scheme=http&region=us-east-1"
    state.get = lambda key: state.client.get_object(Bucket="bucket", Key=key)["Body"].read()
    state.photos = state.uri("my %20 photos#")
    yield state
    server.shutdown()


def test_train_on_spark_and_predict_equal_local_results(store, images, model, tmp_path):
    said = finish(ssmk_process("train", store.photos, "--out", store.uri("model"), *SMALL))
    ssmk("predict", store.uri("model"), store.photos, "--out", store.uri("answers/labels.csv"))
    ssmk("predict", model, images, "--out", tmp_path / "labels.csv")
    assert store.get("answers/labels.csv") == (tmp_path / "labels.csv").read_bytes()
    assert load_model(store.uri("model")).key == load_model(model).key
    keys = [found["Key"] for found in store.client.list_objects_v2(Bucket="bucket")["Contents"]]
    assert [key for key in keys if key.startswith("answers/") and not key.endswith("/")] == ["answers/labels.csv"]
    assert b"dummy-secret" not in said.encode() + b"".join(map(store.get, keys))


def test_manifest_grids_gram_and_reuse(store, images, grids, tmp_path):
    rows = "".join(f"{file.relative_to(images)},{file.parent.name}\n" for file in sorted(images.glob("*/*")))
    store.client.put_object(
        Bucket="bucket", Key="my %20 photos#/list.csv", Body=f"path,label\n{rows}gone.png,strokes\n"
    )
    assert "1 skipped" in ssmk("grids", store.uri("my %20 photos#/list.csv"), "--out", store.uri("grids"), *SMALL)
    assert b"gone.png,no such file" in store.get("grids/skipped.csv")
    for _ in range(2):
        ssmk("gram", store.uri("grids"), "--out", store.uri("gram"))
    assert stages(store.uri("gram"), "Gram blocks")[0]["pairs"] == 0
    ssmk("gram", grids, "--out", tmp_path)
    assert np.array_equal(load_gram(store.uri("gram")).matrix, load_gram(tmp_path).matrix)


def test_reads_overlap(store, monkeypatch):
    items = [item for item in open_input(store.photos).items if item.expected]
    monkeypatch.setattr(store, "delay", 0.05)
    store.most_waiting = 0
    assert len(list(contents(items))) == 36
    assert store.most_waiting >= 12


def test_a_failing_store_is_retried_and_never_blames_the_image(store, images, monkeypatch):
    item = open_input(store.photos).items[0]
    monkeypatch.setattr(location, "_RETRY_WAITS", (0.01,) * 4)
    store.failures = 3
    assert fetch(item) == (images / item.id).read_bytes()
    monkeypatch.setattr(store, "failures", 100)
    with pytest.raises(RunError, match="The store failed"):
        fetch(item)
