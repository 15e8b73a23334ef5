"""What runs on the executors for the Spark runner."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

from ssmk_spark.core.errors import DamagedFileError, InputError, RunError
from ssmk_spark.pipeline.runner import run_task, tune_own_process

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class TaskFailure:
    """A task's error, which travels to the driver as a value."""

    kind: type[Exception]
    message: str
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "TaskFailure":
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, InputError | RunError):
            return cls(InputError if isinstance(error, InputError) else RunError, str(error), trace)
        return cls(RunError, f"A task failed with {error!r}. Run the command again to resume.", trace)

    def error(self) -> Exception:
        error = self.kind(self.message)
        error.add_note(f"On the executor:\n{self.trace}")
        return error


class ListParam:
    """An accumulator of lists."""

    def zero(self, value: list[Any]) -> list[Any]:
        return []

    def addInPlace(self, total: list[Any], more: list[Any]) -> list[Any]:
        total.extend(more)
        return total


def warm_up(_partition: Any) -> list[None]:
    """Have a worker make its imports while the driver is still busy."""
    for module in ("grids", "gram", "answers"):
        import_module(f"ssmk_spark.pipeline.{module}")
    return []


def run_partition(
    work: Callable[[T], R], events: Any, attempts: int, tasks: Iterable[tuple[int, T]]
) -> Iterator[R | TaskFailure]:
    """`events` is told each task's index, or its failure. What may go well on another machine is left to Spark's
    retries, up to the last of the `attempts`."""
    from pyspark import TaskContext

    tune_own_process()
    for index, task in tasks:
        try:
            result = run_task(work, task)
        except Exception as error:
            context = TaskContext.get()
            lasting = isinstance(error, InputError | DamagedFileError)
            if not lasting and context and context.attemptNumber() + 1 < attempts:
                raise
            failure = TaskFailure.of(error)
            events.add([failure])
            yield failure
        else:
            events.add([index])
            yield result
