"""Regenerate docs/scale.md: python -m benchmarks.scale IMAGES [--only PART ...]

IMAGES has a folder for each class. Random crops of its photos make up the 100,000 images.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.commands import Measured, gigabytes, ssmk
from benchmarks.datasets import caltech, crops, manifest, photos
from benchmarks.experiments import lab
from benchmarks.pages import fill, machine, table
from ssmk_spark.core.threads import local_cores

PAGE = "scale.md"
PRESET = ("--preset", "fast")
HEADER = ("path", "label", "split", "group")
MILLION, CORES = 1_000_000, 100
DRIVER_STAGES = ("Learn vocabulary", "Fit SVM")


def task_hours(run: Measured) -> float:
    return local_cores() * sum(seconds for name, (seconds, _) in run.stages.items() if name not in DRIVER_STAGES) / 3600


def row(name: str, run: Measured, out: Path | None, plan: dict | None) -> list[str]:
    def beside(value: float, key: str, digits: int) -> str:
        return f"{value:.{digits}f}" + (f" ({plan[key]:.{digits}f})" if plan else "")

    stored = beside(gigabytes(out), "storage_gb", 2) if out else ""
    memory = [beside(run.peak.driver, "driver_memory_gb", 1), f"{run.peak.worker:.2f}", f"{run.peak.total:.1f}"]
    return [name, f"{run.seconds:.0f}", beside(task_hours(run), "core_hours", 3), *memory, stored]


def large(images: Path, work: Path) -> None:
    # A tenth of the photos are held out, so a little over 111,000 crops give 100,000 to train on.
    everything = crops(photos(images), 111_500, work / "crops")
    training, held_out = ([crop for crop in everything if crop[2] == side] for side in ("train", "test"))
    rows, notes = [], []
    for size in (10_000, 100_000):
        listing = manifest(work / f"train-{size}.csv", training[:size], HEADER)
        plan = json.loads(ssmk("plan", listing, "--json", *PRESET).output)
        model, answers = work / f"model-{size}", work / f"labels-{size}.parquet"
        train = ssmk("train", listing, "--out", model, *PRESET)
        queries = (held_out[: size // 10] + training)[:size]
        predict = ssmk("predict", model, manifest(work / "queries.csv", queries, HEADER), "--out", answers)
        found = dict(zip(*pq.read_table(answers, columns=["path", "label"]).to_pydict().values(), strict=True))
        right = np.mean([found[str(path)] == label for path, label, *_ in held_out[: size // 10]])
        facts = json.loads((model / "model.json").read_text())
        method = f"{facts['landmarks']:,} landmarks" if facts["landmarks"] else "exact"
        rows += [
            row(f"`train`, {size:,} ({method})", train, model, plan["train"]),
            row(f"`predict`, {size:,}", predict, None, None),
        ]
        notes.append(f"{100 * right:.1f}% after training on {size:,}")
        print(train.output, predict.output, rows[-2:], flush=True)
    for size in (3000, 30_000):
        listing, grids, out = (
            manifest(work / "some.csv", training[:size], HEADER),
            work / f"grids-{size}",
            work / f"gram-{size}",
        )
        plan = json.loads(ssmk("plan", listing, "--json", *PRESET).output)
        rows.append(row(f"`grids`, {size:,}", ssmk("grids", listing, "--out", grids, *PRESET), grids, plan["grids"]))
        gram = ssmk("gram", grids, "--out", out)
        rows.append(row(f"`gram`, {size:,}", gram, out, plan["gram"]))
    header = [
        "Command, images",
        "Seconds",
        "Task core-hours",
        "Driver, GB",
        "Largest task, GB",
        "All processes, GB",
        "Stored, GB",
    ]
    fill(
        PAGE,
        "runs",
        table(header, rows),
        f"Of the held-out crops the models labelled rightly {' and '.join(notes)}.",
        machine(),
    )

    pairs, fitting = (MILLION / 30_000) ** 2, train.stages["Fit SVM"][0] / 60
    projected = [
        [
            "`train`",
            f"{10 * task_hours(train):.1f}",
            f"{600 * task_hours(train) / CORES:.0f}, and {10 * fitting:.0f} on a driver of {local_cores()} cores",
            f"{10 * gigabytes(model):.0f}",
        ],
        ["`predict`", f"{10 * task_hours(predict):.1f}", f"{600 * task_hours(predict) / CORES:.0f}", ""],
        [
            "`gram`",
            f"{pairs * task_hours(gram):.0f}",
            f"{60 * pairs * task_hours(gram) / CORES:.0f}",
            f"{pairs * gigabytes(out):,.0f}",
        ],
    ]
    fill(PAGE, "projection", table(["Projected, not measured", "Task core-hours", "Minutes", "Stored, GB"], projected))


def landmarks(images: Path, work: Path) -> None:
    counts = (1024, 2048, 4096)
    common = {"evaluate.splits": 1}
    tight = [common | {"resources.driver_memory_mb": 1200, "svm.landmarks": count} for count in counts]
    sources = [file for file, _ in caltech(images)]
    rows = [crop[:3] for crop in crops(sources, 13_200, work / "crops")]
    with lab(work) as bench:
        exact, *others = bench.sweep("landmarks", rows, PRESET[1], [common, *tight])
    assert [trial.metrics["method"] for trial in (exact, *others)] == ["exact"] + ["landmarks"] * len(counts)
    names = ["Exact", *(f"{count:,} landmarks" for count in counts)]
    scores = [trial.metrics["results"]["svm"] for trial in (exact, *others)]
    lines = [
        [name, f"{100 * score['accuracy']:.1f}", f"{100 * (score['accuracy'] - scores[0]['accuracy']):+.1f}"]
        for name, score in zip(names, scores, strict=True)
    ]
    trained = sum(side == "train" for *_, side in rows)
    fill(
        PAGE,
        "landmarks",
        table([f"{trained:,} training and {len(rows) - trained:,} test crops", "Accuracy", "Against exact"], lines),
    )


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
