"""spark-submit jobs/score.py ARGS, with the arguments of `ssmk score`."""

from ssmk_spark.cli import job

if __name__ == "__main__":
    job("score")
