"""Regenerate docs/accuracy.md: python -m benchmarks.accuracy --caltech DIR --msrc DIR [--only PART ...]"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks import datasets
from benchmarks.experiments import Lab, lab, seconds
from benchmarks.pages import difference, fill, machine, spread, table
from ssmk_spark import SSMKClassifier
from ssmk_spark.pipeline.sweep import Trial
from ssmk_spark.store.presets import load_preset

PAGE = "accuracy.md"
HISTOGRAM = {"kernel.name": "intersection"}

LADDER = [
    ("`ssmk-paper`", []),
    (
        "+ RootSIFT at four bin sizes, step 6",
        ["descriptor.bin_sizes", "descriptor.root", "descriptor.step", "descriptor.max_side", "descriptor.min_side"],
    ),
    ("+ a power on each word's term", ["kernel.power"]),
    ("+ pyramid", ["kernel.pyramid"]),
    ("+ lowered diagonal", ["svm.diagonal"]),
    ("+ whitened PCA, 1,000 words", ["descriptor.dimensions", "descriptor.whiten", "vocabulary.size"]),
    ("+ colour words, which is `default`", ["descriptor.colour_words"]),
]


def both_kernels(variants: list[dict]) -> list[dict]:
    return [each for variant in variants for each in (variant, variant | HISTOGRAM)]


def beside(strings: Trial, histogram: Trial, measure: str) -> list[str]:
    first, second = (trial.by_split(measure=measure) for trial in (strings, histogram))
    return [spread(first), spread(second), difference(first, second)]


def small_sets(caltech: Path, msrc: Path) -> dict[str, datasets.Labelled]:
    return {"caltech8": datasets.caltech(caltech, datasets.CALTECH8), "msrc6": datasets.msrc(msrc, datasets.MSRC6)}


def ingredients(bench: Lab, caltech: Path, msrc: Path) -> None:
    default, variants, changes = load_preset("default").flat(), [], {}
    for _, keys in LADDER:
        variants.append(changes := changes | {key: default[key] for key in keys})
    assert load_preset("ssmk-paper").updated(changes) == load_preset("default")
    variants.append({"preset": "fast"})
    names = [*(name for name, _ in LADDER), "`fast`"]
    tables = []
    for name, images in small_sets(caltech, msrc).items():
        trials = bench.sweep(name, images, "ssmk-paper", both_kernels(variants))
        rows, making = [], 0.0
        for label, strings, histogram in zip(names, trials[::2], trials[1::2], strict=True):
            # A step that changes only the kernel reuses the words of the one before, and so their cost.
            if any(stage["reused"] < stage["total"] for stage in strings.stages if stage["name"] == "Describe images"):
                making = seconds(strings) - seconds(strings, "Gram blocks")
            if any(stage.get("pairs") for stage in strings.stages):
                matching = [seconds(trial, "Gram blocks") for trial in (strings, histogram)]
            rows.append(
                [
                    label,
                    *beside(strings, histogram, "accuracy"),
                    f"{making + matching[0]:.1f}",
                    f"{making + matching[1]:.1f}",
                ]
            )
        tables.append(table([name, "Strings", "Histograms", "Difference", "Seconds, strings", "histograms"], rows))
    fill(PAGE, "ingredients", *tables, machine())


def caltech101(bench: Lab, caltech: Path, msrc: Path) -> None:
    images, rows = datasets.caltech(caltech), []
    tuned = set(sorted({name for _, name in images} - set(datasets.CALTECH8))[::2])
    for count in (15, 30):
        sizes = {"evaluate.train_per_class": count, "evaluate.test_per_class": count}
        presets = ["default", "fast"] if count == 15 else ["default"]
        trials = bench.sweep(
            f"caltech101-{count}", images, "default", both_kernels([sizes | {"preset": name} for name in presets])
        )
        for name, strings, histogram in zip(presets, trials[::2], trials[1::2], strict=True):
            confusion = np.array(strings.metrics["results"]["svm"]["confusion"])
            recall = (confusion.diagonal() / confusion.sum(axis=1))[
                [label not in tuned for label in strings.metrics["classes"]]
            ]
            scores = beside(strings, histogram, "mean_class_accuracy")
            rows.append([f"`{name}`, {count}", *scores, f"{100 * recall.mean():.1f}", f"{seconds(strings):.0f}"])
    header = [
        "Preset, training images a class",
        "Strings",
        "Histograms",
        "Difference",
        "Strings, untuned classes",
        "Seconds a split",
    ]
    fill(PAGE, "caltech101", table(header, rows))


def turned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The canvas grows to hold the whole image, and its corners get the mean colour."""
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(0, 360), 1)
    size = np.abs(matrix[:, :2]) @ [width, height]
    matrix[:, 2] += (size - [width, height]) / 2
    return cv2.warpAffine(
        image, matrix, size.round().astype(int).tolist(), borderValue=image.mean(axis=(0, 1)).tolist()
    )


def rescaled(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    scale = 2 ** rng.uniform(-1, 1)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def off_centre(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Anywhere on a canvas of the mean colour, half as large again."""
    height, width = image.shape[:2]
    canvas = np.full((height * 3 // 2, width * 3 // 2, 3), image.mean(axis=(0, 1)), np.uint8)
    y, x = rng.integers(0, [height // 2 + 1, width // 2 + 1])
    canvas[y : y + height, x : x + width] = image
    return canvas


CHANGES = {
    "Upright": lambda image, rng: image,
    "Quarter turns": lambda image, rng: np.rot90(image, rng.integers(1, 4)),
    "Any angle": turned,
    "Rescaled": rescaled,
    "Off-centre": off_centre,
}


def changed_scores(images: datasets.Labelled, seed: int, preset: str, settings: dict) -> list[float]:
    """Train on an upright half of each class, and score the other half under each change."""
    rng, labels = np.random.default_rng(seed), np.array([label for _, label in images])
    train = np.concatenate(
        [rng.permutation(same := np.flatnonzero(labels == name))[: len(same) // 2] for name in np.unique(labels)]
    )
    test = np.setdiff1d(np.arange(len(images)), train)
    classifier = SSMKClassifier(preset, settings=settings, random_state=seed, n_jobs=-1).fit(
        [images[i][0] for i in train], labels[train]
    )
    pixels = [cv2.imread(str(images[index][0]))[:, :, ::-1].copy() for index in test]
    return [classifier.score([change(image, rng) for image in pixels], labels[test]) for change in CHANGES.values()]


def invariance(bench: Lab, caltech: Path, msrc: Path) -> None:
    images, rows = datasets.caltech(caltech, datasets.CALTECH8), []
    for preset in ("default", "invariant"):
        for name, settings in (("strings", {}), ("histograms", HISTOGRAM)):
            scores = np.array([changed_scores(images, seed, preset, settings) for seed in range(2)])
            rows.append([f"`{preset}`, {name}", *map(spread, scores.T)])
    fill(PAGE, "invariance", table(["Trained upright, tested", *CHANGES], rows))


def main() -> None:
    parts = {part.__name__: part for part in (ingredients, caltech101, invariance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caltech", type=Path, required=True)
    parser.add_argument("--msrc", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    # A new folder each time, since reused stages would falsify the costs.
    with tempfile.TemporaryDirectory(prefix="ssmk-accuracy-") as work, lab(Path(work)) as bench:
        for part in arguments.only:
            parts[part](bench, arguments.caltech, arguments.msrc)


if __name__ == "__main__":
    main()
