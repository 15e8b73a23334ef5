"""Sums of parts, bands, prepared references and weighted sums."""

import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from ssmk_spark import InputError
from ssmk_spark.core import memory
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.words import WordGrid
from ssmk_spark.kernels import lookup, minima
from ssmk_spark.kernels.kernel import kernel_of

MIXED = {"string_weight": 0.15, "power": 0.35, "pyramid": [1, 4]}
KERNELS = [
    MIXED,
    MIXED | {"normalize": False, "power": 1},
    {"neighbors": 8, "power": 0.5, "normalize": False},
    {"name": "intersection", "normalize": False},
    {"name": "intersection", "power": 0.35, "pyramid": [1, 2], "pool_scales": True},
    {"name": "rbf", "pyramid": [1, 2]},
    {"name": "polynomial", "normalize": False},
]


def kernel_with(string_words=0, **kernel):
    descriptor = {"bin_sizes": [4, 6], "string_words": string_words}
    return kernel_of(Settings(kernel=kernel, descriptor=descriptor, vocabulary={"shared": True}))


def random_images(count, seed=0, words=(12, 40, 3), side=9):
    """Channels differ in shape, some words are far more common than others, and some grids are empty."""
    rng = np.random.default_rng(seed)
    return [
        tuple(WordGrid((size * rng.random(rng.integers(0, side, 2)) ** 2).astype(np.uint16)) for size in words)
        for _ in range(count)
    ]


def blank(points, word=0):
    return (WordGrid(np.full((1, points), word, np.uint16)),)


def defined_intersection(rows, columns, power):
    def value(first, second):
        return sum(round(256 * count**power) / 256 for count in (first & second).values())

    rows, columns = ([Counter(image[0].words.ravel().tolist()) for image in side] for side in (rows, columns))
    return np.array([[value(first, second) for second in columns] for first in rows])


def use_small_pieces(monkeypatch):
    monkeypatch.setattr(memory, "BAND_IMAGES", 11)
    monkeypatch.setattr(minima, "_PANEL_COLUMNS", 2)
    monkeypatch.setattr(minima, "_LEVELS_AT_ONCE", 100)
    monkeypatch.setattr(lookup, "_NUMBERS_AT_ONCE", 100)


@pytest.mark.parametrize("power", [1, 0.35, 0.99])
@pytest.mark.parametrize("words", [2, 300, 65_535])
def test_intersection_against_its_definition(words, power, monkeypatch):
    monkeypatch.setattr(minima, "_PANEL_COLUMNS", 4)
    monkeypatch.setattr(minima, "_LEVELS_AT_ONCE", 200)
    images = [*random_images(16, words=[words], side=30), blank(255), blank(256), blank(70_000), blank(100_000)]
    kernel = kernel_with(name="intersection", power=power, normalize=False)
    expected = defined_intersection(images, images, power)
    assert np.array_equal(kernel.matrix(images), expected)
    for rows in (slice(0, 1), slice(0, 5), slice(16, 17), slice(17, 20)):
        assert np.array_equal(kernel.matrix(images[rows], images), expected[rows])
        assert np.array_equal(kernel.matrix(images[:16], images[rows]), expected[:16, rows])
    weights = np.random.default_rng(0).normal(size=(len(images), 2))
    assert kernel.weigh(images, weights).values(images) == pytest.approx(expected @ weights, rel=1e-5, abs=1e-4)


def test_intersection_sums_past_int32():
    image = blank(4_000_000) * 3
    value = kernel_with(name="intersection", power=0.999, normalize=False).matrix([image])
    assert value == 3 * round(256 * 4_000_000**0.999) / 256 > 2**31 / 256


def test_many_images_with_many_anchors():
    """Anchor and image no longer fit one 32-bit key, nor an image's number a byte."""
    images = [blank(1 + index % 3, 65_534 - index % 2) for index in range(300)]
    matrix = kernel_with(name="intersection", pyramid=[16], normalize=False).matrix(images)
    assert np.array_equal(matrix, np.tile(matrix[:6, :6], (50, 50)))
    assert matrix[0, :6].tolist() == [1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(("string_words", "channel"), [(0, 0), (3, 2)])
def test_the_mixed_kernel_is_the_sum_of_its_parts(string_words, channel):
    images = random_images(15)
    one_channel = [(image[channel],) for image in images]
    for normalize, total in [(True, 1.15), (False, 1)]:
        counted = kernel_with(name="intersection", power=0.35, pyramid=[1, 4], normalize=normalize).matrix(images)
        strings = kernel_with(power=0.35, normalize=normalize).matrix(one_channel)
        mixed = kernel_with(string_words, normalize=normalize, **MIXED).matrix(images)
        assert mixed == pytest.approx((counted + 0.15 * strings) / total, rel=1e-6)
    filled = [image for image in images if image[channel].words.size]
    assert (kernel_with(string_words, **MIXED).matrix(filled).diagonal() == 1).all()


@pytest.mark.parametrize("settings", KERNELS)
def test_bands_and_prepared_references_change_no_bit(settings, monkeypatch):
    kernel, images = kernel_with(3, **settings), random_images(20)
    whole = kernel.matrix(images)
    assert whole.dtype == kernel.dtype
    use_small_pieces(monkeypatch)
    assert len(kernel.bands(images)) == 2
    assert np.array_equal(kernel.matrix(images), whole)
    prepared = kernel.prepare(images[3:])
    for rows in (slice(0, 0), slice(4, 5), slice(0, 12)):
        found = prepared.rows(images[rows])
        assert found.dtype == whole.dtype
        assert np.array_equal(found, whole[rows, 3:])


@pytest.mark.parametrize("settings", KERNELS)
@pytest.mark.parametrize(("classes", "small_pieces"), [(1, False), (4, True), (50, False)])
def test_weighted_sums(settings, classes, small_pieces, monkeypatch):
    kernel, references, images = kernel_with(3, **settings), random_images(20), random_images(4, seed=1, side=14)
    weights = np.random.default_rng(0).normal(size=(20, classes))
    weights[::5] = 0
    expected = kernel.matrix(images, references) @ weights
    if small_pieces:
        use_small_pieces(monkeypatch)
    weighted = kernel.weigh(references, weights)
    values = weighted.values(images)
    assert values == pytest.approx(expected, abs=1e-6 * np.abs(expected).max())
    stored = {name: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape) for name, a in weighted.arrays().items()}
    restored = kernel.restore(stored)
    assert np.array_equal(np.vstack([restored.values([image]) for image in images]), values)


@pytest.mark.parametrize("settings", [MIXED, {"name": "linear"}])
def test_nothing_to_compare_with(settings):
    kernel, images = kernel_with(**settings), random_images(3)
    pointless = random_images(2, side=1)
    assert kernel.prepare([]).rows(images).shape == (3, 0)
    assert not kernel.prepare(pointless).rows(images).any()
    assert not kernel.weigh(images, np.ones((3, 2))).values(pointless).any()
    for weighted in (kernel.weigh(images, np.zeros((3, 2))), kernel.weigh(pointless, np.ones((2, 2)))):
        assert kernel.restore(weighted.arrays()).values(images).tolist() == [[0, 0]] * 3


def test_channels_must_agree():
    kernel, three, two = kernel_with(**MIXED), random_images(2), random_images(2, words=[5, 5])
    for compare in (
        lambda: kernel.matrix(three, two),
        lambda: kernel.prepare(three).rows(two),
        lambda: kernel.restore(kernel.weigh(three, np.ones((2, 1))).arrays()).values(two),
        lambda: kernel.point_shares(two[0], three, np.ones(2)),
    ):
        with pytest.raises(InputError, match="numbers of channels"):
            compare()


def test_bands_follow_the_task_memory():
    images = [blank(100_000)] * 100
    assert len(kernel_of(Settings()).bands(images)) == 2
    assert len(kernel_of(Settings(resources={"task_memory_mb": 575})).bands(images)) == 4
    assert kernel_with(pool_scales=True).band_load(100, 10_000_000) == 4


def test_identities_that_key_stored_blocks():
    def identity(*string_words, **settings):
        return json.dumps(kernel_with(*string_words, **settings).identity())

    counted = '{"form": "strings", "layout": [0, 1, [1], 1, false], "power": 1.0, "normalize": true}'
    assert identity(name="intersection", distance=3) == identity(neighbors=0, string_weight=1) == counted
    assert identity(name="rbf", gamma=2) == counted.replace('"strings"', '["rbf", 2.0]')
    assert identity() == counted.replace("[0, ", "[4, ")
    assert len({identity(), identity(string_weight=1), identity(string_weight=2), identity(9, string_weight=1)}) == 4


@pytest.mark.parametrize("classes", [2, 2000])
def test_the_table_is_never_much_larger_than_the_counts(classes):
    references = [*random_images(40, words=[5000], side=60), *[blank(100_000)] * 3]
    weights = np.ones((len(references), classes))
    kernel = kernel_with(name="intersection", power=0.35, pyramid=[1, 4])
    kernel.matrix(references[:1])  # so that no import is measured
    tracemalloc.start()
    arrays = kernel.weigh(references, weights).arrays()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(array.nbytes for array in arrays.values()) < 2 * kernel.prepare(references).nbytes + weights.nbytes
    assert peak < 20e6


@pytest.mark.parametrize("settings", [MIXED, {"pyramid": [1, 4]}, {"name": "linear", "pyramid": [1, 4]}])
def test_estimates_of_memory_are_of_the_right_size(settings):
    rng = np.random.default_rng(0)
    patches = rng.integers(0, 300, (100, 2, 15, 15)).astype(np.uint16)  # in photos, neighbours often share a word
    images = [tuple(WordGrid(words.repeat(2, axis=0).repeat(2, axis=1)) for words in image) for image in patches]
    kernel, sizes = kernel_with(**settings), {"images": 100, "points": 100 * 900, "channels": 2}
    weighted = sum(array.nbytes for array in kernel.weigh(images, np.ones((100, 5))).arrays().values())
    assert 1 / 3 < kernel.prepared_bytes(**sizes) / kernel.prepare(images).nbytes < 3
    assert 1 / 3 < kernel.weighted_bytes(**sizes, classes=5) / weighted < 3
