"""spark-submit jobs/audit.py ARGS, with the arguments of `ssmk audit`."""

from ssmk_spark.cli import job

if __name__ == "__main__":
    job("audit")
