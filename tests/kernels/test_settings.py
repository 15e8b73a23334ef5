"""Channels, pyramids, powers, centres, turns and the histogram kernels."""

import numpy as np
import pytest

from ssmk_spark import InputError
from ssmk_spark.core.settings import KernelSettings, Settings
from ssmk_spark.core.words import WordGrid
from ssmk_spark.kernels.kernel import kernel_of
from tests.helpers import defined_terms, random_grids, spatial_strings


def kernel_with(**kernel):
    return kernel_of(Settings(kernel=kernel, descriptor={"bin_sizes": [4, 6]}, vocabulary={"shared": True}))


def two_channel_images(count, seed=0, words=3):
    rng = np.random.default_rng(seed)
    return [
        tuple(WordGrid(rng.integers(0, words, grid.shape).astype(np.uint16), centres) for _ in range(2))
        for grid in random_grids(rng, count, words, largest=9)
        for centres in [rng.random(grid.shape) < 0.7]
    ]


def defined(first, second, settings):
    total = 0
    for cells in settings.pyramid:
        layers = [
            [spatial_strings(g.words, settings.neighbors, settings.distance, cells, g.centres) for g in image]
            for image in (first, second)
        ]
        if settings.pool_scales:
            layers = [[{key: a.get(key, []) + b.get(key, []) for key in a.keys() | b.keys()}] for a, b in layers]
        total += sum(
            round(256 * term**settings.power) / 256
            for pair in zip(*layers, strict=True)
            for term in defined_terms(*pair)
        )
    return total


@pytest.mark.parametrize("neighbors", [0, 4, 8])
@pytest.mark.parametrize(
    "changes", [{"pyramid": [1, 2, 3]}, {"power": 0.5, "distance": 2}, {"pool_scales": True, "pyramid": [2]}]
)
def test_against_the_definition(neighbors, changes):
    settings = KernelSettings(neighbors=neighbors, normalize=False, **changes)
    images = two_channel_images(12)
    expected = np.array([[defined(a, b, settings) for b in images] for a in images])
    assert np.array_equal(kernel_with(**settings.model_dump()).matrix(images), expected)
    own = np.sqrt(np.maximum(expected.diagonal(), 1e-9))
    normalised = kernel_with(**settings.model_dump() | {"normalize": True}).matrix(images[:2], images)
    assert normalised == pytest.approx((expected / np.outer(own, own))[:2], abs=1e-6)


@pytest.mark.parametrize("name", ["ssmk", "intersection", "linear", "polynomial", "rbf"])
def test_an_entry_depends_only_on_its_two_images(name):
    kernel, images = kernel_with(name=name, power=0.5, pyramid=[1, 2]), two_channel_images(70, words=6)
    whole = kernel.matrix(images)
    assert np.array_equal(whole, whole.T)
    for rows, columns in [(slice(3, 4), slice(9, 10)), (slice(0, 30), slice(20, 70)), (slice(0, 70), slice(5, 7))]:
        assert np.array_equal(kernel.matrix(images[rows], images[columns]), whole[rows, columns])


@pytest.mark.parametrize("power", [1, 0.5])
def test_histogram_kernels(power):
    grids = random_grids(np.random.default_rng(0), 9, 5)
    counts = np.array([np.bincount(grid.ravel(), minlength=5) for grid in grids])
    x = (counts / counts.sum(axis=1, keepdims=True)) ** power
    expected = {
        "linear": x @ x.T,
        "polynomial": (x @ x.T + 1) ** 3,
        "rbf": np.exp(-2 * ((x[:, None] - x) ** 2).sum(axis=2)),
        "intersection": (np.minimum(counts[:, None], counts) ** power).sum(axis=2),
    }
    for name, values in expected.items():
        kernel = kernel_with(name=name, power=power, gamma=2, normalize=False)
        tolerance = 0.01 if name == "intersection" else 1e-4
        assert kernel.matrix([(WordGrid(grid.astype(np.uint16)),) for grid in grids]) == pytest.approx(
            values, abs=tolerance
        )


@pytest.mark.parametrize("neighbors", [4, 8])
def test_turned_strings_survive_a_quarter_turn(neighbors):
    rng = np.random.default_rng(0)
    words, turns = rng.integers(0, 9, (6, 8)).astype(np.uint16), rng.integers(0, 8, (6, 8)).astype(np.uint8)
    clockwise = WordGrid(np.rot90(words, -1), turns=(np.rot90(turns, -1) + 2) % 8)
    kernel = kernel_with(neighbors=neighbors)
    assert kernel.matrix([(WordGrid(words, turns=turns),)], [(clockwise,)]) == 1
    assert kernel.matrix([(WordGrid(words),)], [(WordGrid(clockwise.words),)]) < 0.8


def test_polar_cells_move_and_turn_with_the_picture():
    rng = np.random.default_rng(0)
    words, turns = rng.integers(0, 3, (9, 12)).astype(np.uint16), rng.integers(0, 8, (9, 12)).astype(np.uint8)
    picture = WordGrid(words, np.ones(words.shape, bool), turns)
    parts = (picture.words, picture.centres, (turns + 2) % 8)
    moved = WordGrid(*(np.pad(np.rot90(part, -1), ((7, 0), (1, 3))) for part in parts))
    shuffled = WordGrid(rng.permutation(words.ravel()).reshape(words.shape), picture.centres, turns)
    kernel = kernel_with(name="intersection", pyramid=[4], polar=True)
    same, other = kernel.matrix([(picture,)], [(moved,), (shuffled,)])[0]
    assert same == 1
    assert other < 0.9


def test_scattered_points_are_no_grid():
    image = (
        WordGrid(np.array([1, 2, 2], np.uint16), places=np.array([[0.1, 0.1], [0.9, 0.9], [0.2, 0.2]], np.float32)),
    )
    assert kernel_with(name="intersection", pyramid=[2], normalize=False).matrix([image]) == 3
    with pytest.raises(InputError, match="scattered"):
        kernel_with().matrix([image])


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"neighbors": 8, "pool_scales": True},
        {"power": 0.5, "pyramid": [1, 3]},
        {"name": "intersection"},
        {"string_weight": 0.3, "power": 0.5, "pyramid": [1, 2], "pool_scales": True},
        {"name": "rbf", "pyramid": [1, 2]},
    ],
)
def test_shares_add_up(changes, normalize):
    kernel = kernel_with(normalize=normalize, **changes)
    image, *others = sorted(two_channel_images(20, words=2), key=lambda image: -image[0].words.size)
    weights = np.random.default_rng(0).normal(size=len(others))
    shares = kernel.point_shares(image, others, weights)
    assert sum(channel.sum() for channel in shares) == pytest.approx(
        (kernel.matrix([image], others) @ weights)[0], abs=1e-5
    )
    assert not shares[0][~image[0].centres].any()


def test_shares_follow_the_best_matches():
    image, other = ((WordGrid(np.array([words], np.uint16)),) for words in ([1, 5, 1, 2], [1, 5]))
    (shares,) = kernel_with(normalize=False).point_shares(image, [other], np.ones(1))
    # The 1s match with 5 and 3 and share a term of 5; the 5 matches with 4; the 2 has no partner.
    assert shares == pytest.approx(np.array([[5 * 5 / 8, 4, 5 * 3 / 8, 0]]))
