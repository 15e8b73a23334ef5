"""What tar and zip files share: paths of members, and WebDataset's sidecars."""

import posixpath
import re
from collections.abc import Mapping

from ssmk_spark.files.tables import printable
from ssmk_spark.sources.candidate import is_hidden, named_as_image
from ssmk_spark.sources.packs.members import Index

LONGEST_LABEL_BYTES = 1024
_NO_LABEL = "-1"
_ABOVE_THE_TOP = re.compile(r"^(/|\.\./)+")


def member_path(name: str) -> str | None:
    """The path that unpacking would give a member, or None if it would be hidden."""
    path = _ABOVE_THE_TOP.sub("", posixpath.normpath(name))
    return None if any(map(is_hidden, path.split("/"))) else printable(path)


def holds_label(path: str) -> bool:
    return path.endswith(".cls")


def index_of(places: Mapping[str, list[int]], labels: Mapping[str, bytes]) -> Index:
    """From the numbers of each member by its path, and the content of those that hold a label.

    A sidecar, such as `7.json` or `7.cls` beside `7.jpg`, is not listed.
    """
    images = {key for path in places if named_as_image(path) for key in _sample_keys(path)}
    paths = [path for path in places if named_as_image(path) or images.isdisjoint(_sample_keys(path))]
    paths.sort(key=places.__getitem__)
    index = Index(list(paths), [list(column) for column in zip(*map(places.get, paths), strict=True)])
    cells = [
        next((labels[name] for key in _sample_keys(path) if (name := f"{key}.cls") in labels), None) for path in paths
    ]
    if any(cell is not None for cell in cells):
        texts = ((cell or b"").decode(errors="backslashreplace").strip() for cell in cells)
        index.columns["label"] = ["" if text == _NO_LABEL else text for text in texts]
    return index


def _sample_keys(path: str) -> list[str]:
    """The path without its last suffix, and without all of them, as WebDataset has it. None if it has no suffix."""
    first_dot = path.find(".", path.rfind("/") + 1)
    return [] if first_dot < 0 else [path.rpartition(".")[0], path[:first_dot]]
