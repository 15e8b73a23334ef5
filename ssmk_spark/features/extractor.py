"""A recipe at work: its descriptors, the channels that they feed, and the pixels that they need."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.kinds import kinds_in
from ssmk_spark.core.words import Array
from ssmk_spark.features.decoding import Content, Pixels, decode, enlarged
from ssmk_spark.features.descriptors.base import Descriptor
from ssmk_spark.features.descriptors.colour import Colour
from ssmk_spark.features.descriptors.network import NetworkPatches
from ssmk_spark.features.image import SampledImage
from ssmk_spark.features.network.graph import Network
from ssmk_spark.features.recipe import Recipe


@cache
def descriptor_kind(name: str) -> type[Descriptor]:
    kinds = kinds_in("ssmk_spark.features.descriptors", Descriptor)
    named: list[type[Descriptor]] = [kind for kind in kinds if kind.name.lower() == name]
    if len(named) > 1:
        raise InputError(f"{named[0].__module__} and {named[1].__module__} both define the descriptor {name!r}.")
    if not named:
        choices = ", ".join(sorted(kind.name for kind in kinds))
        raise InputError(f"descriptor.name cannot be {name!r}. Choose from {choices}.")
    return named[0]


@dataclass(frozen=True)
class Channel:
    """One word grid of each image.

    descriptor: the index of the descriptor whose vectors become its words
    words:      how many there are; None for `vocabulary.size`
    """

    descriptor: int
    words: int | None = None


class Extractor:
    """The channels are those of `descriptor.name`, then colour, then the few words for strings, then the network's.

    The first `scales` of them differ only in their bin size.
    """

    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        self.recipe, settings = recipe, recipe.descriptor
        kind = descriptor_kind(settings.name)
        if kind.version != recipe.descriptor_version:
            raise InputError(f"This vocabulary was made by another version of {kind.name}. Learn it again.")
        self.descriptors: list[Descriptor] = kind.channels(recipe)
        self.channels = [Channel(index) for index in range(len(self.descriptors))]
        self.scales = min(len(settings.bin_sizes), len(self.channels))
        if self.scales and settings.colour_words:
            self.channels.append(Channel(len(self.descriptors), settings.colour_words))
            self.descriptors += Colour.channels(recipe)
        if self.scales and settings.string_words:
            self.channels.append(Channel((self.scales - 1) // 2, settings.string_words))
        self.network = network
        self._patches = NetworkPatches(recipe, network) if network else None
        if self._patches:
            self.channels.append(Channel(len(self.descriptors), settings.network_words))
            self.descriptors.append(self._patches)

    def open(self, content: Content | Pixels) -> SampledImage:
        """Pixels are those of an image that was opened under this recipe before."""
        recipe, settings = self.recipe, self.recipe.descriptor
        if isinstance(content, Pixels):
            return SampledImage(content, recipe)
        colour = recipe.sampling.colour or any(descriptor.needs_colour for descriptor in self.descriptors)
        pixels = decode(content, settings.max_side, colour, recipe.bands, recipe.ranges)
        return SampledImage(enlarged(pixels, min(settings.min_side or 0, settings.max_side or np.inf)), recipe)

    def pooled(self, image: SampledImage) -> Array | None:
        """The network's vector of the whole image, if there is a network."""
        return self._patches.pooled(image) if self._patches else None

    def sample(self, image: SampledImage, count: int, seed: int) -> list[Array | None]:
        """For each descriptor, the vectors of up to `count` points in a random order; None if it has no points."""
        samples: list[Array | None] = []
        for descriptor in self.descriptors:
            rng = np.random.default_rng([self.recipe.seed, seed])
            drawn = rng.permutation(len(descriptor.place(image).points))[:count]
            ascending, drawn_order = np.unique(drawn, return_inverse=True)
            chunks = list(descriptor.describe(image, ascending).chunks) if len(drawn) else []
            samples.append(np.concatenate(chunks)[drawn_order] if chunks else None)
        return samples
