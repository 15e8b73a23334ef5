"""What every stage works with: the settings, the output folder and the runner."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from ssmk_spark.core.errors import DamagedFileError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.threads import local_cores
from ssmk_spark.files.location import Location, prefetch_map
from ssmk_spark.pipeline.progress import Stage
from ssmk_spark.pipeline.runner import Runner, even_chunks
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.runs import RunRecord

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Run:
    """block_sources: other folders whose Gram blocks may be read. checked: files known to be whole."""

    settings: Settings
    folder: Folder
    runner: Runner
    driver_threads: int = field(default_factory=local_cores)
    block_sources: list[Location] = field(default_factory=list)
    stages: list[dict[str, Any]] = field(default_factory=list)
    checked: dict[Location, Any] = field(default_factory=dict)

    def stage(self, name: str, unit: str, total: int, reused: int = 0) -> Stage:
        stage = Stage(name, unit, total, reused)
        self.stages.append(stage.report)
        return stage

    def task_stage(self, name: str, unit: str, total: int, reused: int = 0) -> Stage:
        """A stage that runs tasks. If it has any, the runner starts first, outside of the stage's time."""
        if total > reused:
            _ = self.runner.cores
        return self.stage(name, unit, total, reused)

    def map(
        self, stage: Stage, work: Callable[[T], R], tasks: Sequence[T], size: Callable[[Any], int] = len
    ) -> list[R]:
        if not tasks:
            return []
        return self.runner.map_partitions(work, tasks, [size(task) for task in tasks], stage.advance)

    def chunks(self, items: Sequence[T], most: int, least: int = 1) -> list[Sequence[T]]:
        return even_chunks(items, self.runner.cores, most, least) if items else []

    def check(self, name: str, inspect: Callable[[Location], Any], files: Iterable[Location]) -> None:
        """Have tasks put inspect(file) into `checked`, or None where the file is damaged."""
        new = [file for file in files if file not in self.checked]
        if new:
            with self.task_stage(f"Check stored {name}", "files", len(new)) as stage:
                found = self.map(stage, partial(_inspect_all, inspect), self.chunks(new, 2000, 50))
            self.checked.update(zip(new, chain.from_iterable(found), strict=True))


def _inspect_all(inspect: Callable[[Location], Any], files: Sequence[Location]) -> list[Any]:
    def inspected(file: Location) -> Any:
        try:
            return inspect(file)
        except DamagedFileError:
            return None

    return list(prefetch_map(inspected, files, any(file.root for file in files)))


@contextmanager
def open_run(
    command: str, settings: Settings, out: Location, runner: Runner, results: Sequence[str], temporary: bool = False
) -> Iterator[Run]:
    """Hold the folder for a command that will write these names into it, and tidy it afterwards.

    A temporary folder is removed once the command has succeeded.
    """
    run = Run(settings, Folder(out), runner)
    run.folder.claim(results)
    record = RunRecord(run.folder, command, settings.flat(), run.stages)
    record.begin()
    try:
        run.folder.mark(results)  # the run that we waited for may have removed the folder
        runner.expect(record.location)
        yield run
        if not temporary and (deleted := run.folder.collect_garbage(settings.resources.grace_hours * 3600)):
            log.info("Deleted %s superseded files", f"{deleted:,}")
    except BaseException as error:
        record.end(error)
        raise
    if temporary:
        record.stop()
        run.folder.remove()
    else:
        record.end(None)
