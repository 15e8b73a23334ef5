"""`ssmk predict` and `ssmk similar`."""

from typing import Any

import click

from ssmk_spark.cli import options
from ssmk_spark.cli.command import Summary, command


@command()
@click.argument("model")
@click.argument("images")
@click.option(
    "--top",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    metavar="K",
    help="Classes an image. The runners-up are label_2, probability_2 and so on.",
)
@options.out("FILE", "A .csv or .parquet file: path, label, score, error, probability, novelty.")
@options.blocks
@options.batch
def predict(model: str, images: str, out: str, top: int, **shared: Any) -> Summary:
    """Label images with a model."""
    from ssmk_spark.cli.asking import ask
    from ssmk_spark.pipeline.questions import Labels

    return ask(Labels, top, model, images, out, shared, "Predictions")


@command()
@click.argument("model")
@click.argument("images")
@click.option(
    "--top", type=click.IntRange(1, 10_000), default=5, show_default=True, metavar="K", help="Matches an image."
)
@options.out("FILE", "A .csv or .parquet file: path, rank, match, label, score, error.")
@options.blocks
@options.batch
def similar(model: str, images: str, out: str, top: int, **shared: Any) -> Summary:
    """List each image's nearest training images."""
    from ssmk_spark.cli.asking import ask
    from ssmk_spark.pipeline.questions import Neighbours

    return ask(Neighbours, top, model, images, out, shared, "Nearest training images")
