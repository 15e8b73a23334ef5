"""The fastest other ways to do what the product does."""

import ctypes
import ctypes.util
import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.features.sampling import lattice
from ssmk_spark.kernels.parts.strings import StringPart
from ssmk_spark.kernels.strings.table import Strings
from ssmk_spark.kernels.strings.totals import powered

_SURROGATES = 0xD800  # code points from here on are no text, so large symbols move above them
_SHORT_ROW = 100  # below this many columns, one call for all runs beats a call for each


@dataclass(frozen=True)
class AnchorTexts:
    """The distinct tails of one anchor as text. counts: (texts,). edges: (runs + 1,). images: (runs,)."""

    texts: list[str]
    counts: Array
    edges: Array
    images: Array


@dataclass(frozen=True)
class Texts:
    """Some images as RapidFuzz needs them: for each layer, by anchor."""

    images: int
    layers: list[dict[int, AnchorTexts]]


def rapidfuzz_prepare(part: StringPart, images: Sequence[ImageWords]) -> Texts:
    """The peer gets the product's own fast tables, so that only the matching differs."""
    return Texts(len(images), [_by_anchor(table) for table in part.tables(images)])


def _by_anchor(table: Strings) -> dict[int, AnchorTexts]:
    table, counts, _ = table.distinct()
    first_code = 1 if table.tails.max(initial=0) < _SURROGATES - 1 else 0x10000
    codes = table.tails.astype(np.uint32) + np.uint32(first_code)
    texts = codes.view(f"U{table.neighbors}")[:, 0].tolist()
    edges, counts = np.append(table.starts, len(texts)), counts.astype(np.int32)
    found = {}
    for anchor, runs in zip(table.directory[0].tolist(), table.run_slices(), strict=True):
        strings = slice(edges[runs.start], edges[runs.stop])
        own_edges = edges[runs.start : runs.stop + 1] - strings.start
        found[anchor] = AnchorTexts(texts[strings], counts[strings], own_edges, table.images[runs])
    return found


def _directed(scores: Array, rows: AnchorTexts, columns: AnchorTexts) -> Array:
    """From (row strings, column strings) to each column run's sum of best scores in each row run."""
    if scores.shape[1] < _SHORT_ROW:
        best = np.maximum.reduceat(scores, rows.edges[:-1], axis=0)
    else:
        best = np.array([scores[start:stop].max(axis=0) for start, stop in pairwise(rows.edges.tolist())])
    return np.add.reduceat((best + 1) * columns.counts, columns.edges[:-1], axis=1)


def rapidfuzz_match(part: StringPart, rows: Texts, columns: Texts) -> Array:
    """The part's integer sums by RapidFuzz's SIMD Levenshtein, once for each pair of strings in an anchor."""
    total = np.zeros((rows.images, columns.images), np.int64)
    for row_layer, column_layer in zip(rows.layers, columns.layers, strict=True):
        for anchor in row_layer.keys() & column_layer.keys():
            own, other = row_layer[anchor], column_layer[anchor]
            scores = cdist(own.texts, other.texts, scorer=Levenshtein.distance, dtype=np.uint8)
            np.subtract(part.layout.neighbors, scores, out=scores)
            back, there = _directed(scores, own, other), _directed(cv2.transpose(scores), other, own)
            total[own.images[:, None], other.images] += powered(np.minimum(back, there.T), part.power)
    return total


def rapidfuzz_kernel(part: StringPart, rows: Sequence[ImageWords], columns: Sequence[ImageWords]) -> Array:
    return rapidfuzz_match(part, rapidfuzz_prepare(part, rows), rapidfuzz_prepare(part, columns))


def opencv_sift(grey: Array, points: Array, bin_size: float) -> Array:
    keypoints = [cv2.KeyPoint(x, y, bin_size / 1.5, 0) for y, x in points.reshape(-1, 2).tolist()]
    return cv2.SIFT.create().compute(grey, keypoints)[1]


def vlfeat_dense_sift() -> Callable[[Array, int, int], None] | None:
    """VLFeat 0.9.21 with its flat window, the faster and approximate mode. None if it is not installed."""
    if (name := ctypes.util.find_library("vl")) is None:
        return None

    class Filter(ctypes.Structure):
        _fields_ = (("geometry", ctypes.c_int * 13), ("useFlatWindow", ctypes.c_int))

    library = ctypes.CDLL(name)
    library.vl_dsift_new_basic.restype = ctypes.POINTER(Filter)

    def run(grey: Array, step: int, bin_size: int) -> None:
        pixels = cv2.GaussianBlur(np.float32(grey), (0, 0), bin_size / 6)
        dsift = library.vl_dsift_new_basic(*grey.shape[::-1], step, bin_size)
        dsift.contents.useFlatWindow = 1
        library.vl_dsift_process(dsift, pixels.ctypes.data_as(ctypes.c_void_p))
        library.vl_dsift_delete(dsift)

    return run


def _paper_descriptors(file: Path) -> Array:
    grey = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
    return opencv_sift(grey, lattice(grey.shape, 7), 2.5)


def _sample(file: Path) -> Array:
    return np.random.default_rng(0).permutation(_paper_descriptors(file))[:60]


def _words(kmeans: MiniBatchKMeans, file: Path) -> Array:
    return kmeans.predict(_paper_descriptors(file))


def _single_threaded() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


def opencv_word_grids(files: Sequence[Path], processes: int) -> list[Array]:
    """What `ssmk grids --preset ssmk-paper` computes, with a sample of the same size, and nothing stored."""
    with multiprocessing.get_context("spawn").Pool(processes, _single_threaded) as pool:
        sample = np.concatenate(pool.map(_sample, files[:: max(1, len(files) // 1000)][:1000]))
        kmeans = MiniBatchKMeans(100, batch_size=2048, n_init=1, compute_labels=False, random_state=0).fit(sample)
        return pool.map(partial(_words, kmeans), files, chunksize=50)
