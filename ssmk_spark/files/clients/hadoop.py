"""HDFS, through libhdfs."""

import re
from typing import Any

from pyarrow import fs

from ssmk_spark.core.errors import InputError
from ssmk_spark.files.clients.base import Client, parse_options

_NUMBERS = ("replication", "buffer_size", "default_block_size")


class HadoopClient(Client):
    """A file shows while it is written, and is replaced by deleting it and renaming another."""

    replaces_at_once = False

    def connect(self, options: str) -> Any:
        try:
            if self.root != "hdfs://":
                return fs.HadoopFileSystem.from_uri(self.root + options)
            # libhdfs takes the bare word "default" for fs.defaultFS. In a URI it would be a host's name.
            given = parse_options(options, "user", "kerb_ticket", *_NUMBERS)
            arguments = {name: int(value) if name in _NUMBERS else value for name, value in given.items()}
            return fs.HadoopFileSystem("default", 0, **arguments)
        except OSError as error:
            if not re.search("libjvm|libhdfs", str(error)):
                raise
            raise InputError(
                f"{self.root} needs Hadoop's native client on the driver and on every executor. Set JAVA_HOME, "
                f"HADOOP_HOME and CLASSPATH=$(hadoop classpath --glob). {str(error).splitlines()[0]}"
            ) from None

    def key(self, path: str) -> str:
        return path or "/"

    def look_up(self, key: str) -> Any:
        """Any failure comes back as "not found". So that is believed only twice over, with the root found between."""
        info = super().look_up(key)
        if info.type != fs.FileType.NotFound:
            return info
        if self.ping().type == fs.FileType.NotFound:
            raise OSError("the name node does not answer")
        return super().look_up(key)

    def list_below(self, key: str) -> list[Any]:
        """With `allow_not_found`, a folder that cannot be listed would count as empty."""
        if self.look_up(key).type != fs.FileType.Directory:
            return []
        try:
            return self.system.get_file_info(fs.FileSelector(key, recursive=True))
        except FileNotFoundError:
            raise OSError("a folder went away while it was listed") from None

    def replace(self, draft: str, key: str) -> None:
        self.handles.forget(key)
        self.system.move(draft, key)

    def delete(self, key: str) -> None:
        """Deleting a missing file is an I/O error like any other."""
        if self.look_up(key).type != fs.FileType.NotFound:
            super().delete(key)
