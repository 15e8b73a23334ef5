"""What `evaluate` publishes of its outcomes: `metrics.json`, and the tables of splits and predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ssmk_spark.learning.scores import summarise
from ssmk_spark.pipeline.dataset import Dataset
from ssmk_spark.pipeline.evaluation import Outcome


def metrics_of(dataset: Dataset, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    model = outcomes[0].training.model
    shared_k = sorted(set.intersection(*(set(outcome.knn_by_k) for outcome in outcomes)))
    svm = summarise([(outcome.truth, outcome.svm) for outcome in outcomes], len(model.classes))
    svm["c"] = [outcome.training.model.predictor.svm.c for outcome in outcomes]
    svm["unconverged"] = sum(outcome.training.unconverged for outcome in outcomes)
    knn = summarise([(outcome.truth, outcome.knn) for outcome in outcomes], len(model.classes))
    knn["k"] = [outcome.k for outcome in outcomes]
    knn["accuracy_by_k"] = {
        str(k): [float(np.mean(outcome.knn_by_k[k] == outcome.truth)) for outcome in outcomes] for k in shared_k
    }
    return {
        "images": len(dataset.items),
        "skipped": len(dataset.tally.skipped),
        "ignored": dataset.tally.ignored,
        "classes": model.classes,
        "splits": len(outcomes),
        "method": "exact" if model.exact else "landmarks",
        "results": {"svm": svm, "knn": knn},
    }


def splits_table(outcomes: Sequence[Outcome]) -> pa.Table:
    rows = []
    for number, outcome in enumerate(outcomes, 1):
        for side, collection in (("train", outcome.training.model.training), ("test", outcome.test)):
            for item in sorted(collection.items, key=lambda item: item.id):
                rows.append({"split": number, "path": item.id, "label": item.label, "side": side})
    return pa.Table.from_pylist(rows)


def predictions_table(outcomes: Sequence[Outcome]) -> pa.Table:
    tables = []
    for number, outcome in enumerate(outcomes, 1):
        classes = outcome.training.model.classes
        columns = {
            "split": [number] * len(outcome.test),
            "path": [item.id for item in outcome.test.items],
            "label": [item.label for item in outcome.test.items],
            "svm": [classes[guess] for guess in outcome.svm],
            "score": outcome.scores,
            "knn": [classes[guess] for guess in outcome.knn],
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)
