"""An output folder: results at the top, and under `store/` the files that they are made of.

A stored file is named by a hash of its inputs and settings, and never changes. A result is a JSON
manifest that lists the stored files it needs. It is written last, so it is whole or absent.
"""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ssmk_spark import __version__
from ssmk_spark.core.errors import DamagedFileError, InputError
from ssmk_spark.files.location import Location, prefetch_map
from ssmk_spark.store.sealed import FORMAT, check_format, key_of

OWNED = "store/ssmk-owned"
"""Holds an empty file for each name at the top of the folder that the job may replace."""

MANIFESTS = {
    "grids": "grids.json",
    "gram": "gram.json",
    "train": "model.json",
    "evaluate": "evaluation.json",
    "sweep": "sweep.json",
}
_STORED = re.compile(r"[a-z]+/[0-9a-f]{20}(-[0-9a-f]{20})*\.parquet")
_TEMPORARY = re.compile(r"(.*/)?\..*\.[0-9a-f]{12}\.ssmk-tmp")


def write_json(location: Location, value: Any) -> None:
    location.write(json.dumps(value, indent=1).encode() + b"\n")


def read_json(location: Location, default: Any = None) -> Any:
    """For records that can be lost without harm."""
    try:
        return json.loads(location.read())
    except (FileNotFoundError, ValueError):
        return default


def work_folder(file: Location) -> Location:
    """Where a command whose result is one file keeps its work until it has finished."""
    return file.parent / f".{file.name}.ssmk-work"


class Folder:
    """`used` gathers the stored files that the current run depends on."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.store = location / "store"
        self.used: set[str] = set()

    def file(self, kind: str, key: str) -> Location:
        """Where a stored file lies; the current run is taken to need it."""
        self.used.add(name := f"{kind}/{key}.parquet")
        return self.store / name

    def keys(self, kind: str) -> list[str]:
        names = (entry.name for entry in (self.store / kind).files())
        return [name.removesuffix(".parquet") for name in names if _STORED.fullmatch(f"{kind}/{name}")]

    def _owned(self) -> set[str]:
        return {entry.name for entry in (self.location / OWNED).files()}

    def claim(self, names: Sequence[str]) -> None:
        """Take these names at the top of the folder, unless someone else's files have them."""
        if self.location.kind() == "file":
            raise InputError(f"--out {self.location} is a file, but this command writes a folder.")
        # Looking before the marks are listed keeps a run that starts beside this one from seeming foreign.
        taken = [name for name in names if (self.location / name).kind()]
        if self.store.kind() == "file" or ("store" not in self._owned() and self.store.files("ssmk-owned".__eq__)):
            taken.append("store")
        if foreign := sorted(set(taken) - self._owned()):
            raise InputError(
                f"{self.location / foreign[0]} exists, and ssmk did not write it. Choose another --out, or move it."
            )
        self.mark(names)

    def mark(self, names: Sequence[str]) -> None:
        owned = self._owned()
        for name in ("store", *names):
            if name not in owned:
                (self.location / OWNED / name).write(b"")

    def has(self, command: str) -> bool:
        return (self.location / MANIFESTS[command]).kind() == "file" and self.store.kind() == "folder"

    def manifest(self, command: str) -> dict[str, Any]:
        """The finished result of a command."""
        location = self.location / MANIFESTS[command]
        if location.kind() != "file":
            if (self.location / OWNED / MANIFESTS[command]).kind():
                raise InputError(f"`ssmk {command}` has not finished in {self.location}. Run it again to resume.")
            raise InputError(f"{self.location} is not the output of `ssmk {command}`: it has no {location.name}.")
        manifest = read_json(location)
        if not isinstance(manifest, dict) or "format" not in manifest:
            raise DamagedFileError(f"{location} is cut short or not ours. Run `ssmk {command}` again.")
        check_format(manifest["format"], location)
        if manifest.pop("seal", None) != key_of(manifest):
            raise DamagedFileError(f"{location} was altered. Run `ssmk {command}` again.")
        return manifest

    def commit(self, command: str, facts: Mapping[str, Any]) -> None:
        manifest = {"format": FORMAT, "version": __version__, **facts, "files": sorted(self.used)}
        write_json(self.location / MANIFESTS[command], {"seal": key_of(manifest), **manifest})

    def collect_garbage(self, grace_seconds: float) -> int:
        """Delete our files that no result has referred to for the grace period, and count them.

        The wait is for readers of the previous result. Only a run that holds the folder may call this.
        """
        needed = set(self.used)
        for command in MANIFESTS:
            if self.has(command):
                try:
                    needed.update(self.manifest(command)["files"])
                except (InputError, DamagedFileError):
                    return 0  # what that result needs is unknown
        names = (entry.name for entry in self.store.files())
        spare = [
            name for name in names if name not in needed and (_STORED.fullmatch(name) or _TEMPORARY.fullmatch(name))
        ]
        record, now = self.store / "retired.json", time.time()
        earlier = read_json(record, {})
        retired = {name: earlier.get(name, now) for name in spare}
        expired = {name for name, since in retired.items() if now - since >= grace_seconds}
        list(prefetch_map(lambda name: (self.store / name).delete(), expired, bool(self.store.root)))
        if retired or earlier:
            write_json(record, {name: since for name, since in retired.items() if name not in expired})
        return len(expired)

    def remove(self) -> None:
        """Delete a working folder, apart from anything in it that is not ours."""
        # The run's own record goes last, since it keeps other runs out.
        for entry in sorted(self.store.files(), key=lambda entry: entry.name.startswith("runs/")):
            ours = entry.name.startswith(("runs/", "ssmk-owned/")) or entry.name in ("retired.json", "survey.parquet")
            if ours or _STORED.fullmatch(entry.name) or _TEMPORARY.fullmatch(entry.name):
                (self.store / entry.name).delete()
        self.location.delete_if_empty()
