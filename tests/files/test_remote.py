import signal
import socket
import threading
from unittest.mock import ANY

import pyarrow as pa
import pytest

from ssmk_spark.core.errors import RunError
from ssmk_spark.files import remote, retries
from ssmk_spark.files.clients.s3 import END_MARKS
from ssmk_spark.files.location import Location
from ssmk_spark.files.parquet import open_part
from ssmk_spark.files.tables import table_bytes
from tests.stores import s3, uri_at  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def store(s3, monkeypatch):  # noqa: F811
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.005)
    yield s3
    s3.failures, s3.failing = 0, ".png"
    remote.store_at.cache_clear()


class Interrupted:
    """A file system whose uploads stop half-way."""

    def __init__(self, system, error):
        self.system, self.error = system, error

    def __getattr__(self, name):
        return getattr(self.system, name)

    def open_output_stream(self, key, **options):
        with self.system.open_output_stream(key, **options) as stream:
            stream.write(b"ne")
            raise self.error


def client_of(location):
    return remote.store_at(location.root, location.options)._client


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("ACCESS_DENIED"), RunError)]
)
def test_an_interrupted_large_write_leaves_what_was_there(store, error, raised):
    folder = Location.parse(store.uri("model"))
    (folder / "old.json").write(b"old")
    client_of(folder).system = Interrupted(client_of(folder).system, error)
    for name in ("old.json", "new.json"):
        with pytest.raises(raised):
            (folder / name).write(bytes(5 << 20))
    assert store.get("model/old.json") == b"old"
    assert [entry.name for entry in folder.files()] == ["old.json"]


def test_a_signal_does_not_cut_a_small_write_short(store):
    file = Location.parse(store.uri("small.json"))
    client = client_of(file)
    upload = client.upload

    def signal_then(chunks):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        yield from chunks

    client.upload = lambda key, chunks: upload(key, signal_then(chunks))
    store.put("small.json", b"old")
    with pytest.raises(KeyboardInterrupt):
        file.write(b"new")
    assert store.get("small.json") in (b"old", b"new")


def test_a_small_write_that_fails_leaves_what_was_there(store, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    store.put("a.png", b"old")
    store.failures = 1
    with pytest.raises(RunError):
        Location.parse(store.uri("a.png")).write(b"new")
    assert store.get("a.png") == b"old"


def test_the_hosts_threads_are_left_alone(store):
    threads = pa.io_thread_count()
    Location.parse(store.uri("a.png")).write(b"pixels")
    assert pa.io_thread_count() == threads


def test_each_retry_is_logged(store, caplog):
    store.put("a.png", b"pixels")
    store.failures = 3
    assert Location.parse(store.uri("a.png")).read() == b"pixels"
    assert [record.name for record in caplog.records] == ["ssmk_spark.files.retries"] * 3
    assert "s3://bucket/a.png" in caplog.text
    assert "dummy" not in caplog.text


def test_reads_of_an_open_table_are_retried(store):
    store.put("t.parquet", table_bytes(pa.table({"a": [1, 2, 3]}), "t.parquet"))
    part = open_part(Location.parse(store.uri("t.parquet")))
    assert [batch["a"].to_pylist() for batch in part.batches({"a": "a"}, 2)] == [[1, 2], [3]]
    with part.location.open() as file:
        store.failures, store.failing = 2, ".parquet"
        assert file.read(4) == b"PAR1"
    assert store.failures == 0


def test_a_dead_store_is_asked_only_once_more_until_it_answers(store, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.1)
    store.put("a.png", b"pixels")
    file = Location.parse(store.uri("a.png"))
    store.failures, store.failing = 1000, ""
    with pytest.raises(RunError, match="The store failed"):
        file.read()
    for operation in (file.kind, file.stat, file.parent.files, lambda: file.write(b"new")):
        store.requests.clear()
        with pytest.raises(RunError, match="The store failed"):
            operation()
        assert len(store.requests) == 1
    store.failures = 0
    assert file.read() == b"pixels"
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 30)
    store.failures = 2
    assert file.read() == b"pixels"


@pytest.mark.parametrize("listens", [False, True])
def test_a_store_that_refuses_or_never_answers_fails(monkeypatch, listens):
    monkeypatch.setattr(retries, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    accepted = []
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
            threading.Thread(target=lambda: accepted.append(server.accept()[0]), daemon=True).start()
        with pytest.raises(RunError, match="The store failed"):
            Location.parse(uri_at(server.getsockname()[1], "a.png")).kind()
    assert len(accepted) == listens
    for connection in accepted:
        connection.close()


def methods(store):
    """The methods of the requests since the last call."""
    asked, store.requests = store.requests, []
    return [method for method, _, _ in asked]


def test_a_read_a_range_and_a_small_write_take_one_request_each(store):
    file = Location.parse(store.uri("pack.tar"))
    methods(store)
    file.write(b"0123456789")
    assert methods(store) == (["PUT"] if client_of(file).puts_whole else ANY)
    assert [file.read(), file.read(size=10), file.read(2), file.read(1 << 30)][2:] == [b"01", b"0123456789"]
    assert [file.read_range(8, 4, size=10), file.open(size=10).read(2)] == [b"89", b"01"]
    assert methods(store) == ["GET"] * 6


def test_without_botocore_a_file_is_opened_once_for_all_its_ranges(store):
    store.put("pack.tar", b"0123456789")
    file = Location.parse(store.uri("pack.tar"))
    client_of(file).gets = None
    methods(store)
    assert [file.read_range(start, 4, size=10) for start in (0, 4, 8, 12)] == [b"0123", b"4567", b"89", b""]
    assert file.open(size=10).read(2) == b"01"
    assert methods(store) == ["HEAD", "GET", "GET", "GET", "GET"]


def test_pyarrow_reads_where_botocore_cannot(store, monkeypatch):
    store.put("a.png", b"pixels")
    file = Location.parse(store.uri("a.png"))
    client = client_of(file)
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")
    assert (file.read(), client.gets) == (b"pixels", None)


@pytest.mark.parametrize("botocore", [False, True])
@pytest.mark.parametrize("start", [0, 7])
def test_a_range_of_an_object_that_shrank_while_open_is_never_made_up(store, start, botocore):
    store.put("pack.tar", b"0123456789")
    file = Location.parse(store.uri("pack.tar"))
    if not botocore:
        client_of(file).gets = None
    assert file.read_range(0, 1, size=10) == b"0"
    store.put("pack.tar", b"abcde")
    with pytest.raises(RunError, match="had 10 bytes and now has 5"):
        file.read_range(start, 10, size=10)


def test_any_last_byte_is_read(store):
    store.put("bytes", bytes(range(256)))
    file = Location.parse(store.uri("bytes"))
    client_of(file).gets = None
    assert all(file.read_range(mark - 1, 2) == bytes([mark - 1, mark]) for mark in END_MARKS)
