"""The options that the batch commands share."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings, parse_value, split_assignment
from ssmk_spark.core.threads import local_cores
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.dataset import Dataset, labelled, settings_for
from ssmk_spark.pipeline.run import Run, open_run
from ssmk_spark.pipeline.runner import LocalRunner, Runner
from ssmk_spark.pipeline.survey import Survey
from ssmk_spark.spark.runner import SparkRunner
from ssmk_spark.spark.session import submitted
from ssmk_spark.store.folder import MANIFESTS
from ssmk_spark.store.inputs import open_input


@dataclass(frozen=True)
class Options:
    preset: str | None = None
    assignments: Sequence[str] = ()
    vocabulary: str | None = None
    blocks: Sequence[str] = ()
    master: str | None = None
    no_spark: bool = False

    @property
    def changes(self) -> dict[str, Any]:
        return {key: parse_value(value) for key, value in map(split_assignment, self.assignments)}

    @contextmanager
    def runner(self, command: str, small: bool = False) -> Iterator[Runner]:
        """Small work skips the JVM, unless the user asked for Spark."""
        if self.master and (submitted() or self.no_spark):
            raise InputError(
                "--master goes with neither --no-spark nor spark-submit, which has its own before the script's name."
            )
        if self.no_spark or (small and not self.master and not submitted()):
            yield LocalRunner(1 if small else local_cores())
        else:
            with closing(SparkRunner(f"ssmk {command}", self.master)) as runner:
                yield runner

    @contextmanager
    def run(
        self, command: str, settings: Settings, out: Location, results: Sequence[str] | None, small: bool = False
    ) -> Iterator[Run]:
        """Without results, `out` is a working folder that is removed afterwards."""
        sources = [Location.parse(place) for place in self.blocks]
        if missing := [source for source in sources if (source / "store").kind() != "folder"]:
            raise InputError(f"--blocks {missing[0]} is not the output of `ssmk gram`.")
        names = [] if results is None else [MANIFESTS[command], *results]
        with (
            self.runner(command, small) as runner,
            open_run(command, settings, out, runner, names, results is None) as run,
        ):
            run.block_sources.extend(sources)
            yield run

    @contextmanager
    def learning(self, command: str, images: str, out: str, results: Sequence[str]) -> Iterator[tuple[Run, Dataset]]:
        """A run on labelled images or grids."""
        source = open_input(images)
        settings, learned = settings_for(source, self.vocabulary, self.preset, self.changes)
        with self.run(command, settings, Location.parse(out), ["skipped.csv", *results]) as run:
            yield run, labelled(run, source, learned)


def counted(found: Survey, listing: Location) -> str:
    skipped = f"{len(found.skipped):,} skipped" + (f" (see {listing})" if found.skipped else "")
    return f"{len(found.items):,} images, {skipped}" + (
        f", {found.ignored:,} other files ignored" if found.ignored else ""
    )
