"""Evaluating several settings on the same splits. What they have in common is stored once and reused."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.learning.scores import paired_difference
from ssmk_spark.pipeline.dataset import Dataset
from ssmk_spark.pipeline.evaluation import evaluate, make_splits, metrics_of
from ssmk_spark.pipeline.run import Run

log = logging.getLogger(__name__)

MAX_COMBINATIONS = 1000
BUDGETS = ("sampling.points", "sampling.share")


@dataclass(frozen=True)
class Trial:
    """One combination: its changed values, its metrics, and the reports of its stages."""

    values: Mapping[str, Any]
    metrics: dict[str, Any]
    stages: list[dict[str, Any]]

    def by_split(self, classifier: str = "svm", measure: str = "mean_class_accuracy") -> list[float]:
        return list(self.metrics["results"][classifier][f"{measure}_by_split"])

    @property
    def score(self) -> float:
        return float(self.metrics["results"]["svm"]["mean_class_accuracy"])


def combinations(varied: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for key in varied:
        if key.startswith(("input.", "resources.")) or key == "evaluate.splits":
            raise InputError(f"{key} is the same for a whole sweep. Give it with --set.")
    count = 1
    for values in varied.values():
        count *= len(values)
    if not 0 < count <= MAX_COMBINATIONS:
        raise InputError(f"--vary gives {count:,} combinations, and a sweep takes 1 to {MAX_COMBINATIONS:,}.")
    return [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]


def sweep(run: Run, dataset: Dataset, variants: Sequence[tuple[Mapping[str, Any], Settings]]) -> list[Trial]:
    for settings in {(s.seed, s.evaluate): s for _, s in variants}.values():
        make_splits(settings, dataset)
    trials = []
    for number, (values, settings) in enumerate(variants, 1):
        log.info("Combination %d of %d: %s", number, len(variants), label_of(values))
        first = len(run.stages)
        metrics = metrics_of(dataset, evaluate(replace(run, settings=settings), dataset))
        trials.append(Trial(values, metrics, run.stages[first:]))
    return trials


def label_of(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def smallest_budgets(trials: Sequence[Trial]) -> list[Trial]:
    """For each combination of the other keys, the fewest points that are as good as the best.

    As good means within one standard error of the difference, paired over the splits.
    """
    key = next((key for key in BUDGETS if key in trials[0].values), None)
    if key is None:
        return []
    series: dict[str, list[Trial]] = {}
    for trial in trials:
        series.setdefault(label_of({k: v for k, v in trial.values.items() if k != key}), []).append(trial)
    chosen = []
    for members in series.values():
        best = max(members, key=lambda trial: trial.score)
        gaps = [paired_difference(best.by_split(), trial.by_split()) for trial in members]
        good = [trial for trial, (gap, error) in zip(members, gaps, strict=True) if gap <= error + 1e-12]
        chosen.append(min(good, key=lambda trial: trial.values[key] or float("inf")))
    return chosen
