"""Which labels are likely wrong, judged by fits that never saw the image."""

from dataclasses import dataclass

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.learning.calibration import fit_sharpness, had_a_chance, softmax


@dataclass(frozen=True)
class Doubts:
    """Both are (images,).

    doubt:     p(rival) / (p(rival) + p(label)), where the rival is the likeliest other class. It is 0 for an image
               that could not be judged, because its fold held all of its class.
    suggested: the likeliest class: the rival where the doubt is above 0.5, and else the image's own label
    """

    doubt: Array
    suggested: Array


def doubt_labels(labels: Array, held_out_values: Array) -> Doubts:
    """labels is (images,), and held_out_values (images, classes)."""
    images = np.arange(len(labels))
    others = held_out_values.copy()
    others[images, labels] = -np.inf
    rivals = others.argmax(axis=1)
    pairs = np.column_stack([others[images, rivals], held_out_values[images, labels]])
    doubt = softmax(pairs, fit_sharpness(labels, held_out_values))[:, 0]
    doubt[~had_a_chance(labels, held_out_values)] = 0
    return Doubts(doubt, np.where(doubt > 0.5, rivals, labels))
