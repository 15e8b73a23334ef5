"""The fastest other ways to do what the product does."""

import ctypes
import ctypes.util
import multiprocessing
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits

from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.features.sampling import lattice
from ssmk_spark.kernels.kernel import Kernel
from ssmk_spark.kernels.strings.table import Strings
from ssmk_spark.kernels.strings.totals import powered

Prepared = list[dict[int, tuple[list[str], Array, Array, Array]]]


def rapidfuzz_prepare(kernel: Kernel, images: Sequence[ImageWords]) -> Prepared:
    """For each layer and anchor: the distinct tails as text, their counts, and each run's start and image.

    The peer gets the product's own fast tables, so that only the matching differs.
    """

    def by_anchor(table: Strings) -> dict[int, tuple[list[str], Array, Array, Array]]:
        table, counts, _ = table.distinct()
        texts = (table.tails.astype(np.uint32) + 0x10000 * (table.tails.max(initial=0) > 0xD000) + 1).astype(np.uint32)
        texts = texts.view(f"U{table.neighbors}")[:, 0].tolist()
        anchors, bounds = table.directory
        edges, counts = np.append(table.starts, len(texts)), counts.astype(np.int32)
        return {
            anchor: (
                texts[edges[a] : edges[b]],
                counts[edges[a] : edges[b]],
                edges[a : b + 1] - edges[a],
                table.images[a:b],
            )
            for anchor, a, b in zip(anchors.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False)
        }

    return [by_anchor(table) for table in kernel.layout.tables(images)]


def _directed(scores: Array, row_edges: Array, column_counts: Array, column_edges: Array) -> Array:
    """From (row strings, column strings) to each column run's sum of best scores in each row run."""
    if scores.shape[1] < 100:
        best = np.maximum.reduceat(scores, row_edges[:-1], axis=0)
    else:
        best = np.array(
            [scores[a:b].max(axis=0) for a, b in zip(row_edges.tolist(), row_edges[1:].tolist(), strict=False)]
        )
    return np.add.reduceat((best + 1) * column_counts, column_edges[:-1], axis=1)


def rapidfuzz_match(kernel: Kernel, rows: Prepared, columns: Prepared, shape: tuple[int, int]) -> Array:
    """The unnormalised kernel by RapidFuzz's SIMD Levenshtein, once for each pair of strings in an anchor."""
    total = np.zeros(shape, np.int64)
    for own, other in zip(rows, columns, strict=True):
        for anchor in own.keys() & other.keys():
            (texts, counts, edges, images), (texts2, counts2, edges2, images2) = own[anchor], other[anchor]
            scores = cdist(texts, texts2, scorer=Levenshtein.distance, dtype=np.uint8)
            np.subtract(kernel.layout.neighbors, scores, out=scores)
            back, there = (
                _directed(scores, edges, counts2, edges2),
                _directed(cv2.transpose(scores), edges2, counts, edges),
            )
            total[images[:, None], images2] += powered(np.minimum(back, there.T), kernel.settings.power)
    return total


def rapidfuzz_kernel(kernel: Kernel, rows: Sequence[ImageWords], columns: Sequence[ImageWords]) -> Array:
    prepared = (rapidfuzz_prepare(kernel, side) for side in (rows, columns))
    return rapidfuzz_match(kernel, *prepared, (len(rows), len(columns)))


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
