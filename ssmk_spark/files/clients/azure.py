"""Azure's Blob Storage and Data Lake Storage, at `abfss://container@account.dfs.core.windows.net`."""

import base64
import os
from typing import Any

from pyarrow import fs

from ssmk_spark.core.errors import InputError
from ssmk_spark.files.clients.base import Client, parse_options


class AzureClient(Client):
    def connect(self, options: str) -> Any:
        """pyarrow's own reading of the URI would take no key from the environment."""
        account, _, cloud = self.root.partition("@")[2].split(".", 2)
        given = parse_options(options, "endpoint_override", "scheme")
        arguments = _credentials(account)
        for service in ("blob", "dfs"):
            arguments[f"{service}_storage_authority"] = given.get("endpoint_override", f".{service}.{cloud}")
            arguments[f"{service}_storage_scheme"] = given.get("scheme", "https")
        return fs.AzureFileSystem(account, **arguments)

    def key(self, path: str) -> str:
        container = self.root.partition("://")[2].partition("@")[0]
        return (container + path).rstrip("/")


def _credentials(account: str) -> dict[str, str]:
    """The variables of Azure's own command line. Without them, pyarrow looks for an identity."""
    if (os.environ.get("AZURE_STORAGE_ACCOUNT") or account) != account:
        return {}
    if key := os.environ.get("AZURE_STORAGE_KEY", "").strip():
        try:
            base64.b64decode(key, validate=True)
        except ValueError:
            raise InputError("AZURE_STORAGE_KEY is not base64. Set it to one of the account's access keys.") from None
        return {"account_key": key}
    if token := os.environ.get("AZURE_STORAGE_SAS_TOKEN", "").strip():
        if "sas_token" not in fs.AzureFileSystem.__doc__:
            raise InputError("This pyarrow takes no SAS token. Upgrade it, or set AZURE_STORAGE_KEY.")
        return {"sas_token": "?" + token.removeprefix("?")}
    return {}
