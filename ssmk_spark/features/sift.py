"""Dense SIFT as two matrix products.

A descriptor is 4 x 4 spatial bins of 8 orientations around a point:

        +----+----+----+----+      A pixel's gradient is shared between its two nearest
        |    |    |    |    |      orientations, and bilinearly between its nearest bins,
        +----+----o----+----+      under a Gaussian window two bins wide.
        |    |    |    |    |
        +----+----+----+----+      (two of the four rows)
        <bin >

The bilinear shares and the window are both separable. So with the gradient split into 8
orientation planes, the bins of all grid points are

    pool_y @ plane @ pool_x.T

where row 4 * point + bin of a pooling matrix holds that bin's weights along one axis. The matrices
are banded, and are applied a few points at a time. Layout and smoothing follow OpenCV's SIFT.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.words import Array

SMOOTHING = math.sqrt(1.6**2 - 0.5**2)
"""Lowe's base scale of 1.6 px, less the 0.5 px of blur that a photo is taken to have."""

MIN_CONTRAST = 0.001
"""A patch whose gradients are weaker than this many grey levels a pixel is flat: all zeros."""

_BAND = 3
_STRIP_PIXELS = 1 << 17


def grid_points(side: int, step: int) -> Array:
    """The coordinates of grid points along one side, centred on it."""
    return np.arange((side - 1) % step // 2, side, step)


def bin_weights(offsets: Array, bin_size: float) -> Array:
    """The weight of pixels at these offsets from a point in each of its bins, (4, *offsets.shape)."""
    bins = offsets / bin_size
    shares = np.maximum(0, 1 - np.abs(np.subtract.outer(np.arange(4) - 1.5, bins)))
    weights: Array = (shares * np.exp(-(bins**2) / 8) / bin_size).astype(np.float32)
    return weights


def reach(bin_size: float) -> int:
    """The farthest offset from a point that has any weight."""
    return math.ceil(2.5 * bin_size) - 1


def gradients(grey: Array, smoothing: float) -> tuple[Array, Array]:
    """Central differences of the smoothed image to the right and upwards, zero along the border."""
    smooth = smoothed(grey, smoothing)
    right, up = np.zeros((2, *smooth.shape), np.float32)
    flat, width = smooth.ravel(), smooth.shape[1]
    np.subtract(flat[2:], flat[:-2], out=right.ravel()[1:-1])
    np.subtract(smooth[:-2], smooth[2:], out=up[1:-1])
    right[0] = right[-1] = 0
    for plane in (right, up):
        plane[:, 0] = plane[:, width - 1] = 0
    return right, up


def orientation_planes(right: Array, up: Array) -> Array:
    """Each gradient's length shared between its two nearest orientations, (height, 8, width)."""
    length, angle = cv2.cartToPolar(right, up)
    angle *= np.float32(4 / np.pi)
    lower = np.floor(angle)
    angle -= lower
    angle *= length
    length -= angle
    height, width = length.shape
    # A ninth plane takes what wraps round to the first, so that both shares use the same addresses.
    planes = np.zeros((height, 9, width), np.float32)
    offsets = lower.astype(np.int32)
    offsets &= 7
    offsets *= width
    offsets += np.arange(width, dtype=np.int32)
    addresses = offsets.astype(np.intp)
    addresses += np.arange(0, planes.size, 9 * width)[:, None]
    planes.ravel()[addresses.ravel()] = length.ravel()
    planes.ravel()[width:][addresses.ravel()] = angle.ravel()
    planes[:, 0] += planes[:, 8]
    return planes[:, :8]


def smoothed(grey: Array, sigma: float) -> Array:
    """The image under a Gaussian, as float32."""
    weights = cv2.getGaussianKernel(2 * math.ceil(3 * sigma) + 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(grey if grey.dtype == np.uint8 else grey.astype(np.float32), cv2.CV_32F, weights, weights)


def normalise(bins: Array, min_contrast: float = MIN_CONTRAST) -> Array:
    """Scale (points, 128) to unit length, cap at 0.2 and scale again, in place."""
    norms = np.sqrt(np.vecdot(bins, bins))
    # An even slope of 1 grey level a pixel gives a norm of about 6.
    caps = np.where(norms > 6 * min_contrast, norms * np.float32(0.2), np.float32(0))
    np.minimum(bins, caps[:, None], out=bins)
    bins *= (1 / np.maximum(np.sqrt(np.vecdot(bins, bins)), np.float32(1e-12)))[:, None]
    return bins


@lru_cache(maxsize=32)
def _band_matrix(step: int, bin_size: float) -> Array:
    offsets = np.arange(-reach(bin_size), (_BAND - 1) * step + reach(bin_size) + 1)
    weights = bin_weights(offsets - step * np.arange(_BAND)[:, None], bin_size)
    return np.ascontiguousarray(weights.transpose(1, 0, 2)).reshape(4 * _BAND, -1)


def _pool(values: Array, points: range, bin_size: float) -> Array:
    """Pool along the first axis of (pixels, n), giving (4 * points, n)."""
    matrix, margin = _band_matrix(points.step, bin_size), reach(bin_size)
    pooled = np.empty((4 * len(points), values.shape[1]), np.float32)
    for index in range(0, len(points), _BAND):
        origin = points[index] - margin
        start, stop = max(origin, 0), min(origin + matrix.shape[1], len(values))
        out = pooled[4 * index : 4 * (index + _BAND)]
        np.matmul(matrix[: len(out), start - origin : stop - origin], values[start:stop], out=out)
    return pooled


def dense_sift(
    image: Array, step: int = 7, bin_size: float = 5.0, smoothing: float = SMOOTHING, min_contrast: float = MIN_CONTRAST
) -> Array:
    """Upright SIFT on a regular grid, (rows, columns, 128) float32, each of length 1 or 0.

    image is (height, width) in grey levels from 0 to 255. step and bin_size are in pixels, and
    smoothing is the standard deviation of the Gaussian applied first.
    """
    image = np.asarray(image)
    chunks = list(iter_dense_sift(image, step, bin_size, smoothing, min_contrast))
    rows, columns = (len(grid_points(side, int(step))) for side in image.shape)
    return (chunks[0] if len(chunks) == 1 else np.concatenate(chunks)).reshape(rows, columns, 128)


def iter_dense_sift(
    grey: Array, step: int, bin_size: float, smoothing: float, min_contrast: float, chosen: Array | None = None
) -> Iterator[Array]:
    """`dense_sift` strip by strip, as chunks of (points, 128) in reading order. No more than a strip is held.

    chosen, the ascending flat indices of some grid points, gives only their descriptors.
    """
    if grey.ndim != 2 or not grey.size:
        raise InputError(f"dense_sift takes a grey image of shape (height, width), not {grey.shape}.")
    if step < 1 or step != int(step) or not bin_size > 0:
        raise InputError(f"step must be a positive integer and bin_size positive, not {step} and {bin_size}.")
    height, width = grey.shape
    ys, xs = (range(int(grid_points(side, step)[0]), side, int(step)) for side in grey.shape)
    margin = reach(bin_size)
    strip = max(_STRIP_PIXELS // width, 8 * margin, ys.step) // ys.step
    for first in range(0, len(ys), strip):
        rows = ys[first : first + strip]
        layout = _layout(len(rows), len(xs))
        if chosen is not None:
            start, stop = np.searchsorted(chosen, [first * len(xs), (first + strip) * len(xs)])
            if start == stop:
                continue
            layout = layout.reshape(-1, 16)[chosen[start:stop] - first * len(xs)]
        top, bottom = max(rows[0] - margin, 0), min(rows[-1] + margin + 1, height)
        halo = math.ceil(3 * smoothing) + 1
        above = min(halo, top)
        right, up = (g[above : above + bottom - top] for g in gradients(grey[top - above : bottom + halo], smoothing))
        planes = orientation_planes(right, up)
        by_row = _pool(planes.reshape(bottom - top, -1), range(rows.start - top, rows.stop - top, ys.step), bin_size)
        bins = _pool(by_row.reshape(-1, width).T, xs, bin_size)
        yield normalise(bins.reshape(-1, 8).take(layout, axis=0).reshape(-1, 128), min_contrast)


@lru_cache(maxsize=64)
def _layout(rows: int, columns: int) -> Array:
    """From (column, x bin, row, y bin) to (row, column, y bin, x bin)."""
    return np.arange(16 * rows * columns).reshape(columns, 4, rows, 4).transpose(2, 0, 3, 1).ravel()
