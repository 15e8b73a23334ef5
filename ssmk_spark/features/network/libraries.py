"""Importing the libraries of the `network` extra."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ssmk_spark.core.errors import InputError

WITHOUT_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}


def require(*names: str) -> None:
    """Say what to install if one of these is missing. None is imported."""
    if missing := [name for name in names if find_spec(name) is None]:
        raise InputError(
            f"descriptor.network needs {', '.join(missing)}. In ssmk-spark's folder, run: pip install '.[network]'. "
            "Executors, and machines that only use a trained model, need just: pip install onnxruntime."
        )


def onnx_runtime() -> Any:
    require("onnxruntime")
    # Unless this is set before its import, ONNX Runtime reports to its maker. The host's own choice stands.
    for name, value in WITHOUT_TELEMETRY.items():
        os.environ.setdefault(name, value)
    return import_module("onnxruntime")
