"""The `ssmk` command. The work is imported only when it starts, so that help is instant."""

import logging
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

from ssmk_spark import __version__
from ssmk_spark.core.errors import InputError, RunError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _out(metavar: str, text: str) -> Decorator:
    return click.option("--out", required=True, metavar=metavar, help=text)


_settings = _together(
    click.option(
        "--preset",
        metavar="NAME|FILE.toml",
        help="default, fast, invariant, ssmk-paper, sampling-paper, or your own file.",
    ),
    click.option(
        "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting. `ssmk settings` lists them."
    ),
)
_batch = _together(
    _settings,
    click.option("--master", metavar="URL", help="Spark's master. By default all local cores."),
    click.option("--no-spark", is_flag=True, help="Run the same stages in local processes, without Java."),
)
_vocabulary = click.option("--vocabulary", metavar="FROM", help="Use the vocabulary of these grids or this model.")
_blocks = click.option(
    "--blocks", multiple=True, metavar="GRAM", help="Also reuse the blocks of this `ssmk gram` output."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_images, _model = click.argument("images"), click.argument("model")


def _do(module: str, name: str, *arguments: Any, options: dict[str, Any] | None = None) -> None:
    """Run a command's work, and turn what comes of it into output and an exit status."""
    log = logging.getLogger("ssmk_spark")
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("%(message)s" if sys.stderr.isatty() else "%(asctime)s %(message)s", "%H:%M:%S")
    )
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.WARNING if module == "inspection" else logging.INFO)
    try:
        work = getattr(import_module(f"ssmk_spark.commands.{module}"), name)
        shared = [] if options is None else [import_module("ssmk_spark.commands.options").Options(**options)]
        lines = work(*arguments, *shared)
    except (InputError, RunError, OSError, MemoryError) as error:
        if os.environ.get("SSMK_TRACEBACK"):
            raise
        _echo(f"Error: {str(error) or 'out of memory'}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    _echo("\n".join(lines))


def _echo(text: str, err: bool = False) -> None:
    """Names and labels are users' text, and must not steer the terminal."""
    click.echo("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), err=err)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="ssmk-spark")
def main() -> None:
    """Classify images by spatial strings of visual words, and compute exact Gram matrices on Spark.

    IMAGES is a folder with a sub-folder per class, or a CSV or Parquet manifest with the columns path,
    label, split and group. GRIDS is the output of `ssmk grids`, or any Parquet word grids; the commands
    that learn or predict take it in place of IMAGES. Any location may be a URI. A command that was
    stopped resumes when it is run again.
    """


@main.command()
@_out("OUT", "The folder for the images and the results.")
@_batch
def demo(out: str, **options: Any) -> None:
    """Evaluate on a small set of synthetic images."""
    _do("learning", "demo", out, options=options)


@main.command()
@_together(_images, _out("OUT", "The folder for metrics.json and report.html."), _vocabulary, _blocks, _batch)
def evaluate(images: str, out: str, **options: Any) -> None:
    """Score an SVM and KNN over repeated train/test splits."""
    _do("learning", "evaluate", images, out, options=options)


@main.command()
@_together(_images, _out("MODEL", "The folder for the model."), _vocabulary, _blocks, _batch)
def train(images: str, out: str, **options: Any) -> None:
    """Train a self-contained model."""
    _do("learning", "train", images, out, options=options)


@main.command()
@_together(_model, _images, _out("FILE", "A .csv or .parquet file: path, label, score, error."), _blocks, _batch)
def predict(model: str, images: str, out: str, **options: Any) -> None:
    """Label images with a model."""
    _do("queries", "query", model, images, out, None, options=options)


@main.command()
@click.option(
    "--top", type=click.IntRange(1, 10_000), default=5, show_default=True, metavar="K", help="Matches an image."
)
@_together(
    _model, _images, _out("FILE", "A .csv or .parquet file: path, rank, match, label, score, error."), _blocks, _batch
)
def similar(model: str, images: str, out: str, top: int, **options: Any) -> None:
    """List each image's nearest training images."""
    _do("queries", "query", model, images, out, top, options=options)


@main.command()
@_together(_model, click.argument("image"), _out("FILE.png", "The picture to write."))
def explain(model: str, image: str, out: str) -> None:
    """Draw which regions decided an image's label, and what they matched."""
    _do("queries", "explain", model, image, out)


@main.command()
@_together(_images, _out("OUT", "The folder for the vocabulary and the grids."), _vocabulary, _batch)
def grids(images: str, out: str, **options: Any) -> None:
    """Learn a vocabulary and write word grids as Parquet."""
    _do("kernels", "grids", images, out, options=options)


@main.command()
@click.option("--against", metavar="GRIDS", help="The columns. By default the matrix is square.")
@_together(click.argument("grids"), _out("OUT", "The folder for the blocks."), _batch)
def gram(grids: str, against: str | None, out: str, **options: Any) -> None:
    """Compute the Gram matrix of word grids."""
    _do("kernels", "gram", grids, against, out, options=options)


@main.command()
@click.option("--vary", multiple=True, required=True, metavar="KEY=A,B,C", help="A setting and its values.")
@_together(_images, _out("OUT", "The folder for sweep.csv and sweep.png."), _vocabulary, _blocks, _batch)
def sweep(images: str, vary: tuple[str, ...], out: str, **options: Any) -> None:
    """Evaluate every combination of some settings on the same splits."""
    _do("learning", "sweep", images, vary, out, options=options)


@main.command()
@_together(_images, _json, _settings)
def plan(images: str, as_json: bool, **options: Any) -> None:
    """Estimate core-hours, memory and storage from a small sample."""
    _do("inspection", "plan", images, as_json, options=options)


@main.command()
@_together(click.argument("out"), _json)
def status(out: str, as_json: bool) -> None:
    """Show the stages done, the blocks left and the failures of a run."""
    _do("inspection", "status", out, as_json)


@main.command()
@_settings
def settings(**options: Any) -> None:
    """Print every setting with its meaning, as a preset file."""
    _do("inspection", "settings", options=options)


def job(command: str) -> None:
    """The entry point of `spark-submit jobs/COMMAND.py`."""
    main.commands[command](prog_name=f"spark-submit jobs/{command}.py")
