"""`ssmk explain`."""

import click

from ssmk_spark.cli import options
from ssmk_spark.cli.command import Summary, command
from ssmk_spark.core.errors import InputError


@command()
@click.argument("model")
@click.argument("image")
@options.out("FILE.png", "The picture to write.")
def explain(model: str, image: str, out: str) -> Summary:
    """Draw which regions decided an image's label, and what they matched."""
    from ssmk_spark.core.settings import InputSettings
    from ssmk_spark.files.location import Location
    from ssmk_spark.model import explanation
    from ssmk_spark.model.model import open_model
    from ssmk_spark.pipeline.inputs import open_input
    from ssmk_spark.report.plots import check_picture_target, explanation_plot

    opened, source, target = open_model(model), open_input(image, InputSettings(), labelled=False), Location.parse(out)
    check_picture_target(target)
    if source.images is None or len(source.images) != 1:
        raise InputError(f"{source.location} is not one image, which is what `explain` takes.")
    (item,) = source.images
    explained = explanation.explain(opened, item)
    target.write(explanation_plot(explained, item.id))
    lines = [
        f"{explained.label}: score {explained.score:.4f} = "
        f"points' shares {explained.shares.sum():.4f} + bias {explained.bias:.4f}",
        *(f"  matches {match.item.id} ({match.item.label}): {match.similarity:.3f}" for match in explained.matches),
        f"Picture: {target}",
    ]
    return Summary(lines)
