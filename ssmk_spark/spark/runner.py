"""Runs the stages' tasks with `mapPartitions`, one task to a partition."""

import logging
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from ssmk_spark import __version__
from ssmk_spark.core import errors
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.runner import run_task
from ssmk_spark.spark.session import is_local, ship_package, start_context
from ssmk_spark.spark.shipping import executor_problems

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


def _partition(work: Callable[[T], R], done: Any, tasks: Iterable[tuple[T, int]]) -> Iterator[R]:
    for task, size in tasks:
        yield run_task(work, task)
        done.add(size)


def _cause(failure: Exception) -> Exception:
    """The one line that matters in a JVM stack trace, as the error that it was on the executor."""
    text = str(getattr(failure, "java_exception", None) or failure)
    if ours := re.search(r"^ssmk_spark\.core\.errors\.(\w+): (.*)", text, re.MULTILINE):
        kind: type[Exception] = getattr(errors, ours[1])
        return kind(ours[2])
    python = re.search(r"^[\w.]*Error\b.*", text, re.MULTILINE)
    return errors.RunError(
        f"Spark failed: {python[0] if python else text.strip().splitlines()[0]}. Run the command again to resume."
    )


class SparkRunner:
    """Spark starts with the first task, so that bad input is refused without waiting for a JVM."""

    def __init__(self, name: str, master: str | None = None) -> None:
        self._name, self._master = name, master
        self._unchecked: list[Location] = []

    @cached_property
    def _context(self) -> Any:
        from py4j.protocol import Py4JError

        started = time.monotonic()
        try:
            # pyspark warns of the pandas version, which only its SQL functions care about.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                context = start_context(self._name, self._master)
        except Py4JError as failure:
            raise _cause(failure) from None
        ship_package(context)
        log.info("Spark %s on %s started in %.1f s", context.version, context.master, time.monotonic() - started)
        return context

    def _ready(self) -> Any:
        context = self._context
        if self._unchecked and not is_local(context.master):
            locations, self._unchecked = [str(location) for location in self._unchecked], []
            slots = context.defaultParallelism
            check = partial(executor_problems, locations, __version__)
            if problems := self._collect(context.parallelize(range(slots), slots).mapPartitions(check)):
                raise errors.InputError(problems[0])
        return context

    @property
    def cores(self) -> int:
        context = self._ready()
        conf = context.getConf()
        # Executors that were asked for may not have arrived yet.
        dynamic = conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true"
        executors = conf.get("spark.dynamicAllocation.maxExecutors" if dynamic else "spark.executor.instances", "0")
        asked = (
            0 if is_local(context.master) else min(int(executors), 1000) * int(conf.get("spark.executor.cores", "1"))
        )
        return max(1, max(int(context.defaultParallelism), asked) // int(conf.get("spark.task.cpus", "1")))

    def expect(self, location: Location) -> None:
        self._unchecked.append(location)

    @staticmethod
    def _collect(rdd: Any) -> list[Any]:
        from py4j.protocol import Py4JError

        try:
            return list(rdd.collect())
        except Py4JError as failure:
            raise _cause(failure) from failure

    def map_partitions(
        self, work: Callable[[T], R], tasks: Sequence[T], sizes: Sequence[int], advance: Callable[[int], None]
    ) -> list[R]:
        context = self._ready()
        done, finished = context.accumulator(0), threading.Event()

        def report() -> None:
            reported = 0
            while not finished.wait(0.2):
                advance((value := done.value) - reported)
                reported = value

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        try:
            rdd = context.parallelize(list(zip(tasks, sizes, strict=True)), len(tasks))
            return self._collect(rdd.mapPartitions(partial(_partition, work, done)))
        finally:
            finished.set()
            reporter.join()

    def close(self) -> None:
        if context := self.__dict__.pop("_context", None):
            context.stop()
