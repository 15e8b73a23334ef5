"""The stage after a fit, which learns probabilities and novelty from its held-out images."""

from dataclasses import replace

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.learning.calibration import fit_sharpness
from ssmk_spark.learning.fitting import Fit
from ssmk_spark.model.confidence import Confidence
from ssmk_spark.model.model import Model
from ssmk_spark.store.blocks import Blocks


def with_confidence(model: Model, fit: Fit, blocks: Blocks, references: Array, labels: Array, groups: Array) -> Model:
    """references indexes the model's training images, and labels and leakage groups have an entry for each of those."""
    values = fit.held_out_values
    confidence = Confidence(fit_sharpness(labels[fit.held_out], values), np.sort(values.max(axis=1)))
    return replace(model, predictor=replace(model.predictor, confidence=confidence))
