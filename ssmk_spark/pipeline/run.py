"""What every stage works with: the settings, the output folder and the runner."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ssmk_spark.core.memory import MEGABYTE
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import local_cores
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.progress import Stage
from ssmk_spark.pipeline.runner import Runner, ThreadRunner, even_chunks
from ssmk_spark.store.blocks import BlockCache
from ssmk_spark.store.layout import Store
from ssmk_spark.store.output import Output, Results, open_output
from ssmk_spark.store.runs import StageReport
from ssmk_spark.store.shards import ShardContents

T = TypeVar("T")
R = TypeVar("R")

_CACHED_SHARE = 0.05  # of the driver's memory, for blocks that several splits read


class TaskStage(Stage):
    """A stage whose work is done by tasks."""

    def __init__(self, report: StageReport, runner: Runner) -> None:
        super().__init__(report)
        self.runner = runner

    def chunks(self, items: Sequence[T], most: int, least: int = 1) -> list[Sequence[T]]:
        return even_chunks(items, self.runner.cores, most, least) if items else []

    def map(self, work: Callable[[T], R], tasks: Sequence[T], size: Callable[[Any], int] = len) -> list[R]:
        """`size` gives the units of work in a task."""
        if not tasks:
            return []
        return self.runner.map_partitions(work, tasks, lambda index: self.advance(size(tasks[index])))


@dataclass(frozen=True)
class Run:
    """block_sources: other stores whose Gram blocks may be read
    whole_files:   blocks and published parts that this run has checked or written
    whole_shards:  likewise, with what each holds
    """

    settings: Settings
    output: Output
    runner: Runner
    driver_threads: int
    block_cache: BlockCache
    block_sources: list[Store] = field(default_factory=list)
    whole_files: set[Location] = field(default_factory=set)
    whole_shards: dict[Location, ShardContents] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return self.output.store

    @property
    def stages(self) -> list[StageReport]:
        return self.output.lease.record.stages

    def _report(self, name: str, unit: str, total: int, reused: int) -> StageReport:
        self.stages.append(StageReport(name=name, unit=unit, total=total, reused=reused, done=reused))
        return self.stages[-1]

    def stage(self, name: str, unit: str, total: int, reused: int = 0) -> Stage:
        return Stage(self._report(name, unit, total, reused))

    def task_stage(self, name: str, unit: str, total: int, reused: int = 0, light: bool = False) -> TaskStage:
        """The driver does a light stage itself, sooner than wait for the runner. Waiting is no part of its time."""
        runner = ThreadRunner(self.driver_threads) if light and not self.runner.ready else self.runner
        if total > reused:
            runner.wait_until_ready()
        return TaskStage(self._report(name, unit, total, reused), runner)


@contextmanager
def open_run(
    results: Results, settings: Settings, out: Location, runner: Runner, driver_threads: int | None = None
) -> Iterator[Run]:
    with open_output(out, results, settings) as output:
        runner.expect(output.lease.location)
        cache = BlockCache(int(_CACHED_SHARE * settings.resources.driver_memory_mb * MEGABYTE))
        yield Run(settings, output, runner, driver_threads or local_cores(), cache)


@contextmanager
def temporary_run(command: str, settings: Settings, runner: Runner) -> Iterator[Run]:
    """A run on this machine that leaves nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="ssmk-") as folder,
        open_run(Results(command), settings, Location.parse(folder) / "work", runner, runner.cores) as run,
    ):
        yield run
