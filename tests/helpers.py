import csv
import json
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner
from PIL import Image
from rapidfuzz.distance import Levenshtein

from ssmk_spark.cli import main

ROOT = Path(__file__).parents[1]
CLASSES = ("discs", "squares", "strokes")
SMALL_SETTINGS = {"vocabulary.size": 24, "vocabulary.samples": 3000, "descriptor.bin_sizes": 8, "evaluate.splits": 2}
_BATCH = {"demo", "evaluate", "train", "predict", "similar", "grids", "gram", "sweep", "score", "audit"}


def sets(values):
    return [part for key, value in values.items() for part in ("--set", f"{key}={value}")]


SMALL_DEFAULT = sets({"vocabulary.size": 30, "vocabulary.samples": 2000, "descriptor.string_words": 12})
FAST = ["--preset", "fast", *sets({"evaluate.splits": 3, "vocabulary.samples": 3000})]
SMALL = ["--preset", "ssmk-paper", *sets(SMALL_SETTINGS)]


def ssmk(*arguments, status=0):
    """Run a command in this process, without a JVM, and return all that it printed."""
    words = [str(argument) for argument in arguments] + ["--no-spark"] * (arguments[0] in _BATCH)
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def summary(*arguments):
    """What a command prints to standard output with --json."""
    result = CliRunner().invoke(main, [*map(str, arguments), "--no-spark", "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def draw(kind, rng, side):
    """Scattered discs, squares or strokes: easy to tell apart, so that small sets learn them."""
    image = np.full((side, side, 3), rng.integers(190, 250, 3), np.uint8)
    for centre in rng.integers(0, side, (side * side // 500, 2)):
        size, ink = int(rng.integers(6, 11)), rng.integers(0, 120, 3).tolist()
        if kind == 0:
            cv2.circle(image, centre.tolist(), size, ink, -1, cv2.LINE_AA)
        elif kind == 1:
            cv2.rectangle(image, (centre - size).tolist(), (centre + size).tolist(), ink, -1)
        else:
            cv2.line(image, (centre - 2 * size).tolist(), (centre + 2 * size).tolist(), ink, 2, cv2.LINE_AA)
    return Image.fromarray(image)


def write_images(folder, per_class, seed=0, classes=CLASSES, side=120, prefix=""):
    rng = np.random.default_rng(seed)
    for index, name in enumerate(classes):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            draw(index % 3, rng, side).save(folder / name / f"{prefix}{number:02}.png", compress_level=1)
    return folder


def texture(height=120, width=150, seed=0, blur=2.0):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(height, width)), (0, 0), blur)
    return np.clip(128 + 45 * noise / max(noise.std(), 1e-9), 0, 255).astype(np.uint8)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(Path(path).read_text())


def stages(out, name):
    return [stage for stage in json.loads(ssmk("status", out, "--json"))["stages"] if stage["name"] == name]


def write_grids(path, grids, ids=None, **columns):
    table = {
        "id": ids or [f"g{index:04}" for index in range(len(grids))],
        "height": [len(grid) for grid in grids],
        "width": [len(grid[0]) for grid in grids],
        "words": [np.ravel(grid).tolist() for grid in grids],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table | columns), path)
    return path


def random_grids(rng, count, words, largest=7):
    return [rng.integers(0, words, rng.integers(1, largest + 1, 2)) for _ in range(count)]


def spatial_strings(grid, neighbors, distance=1, cells=1, centres=None):
    """The definition, point by point: each string under its (word, cell)."""
    steps = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if (y or x) and (neighbors == 8 or not (y and x))]
    height, width = np.shape(grid)
    groups = defaultdict(list)
    for (y, x), word in np.ndenumerate(grid):
        if centres is None or centres[y, x]:
            around = [(y + distance * down, x + distance * right) for down, right in steps[:neighbors]]
            tail = [int(grid[v][u]) if 0 <= v < height and 0 <= u < width else 70_000 for v, u in around]
            groups[word, int((y + 0.5) * cells / height), int((x + 0.5) * cells / width)].append([int(word), *tail])
    return groups


def defined_terms(first, second):
    def directed(these, those):
        return sum(max(len(s) - Levenshtein.distance(s, t) for t in those) for s in these)

    return [min(directed(first[g], second[g]), directed(second[g], first[g])) for g in first.keys() & second.keys()]


def defined_matrix(rows, columns, neighbors=4):
    rows, columns = ([spatial_strings(grid, neighbors) for grid in side] for side in (rows, columns))
    return np.array([[sum(defined_terms(a, b)) for b in columns] for a in rows], np.int64).reshape(
        len(rows), len(columns)
    )


def write_bursts(folder, subjects, shots, classes=CLASSES):
    """Several shots of each subject. Subjects are all drawn alike, so only recognising them can beat chance."""
    rng = np.random.default_rng(0)
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for subject in range(subjects):
            scene = np.asarray(draw(0, rng, 124))
            for shot in range(shots):
                y, x = rng.integers(0, 3, 2)
                pixels = scene[y : y + 120, x : x + 120] * rng.uniform(0.85, 1)
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{subject}_{shot}.jpg", quality=80)
    return folder
