"""One image to its points and their descriptors, channel by channel."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ssmk_spark.core.allocator import keep_freed_pages
from ssmk_spark.core.errors import UnreadableImageError
from ssmk_spark.core.settings import DescriptorSettings, SamplingSettings, Section, Settings
from ssmk_spark.core.words import MAX_POINTS, Array, WordGrid
from ssmk_spark.features import sampling
from ssmk_spark.features.decode import Pixels, decode, enlarged
from ssmk_spark.features.points import Describer, colours_at
from ssmk_spark.features.sift import dense_sift


class Recipe(Section):
    """All that decides an image's descriptors."""

    descriptor: DescriptorSettings
    sampling: SamplingSettings
    scattered: bool
    seed: int

    @classmethod
    def of(cls, settings: Settings) -> "Recipe":
        # Strings need neighbours, so for them a sampler chooses among the points of a whole grid.
        scattered = _samples(settings.sampling) and settings.kernel.name != "ssmk"
        return cls(descriptor=settings.descriptor, sampling=settings.sampling, scattered=scattered, seed=settings.seed)

    @property
    def scales(self) -> int:
        return len(self.descriptor.bin_sizes)

    @property
    def channels(self) -> int:
        return self.scales + bool(self.descriptor.colour_words)

    @property
    def dimensions(self) -> int | None:
        return self.descriptor.dimensions or (36 if self.descriptor.name == "pca-sift" else None)


def _samples(settings: SamplingSettings) -> bool:
    return settings.method != "grid" or settings.points is not None or settings.share < 1


@dataclass(frozen=True)
class Channel:
    """Descriptors in chunks of (points, length), and their angles where they were turned."""

    chunks: Iterator[Array]
    angles: Array | None = None


class SampledImage:
    """An image with its points placed. `points` is (n, 2): the grid row by row, or scattered."""

    def __init__(self, source: bytes | Array, recipe: Recipe) -> None:
        keep_freed_pages()
        self._recipe, settings = recipe, recipe.descriptor
        self.pixels: Pixels = decode(source, settings.max_side, bool(settings.colour_words) or recipe.sampling.colour)
        self.pixels = enlarged(self.pixels, min(settings.min_side or 0, settings.max_side or np.inf))
        grey = self.pixels.grey
        if grey.size > MAX_POINTS * settings.step**2:
            raise UnreadableImageError(f"more than {MAX_POINTS:,} grid points: set descriptor.max_side")
        grid = sampling.lattice(grey.shape, settings.step)
        self.points = grid.reshape(-1, 2)
        self._layout = WordGrid(np.empty(grid.shape[:2], np.uint16))
        if _samples(recipe.sampling):
            count = sampling.budget(recipe.sampling, len(self.points))
            rng = np.random.default_rng([recipe.seed, zlib.crc32(grey.tobytes())])
            if recipe.scattered:
                self.points = sampling.scatter(self.pixels, count, recipe.sampling, rng)
                places = ((self.points + 0.5) / grey.shape).astype(np.float32)
                self._layout = WordGrid(np.empty(len(places), np.uint16), places=places)
            else:
                centres = sampling.choose_centres(self.pixels, settings.step, count, recipe.sampling, rng)
                self._layout = replace(self._layout, centres=centres)
        if settings.skip_flat and not recipe.scattered:
            varied = sampling.varied(grey, grid)
            self._layout = replace(
                self._layout, centres=varied if self._layout.centres is None else varied & self._layout.centres
            )

    @property
    def centres(self) -> Array:
        """The points that count for the kernel."""
        return self.points if self._layout.centres is None else self.points[self._layout.centres.ravel()]

    def describe(self, channel: int, chosen: Array | slice = slice(None)) -> Channel:
        """The descriptors of all points, or of the chosen ones."""
        settings, points = self._recipe.descriptor, self.points[chosen]
        if not len(points):
            return Channel(iter([]))
        if channel == self._recipe.scales:
            assert self.pixels.rgb is not None
            return Channel(iter([colours_at(self.pixels.rgb, points)]))
        size = settings.bin_sizes[channel]
        scale = (size, settings.smoothing * size, settings.min_contrast)
        describer = Describer(self.pixels.grey, *scale)
        angles = describer.angles(points) if settings.oriented or settings.name == "pca-sift" else None
        if angles is not None and settings.name == "pca-sift":
            return Channel(describer.patch_gradients(points, angles), angles)
        if angles is None and not self._recipe.scattered:
            descriptors = dense_sift(self.pixels.grey, settings.step, *scale).reshape(-1, 128)[chosen]
        else:
            descriptors = describer.sift(points, angles)
        if settings.root:
            sums = descriptors @ np.ones(128, np.float32)
            descriptors *= (1 / np.maximum(sums, np.float32(1e-12)))[:, None]
            np.sqrt(descriptors, out=descriptors)
        return Channel(iter([descriptors]), angles)

    def word_grid(self, words: Array, angles: Array | None) -> WordGrid:
        """Lay one word a point out as the points lie."""
        shape = self._layout.words.shape
        turns = None
        if angles is not None and self._recipe.descriptor.oriented and not self._recipe.scattered:
            turns = (np.rint(angles * (-4 / np.pi)).astype(int) % 8).astype(np.uint8).reshape(shape)
        return replace(self._layout, words=words.astype(np.uint16).reshape(shape), turns=turns)
