"""The `ssmk` command. Each command imports its work only when it starts, so that help is instant."""

import click

from ssmk_spark import __version__
from ssmk_spark.cli.audit import audit
from ssmk_spark.cli.demo import demo
from ssmk_spark.cli.evaluate import evaluate
from ssmk_spark.cli.explain import explain
from ssmk_spark.cli.gram import gram
from ssmk_spark.cli.grids import grids
from ssmk_spark.cli.plan import plan
from ssmk_spark.cli.queries import predict, similar
from ssmk_spark.cli.score import score
from ssmk_spark.cli.settings import settings
from ssmk_spark.cli.status import status
from ssmk_spark.cli.sweep import sweep
from ssmk_spark.cli.train import train


@click.group(
    commands=[
        audit,
        demo,
        evaluate,
        explain,
        gram,
        grids,
        plan,
        predict,
        score,
        settings,
        similar,
        status,
        sweep,
        train,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="ssmk-spark")
def main() -> None:
    """Classify images by spatial strings of visual words, and compute exact Gram matrices on Spark.

    IMAGES is a folder with a sub-folder per class, or a CSV or Parquet manifest with the columns path,
    label, split and group. GRIDS is the output of `ssmk grids`, or any Parquet word grids; the commands
    that learn or predict take it in place of IMAGES. Any location may be a URI. A command that was
    stopped resumes when it is run again.
    """


def job(command: str) -> None:
    """The entry point of `spark-submit jobs/COMMAND.py`."""
    main.commands[command](prog_name=f"spark-submit jobs/{command}.py")
