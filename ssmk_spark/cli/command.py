"""What all commands share: logging, the summary on standard output, errors and the exit status."""

import functools
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NoReturn

import click

from ssmk_spark.core.errors import InputError, RunError


@dataclass(frozen=True)
class Summary:
    """A command's closing words, for people and, with --json, for programs."""

    lines: Sequence[str]
    facts: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary([*self.lines, *other.lines], self.facts | other.facts)


def command(progress: bool = True) -> Callable[[Callable[..., Summary]], click.Command]:
    """Make a command of a function that returns its summary. With `progress`, its stages are logged."""

    def decorate(work: Callable[..., Summary]) -> click.Command:
        @functools.wraps(work)
        def run(as_json: bool = False, **arguments: Any) -> None:
            _set_up_logging(logging.INFO if progress else logging.WARNING)
            summary = _or_exit(functools.partial(work, **arguments))
            _echo(json.dumps(summary.facts, indent=1) if as_json else "\n".join(summary.lines))

        return click.command()(run)

    return decorate


def _set_up_logging(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("%(message)s" if sys.stderr.isatty() else "%(asctime)s %(message)s", "%H:%M:%S")
    )
    log = logging.getLogger("ssmk_spark")
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
    logging.getLogger("py4j").disabled = True  # it logs a traceback for each call that a stopping JVM cuts off


def _or_exit(work: Callable[[], Summary]) -> Summary:
    # A scheduler's SIGTERM ends a run as Ctrl-C does: workers are stopped, and the folder is let go of.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(click.get_current_context()):  # the runner stops before the last words are printed
            return work()
    except KeyboardInterrupt:
        _exit("Stopped. The same command resumes.", 1)
    except (InputError, RunError, OSError, MemoryError) as error:
        if os.environ.get("SSMK_TRACEBACK"):
            raise
        _exit(f"Error: {str(error) or 'out of memory'}", 2 if isinstance(error, InputError) else 1)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _exit(message: str, status: int) -> NoReturn:
    _echo(message, err=True)
    sys.exit(status)


def _echo(text: str, err: bool = False) -> None:
    """Names and labels are users' text, and must not steer the terminal."""
    click.echo("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), err=err)
