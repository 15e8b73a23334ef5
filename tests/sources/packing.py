"""A folder of loose images, packed in each of the ways that people do it."""

import io
import json
import os
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

IMAGE_STRUCT = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def files_of(folder):
    """Each file's bytes by its path, shuffled."""
    files = [(str(file.relative_to(folder)), file.read_bytes()) for file in sorted(folder.rglob("*")) if file.is_file()]
    random.Random(0).shuffle(files)
    return dict(files)


def shards_of(files, count):
    return [dict(list(files.items())[number::count]) for number in range(count)]


def _written(path, write):
    path.parent.mkdir(parents=True, exist_ok=True)
    write()
    os.utime(path, (1e9, 1e9))
    return path


def write_tar(path, files, mode="w", **options):
    def write():
        with tarfile.open(path, mode, **options) as archive:
            for name, data in files.items():
                header = tarfile.TarInfo(name)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))

    return _written(path, write)


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    def write():
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in files.items():
                archive.writestr(name, data)

    return _written(path, write)


def write_table(path, columns, metadata=None, **options):
    return _written(path, lambda: pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path, **options))


def write_binary_files(path, files, **options):
    """As `spark.read.format("binaryFile")` gives them."""
    columns = {
        "path": [f"file:/data/my photos/{name}" for name in files],
        "length": list(map(len, files.values())),
        "content": pa.array(files.values(), pa.binary()),
    }
    return write_table(path, columns, **options)


def write_hugging_face(path, files, labels, classes, column="image", **options):
    images = pa.array([{"bytes": data, "path": name} for name, data in files], IMAGE_STRUCT)
    features = {column: {"_type": "Image"}, "label": {"names": list(classes), "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return write_table(path, {column: images, "label": labels}, metadata, **options)


def class_of(name):
    return name.partition("/")[0]


def as_binary_files(folder, files):
    for number, shard in enumerate(shards_of(files, 3)):
        write_binary_files(folder / f"part-{number:05}.snappy.parquet", shard, row_group_size=max(5, len(files) // 30))
    (folder / "_SUCCESS").touch()
    return folder


def as_hugging_face(folder, files):
    classes = sorted(set(map(class_of, files)), reverse=True)
    for number, shard in enumerate(shards_of(files, 2)):
        labels = [classes.index(class_of(name)) for name in shard]
        path = folder / "data" / f"train-{number:05}-of-00002.parquet"
        write_hugging_face(path, shard.items(), labels, classes, row_group_size=100)
    (folder / "README.md").write_text("# Shapes")
    return folder


def as_tar(folder, files):
    return write_tar(folder / "photos.tar", {f"./{name}": data for name, data in files.items()})


def as_gzipped_tar(folder, files):
    return write_tar(folder / "photos.tar.gz", {f"photos/{name}": data for name, data in files.items()}, "w:gz")


def as_zip(folder, files):
    wrapped = {f"My photos/{name}": data for name, data in files.items()}
    litter = {f"__MACOSX/My photos/._{number}.png": b"x" for number in range(2)} | {"My photos/.DS_Store": b"x"}
    return write_zip(folder / "download.zip", {"My photos/": b""} | wrapped | litter)


def as_webdataset(folder, files):
    for number, shard in enumerate(shards_of(files, 3)):
        members = {}
        for name, data in shard.items():
            key = name.rpartition(".")[0]
            members |= {f"{key}.cls": f"{class_of(name)}\n".encode(), name: data, f"{key}.json": b"{}"}
        write_tar(folder / f"shard-{number:06}.tar", members)
        write_table(folder / f"shard-{number:06}.parquet", {"caption": ["a shape"]})
    return folder


PACKINGS = (as_binary_files, as_hugging_face, as_tar, as_gzipped_tar, as_zip, as_webdataset)
