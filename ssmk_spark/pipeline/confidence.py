"""The step after a fit, which learns probabilities and novelty from its held-out images."""

from dataclasses import replace

import numpy as np

from ssmk_spark.core.threads import one_thread
from ssmk_spark.core.words import Array
from ssmk_spark.learning.calibration import Calibration
from ssmk_spark.learning.fitting import Fit
from ssmk_spark.learning.novelty import Novelty, profiles_of
from ssmk_spark.learning.splits import balanced
from ssmk_spark.model.confidence import Confidence
from ssmk_spark.model.model import Model
from ssmk_spark.pipeline.run import Run
from ssmk_spark.store.collections import Collection

_BALANCED_IMAGES = 2000
"""So many are profiled beside the held-out images, which may include few of a rare class."""
_SHARDS_A_TASK = 16


def with_confidence(run: Run, model: Model, fit: Fit, labels: Array, groups: Array) -> Model:
    """There is a label and a leakage group for each of the model's training images."""
    sample = np.union1d(fit.held_out, balanced(np.arange(len(labels)), labels, _BALANCED_IMAGES))
    images = model.training.take(sample)
    profiles = _read_profiles(images) if model.exact else _read_profiles_in_tasks(run, images)
    with one_thread():
        calibration = Calibration.fit(labels[fit.held_out], fit.held_out_values)
        held_out = np.searchsorted(sample, fit.held_out)
        novelty = Novelty.fit(profiles, labels[sample], groups[sample], held_out, fit.held_out_values)
    return replace(model, predictor=replace(model.predictor, confidence=Confidence(calibration, novelty)))


def _read_profiles(images: Collection) -> Array:
    found = {index: profiles_of([words]) for index, words in images.stream()}
    return np.concatenate([found[index] for index in range(len(images))])


def _read_profiles_in_tasks(run: Run, images: Collection) -> Array:
    """A sample of a large set lies in all of its shards, which are too many for the driver to read."""
    with run.task_stage("Profile images", "images", len(images)) as stage:
        tasks = [np.concatenate(shards) for shards in stage.chunks(images.members(), _SHARDS_A_TASK)]
        parts = stage.map(_read_profiles, [images.take(indices) for indices in tasks])
    return np.concatenate(parts)[np.argsort(np.concatenate(tasks))]
