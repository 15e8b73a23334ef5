"""The pictures of `explain` and `sweep`, as PNG."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array
from ssmk_spark.files.location import Location
from ssmk_spark.model.explanation import Explanation
from ssmk_spark.pipeline.sweep import BUDGETS, Trial, series_along
from ssmk_spark.report.pictures import thumbnail

_SOFTWARE = "ssmk-spark"


@contextmanager
def drawing(width: float, height: float, png: io.BytesIO) -> Iterator[Figure]:
    """A figure that is saved into `png`. Users' text stays text: no dollar sign starts a formula."""
    with (
        matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(png, format="png", metadata={"Software": _SOFTWARE})


def check_picture_target(location: Location) -> None:
    if not location.name.lower().endswith(".png"):
        raise InputError(f"--out {location} must end in .png.")
    kind = location.kind()
    if kind == "folder" or (kind and f"Software\0{_SOFTWARE}".encode() not in location.read(256)):
        raise InputError(f"{location} exists, and ssmk did not write it. Choose another --out, or move it.")


def _overlay(axes: Any, explained: Explanation, shares: Array, signed: bool) -> None:
    grey, points = explained.image.pixels.grey, explained.points
    spacing = np.sqrt(grey.size / max(len(explained.image.placement.centre_points), 1))
    coarse = max(1, int(spacing // 3))
    heat: Array = np.zeros([-(-side // coarse) for side in grey.shape], np.float32)
    np.add.at(heat, tuple((points // coarse).T), shares)
    heat = cv2.GaussianBlur(heat, (0, 0), spacing / coarse, borderType=cv2.BORDER_CONSTANT)
    top = max(float(np.percentile(np.abs(heat), 99.5)), 1e-30)
    axes.imshow(grey, cmap="gray", vmin=0, vmax=255)
    opacity = np.clip(np.abs(heat) / top, 0, 1) ** (1 if signed else 2) * 0.75
    axes.imshow(
        heat,
        cmap="bwr",
        vmin=-top,
        vmax=top,
        alpha=opacity,
        extent=axes.images[0].get_extent(),
        interpolation="bilinear",
    )


def explanation_plot(explained: Explanation, name: str) -> bytes:
    png = io.BytesIO()
    with drawing(5 + 2.3 * len(explained.matches), 5.4, png) as figure:
        cells = figure.add_gridspec(2, len(explained.matches) + 1, width_ratios=[2.2] + [1] * len(explained.matches))
        main = figure.add_subplot(cells[:, 0])
        _overlay(main, explained, explained.shares, signed=True)
        verdict = textwrap.fill(f"{name}: {explained.label}, score {explained.score:.2f}", 55)
        main.set_title(f"{verdict}\nRed regions speak for this label, blue against", fontsize=11)
        for column, match in enumerate(explained.matches, 1):
            above, below = figure.add_subplot(cells[0, column]), figure.add_subplot(cells[1, column])
            above.set_title(
                f"{textwrap.fill(match.item.id, 30)}\n"
                f"{textwrap.fill(str(match.item.label), 30)}: {match.similarity:.3f}"
            )
            if (picture := thumbnail(match.item, 320, explained.image.recipe)) is None:
                above.text(0.5, 0.5, "This training image\nis gone or has changed", ha="center", va="center")
            else:
                above.imshow(picture)
            _overlay(below, explained, match.shares, signed=False)
            below.set_title("Regions that match it")
        for axes in figure.axes:
            axes.set_axis_off()
    return png.getvalue()


def draw_trials(axes: Any, trials: Sequence[Trial]) -> None:
    """The SVM's score along the budget, or else the first varied key, with a line for each of the rest."""
    along = next((key for key in BUDGETS if key in trials[0].values), next(iter(trials[0].values)))
    numeric = all(type(trial.values[along]) in (int, float) for trial in trials)
    series = series_along(along, sorted(trials, key=lambda trial: trial.values[along]) if numeric else trials)
    for label, members in series.items():
        axes.errorbar(
            [trial.values[along] if numeric else str(trial.values[along]) for trial in members],
            [100 * trial.score for trial in members],
            [100 * trial.metrics["results"]["svm"]["mean_class_accuracy_std"] for trial in members],
            label=label,
            marker="o",
            linestyle="-" if numeric else ":",
            capsize=3,
        )
    axes.set(xlabel=along, ylabel="SVM mean class accuracy, % (± deviation over splits)")
    axes.grid(alpha=0.3)
    if 1 < len(series) <= 16:
        axes.legend()


def sweep_plot(trials: Sequence[Trial]) -> bytes:
    png = io.BytesIO()
    with drawing(8, 5, png) as figure:
        draw_trials(figure.add_subplot(), trials)
    return png.getvalue()
