"""The package as a zip for executors that do not have it installed, and the check that they can run it.

Executors import this module before anything is known about them, so it needs only the standard library.
"""

import platform
import sys
import zipfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent.parent
_NEEDED = ("numpy", "cv2", "PIL", "pyarrow", "pydantic", "scipy", "tenacity", "threadpoolctl", "tqdm")


def write_zip(target: Path) -> None:
    """What `--py-files` takes: the code, the presets and the report's template."""
    files = {file for pattern in ("**/*.py", "conf/*.toml", "report/*.html") for file in PACKAGE.glob(pattern)}
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(files):
            archive.write(file, file.relative_to(PACKAGE.parent))


def executor_problems(locations: Sequence[str], version: str, _partition: Any) -> list[str]:
    """Why this executor cannot run the job, if it cannot."""
    where = f"The executor on {platform.node()}"
    for name in _NEEDED:
        try:
            import_module(name)
        except ImportError as error:
            return [
                f"{where} cannot import {name} with {sys.executable}: {error}. Install the job's libraries there, "
                "or ship them with --archives, and point PYSPARK_PYTHON at that Python."
            ]
    if (found := import_module("ssmk_spark").__version__) != version:
        return [f"{where} has ssmk-spark {found}, but the driver has {version}. Install the same one."]
    location = import_module("ssmk_spark.files.location").Location
    return [
        f"{where} cannot see {text}. On a cluster, the input, the model and --out must lie on a shared "
        "file system or in an object store."
        for text in locations
        if location.parse(text).kind() is None
    ]


if __name__ == "__main__":
    write_zip(Path(sys.argv[1]))
