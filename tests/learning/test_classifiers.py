import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from ssmk_spark.core.settings import SvmSettings
from ssmk_spark.learning import neighbours
from ssmk_spark.learning.conditioning import diagonal_excess, feature_variance
from ssmk_spark.learning.landmarks import fit_landmark_svm
from ssmk_spark.learning.scores import summarise
from ssmk_spark.learning.svm import fit_svm


def blobs(count, seed=0):
    labels = np.arange(count) % 3
    return np.random.default_rng(seed).normal(size=(count, 5)) + 2.2 * np.eye(5)[labels], labels


def gaussian(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(axis=2) / 10)


def test_it_is_the_one_against_rest_svm():
    (x, labels), (others, _) = blobs(90), blobs(40, 1)
    gram = gaussian(x, x)
    reference = OneVsRestClassifier(SVC(kernel="precomputed", C=3 / feature_variance(gram), tol=1e-6)).fit(gram, labels)
    machine = fit_svm(gram.copy(), labels, np.arange(90), SvmSettings(c=[3], diagonal=0), 2, lambda _: None).svm
    assert machine.decide(gaussian(others, x)) == pytest.approx(
        reference.decision_function(gaussian(others, x)), abs=0.01
    )


def test_c_is_chosen_by_cross_validation():
    x, labels = blobs(240)
    assert (
        fit_svm(gaussian(x, x), labels, np.arange(240), SvmSettings(c=[1, 1e5], diagonal=0), 1, lambda _: None).svm.c
        == 1
    )


def test_the_fit_ends_on_an_indefinite_kernel():
    noise = np.random.default_rng(0).normal(size=(80, 80))
    machine = fit_svm(
        noise + noise.T, np.arange(80) % 4, np.arange(80), SvmSettings(c=[1, 1e6], diagonal=0.9), 2, lambda _: None
    ).svm
    assert np.isfinite(machine.weights).all()


def test_lowering_the_diagonal_survives_duplicates():
    x, _ = blobs(200)
    gram = (gaussian(x, x) + np.eye(200)) / 2
    doubled = np.r_[np.arange(200), 0]
    alone, with_copy = diagonal_excess(gram), diagonal_excess(gram[np.ix_(doubled, doubled)])
    assert np.median(alone) > 0.4
    assert with_copy[1:200] == pytest.approx(alone[1:], rel=0.02)
    assert with_copy[0] == 0
    assert np.linalg.eigvalsh(gram[np.ix_(doubled, doubled)] - np.diag(with_copy))[0] > -0.01


def test_landmarks_come_close_to_the_exact_svm_and_drop_negative_directions():
    (x, labels), (others, truth) = blobs(900), blobs(900, 1)
    landmarks, groups = np.arange(60), np.arange(900)
    exact = fit_svm(gaussian(x, x), labels, groups, SvmSettings(c=[1], diagonal=0), 2, lambda _: None).svm.decide(
        gaussian(others, x)
    )
    rows = gaussian(x, x[landmarks]).astype(np.float32)
    rows[landmarks, landmarks] -= 0.05
    assert np.linalg.eigvalsh(rows[landmarks])[0] < 0
    one, two = (
        fit_landmark_svm(
            rows.copy(), landmarks, labels, groups, SvmSettings(c=[1, 10, 100], diagonal=0), threads, lambda _: None
        ).svm
        for threads in (1, 2)
    )
    assert np.array_equal(one.weights, two.weights)
    accuracy = np.mean(one.decide(gaussian(others, x[landmarks])).argmax(axis=1) == truth)
    assert accuracy > np.mean(exact.argmax(axis=1) == truth) - 0.02


def test_neighbours_break_ties_in_a_fixed_way():
    assert neighbours.top(np.array([[1, 5, 5, 0, 5]]), 2).tolist() == [[1, 2]]
    assert neighbours.vote(np.array([[2, 1, 1, 2, 0], [0, 1, 1, 2, 2]]), 4).tolist() == [2, 1]
    assert neighbours.choose_k(np.array([[1, 0, 0], [0, 1, 1]]), np.array([0, 1]), [1, 3, 9]) == 3


def test_scores():
    truth = np.array([0, 0, 0, 1])
    scores = summarise([(truth, np.array([0, 0, 0, 0])), (truth, truth)], 3)
    assert (scores["accuracy"], scores["mean_class_accuracy"]) == (0.875, 0.75)
    assert scores["confusion"] == [[6, 0, 0], [1, 1, 0], [0, 0, 0]]
