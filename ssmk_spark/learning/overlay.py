"""How well two images' words agree when one image is laid over the other.

Two overlays are tried: frame on frame, and the shift, turn and scale on which most keypoints agree. Let `same` be the
share of words that are equal under an overlay, and `chance` that share when the overlay is three points off:

    agreement = (same - chance) / (1 - chance)

Images of one kind share words, and even a layout such as sky above grass, but a small shift changes little of that.
Only a copy loses much by it. An overlay is a (2, 3) matrix that takes (x, y, 1) in one image to (x, y) in the other.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from ssmk_spark.core.words import MAX_WORD, Array, ImageWords

_RIM = 2
"""Points this near the edge are left out: they describe the edge, which all images share."""
_LEAST_SIDE = 8
_OUTSIDE = MAX_WORD + 1

_KEYWORD_SPREAD = 1.5
"""The largest standard deviation of a keyword's places, in points."""
_LEAST_MATCHES = 8
_RANSAC_TRIES = 300
_LEAST_SCALE, _MOST_SCALE = 0.6, 2.5
_LEAST_OVERLAP = 0.6

_PROBES = 256
"""Words are compared at this many points at most."""
_NEAR_SHIFTS = np.array([(0, 0), (3, 0), (-3, 0), (0, 3), (0, -3)])
_LEAST_ROOM = 1 / 3
"""The least that 1 - chance counts as. Blank images agree under any shift, and what is left is noise."""
_SCALE_POWER, _MOST_RAISED = 1.5, 2.2
"""A rescaled copy keeps fewer words, by about this power of the scale. Its agreement is raised to make up for that."""

_REACH = 11
_ALL_SHIFTS = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1].reshape(2, -1).T
_RIVAL = 0.35
"""A second peak of this height, relative to the overlay's own, shows a repeating pattern."""
_WEAK, _BEYOND_PATTERNS = 0.15, 0.55
"""Rivals are sought between these agreements. Lower ones link nothing, and samples of a pattern get no higher."""


@dataclass(frozen=True)
class Keypoints:
    """Words that occur in one spot of an image only.

    words:  (keypoints,) ascending, numbered across channels
    places: (keypoints, 2) float32 x and y
    """

    words: Array
    places: Array


class WordMap:
    """An image's words without the rim, (height, width, channels), in the channels that lie on the first one's grid."""

    def __init__(self, image: ImageWords) -> None:
        channels = [grid.words for grid in image if grid.words.shape == image[0].words.shape]
        self.words: Array = np.stack([words[_RIM:-_RIM, _RIM:-_RIM] for words in channels], axis=-1)
        self.size: Array = np.array([self.words.shape[1], self.words.shape[0]])

    @staticmethod
    def can_hold(image: ImageWords) -> bool:
        """Scattered points and tiny grids cannot be laid over each other."""
        return image[0].words.ndim == 2 and min(image[0].words.shape) >= _LEAST_SIDE

    @cached_property
    def keypoints(self) -> Keypoints:
        height, width, channels = self.words.shape
        words = (self.words * np.intp(channels) + np.arange(channels)).ravel()
        y, x = np.indices((height, width), float).reshape(2, -1).repeat(channels, axis=1)
        counts = np.bincount(words)
        used = np.flatnonzero(counts)
        mean_x, mean_y, mean_square = (np.bincount(words, of)[used] / counts[used] for of in (x, y, x * x + y * y))
        compact = mean_square - mean_x**2 - mean_y**2 <= _KEYWORD_SPREAD**2
        return Keypoints(used[compact], np.column_stack([mean_x[compact], mean_y[compact]]).astype(np.float32))

    @cached_property
    def padded(self) -> Array:
        """The words, with room around them for any shift."""
        height, width, channels = self.words.shape
        padded = np.full((height + 2 * _REACH, width + 2 * _REACH, channels), _OUTSIDE, np.uint16)
        padded[_REACH:-_REACH, _REACH:-_REACH] = self.words
        return padded


class _Overlaid:
    """The probes of one image, where an overlay puts them in another."""

    def __init__(self, upper: WordMap, lower: WordMap, overlay: Array) -> None:
        probes = _probes(*upper.size.tolist())
        places = np.rint(probes @ overlay[:, :2].T + overlay[:, 2]).astype(np.intp)
        inside = ((places >= 0) & (places < lower.size)).all(axis=1)
        x, y = probes[inside].T
        self._words, self._places, self._lower = upper.words[y, x], places[inside], lower.padded
        self.overlap = len(x) / len(probes)

    def equal_shares(self, shifts: Array) -> Array:
        """(shifts,): the share of equal words after each further shift, which is (x, y)."""
        _, width, channels = self._lower.shape
        strides = np.array([1, width])
        points = (shifts @ strides)[:, None] + (self._places + _REACH) @ strides
        found = self._lower.reshape(-1, channels).take(points, axis=0)
        equal = _row_counts(found == self._words)
        # A shift that leaves few probes inside must not win by luck.
        compared = np.maximum(_row_counts(found != _OUTSIDE), self._words.size / 2)
        shares: Array = equal / compared
        return shares

    def rival_peak(self) -> float:
        """How far the best other shift stands out. A ridge, which any straight edge makes, does not count."""
        shares = self.equal_shares(_ALL_SHIFTS).reshape(2 * _REACH + 1, -1)
        across, down = (
            cv2.morphologyEx(shares, cv2.MORPH_TOPHAT, np.ones(line, np.uint8)) for line in ((1, 3), (3, 1))
        )
        peaks = np.minimum(across, down)
        peaks[_REACH - 2 : _REACH + 3, _REACH - 2 : _REACH + 3] = 0
        return float(peaks.max())


def agreement(first: WordMap, second: WordMap, least: float = 0) -> float:
    """About 0 for unrelated images, and 1 for identical ones. Anything under `least` is given as 0."""
    # RANSAC is not symmetric, so the content decides which image is laid on which.
    upper, lower = sorted((first, second), key=lambda image: (image.words.size, image.words.tobytes()))
    best = 0.0
    for overlay in _overlays(upper, lower):
        best = max(best, _agreement_under(overlay, upper, lower, max(best, least)))
    return best


def _overlays(upper: WordMap, lower: WordMap) -> list[Array]:
    ours, theirs = upper.keypoints, lower.keypoints
    _, here, there = np.intersect1d(ours.words, theirs.words, assume_unique=True, return_indices=True)
    if len(here) < _LEAST_MATCHES:
        return []
    stretch = (lower.size + 2 * _RIM) / (upper.size + 2 * _RIM)
    frame_on_frame = np.column_stack([np.diag(stretch), (stretch - 1) * (_RIM + 0.5)])
    fitted, _ = cv2.estimateAffinePartial2D(
        ours.places[here], theirs.places[there], ransacReprojThreshold=1, maxIters=_RANSAC_TRIES, refineIters=1
    )
    return [frame_on_frame] if fitted is None else [frame_on_frame, fitted]


def _agreement_under(overlay: Array, upper: WordMap, lower: WordMap, least: float) -> float:
    scale = abs(overlay[0, 0] * overlay[1, 1] - overlay[0, 1] * overlay[1, 0]) ** 0.5
    if not _LEAST_SCALE < scale < _MOST_SCALE:
        return 0
    overlaid = _Overlaid(upper, lower, overlay)
    if overlaid.overlap < _LEAST_OVERLAP:
        return 0
    same, *shifted = overlaid.equal_shares(_NEAR_SHIFTS).tolist()
    chance = sum(shifted) / len(shifted)
    raised_by = min(max(scale, 1 / scale) ** _SCALE_POWER, _MOST_RAISED)
    value = float(raised_by * (same - chance) / max(1 - chance, _LEAST_ROOM))
    if value <= least or (_WEAK < value < _BEYOND_PATTERNS and overlaid.rival_peak() > _RIVAL * (same - chance)):
        return 0
    return value


@cache
def _probes(width: int, height: int) -> Array:
    """(probes, 2): the x and y of points spread over a grid."""
    y, x = np.divmod(np.linspace(0, width * height - 1, min(_PROBES, width * height)).round().astype(np.intp), width)
    return np.column_stack([x, y])


def _row_counts(flags: Array) -> Array:
    """(rows,): how many flags are set in each row. OpenCV counts several times as fast as numpy."""
    return cv2.reduce(flags.reshape(len(flags), -1).view(np.uint8), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
