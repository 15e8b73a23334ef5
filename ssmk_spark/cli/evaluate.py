"""`ssmk evaluate`."""

from typing import Any

import click

from ssmk_spark.cli import options
from ssmk_spark.cli.command import Summary, command

_TABLES = ("splits.csv", "splits.parquet", "predictions.csv", "predictions.parquet")


@command()
@click.argument("images")
@options.out("OUT", "The folder for metrics.json and report.html.")
@options.learning
def evaluate(images: str, out: str, **shared: Any) -> Summary:
    """Score an SVM and KNN over repeated train/test splits."""
    return run_evaluation(images, out, shared)


def run_evaluation(images: str, out: str, shared: dict[str, Any], note: str = "") -> Summary:
    from ssmk_spark.cli.batch import Batch, counted, settings_used, written
    from ssmk_spark.files.location import Location
    from ssmk_spark.files.tables import table_bytes
    from ssmk_spark.pipeline import evaluation
    from ssmk_spark.pipeline.inputs import open_input
    from ssmk_spark.pipeline.metrics import metrics_of, predictions_table, splits_table
    from ssmk_spark.pipeline.splitting import plan_splits
    from ssmk_spark.pipeline.training import unconverged_note
    from ssmk_spark.pipeline.usable import on_usable_images
    from ssmk_spark.report.page import render_report
    from ssmk_spark.store.manifests import EvaluationManifest
    from ssmk_spark.store.output import SKIPPED, Results
    from ssmk_spark.store.records import json_bytes

    batch, target = Batch(**shared), Location.parse(out)
    source = open_input(images, batch.choices.input)
    settings = source.settings(batch.choices)
    results = Results.of(EvaluationManifest, SKIPPED, "metrics.json", "report.html", *_TABLES)
    with batch.run(results, settings, target) as run:
        dataset, outcomes = on_usable_images(
            run, source, batch.choices.origin, lambda data: evaluation.evaluate(run, data, plan_splits(settings, data))
        )
        metrics = metrics_of(dataset, outcomes)
        with run.stage("Write report", "files", 2 + len(_TABLES)):
            page = render_report(source.location.name, note, run, dataset.tally, outcomes, metrics)
            tables = {"splits": splits_table(outcomes), "predictions": predictions_table(outcomes)}
            for name in _TABLES:
                run.output.write(name, table_bytes(tables[name.partition(".")[0]], name))
            run.output.write("report.html", page.encode())
            run.output.write("metrics.json", json_bytes(metrics))
        run.output.commit(EvaluationManifest(settings=settings))
    scores = [
        f"{name.upper()} accuracy {100 * result['accuracy']:.2f}% (deviation {100 * result['accuracy_std']:.2f} over "
        f"{len(outcomes)} split{'s' * (len(outcomes) > 1)}), "
        f"mean class accuracy {100 * result['mean_class_accuracy']:.2f}%"
        for name, result in metrics["results"].items()
    ]
    if unconverged := metrics["results"]["svm"]["unconverged"]:
        scores.append(unconverged_note(unconverged))
    return (
        Summary([note] if note else [])
        + counted(len(dataset.items), dataset.tally, target / SKIPPED, len(metrics["classes"]))
        + settings_used(settings)
        + Summary(scores, metrics)
        + written("Metrics", "metrics", target / "metrics.json")
        + written("Report", "report", target / "report.html")
    )
