"""Google Cloud Storage."""

import math
from typing import Any

from pyarrow import fs

from ssmk_spark.files import retries
from ssmk_spark.files.clients.base import Client

_CHUNK_BYTES = 1 << 20


class GcsClient(Client):
    puts_whole = True

    def connect(self, options: str) -> Any:
        if "retry_limit_seconds=" not in options:  # or it retries for 15 minutes
            options += f"{'&' if options else '?'}retry_limit_seconds={retries.TIMEOUT_SECONDS}"
        return fs.FileSystem.from_uri(self.root + options)[0]

    def read(self, key: str, limit: int | None) -> bytes:
        """A stream takes one request, as it does not ask for the size."""
        chunks, left = [], math.inf if limit is None else limit
        with self.system.open_input_stream(key, compression=None) as stream:
            while chunk := stream.read(min(left, _CHUNK_BYTES)):
                chunks.append(chunk)
                left -= len(chunk)
        return b"".join(chunks)
