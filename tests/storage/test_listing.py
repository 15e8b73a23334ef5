import os

import pandas as pd
import pytest
from ssmk_spark.store.inputs import open_input

from ssmk_spark import InputError
from ssmk_spark.files.location import Location
from ssmk_spark.files.tables import csv_bytes

ROWS = [("a/1.png", "007"), ("b/x y.png", "café")]


def listed(path):
    return [(item.id, item.label) for item in open_input(path).items]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,007\nb/x y.png,café\n",
        "\ufeffPath;LABEL\r\na/1.png;007\r\n\r\n;\r\nb/x y.png;café",
        "label\tpath\tnotes\n007\ta/1.png\tsee, this\ncafe\u0301\tb/x y.png\n",
        'My images, 2024\n\n"path", "label",\n"b/x y.png", café ,\na/1.png,"007",\n',
        "sep=;\npath;label\na/1.png;007\npath;label\nb/x y.png;café\na/1.png;007\n",
        "path,label\ra/1.png,007\rb/x y.png,café\r",
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert listed(tmp_path / "list.csv") == ROWS
    assert open_input(tmp_path / "list.csv").items[1].source == Location(str(tmp_path / "b/x y.png"))


def test_parquet_manifests(tmp_path):
    (tmp_path / "parts").mkdir()
    frame = pd.DataFrame({"Path": ["a", "b"], "label": [7.0, None], "split": ["Train", "val"], "group": [1, 2]})
    frame.to_parquet(tmp_path / "parts" / "0.parquet")
    for path in (tmp_path / "parts", tmp_path / "parts" / "0.parquet"):
        assert [(i.label, i.split, i.group) for i in open_input(path).items] == [
            ("7", "train", "1"),
            (None, "validation", "2"),
        ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"file,label\na.png,x\n", "column named 'path'"),
        (b"path,label\na.png,x\na.png,y\n", "Row 3 .* again"),
        (b"path,label\n,x\n", "Row 2 .* no path"),
        (b"path,label\na,b.png,x\n", "more cells"),
        (b'path,label\na.png,"x\nb.png,y\n', "quote"),
        (b"path,split\na.png,holdout\n", "'holdout'"),
        (b"path,label\na.png,Cat\nb.png,cat\n", "differ only in case"),
        (b"path,label,Label\na.png,x,y\n", "more than one"),
        ("path,label\né.png,x\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_ambiguous_manifests_name_the_cause(tmp_path, data, message):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        open_input(tmp_path / "list.csv")


def test_folders(tmp_path):
    touch(
        tmp_path,
        "a/_1.jpg",
        "a/deep/2.jpg",
        "a/.3.jpg",
        ".git/4.jpg",
        "__MACOSX/a/5.jpg",
        "top.jpg",
        os.fsdecode(b"b/\xff.jpg"),
    )
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "b" / "broken.jpg").symlink_to("nowhere")
    assert listed(tmp_path) == [
        ("a/_1.jpg", "a"),
        ("a/deep/2.jpg", "a"),
        ("b/broken.jpg", "b"),
        ("b/\\xff.jpg", "b"),
        ("top.jpg", None),
    ]


def test_train_and_test_folders_are_a_split(tmp_path):
    touch(tmp_path, "Train/cat/1.jpg", "test/dog/2.jpg")
    assert [(item.label, item.split) for item in open_input(tmp_path).items] == [("cat", "train"), ("dog", "test")]


def test_a_path_is_not_a_uri(tmp_path):
    odd = tmp_path / "a %20 #b?c=d"
    assert Location.parse(odd).path == Location.parse(odd.as_uri()).path == str(odd)
    assert Location.parse("s3a://bucket/a %20#b/?region=x") == Location("/a %20#b", "s3://bucket", "?region=x")
    assert str(Location.parse("s3://b/list?region=x").resolve("s3://b/k.png")) == "s3://b/k.png?region=x"


@pytest.mark.parametrize(
    "uri", ["s3://id:hunter2@b/k", "s3://id:hun/ter2@b/k", "s3://b/k?secret_key=hunter2", "https://u:hunter2@h/k"]
)
def test_credentials_are_refused_without_being_repeated(uri):
    with pytest.raises(InputError, match="credentials") as caught:
        Location.parse(uri)
    assert "ter2" not in str(caught.value)


def test_formulas_stay_text_and_come_back_exact(tmp_path):
    labels = ["=1+1", "@x", "-1", "-a", "'=q", "it's"]
    data = csv_bytes(["path", "label"], [(f"{index}.png", label) for index, label in enumerate(labels)])
    assert [line.split(",")[1] for line in data.decode().splitlines()[1:]] == [
        "'=1+1",
        "'@x",
        "-1",
        "'-a",
        "''=q",
        "it's",
    ]
    (tmp_path / "list.csv").write_bytes(data)
    assert [label for _, label in listed(tmp_path / "list.csv")] == labels
