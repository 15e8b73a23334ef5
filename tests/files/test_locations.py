import builtins
import errno
import os
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.files.location import Location
from ssmk_spark.files.prefetch import prefetch_map
from ssmk_spark.files.tables import check_table_target, table_bytes


def test_a_path_is_not_a_uri(tmp_path):
    odd = tmp_path / "a %20 #b?c=d"
    assert Location.parse(odd).path == Location.parse(odd.as_uri()).path == str(odd)
    remote = Location.parse("s3a://bucket/a %20#b/?region=x")
    assert remote == pickle.loads(pickle.dumps(remote)) == Location("/a %20#b", "s3://bucket", "?region=x")
    assert remote.remote
    assert str(Location.parse("s3://b/list?region=x").resolve("s3://b/k.png")) == "s3://b/k.png?region=x"


@pytest.mark.parametrize(
    "uri", ["s3://id:hunter2@b/k", "s3://id:hun/ter2@b/k", "s3://b/k?secret_key=hunter2", "https://u:hunter2@h/k"]
)
def test_credentials_are_refused_without_being_repeated(uri):
    with pytest.raises(InputError, match="credentials") as caught:
        Location.parse(uri)
    assert "ter2" not in str(caught.value)
    with pytest.raises(InputError) as caught:
        Location.parse(Path(uri))
    assert "ter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        ("dbfs:/m", "/dbfs/"),
        ("hdfs:/m", "hdfs:///path"),
        (Path("s3://b/m"), "s3://bucket/path"),
        (Path("gs://b/m").absolute(), "gs://bucket/path"),
        ("abfss:/c/m", "abfss://container@account"),
        ("abfs://c/m", "must name its container and its account"),
        ("wasbs://c@a.blob.core.windows.net/m", "For Azure, write abfss://"),
        ("abfss://c@a.dfs.core.windows.net/m?sv=2020&sp=r&sig=hidden", "holds credentials"),
        ("abfss://c:hidden@a.dfs.core.windows.net/m", "holds credentials"),
        ("file://host/m", "file:///"),
    ],
)
def test_a_uri_never_becomes_a_local_folder(text, mend):
    with pytest.raises(InputError, match=mend):
        Location.parse(text)
    with pytest.raises(InputError, match=mend):
        Location("/data").resolve(str(text))


@pytest.mark.parametrize("name", ["12:30.png", "cam:1/a.png", "s3:a.png", "./note:/a.png"])
def test_a_local_name_may_hold_a_colon(name):
    assert Location.parse(name) == Location(os.getcwd()).resolve(name) == Location(os.path.abspath(name))


def test_what_is_missing(tmp_path):
    (tmp_path / "file").write_bytes(b"x")
    (tmp_path / "loop").symlink_to("loop")
    for name in ("gone", "file/below", "loop", "x" * 300):
        location = Location(str(tmp_path / name))
        assert (location.kind(), location.stat().size, location.files()) == (None, -1, [])
        with pytest.raises(FileNotFoundError):
            location.read()


@pytest.mark.parametrize(
    ("number", "raised"), [(errno.ESTALE, RunError), (errno.EIO, RunError), (errno.EACCES, InputError)]
)
def test_a_failing_disk_is_never_a_missing_file(tmp_path, monkeypatch, number, raised):
    folder = Location(str(tmp_path))
    file = folder / "cat/1.png"
    file.write(b"x")
    cases = [
        (os, "stat", file, file.kind),
        (os, "stat", file, file.stat),
        (os, "listdir", folder, folder.files),
        (os, "listdir", file.parent, folder.files),
        (builtins, "open", file, file.read),
    ]
    if raised is RunError:
        cases += [(os, "stat", file, folder.files), (os, "stat", file.parent, folder.files)]
        cases += [(os, "unlink", file, file.delete)]
    for module, name, failing, operation in cases:
        real = getattr(module, name)

        def fail(path, *more, real=real, failing=failing, **options):
            if path == failing.path:
                raise OSError(number, os.strerror(number))
            return real(path, *more, **options)

        with monkeypatch.context() as patch, pytest.raises(raised, match=f"(?i){os.strerror(number)}"):
            patch.setattr(module, name, fail)
            operation()


def test_an_interrupted_local_write_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    file = Location(str(tmp_path / ("é" * 120)))
    file.write(b"old")
    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_prefetching_keeps_order_and_its_bound():
    started = []
    results = prefetch_map(lambda number: started.append(number) or number, range(100), remote=True, ahead=4)
    assert [next(results) for _ in range(10)] == list(range(10))
    results.close()
    assert len(started) <= 14


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_only_an_earlier_table_of_ours_is_replaced(tmp_path, name):
    target = Location(str(tmp_path / name))
    table = pa.table({"path": ["a"], "label": ["b"], "score": [1.0]})
    target.write(table_bytes(table, name))
    check_table_target(target, ["path", "label"])
    check_table_target(target, ["path", "label", "score"])
    for names in (["path", "lab"], ["label"], ["path", "label", "score", "error"]):
        with pytest.raises(InputError, match="did not write it"):
            check_table_target(target, names)
    if name.endswith(".csv"):
        target.write(b"path,label,score\na,b,1\n")
    else:
        pq.write_table(table, target.path)
    with pytest.raises(InputError, match="did not write it"):
        check_table_target(target, ["path", "label"])
