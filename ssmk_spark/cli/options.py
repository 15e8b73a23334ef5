"""The arguments and options that several commands have."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def out(metavar: str, text: str) -> Decorator:
    return click.option("--out", required=True, metavar=metavar, help=text)


as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
vocabulary = click.option("--vocabulary", metavar="FROM", help="Use the vocabulary of these grids or this model.")
blocks = click.option(
    "--blocks", multiple=True, metavar="GRAM", help="Also reuse the blocks of this `ssmk gram` output."
)
settings = _together(
    click.option(
        "--preset",
        metavar="NAME|FILE.toml",
        help="default, fast, network, invariant, ssmk-paper, sampling-paper, or your own file.",
    ),
    click.option(
        "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting. `ssmk settings` lists them."
    ),
)
batch = _together(
    settings,
    click.option(
        "--master", metavar="URL", help="Spark's master, or sc://HOST for Spark Connect. By default all local cores."
    ),
    click.option("--no-spark", is_flag=True, help="Run the same stages in local processes, without Java."),
    click.option("--run-id", metavar="ID", help="A new name for this run, for `ssmk status OUT --run-id ID`."),
    as_json,
)
learning = _together(vocabulary, blocks, batch)
