"""What the stages need of whatever runs their tasks, and the runner that needs no JVM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from ssmk_spark.core.threads import one_thread
from ssmk_spark.files.location import Location

T = TypeVar("T")
R = TypeVar("R")


class Runner(Protocol):
    @property
    def cores(self) -> int:
        """How many tasks run at once."""

    def expect(self, location: Location) -> None:
        """Tasks will need to see this."""

    def map_partitions(
        self, work: Callable[[T], R], tasks: Sequence[T], sizes: Sequence[int], advance: Callable[[int], None]
    ) -> list[R]:
        """work(task) for each, started in order. `advance` is told the sizes of tasks as they finish."""


def run_task(work: Callable[[T], R], task: T) -> R:
    with one_thread():
        return work(task)


def even_chunks(items: Sequence[T], cores: int, most: int, least: int) -> list[Sequence[T]]:
    """Parts of at most `most` items: a whole number of rounds over the cores, if each gets `least`."""
    count = max(-(-len(items) // most), min(cores, len(items) // least))
    count = min(len(items), -(-count // cores) * cores if count > cores else count)
    return [items[len(items) * part // count : len(items) * (part + 1) // count] for part in range(count)]


class LocalRunner:
    """Runs tasks in this process or, with more than one core, in joblib's worker processes."""

    def __init__(self, cores: int = 1) -> None:
        self.cores = cores

    def expect(self, location: Location) -> None:
        pass

    def map_partitions(
        self, work: Callable[[T], R], tasks: Sequence[T], sizes: Sequence[int], advance: Callable[[int], None]
    ) -> list[R]:
        finished: Any = map(partial(run_task, work), tasks)
        if min(self.cores, len(tasks)) > 1:
            from joblib import Parallel, delayed

            parallel = Parallel(self.cores, return_as="generator", batch_size=1, max_nbytes=None)
            finished = parallel(delayed(run_task)(work, task) for task in tasks)
        results = []
        for result, size in zip(finished, sizes, strict=True):
            results.append(result)
            advance(size)
        return results
