"""The evaluation report: one HTML file with everything in it, of bounded size."""

from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.features.recipe import Recipe
from ssmk_spark.files.tables import printable
from ssmk_spark.learning.splits import balanced
from ssmk_spark.pipeline.evaluation import Outcome
from ssmk_spark.pipeline.labels import class_numbers
from ssmk_spark.pipeline.run import Run
from ssmk_spark.pipeline.tally import Tally
from ssmk_spark.report import pictures
from ssmk_spark.sources.base import Item
from ssmk_spark.store.runs import StageReport

MISTAKES = 36
GRAM_IMAGES = 816
PATCH_IMAGES = 32
WORDS = 48
PATCHES = 8
SKIPPED = 200
TABLE_CLASSES = 160
"""Above this many classes the confusion matrix is a picture."""


def _shown(item: Item, recipe: Recipe | None) -> dict[str, Any]:
    pixels = pictures.thumbnail(item, 150, recipe)
    return {"id": item.id, "label": item.label, "picture": None if pixels is None else pictures.data_uri(pixels)}


def _mistakes(outcomes: Sequence[Outcome]) -> tuple[int, list[dict[str, Any]]]:
    """How many images were ever misclassified, and the surest of those mistakes."""
    wrong = [
        (outcome, index) for outcome in outcomes for index in np.flatnonzero(outcome.svm != outcome.truth).tolist()
    ]
    wrong.sort(key=lambda pair: -pair[0].scores[pair[1]])
    surest: dict[str, tuple[Outcome, int]] = {}
    for outcome, index in wrong:
        surest.setdefault(outcome.test.items[index].id, (outcome, int(index)))
    return len(surest), [
        {
            "image": _shown(outcome.test.items[index], outcome.training.model.predictor.recipe),
            "predicted": outcome.training.model.classes[outcome.svm[index]],
            "score": outcome.scores[index],
            "nearest": [
                _shown(
                    outcome.training.model.predictor.references.items[other], outcome.training.model.predictor.recipe
                )
                for other in outcome.nearest[index]
            ],
        }
        for outcome, index in list(surest.values())[:MISTAKES]
    ]


def _gram(outcome: Outcome) -> dict[str, Any]:
    references = outcome.training.model.predictor.references
    classes, labels = class_numbers(references.items)
    some = balanced(np.arange(len(labels)), labels, GRAM_IMAGES)
    some = some[np.argsort(labels[some], kind="stable")]
    rows = outcome.training.model.training.take(outcome.training.references[some])
    matrix = outcome.training.blocks.matrix(rows, references.take(some), np.float64)
    sizes = np.bincount(labels[some], minlength=len(classes))
    picture = pictures.shaded(matrix, np.cumsum(sizes)[:-1].tolist())
    return {
        "picture": pictures.data_uri(picture, "png"),
        "images": len(some),
        "classes": list(zip(classes, sizes.tolist(), strict=True)),
    }


def _words(outcome: Outcome) -> dict[str, Any]:
    """Patches for the first channel's commonest words, and a few images with their points."""
    model = outcome.training.model
    found: dict[int, list[Array]] = {}
    sampled: list[dict[str, Any]] = []
    if model.predictor.fitted:
        extractor, (_, labels) = model.predictor.vocabulary.extractor, class_numbers(model.training.items)
        descriptor = extractor.descriptors[0]
        some = model.training.take(balanced(np.arange(len(labels)), labels, PATCH_IMAGES))
        rng = np.random.default_rng(0)
        for item, image in zip(some.items, some.read(), strict=True):
            if (content := pictures.content_of(item)) is None:
                continue
            opened = extractor.open(content)
            grey, placement = opened.pixels.grey, descriptor.place(opened)
            if len(sampled) < 4 and all(shown["label"] != item.label for shown in sampled):
                picture = pictures.data_uri(pictures.with_points(grey, placement.centre_points))
                sampled.append(
                    {"id": item.id, "label": item.label, "picture": picture, "points": len(placement.centre_points)}
                )
            order = rng.permutation(len(placement.points))
            for word, first in zip(*np.unique(image[0].words.ravel()[order], return_index=True), strict=True):
                found.setdefault(int(word), []).append(
                    pictures.patch(grey, placement.points[order[first]], descriptor.bin_size)
                )
    common = sorted(sorted(found, key=lambda word: -len(found[word]))[:WORDS])
    return {
        "words": [(word, pictures.data_uri(np.hstack(found[word][:PATCHES]))) for word in common],
        "sampled": sampled,
    }


def _classes(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    svm, knn = (np.array(metrics["results"][name]["confusion"]) for name in ("svm", "knn"))
    rows = []
    for number, name in enumerate(metrics["classes"]):
        if tested := svm[number].sum():
            others = np.where(np.arange(len(svm)) == number, 0, svm[number])
            rows.append(
                {
                    "name": name,
                    "tested": tested,
                    "svm": svm[number, number] / tested,
                    "knn": knn[number, number] / tested,
                    "precision": svm[number, number] / max(1, svm[:, number].sum()),
                    "taken_for": metrics["classes"][others.argmax()] if others.any() else "",
                }
            )
    return sorted(rows, key=lambda row: row["svm"])


def _stage_totals(stages: Sequence[StageReport]) -> list[StageReport]:
    totals: dict[str, StageReport] = {}
    for stage in stages:
        if stage.finished:
            total = totals.setdefault(stage.name, StageReport(name=stage.name, unit=stage.unit, total=0))
            total.total += stage.total
            total.reused += stage.reused
            total.seconds += stage.seconds
    return list(totals.values())


def render_report(
    title: str, note: str, run: Run, tally: Tally, outcomes: Sequence[Outcome], metrics: dict[str, Any]
) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    environment.filters["count"] = "{:,}".format
    template = environment.from_string((resources.files("ssmk_spark") / "report" / "report.html").read_text("utf-8"))
    confusion = np.array(metrics["results"]["svm"]["confusion"])
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    large = len(confusion) > TABLE_CLASSES
    with one_thread():
        wrong, mistakes = _mistakes(outcomes)
        return template.render(
            title=printable(title),
            note=note,
            metrics=metrics,
            confusion_picture=pictures.data_uri(np.rint(255 * (1 - np.sqrt(shares))).astype(np.uint8), "png")
            if large
            else None,
            shares=[] if large else shares.tolist(),
            by_class=_classes(metrics),
            wrong=wrong,
            mistakes=mistakes,
            gram=_gram(outcomes[0]),
            **_words(outcomes[0]),
            skipped=tally.skipped[:SKIPPED],
            stages=_stage_totals(run.stages),
            settings=run.settings.flat(),
        )
