import numpy as np

from ssmk_spark.learning.scores import summarise


def test_scores():
    truth = np.array([0, 0, 0, 1])
    scores = summarise([(truth, np.array([0, 0, 0, 0])), (truth, truth)], 3)
    assert (scores["accuracy"], scores["mean_class_accuracy"]) == (0.875, 0.75)
    assert scores["confusion"] == [[6, 0, 0], [1, 1, 0], [0, 0, 0]]
