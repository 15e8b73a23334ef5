"""Wrong credentials, missing buckets and dead stores."""

import base64
import os
import signal
import socket
import time
from contextlib import ExitStack
from urllib.parse import parse_qs, quote_plus

import pytest

from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.files import retries
from ssmk_spark.files.location import Location
from ssmk_spark.store.layout import Store
from tests.emulated.servers import ROOTS, Emulator, free_port, running, sas_token
from tests.files.behaviour import copy_in
from tests.helpers import SMALL, ssmk
from tests.spark.processes import ssmk_process, wait_until

WRONG_KEY = base64.b64encode(b"not the key").decode()


def only(*names):
    return pytest.mark.parametrize("emulator", names, indirect=True)


def use_token(monkeypatch, token):
    """Returns the ways in which its signature may be spelt."""
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", token)
    (signature,) = parse_qs(token)["sig"]
    return [signature, quote_plus(signature), "sig="]


@only("minio", "azurite")  # gcp-storage-emulator checks no credentials
def test_wrong_credentials_fail_at_once_and_are_not_shown(folder, monkeypatch, caplog):
    monkeypatch.setenv("AZURE_STORAGE_KEY", WRONG_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", WRONG_KEY)
    for operation in (folder.kind, folder.files, folder.read, lambda: folder.write(b"")):
        with pytest.raises(RunError, match="The store failed") as failure:
            operation()
        assert WRONG_KEY not in str(failure.value)
    assert "trying again" not in caplog.text


@only("azurite")
def test_a_key_that_is_no_key_is_named(folder, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_KEY", "<your key>")
    with pytest.raises(InputError, match="AZURE_STORAGE_KEY is not base64"):
        folder.kind()


@only("azurite")
def test_a_sas_token_serves_a_whole_command_and_is_kept_nowhere(folder, images, monkeypatch):
    secrets = use_token(monkeypatch, sas_token())
    said = ssmk("train", copy_in(images, folder / "photos"), "--out", folder / "model", *SMALL)
    kept = said.encode() + b"".join((folder / "model" / entry.name).read() for entry in (folder / "model").files())
    assert b'"done"' in kept
    assert not any(secret.encode() in kept for secret in secrets)


@only("azurite")
@pytest.mark.parametrize("permissions", ["r", "l", "w"])
def test_a_refused_sas_token_is_not_shown(folder, monkeypatch, caplog, permissions):
    secrets, failures = use_token(monkeypatch, sas_token(permissions)), []
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.5)
    for operation in (folder.kind, folder.files, folder.read, lambda: folder.write(b"1"), folder.delete):
        try:
            operation()
        except (RunError, FileNotFoundError) as error:
            failures.append(str(error))
    assert "The store failed" in "".join(failures)
    assert not any(secret in "".join(failures) + caplog.text for secret in secrets)


def test_a_missing_bucket_fails_the_command(emulator, images):
    out = emulator.uri("model").replace("bucket", "no-bucket")
    process = ssmk_process("grids", images, "--out", out, "--no-spark", *SMALL)
    said = process.communicate(timeout=60)[0]
    assert (process.returncode, "no-bucket" in said, "Traceback" in said) == (1, True, False), said


@pytest.mark.slow
def test_a_dead_store_fails_the_command_within_a_minute(images, tmp_path_factory, monkeypatch):
    """Each kind of store refuses, is silent, or freezes during the run. All run side by side, as they only wait."""
    secrets = use_token(monkeypatch, sas_token())

    def train(emulator):
        process = ssmk_process("train", images, "--out", emulator.uri("model"), "--no-spark", *SMALL)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512)).getsockname()[1]
        processes = []
        for name in ROOTS:
            emulator = stack.enter_context(running(name, tmp_path_factory.mktemp(name)))
            processes.append(train(emulator))
            wait_until(Store(Location.parse(emulator.uri("model"))).runs.files)
            os.kill(emulator.pid, signal.SIGSTOP)
        processes += [train(Emulator(name, port)) for name in ROOTS for port in (free_port(), silent)]
        deadline = time.monotonic() + 60
        for process in processes:
            said = process.communicate(timeout=deadline - time.monotonic())[0]
            assert (process.returncode, "The store failed" in said, "Traceback" in said) == (1, True, False), said
            assert not any(secret in said for secret in secrets)
