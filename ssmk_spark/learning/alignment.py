"""How well two images' words agree when one image is laid over the other.

Two overlays are tried: frame on frame, and the shift, turn and scale on which most of their keypoints agree.
Under an overlay, let `same` be the share of words that are equal, and `chance` that share when the overlay is a few
points off. Then

    agreement = (same - chance) / (1 - chance)

Images of one kind share words, and even a layout such as sky above grass, but a small shift changes little of that.
Only a copy loses much by it.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ssmk_spark.core.words import MAX_WORD, Array, ImageWords

_RIM = 2
"""Points this near the edge are left out: they describe the edge, which all images share."""
_LEAST_SIDE = 4
_OUTSIDE = MAX_WORD + 1

_KEYPOINT_SPREAD = 1.5
"""A word is a keypoint if its places lie within this many points of their mean, as a standard deviation."""
_LEAST_KEYPOINTS = 6
_RANSAC_TRIES = 300
_SCALES = (0.5, 2.5)
_LEAST_OVERLAP = 0.7
_PROBES = 256

_REACH = 11
_ALL_SHIFTS = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1].reshape(2, -1).T
_FAR_SHIFTS = _ALL_SHIFTS[np.abs(_ALL_SHIFTS).max(axis=1) > 2]
_NEAR_SHIFTS = np.array([(0, 0), (3, 0), (-3, 0), (0, 3), (0, -3)])
_LEAST_ROOM = 1 / 3
_SCALE_POWER = 1.5


@dataclass(frozen=True)
class WordMap:
    words: Array
    keywords: Array
    keypoints: Array

    @classmethod
    def of(cls, image):
        shape = image[0].words.shape
        if len(shape) != 2 or min(shape) < 2 * _RIM + _LEAST_SIDE:
            return None
        words = np.stack([g.words[_RIM:-_RIM, _RIM:-_RIM] for g in image if g.words.shape == shape], axis=-1)
        h, w, c = words.shape
        ids = (words.astype(np.intp) * c + np.arange(c)).ravel()
        y, x = np.indices((h, w), float).reshape(2, -1).repeat(c, axis=1)
        n = np.bincount(ids); used = np.flatnonzero(n); n = n[used]
        mx, my, sq = (np.bincount(ids, v)[used] / n for v in (x, y, x * x + y * y))
        k = sq - mx * mx - my * my <= _KEYPOINT_SPREAD**2
        return cls(words, used[k], np.column_stack([mx[k], my[k]]).astype(np.float32))
