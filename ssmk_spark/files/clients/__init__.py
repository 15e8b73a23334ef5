"""A client for each kind of store. `base.py` has what they share, and each other file how one kind differs."""

from ssmk_spark.files.clients.azure import AzureClient
from ssmk_spark.files.clients.base import Client
from ssmk_spark.files.clients.gcs import GcsClient
from ssmk_spark.files.clients.hadoop import HadoopClient
from ssmk_spark.files.clients.s3 import S3Client

BY_SCHEME: dict[str, type[Client]] = {
    "s3": S3Client,
    "gs": GcsClient,
    "gcs": GcsClient,
    "abfss": AzureClient,
    "hdfs": HadoopClient,
    "viewfs": HadoopClient,
}
