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
    from ssmk_spark.cli import asking
    from ssmk_spark.cli.batch import Batch
    from ssmk_spark.files.location import Location

    return asking.predict(model, Location.parse(images), top, Location.parse(out), Batch(**shared))


@command()
@click.argument("gallery")
@click.argument("images")
@click.option(
    "--top", type=click.IntRange(1, 10_000), default=5, show_default=True, metavar="K", help="Matches an image."
)
@options.out("FILE", "A .csv or .parquet file: path, rank, match, label, score, error.")
@options.learning
def similar(gallery: str, images: str, out: str, top: int, **shared: Any) -> Summary:
    """List each image's nearest in a model, grids or images."""
    from ssmk_spark.cli import asking
    from ssmk_spark.cli.batch import Batch
    from ssmk_spark.files.location import Location

    parse = Location.parse
    return asking.find_similar(parse(gallery), parse(images), top, parse(out), Batch(**shared))
