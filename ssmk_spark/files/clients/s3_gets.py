"""Reading an S3 object, or a range of it, in one request."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import botocore.session  # type: ignore[import-untyped]
from botocore import config, exceptions

from ssmk_spark.files import retries
from ssmk_spark.files.prefetch import MOST_AHEAD

_BROKEN_OFF = (
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


@dataclass(frozen=True)
class Answer:
    """`size` is that of the whole object."""

    data: bytes
    size: int
    modified_ns: int


class Gets:
    """A botocore client that goes where a pyarrow client with these arguments goes."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        endpoint = arguments["endpoint_override"] or None
        if endpoint and "://" not in endpoint:
            endpoint = f"{arguments['scheme']}://{endpoint}"
        self._client = None
        with suppress(exceptions.BotoCoreError, TypeError, ValueError):  # a profile or an option that it does not know
            settings = config.Config(
                connect_timeout=retries.TIMEOUT_SECONDS,
                read_timeout=retries.TIMEOUT_SECONDS,
                retries={"total_max_attempts": 1},
                max_pool_connections=MOST_AHEAD,
                ignore_configured_endpoint_urls=True,
                proxies={},
            )
            self._client = botocore.session.get_session().create_client(
                "s3",
                region_name=arguments["region"] or None,
                endpoint_url=endpoint,
                use_ssl=arguments["scheme"] != "http",
                config=settings,
            )

    def get(self, key: str, start: int, count: int | None) -> Answer | None:
        """None if the request is refused, or cannot be made. A failure that may pass is an OSError."""
        if self._client is None:
            return None
        bucket, _, name = key.partition("/")
        part = {} if count is None else {"Range": f"bytes={start}-{start + count - 1}"}
        try:
            response = self._client.get_object(Bucket=bucket, Key=name, **part)
            data = response["Body"].read()
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if error.response["Error"].get("Code") == "NoSuchKey":
                raise FileNotFoundError(key) from None
            if status >= 500 or status == 429:
                raise OSError(str(error)) from None
            return None
        except _BROKEN_OFF as error:
            raise OSError(str(error)) from None
        except exceptions.BotoCoreError:
            return None
        modified_ns = int(response["LastModified"].timestamp()) * 10**9 if "LastModified" in response else 0
        if "ContentRange" in response:
            return Answer(data, int(response["ContentRange"].rpartition("/")[2]), modified_ns)
        return Answer(data[start:][:count], len(data), modified_ns)
