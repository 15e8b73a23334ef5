"""Evaluating many settings through the product's own stages, in one Spark application."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.datasets import manifest
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.dataset import labelled
from ssmk_spark.pipeline.run import open_run
from ssmk_spark.pipeline.runner import Runner
from ssmk_spark.pipeline.sweep import Trial, sweep
from ssmk_spark.spark.runner import SparkRunner
from ssmk_spark.store.inputs import open_input
from ssmk_spark.store.presets import load_preset, resolve


@dataclass(frozen=True)
class Lab:
    """Stored stages under `work` are reused, so an interrupted experiment resumes."""

    work: Path
    runner: Runner

    def sweep(
        self, name: str, rows: Sequence[Sequence[object]], preset: str, variants: Sequence[Mapping[str, Any]]
    ) -> list[Trial]:
        """rows are (path, label) or (path, label, split). A variant may name its own `preset`."""
        header = ("path", "label", "split")[: len(rows[0])]
        source = open_input(manifest(self.work / f"{name}.csv", rows, header))
        combined = [
            (v, resolve(v.get("preset", preset), {k: x for k, x in v.items() if k != "preset"})) for v in variants
        ]
        started = time.perf_counter()
        with open_run(
            "sweep", load_preset(preset), Location.parse(self.work / name), self.runner, ["skipped.csv"]
        ) as run:
            trials = sweep(run, labelled(run, source, None), combined)
        print(f"{name}: {len(trials)} settings in {time.perf_counter() - started:.0f} s", flush=True)
        return trials


@contextmanager
def lab(work: Path) -> Iterator[Lab]:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for module in ("sweep", "evaluation"):
        logging.getLogger(f"ssmk_spark.pipeline.{module}").setLevel(logging.INFO)
    with closing(SparkRunner("ssmk experiments")) as runner:
        _ = runner.cores  # start Spark now, so that no stage's time includes it
        yield Lab(work.resolve(), runner)


def seconds(trial: Trial, *stages: str) -> float:
    """Seconds a split in these stages, or in all of them."""
    return (
        sum(stage["seconds"] for stage in trial.stages if not stages or stage["name"] in stages)
        / trial.metrics["splits"]
    )
