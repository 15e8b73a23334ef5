"""The record of each run, which also keeps two runs from writing to one folder at once.

A running record is rewritten every few seconds. A run that finds another's record alive withdraws
its own and waits. A record is dead once it has stood still for a minute, or at once if its process
was on this machine and is gone, so a killed run never blocks the next for long.
"""

import logging
import os
import platform
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from ssmk_spark import __version__
from ssmk_spark.core.errors import RunError
from ssmk_spark.store.folder import Folder, read_json, write_json
from ssmk_spark.store.sealed import FORMAT

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3
DEAD_AFTER_SECONDS = 60
KEPT_RECORDS = 50


def _machine() -> str:
    """Containers can share a host name without sharing process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {os.readlink(namespace) if namespace.exists() else ''}".strip()


def _gone(record: dict[str, Any]) -> bool:
    if record["machine"] != _machine():
        return False
    try:
        os.kill(record["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    with suppress(OSError):  # a killed process stays listed until its parent collects it
        return Path(f"/proc/{record['pid']}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return False


def _versions() -> dict[str, str]:
    versions = {"ssmk-spark": __version__, "python": platform.python_version()}
    for name in ("pyspark", "numpy", "opencv-python-headless", "pillow", "pyarrow", "scikit-learn"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def read_records(folder: Folder, now_ns: int | None = None) -> list[dict[str, Any]]:
    """The folder's runs, oldest first. One that stopped without a word has the state `killed`."""
    records = []
    for entry in (folder.store / "runs").files(lambda name: name.startswith(".")):
        record = read_json(folder.store / "runs" / entry.name)
        if isinstance(record, dict) and "state" in record:
            still = ((now_ns or time.time_ns()) - entry.modified_ns) / 1e9
            if record["state"] == "running" and (still > DEAD_AFTER_SECONDS or _gone(record)):
                record["state"] = "killed"
            records.append(record)
    return records


class RunRecord:
    """Holds the folder from `begin` to `end`. `stages` is the list of progress reports to publish."""

    def __init__(self, folder: Folder, command: str, settings: dict[str, Any], stages: list[dict[str, Any]]) -> None:
        started = datetime.now(UTC)
        identifier = f"{started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"
        self._folder = folder
        self.location = folder.store / "runs" / f"{identifier}.json"
        self.facts: dict[str, Any] = {
            "format": FORMAT,
            "id": identifier,
            "command": command,
            "state": "running",
            "started": started.isoformat(timespec="seconds"),
            "machine": _machine(),
            "pid": os.getpid(),
            "versions": _versions(),
            "settings": settings,
            "stages": stages,
        }
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def begin(self) -> None:
        announced = False
        while True:
            write_json(self.location, self.facts)
            # The store's own clock judges the others, as machines' clocks may differ.
            records = read_records(self._folder, self.location.stat().modified_ns)
            others = [r for r in records if r["state"] == "running" and r["id"] != self.facts["id"]]
            if not others:
                break
            self.location.delete()
            if not announced:
                log.info(
                    "Waiting for `ssmk %s`, which has been using this folder since %s",
                    others[0]["command"],
                    others[0]["started"],
                )
                announced = True
            time.sleep(random.uniform(0.3, 2))
        for record in records[:-KEPT_RECORDS]:
            if record["id"] != self.facts["id"]:
                (self.location.parent / f"{Path(record['id']).name}.json").delete()
        self._heart.start()

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            # A failed write, or a stage reporting while it is written, only skips a beat.
            with suppress(RuntimeError):
                write_json(self.location, self.facts)

    def stop(self) -> None:
        self._ended.set()
        self._heart.join()

    def end(self, error: BaseException | None) -> None:
        self.stop()
        self.facts["state"] = "done" if error is None else "failed"
        self.facts["error"] = None if error is None else str(error) or type(error).__name__
        try:
            write_json(self.location, self.facts)
        except RunError:  # a full disk: letting go of the folder matters more than the record
            self.location.delete()
