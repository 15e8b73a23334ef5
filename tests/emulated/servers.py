"""The stores' emulators, each on a free port of 127.0.0.1 with one empty bucket and made-up credentials."""

import base64
import hmac
import os
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from pyarrow import fs

from tests.spark.processes import wait_until

AZURE_KEY = base64.b64encode(b"a made-up key for the emulator").decode()
ROOTS = {
    "minio": "s3://bucket/{key}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1",
    "gcs": "gs://anonymous@bucket/{key}?endpoint_override=127.0.0.1:{port}&scheme=http",
    "azurite": "abfss://bucket@account.dfs.core.windows.net/{key}?endpoint_override=127.0.0.1:{port}&scheme=http",
}
_THREADED_GCS = """
import http.server
http.server.HTTPServer = http.server.ThreadingHTTPServer
from gcp_storage_emulator.__main__ import main
main()
"""
"""As it comes, it serves one request at a time, and an open file of some megabytes then blocks all others."""


@dataclass(frozen=True)
class Emulator:
    name: str
    port: int
    pid: int | None = None

    def uri(self, key):
        return ROOTS[self.name].format(key=key, port=self.port)


def sas_token(permissions="rwdlac"):
    """An account's shared access signature."""
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = "account\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(**fields)
    signature = hmac.digest(base64.b64decode(AZURE_KEY), signed.encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(signature)})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _command(name, port, folder):
    home = Path(os.environ["SSMK_EMULATORS"])
    if name == "minio":
        return [home / "conda/bin/minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    if name == "gcs":
        options = f"start --host 127.0.0.1 --port {port} --default-bucket bucket --in-memory --quiet"
        return [home / "bin/python", "-c", _THREADED_GCS, *options.split()]
    options = f"--blobHost 127.0.0.1 --blobPort {port} --disableTelemetry --inMemoryPersistence --skipApiVersionCheck"
    node = [home / "conda/bin/node", "--require", Path(__file__).with_name("azurite.cjs")]
    return [*node, home / "node_modules/.bin/azurite-blob", "--silent", *options.split()]


def _make_bucket(name, port):
    address = f"127.0.0.1:{port}"
    if name == "minio":
        options = {"region": "us-east-1", "allow_bucket_creation": True}
        retrying = fs.AwsStandardS3RetryStrategy(max_attempts=10)  # it listens before it is ready
        fs.S3FileSystem(endpoint_override=address, scheme="http", retry_strategy=retrying, **options).create_dir(
            "bucket"
        )
    if name == "azurite":
        hosts = {"blob_storage_authority": address, "dfs_storage_authority": address}
        schemes = {"blob_storage_scheme": "http", "dfs_storage_scheme": "http"}
        fs.AzureFileSystem("account", account_key=AZURE_KEY, **hosts, **schemes).create_dir("bucket")


@contextmanager
def running(name, folder):
    port = free_port()
    environment = os.environ | {
        "HOME": str(folder),
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "AZURITE_ACCOUNTS": f"account:{AZURE_KEY}",
    }

    def listens():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("w") as log:
        process = subprocess.Popen(_command(name, port, folder), cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        wait_until(listens)
        _make_bucket(name, port)
        yield Emulator(name, port, process.pid)
    finally:
        process.kill()
        process.wait()
