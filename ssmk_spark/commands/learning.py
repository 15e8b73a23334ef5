"""`ssmk evaluate`, `train`, `sweep` and `demo`."""

import tomllib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ssmk_spark import synthetic
from ssmk_spark.commands.options import Options, counted
from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import parse_value, split_assignment
from ssmk_spark.files.location import Location
from ssmk_spark.files.tables import csv_bytes, table_bytes
from ssmk_spark.pipeline import evaluation
from ssmk_spark.pipeline import sweep as sweeping
from ssmk_spark.pipeline.dataset import settings_for
from ssmk_spark.pipeline.evaluation import Outcome
from ssmk_spark.pipeline.training import class_numbers, fit, training_side
from ssmk_spark.store.folder import Folder, write_json
from ssmk_spark.store.inputs import open_input

_TABLES = ("splits.csv", "splits.parquet", "predictions.csv", "predictions.parquet")


def _tables(outcomes: Sequence[Outcome]) -> dict[str, pa.Table]:
    members, predictions = [], []
    for number, outcome in enumerate(outcomes, 1):
        model = outcome.fitted.model
        for side, collection in (("train", model.training), ("test", outcome.test)):
            items = sorted(collection.items, key=lambda item: item.id)
            members += [{"split": number, "path": item.id, "label": item.label, "side": side} for item in items]
        predictions += [
            {
                "split": number,
                "path": item.id,
                "label": item.label,
                "svm": model.classes[svm],
                "score": score,
                "knn": model.classes[knn],
            }
            for item, svm, score, knn in zip(
                outcome.test.items, outcome.svm, outcome.scores.tolist(), outcome.knn, strict=True
            )
        ]
    return {"splits": pa.Table.from_pylist(members), "predictions": pa.Table.from_pylist(predictions)}


def evaluate(images: str, out: str, options: Options, note: str = "") -> list[str]:
    from ssmk_spark.report.page import render_report

    with options.learning("evaluate", images, out, ["metrics.json", "report.html", *_TABLES]) as (run, dataset):
        outcomes, target = evaluation.evaluate(run, dataset), run.folder.location
        metrics, tables = evaluation.metrics_of(dataset, outcomes), _tables(outcomes)
        with run.stage("Write report", "files", 2 + len(_TABLES)):
            page = render_report(Location.parse(images).name, note, run, dataset.found, outcomes, metrics)
            for name in _TABLES:
                (target / name).write(table_bytes(tables[name.partition(".")[0]], name))
            (target / "report.html").write(page.encode())
            write_json(target / "metrics.json", metrics)
        run.folder.commit("evaluate", {"settings": run.settings.model_dump(mode="json")})
    scores = [
        f"{name.upper()} accuracy {100 * result['accuracy']:.2f}% (deviation {100 * result['accuracy_std']:.2f} over "
        f"{len(outcomes)} split{'s' * (len(outcomes) > 1)}), "
        f"mean class accuracy {100 * result['mean_class_accuracy']:.2f}%"
        for name, result in metrics["results"].items()
    ]
    heading = f"{len(metrics['classes'])} classes, {counted(dataset.found, target / 'skipped.csv')}"
    return [
        *([note] if note else []),
        heading,
        *scores,
        f"Metrics: {target / 'metrics.json'}",
        f"Report: {target / 'report.html'}",
    ]


def demo(out: str, options: Options) -> list[str]:
    target = Location.parse(out)
    Folder(target).claim(["images"])
    for name, data in synthetic.demo_images():
        if (file := target / "images" / name).kind() != "file" or file.read() != data:
            file.write(data)
    note = "The demo's images are synthetic: every class has the same parts, arranged in its own way."
    return evaluate(str(target / "images"), out, options, note)


def train(images: str, out: str, options: Options) -> list[str]:
    with options.learning("train", images, out, []) as (run, dataset):
        chosen = training_side(dataset.found.items)
        class_numbers([dataset.found.items[index] for index in chosen])
        learned, (training,) = dataset.words(run, chosen, chosen)
        model = fit(run, learned, training).model
        model.commit(run.folder)
    method = "exact" if model.method == "exact" else f"on {len(model.references):,} landmarks"
    return [
        counted(dataset.found, run.folder.location / "skipped.csv"),
        f"SVM ({method}, C={model.machine.c:g}) for {len(model.classes)} classes, trained on {len(training):,} images",
        f"Model: {run.folder.location}",
    ]


def _values(text: str) -> list[Any]:
    try:
        return list(tomllib.loads(f"values = [{text}]")["values"])
    except tomllib.TOMLDecodeError:
        return [parse_value(part) for part in text.split(",")]


def sweep(images: str, vary: Sequence[str], out: str, options: Options) -> list[str]:
    from ssmk_spark.report.plots import sweep_plot

    varied = {key: _values(text) for key, text in map(split_assignment, vary)}
    if len(varied) < len(vary):
        raise InputError("A key is given to --vary twice. List all its values at once: key=a,b,c.")
    source = open_input(images)
    variants = [
        (values, settings_for(source, options.vocabulary, options.preset, options.changes | values)[0])
        for values in sweeping.combinations(varied)
    ]
    with options.learning("sweep", images, out, ["sweep.csv", "sweep.png"]) as (run, dataset):
        trials, target = sweeping.sweep(run, dataset, variants), run.folder.location
        measures = [
            (name, m)
            for name in ("svm", "knn")
            for m in ("accuracy", "accuracy_std", "mean_class_accuracy", "mean_class_accuracy_std")
        ]
        rows = [
            [*trial.values.values(), *(trial.metrics["results"][name][m] for name, m in measures)] for trial in trials
        ]
        (target / "sweep.csv").write(csv_bytes([*varied, *map("_".join, measures)], rows))
        (target / "sweep.png").write(sweep_plot(trials))
        budgets = sweeping.smallest_budgets(trials)
        facts = {
            "settings": run.settings.model_dump(mode="json"),
            "trials": [{"values": trial.values, "metrics": trial.metrics} for trial in trials],
            "smallest_budgets": [trial.values for trial in budgets],
        }
        run.folder.commit("sweep", facts)
    return [
        counted(dataset.found, target / "skipped.csv"),
        "Mean class accuracy of the SVM and of KNN:",
        *(
            f"  {100 * t.score:6.2f}%  {100 * t.metrics['results']['knn']['mean_class_accuracy']:6.2f}%  "
            f"{sweeping.label_of(t.values)}"
            for t in trials
        ),
        *(f"Smallest budget as good as the best: {sweeping.label_of(trial.values)}" for trial in budgets),
        f"Table: {target / 'sweep.csv'}",
        f"Plot: {target / 'sweep.png'}",
    ]
