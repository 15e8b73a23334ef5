import numpy as np
import pytest

from ssmk_spark import InputError
from ssmk_spark.learning.groups import leakage_groups
from ssmk_spark.learning.splits import content_order, folds, random_split


@pytest.mark.parametrize("seed", range(30))
def test_copies_and_groups_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(90) % 3)
    digests = [str(number) for number in rng.integers(0, 400, 90)]
    groups = [f"g{number}" if number < 25 else None for number in rng.integers(0, 60, 90)]
    units = leakage_groups(digests, groups)
    split = random_split("abc", labels, units, content_order(digests, seed), None, None)
    assert sorted([*split.train, *split.test]) == list(range(90))
    for ties in (digests, groups):
        assert not ({ties[i] for i in split.train} & {ties[i] for i in split.test}) - {None}
    assert set(labels[split.train]) == set(labels[split.test]) == {0, 1, 2}
    fold = folds(labels, units, 4)
    assert all(len(set(fold[units == unit])) == 1 for unit in units)


def test_counts_per_class():
    labels = np.repeat([0, 1], [20, 7])
    split = random_split("ab", labels, np.arange(27), np.arange(27), 5, 4)
    assert np.bincount(labels[split.train]).tolist() == [5, 5]
    assert np.bincount(labels[split.test]).tolist() == [4, 2]


@pytest.mark.parametrize(
    ("units", "train", "message"), [([0, 1, 2, 3, 4], 2, "'b' has 2 images"), ([0, 1, 2, 3, 3], None, "near-copies")]
)
def test_a_class_too_small_is_named(units, train, message):
    with pytest.raises(InputError, match=message):
        random_split("ab", np.array([0, 0, 0, 1, 1]), np.array(units), np.arange(5), train, None)
