"""Stages for pyspark.ml, which work on a classic session and on Spark Connect."""

from ssmk_spark.ml.classifier import SSMKClassifier
from ssmk_spark.ml.model import SSMKClassificationModel

__all__ = ["SSMKClassificationModel", "SSMKClassifier"]
