"""From `descriptor.network` to a network that is known to work. Only the driver does this."""

import hashlib
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.features.network.graph import Network, digest_of_graph
from ssmk_spark.features.network.libraries import WITHOUT_TELEMETRY, require
from ssmk_spark.features.network.preprocessing import CONFIG_FILE, Preprocessing

log = logging.getLogger(__name__)

_EXPORT_VERSION = 3  # raise it when `export` would write another graph
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILES = ("config.json", CONFIG_FILE, "model*.safetensors", "model.safetensors.index.json")


def find_network(name: str, eight_bit: bool) -> Network:
    """name is an ONNX file, a model folder or a hub name. An ONNX file is taken as it is."""
    if "://" in name:  # not repeated, since it may hold credentials
        raise InputError("descriptor.network cannot be a URI. Copy the network to the driver's disk.")
    path = Path(os.path.expanduser(name))
    if path.is_file():
        network = _of_onnx_file(path)
    elif path.is_dir():
        network = _of_model_folder(name, path, eight_bit)
    elif _HUB_NAME.fullmatch(name) and path.suffix.lower() != ".onnx":
        network = _of_model_folder(name, _downloaded(name), eight_bit)
    else:
        raise InputError(
            f"descriptor.network={name} does not exist. Give an ONNX file or a model folder on the driver's disk, "
            "or a hub name such as facebook/dinov2-small."
        )
    try:
        network.run(np.zeros((1, 1, 3), np.uint8))
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"descriptor.network={name} cannot be used. {error}") from None
    return network


def _of_onnx_file(file: Path) -> Network:
    require("onnx", "onnxruntime")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = file.read_bytes()
        model = onnx.load_model_from_string(graph)
    except (DecodeError, OSError) as error:
        raise InputError(f"{file} cannot be read as an ONNX file: {error}") from None
    if any(isinstance(part, onnx.TensorProto) and _is_external(part) for part in _iter_messages(model)):
        raise InputError(f"{file} points to other files for its weights. Save it as one file, without external data.")
    constants = {tensor.name for tensor in model.graph.initializer}
    tensors = [given.type.tensor_type for given in model.graph.input if given.name not in constants]
    shapes = [[axis.dim_value for axis in tensor.shape.dim] for tensor in tensors]  # 0 where an axis is free
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][0] > 1 or shapes[0][1] not in (0, 3):
        raise InputError(f"{file} must take one input of the shape (1, 3, height, width), but takes {shapes}.")
    fixed = {side: size for side, size in zip(("height", "width"), shapes[0][2:], strict=True) if size > 0}
    return Network.of(graph, Preprocessing.in_folder(file.parent).model_copy(update=fixed))


def _is_external(tensor: Any) -> bool:
    return bool(tensor.external_data) or tensor.data_location == tensor.EXTERNAL


def _iter_messages(message: Any) -> Iterator[Any]:
    """All that is nested in a protocol buffer. Tensors also lie in attributes, subgraphs and functions."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _iter_messages(inner)


def _downloaded(name: str) -> Path:
    """The hub's own cache holds the folder, and serves it when the hub cannot be reached."""
    require("onnxruntime", "huggingface_hub")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "disable": True})

    try:
        return Path(snapshot_download(name, allow_patterns=list(_MODEL_FILES), tqdm_class=Silent))
    except Exception as error:  # the client also passes on those of its HTTP library
        raise InputError(
            f"descriptor.network={name} is no file or folder here, and the Hugging Face hub did not give it "
            f"({type(error).__name__}). Check the name and the connection, or give a model folder."
        ) from None


def _of_model_folder(name: str, folder: Path, eight_bit: bool) -> Network:
    require("onnxruntime")
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{name} has no model.safetensors. Other formats of weights can run code, and are not read.")
    for needed in ("config.json", CONFIG_FILE):
        if not (folder / needed).is_file():
            raise InputError(f"{name} has no {needed}. Save both the model and its image processor there.")
    preprocessing, exports = Preprocessing.in_folder(folder), _cache() / _export_key(folder, eight_bit)
    for file in sorted(exports.glob("*.onnx")):
        if digest_of_graph(graph := file.read_bytes()) == file.stem:
            return Network.of(graph, preprocessing)
    return Network.of(_exported(name, folder, eight_bit, exports), preprocessing)


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ssmk", "networks")


def _export_key(folder: Path, eight_bit: bool) -> str:
    """By the files' content, so that changed weights under the same name are exported again."""
    digest = hashlib.sha256(f"{_EXPORT_VERSION} {eight_bit}".encode())
    for path in sorted(path for pattern in _MODEL_FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _exported(name: str, folder: Path, eight_bit: bool, exports: Path) -> bytes:
    """Export in another process, which keeps torch's threads, memory and warnings out of this one.

    The graph enters the cache by a rename and under its own digest, so runs at the same time do each other no harm.
    """
    require("onnx", "torch", "transformers")
    log.info("Exporting %s to ONNX, which is done once", name)
    environment = {**WITHOUT_TELEMETRY, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_OFFLINE": "1"}
    try:
        exports.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=exports) as scratch:
            draft = Path(scratch, "network.onnx")
            command = [sys.executable, "-P", "-m", f"{__package__}.export", str(folder.resolve()), str(draft)]
            command += ["--eight-bit"] if eight_bit else []
            done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
                raise InputError(f"{name} cannot be exported: {reason}")
            graph = draft.read_bytes()
            draft.replace(exports / f"{digest_of_graph(graph)}.onnx")
    except OSError as error:
        raise RunError(f"Cannot write {exports}: {error.strerror}. Set XDG_CACHE_HOME to another folder.") from None
    return graph
