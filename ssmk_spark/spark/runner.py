"""Runs the stages' tasks with `mapPartitions`, one task to a partition.

Every call that waits for the JVM is made in a thread of its own. So Spark starts while the driver works, and Ctrl-C
never lands inside py4j.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from ssmk_spark import __version__
from ssmk_spark.core.errors import InputError, RunError
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.runner import Finished, Runner
from ssmk_spark.spark.session import is_local, ship_package, start_context, task_slots
from ssmk_spark.spark.shipping import executor_problems
from ssmk_spark.spark.tasks import ListParam, TaskFailure, run_partition, warm_up

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 0.1
_STOP_SECONDS = 15


def _in_thread(call: Callable[[], T]) -> "Future[T]":
    """The thread is a daemon, unlike an executor's, so a JVM that hangs cannot keep the command from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(_plain(error))

    threading.Thread(target=run, daemon=True).start()
    return future


def _plain(error: Exception) -> Exception:
    """A failure of the JVM itself as one line. Tasks send their own errors back as values."""
    from py4j.protocol import Py4JError, Py4JJavaError

    if not isinstance(error, Py4JError):
        return error
    try:
        message = str(error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error)
    except (Py4JError, OSError):
        message = "the JVM has stopped"
    plain = RunError(f"Spark failed: {message.strip().splitlines()[0]}. Run the command again to resume.")
    plain.__cause__ = error
    return plain


class SparkRunner(Runner):
    def __init__(self, name: str, master: str | None = None) -> None:
        self._name, self._master = name, master
        self._starting: Future[Any] | None = None
        self._unchecked: list[Location] = []

    def start(self) -> None:
        self._starting = self._starting or _in_thread(self._start)

    def _start(self) -> Any:
        started = time.monotonic()
        context = start_context(self._name, self._master)
        ship_package(context)
        if is_local(context.master):
            slots = context.defaultParallelism
            context.parallelize(range(slots), slots).mapPartitions(warm_up).collect()
        log.info("Spark %s on %s started in %.1f s", context.version, context.master, time.monotonic() - started)
        return context

    @property
    def ready(self) -> bool:
        return self._starting is not None and self._starting.done()

    def expect(self, location: Location) -> None:
        self._unchecked.append(location)

    def wait_until_ready(self) -> None:
        self._context()

    def _context(self) -> Any:
        self.start()
        assert self._starting is not None
        context = self._starting.result()
        if self._unchecked and not is_local(context.master):
            locations, self._unchecked = [str(location) for location in self._unchecked], []
            check, slots = partial(executor_problems, locations, __version__), context.defaultParallelism
            if problems := _in_thread(context.parallelize(range(slots), slots).mapPartitions(check).collect).result():
                raise InputError(problems[0])
        return context

    @property
    def cores(self) -> int:
        return _in_thread(partial(task_slots, self._context())).result()

    def map_partitions(self, work: Callable[[T], R], tasks: Sequence[T], finished: Finished) -> list[R]:
        context = self._context()
        events = context.accumulator([], ListParam())

        def collect() -> list[R]:
            attempts = 1 if is_local(context.master) else int(context.getConf().get("spark.task.maxFailures", "4"))
            numbered = context.parallelize(list(enumerate(tasks)), len(tasks))
            return list(numbered.mapPartitions(partial(run_partition, work, events, attempts)).collect())

        job, reported = _in_thread(collect), 0
        while True:
            ended = not wait([job], _POLL_SECONDS).not_done
            news = events.value[reported:]
            reported += len(news)
            for event in news:
                if isinstance(event, TaskFailure):
                    context.cancelAllJobs()
                    raise event.error()
                finished(event)
            if ended:
                break
        results = job.result()
        # An accumulator's update may arrive after the job has returned.
        if failure := next((result for result in results if isinstance(result, TaskFailure)), None):
            raise failure.error()
        return results

    def close(self) -> None:
        starting, self._starting = self._starting, None
        if starting:
            wait([_in_thread(lambda: _stop(starting.result()))], _STOP_SECONDS)


def _stop(context: Any) -> None:
    context.setLogLevel("OFF")  # tasks that are cut off would each log a stack trace
    context.stop()
