"""Descriptors at any points, upright or turned. Points are (n, 2) arrays of y and x in pixels.

For SIFT, each orientation plane is filtered once with a bin's triangle, and a descriptor reads its
16 bins from those maps. The Gaussian window then weighs whole bins, which keeps the cosine to
`dense_sift` above 0.99. Turning a descriptor moves the 16 places and shifts the 8 orientations.

Angles are in radians, anticlockwise on the screen from the right.
"""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.features.sift import (
    MIN_CONTRAST,
    SMOOTHING,
    bin_weights,
    gradients,
    normalise,
    orientation_planes,
    smoothed,
)

PATCH = 41
"""PCA-SIFT samples PATCH x PATCH places across the four bins, and keeps the inner gradients."""

_REMAP_ROWS = 30_000  # cv2.remap takes maps of under 32,767 rows

# A histogram of 8 orientations, read at finer angles through its lowest harmonics. Those turn with the
# image, whereas a peak fitted to three bins leans towards the bins.
_ANGLES = np.arange(128) * (np.pi / 64)
_APART = np.subtract.outer(np.arange(8) * (np.pi / 4), _ANGLES)
_SMOOTH_HISTOGRAM = (np.cos(_APART) + 0.6 * np.cos(2 * _APART) + 0.15 * np.cos(3 * _APART)).astype(np.float32)


def _places(points: Array, angles: Array, offsets: Array) -> tuple[Array, Array]:
    """x and y of a turned square lattice around each point, each (points, len(offsets) ** 2)."""
    down, right = (axis.ravel() for axis in np.meshgrid(offsets, offsets, indexing="ij"))
    lattice = np.stack([np.ones_like(down), right, down]).astype(np.float32)
    cos, sin = np.cos(angles), np.sin(angles)
    x = np.stack([points[:, 1], cos, sin], axis=1).astype(np.float32) @ lattice
    y = np.stack([points[:, 0], -sin, cos], axis=1).astype(np.float32) @ lattice
    return x, y


def _read(maps: list[Array], x: Array, y: Array) -> Array:
    """Interpolate the orientation maps at (points, places), giving (points, places, 8)."""
    values = np.empty((*x.shape, 2, 4), np.float32)
    for start in range(0, len(x), _REMAP_ROWS):
        part = slice(start, start + _REMAP_ROWS)
        for half, four in enumerate(maps):
            read = cv2.remap(four, x[part], y[part], cv2.INTER_LINEAR)
            values.view("V16")[part, :, half] = read.view("V16")
    return values.reshape(*x.shape, 8)


class Describer:
    """One image at one bin size."""

    def __init__(
        self, grey: Array, bin_size: float, smoothing: float = SMOOTHING, min_contrast: float = MIN_CONTRAST
    ) -> None:
        self._grey, self._bin_size = grey, bin_size
        self._smoothing, self._min_contrast = smoothing, min_contrast
        self._margin = int(np.ceil(bin_size))

    @cached_property
    def _maps(self) -> list[Array]:
        """Orientations 0 to 3 and 4 to 7, each pooled over a bin around every pixel and a margin."""
        margin = self._margin
        right, up = (np.pad(g, margin) for g in gradients(self._grey, self._smoothing))
        triangle = np.maximum(0, 1 - np.abs(np.arange(1 - margin, margin)) / self._bin_size)
        triangle = (triangle / triangle.sum()).astype(np.float32)
        planes = orientation_planes(right, up)
        halves = (cv2.merge([planes[:, first + index] for index in range(4)]) for first in (0, 4))
        return [cv2.sepFilter2D(half, -1, triangle, triangle, borderType=cv2.BORDER_CONSTANT) for half in halves]

    def angles(self, points: Array) -> Array:
        """The dominant gradient orientation around each point."""
        offsets = np.arange(-2, 3) * 0.8
        window = np.exp(-np.add.outer(offsets**2, offsets**2) / 2).ravel().astype(np.float32)
        places = _places(points + self._margin, np.zeros(len(points)), offsets * self._bin_size)
        histograms = window @ _read(self._maps, *places)
        return _ANGLES[(histograms @ _SMOOTH_HISTOGRAM).argmax(axis=1)]

    def sift(self, points: Array, angles: Array | None = None) -> Array:
        """(points, 128) float32."""
        fine = np.linspace(-2.5, 2.5, 101)
        weights = bin_weights(fine, 1)
        centres, mass = weights @ fine / weights.sum(axis=1), weights.sum(axis=1) / 20
        turn = np.zeros(len(points)) if angles is None else angles
        bins = _read(self._maps, *_places(points + self._margin, turn, centres * self._bin_size))
        if angles is not None:
            apart = (np.subtract.outer(np.arange(8), np.arange(8)) - angles[:, None, None] * (4 / np.pi) + 4) % 8 - 4
            bins = bins @ np.maximum(0, 1 - np.abs(apart)).astype(np.float32)
        descriptors = bins.reshape(len(points), 128)
        descriptors *= np.repeat(np.outer(mass, mass), 8).astype(np.float32)
        return normalise(descriptors, self._min_contrast)

    def patch_gradients(self, points: Array, angles: Array) -> Iterator[Array]:
        """PCA-SIFT's input: unit vectors of 39 x 39 x 2 gradients, in chunks of (points, 3042)."""
        spacing = 4 * self._bin_size / (PATCH - 1)
        smooth = smoothed(self._grey, self._smoothing)
        flat = self._min_contrast * 2 * spacing * (PATCH - 2)
        for start in range(0, len(points), 64):
            part = slice(start, start + 64)
            x, y = _places(points[part], angles[part], (np.arange(PATCH) - PATCH // 2) * spacing)
            patches = cv2.remap(smooth, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            patches = patches.reshape(-1, PATCH, PATCH)
            vectors = np.empty((len(patches), 2, PATCH - 2, PATCH - 2), np.float32)
            np.subtract(patches[:, 1:-1, 2:], patches[:, 1:-1, :-2], out=vectors[:, 0])
            np.subtract(patches[:, :-2, 1:-1], patches[:, 2:, 1:-1], out=vectors[:, 1])
            rows = vectors.reshape(len(patches), -1)
            norms = np.sqrt(np.vecdot(rows, rows))
            rows *= ((norms > flat) / np.maximum(norms, np.float32(flat)))[:, None]
            yield rows


def sift_at(image: Array, points: Array, bin_size: float = 5.0, oriented: bool = False) -> Array:
    """SIFT of a grey image at (n, 2) points of y and x, (n, 128) float32."""
    describer, points = Describer(np.asarray(image), bin_size), np.asarray(points).reshape(-1, 2)
    return describer.sift(points, describer.angles(points) if oriented else None)


def colours_at(rgb: Array, points: Array, bin_size: int = 6) -> Array:
    """The mean Lab colour of 2 x 2 bins around each point, (points, 12). Lightness counts half."""
    lab = cv2.blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB), (bin_size, bin_size))
    corners = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * (bin_size // 2)
    y, x = np.clip(points[:, None] + corners, 0, np.array(lab.shape[:2]) - 1).transpose(2, 0, 1)
    values = lab.reshape(-1, 3).take(y * lab.shape[1] + x, axis=0).reshape(len(points), 12)
    colours: Array = values * np.tile(np.array([0.5, 1, 1], np.float32) / 255, 4)
    return colours
