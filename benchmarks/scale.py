"""Regenerate docs/scale.md: python -m benchmarks.scale IMAGES [--only PART ...]

IMAGES has a folder for each class. Random crops of its photos make up the 100,000 images.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.commands import Measured, gigabytes, ssmk
from benchmarks.datasets import Crop, crops, manifest, photos
from benchmarks.experiments import lab
from benchmarks.pages import fill, machine, table
from ssmk_spark.core.memory import MEGABYTE, exact_fit_bytes
from ssmk_spark.core.threads import local_cores

PAGE = "scale.md"
PRESET = "fast"
TRAINING_SIZES = (10_000, 100_000)
GRAM_SIZES = (3000, 15_000)
CROPS = 111_500  # a tenth of the photos are held out, which leaves a little over 100,000 crops to train on
LANDMARKS = (1024, 4096)
LANDMARK_CROPS = 11_500  # with fewer, the most landmarks would need more memory than the exact matrix
MILLION, CLUSTER_CORES = 1_000_000, 100
DRIVER_STAGES = ("Learn vocabulary", "Fit SVM", "Prepare model")


@dataclass(frozen=True)
class Job:
    """One command. `planned` is what `ssmk plan` estimated for it."""

    command: str
    images: int
    run: Measured
    stored_gb: float | None = None
    planned: dict[str, float] | None = None
    method: str = ""

    @property
    def driver_seconds(self) -> float:
        return self.run.stage_seconds(*DRIVER_STAGES)

    @property
    def task_hours(self) -> float:
        return local_cores() * (self.run.stage_seconds(*self.run.stages) - self.driver_seconds) / 3600

    def row(self) -> list[str]:
        def beside_plan(value: float, key: str, digits: int) -> str:
            return f"{value:.{digits}f}" + (f" ({self.planned[key]:.{digits}f})" if self.planned else "")

        peak = self.run.peak
        return [
            f"`{self.command}`, {self.images:,}" + (f" ({self.method})" if self.method else ""),
            f"{self.run.seconds:.0f}",
            beside_plan(self.task_hours, "core_hours", 3),
            beside_plan(peak.driver, "driver_memory_gb", 1),
            f"{peak.worker:.2f}",
            f"{peak.total:.1f}",
            "" if self.stored_gb is None else beside_plan(self.stored_gb, "storage_gb", 2),
        ]

    def projected_row(self) -> list[str]:
        """The cost of `gram` grows with the pairs, and that of the others with the images."""
        factor = (MILLION / self.images) ** (2 if self.command == "gram" else 1)
        minutes = f"{60 * factor * self.task_hours / CLUSTER_CORES:.1f}"
        if self.driver_seconds:
            minutes += f", and {factor * self.driver_seconds / 60:.0f} on a driver of {local_cores()} cores"
        stored = "" if self.stored_gb is None else f"{factor * self.stored_gb:,.0f}"
        return [f"`{self.command}`", f"{factor * self.task_hours:.1f}", minutes, stored]


def _plan(listing: Path) -> dict[str, dict[str, float]]:
    return json.loads(ssmk("plan", listing, "--json", "--preset", PRESET).output)


def _train(training: Sequence[Crop], model: Path) -> Job:
    listing = manifest(model.with_suffix(".csv"), training, Crop._fields)
    run = ssmk("train", listing, "--out", model, "--preset", PRESET)
    landmark_count = json.loads((model / "model.json").read_text())["landmarks"]
    method = f"{landmark_count:,} landmarks" if landmark_count else "exact"
    return Job("train", len(training), run, gigabytes(model), _plan(listing)["train"], method)


def _predict(queries: Sequence[Crop], model: Path) -> tuple[Job, float]:
    """The job, and its accuracy on the held-out crops among the queries."""
    listing, answers = manifest(model.parent / "queries.csv", queries, Crop._fields), model.with_suffix(".parquet")
    run = ssmk("predict", model, listing, "--out", answers)
    labels = {row["path"]: row["label"] for row in pq.read_table(answers, columns=["path", "label"]).to_pylist()}
    accuracy = np.mean([labels[str(crop.path)] == crop.label for crop in queries if crop.split == "test"])
    return Job("predict", len(queries), run), float(accuracy)


def _grids_and_gram(images: Sequence[Crop], work: Path) -> list[Job]:
    listing = manifest(work / "gram.csv", images, Crop._fields)
    grids, gram, plan = work / f"grids-{len(images)}", work / f"gram-{len(images)}", _plan(listing)
    describing = ssmk("grids", listing, "--out", grids, "--preset", PRESET)
    grids_job = Job("grids", len(images), describing, gigabytes(grids), plan["grids"])
    matching = ssmk("gram", grids, "--out", gram)
    return [grids_job, Job("gram", len(images), matching, gigabytes(gram), plan["gram"])]


def large(images: Path, work: Path) -> None:
    everything = crops(photos(images), CROPS, work / "crops")
    training, held_out = ([crop for crop in everything if crop.split == side] for side in ("train", "test"))
    jobs, scores = [], []
    for size in TRAINING_SIZES:
        model = work / f"model-{size}"
        jobs.append(_train(training[:size], model))
        predicting, accuracy = _predict((held_out[: size // 10] + training)[:size], model)
        jobs.append(predicting)
        scores.append(f"{100 * accuracy:.1f}% after training on {size:,}")
        print(*(job.run.output for job in jobs[-2:]), *(job.row() for job in jobs[-2:]), sep="\n", flush=True)
    for size in GRAM_SIZES:
        jobs += _grids_and_gram(training[:size], work)

    memory = ["Driver, GB", "Largest task, GB", "All processes, GB"]
    header = [f"`{PRESET}`: command, images", "Seconds", "Task core-hours", *memory, "Stored, GB"]
    note = f"Of the held-out crops the models labelled rightly {' and '.join(scores)}."
    fill(PAGE, "runs", table(header, [job.row() for job in jobs]), note, machine())

    largest = {job.command: job for job in jobs}
    header = [f"`{PRESET}`: projected, not measured", "Task core-hours", "Minutes", "Stored, GB"]
    fill(PAGE, "projection", table(header, [largest[name].projected_row() for name in ("train", "predict", "gram")]))


def landmarks(images: Path, work: Path) -> None:
    rows = [(crop.path, crop.label, crop.split) for crop in crops(photos(images), LANDMARK_CROPS, work / "crops")]
    trained = sum(split == "train" for *_, split in rows)
    too_little_mb = exact_fit_bytes(trained) // MEGABYTE - 1
    variants = [{"resources.driver_memory_mb": too_little_mb, "svm.landmarks": count} for count in LANDMARKS]
    with lab(work) as bench:
        trials = bench.sweep("landmarks", rows, PRESET, [{}, *variants])
    assert [trial.metrics["method"] for trial in trials] == ["exact"] + ["landmarks"] * len(LANDMARKS)
    names = ["Exact", *(f"{count:,} landmarks" for count in LANDMARKS)]
    scores = [100 * trial.metrics["results"]["svm"]["accuracy"] for trial in trials]
    lines = [[name, f"{score:.1f}", f"{score - scores[0]:+.1f}"] for name, score in zip(names, scores, strict=True)]
    title = f"`{PRESET}`: {trained:,} training and {len(rows) - trained:,} test crops"
    fill(PAGE, "landmarks", table([title, "Accuracy", "Against exact"], lines))


def main() -> None:
    parts = {part.__name__: part for part in (large, landmarks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ssmk-scale-") as work:
        for part in arguments.only:
            parts[part](arguments.images, Path(work))


if __name__ == "__main__":
    main()
