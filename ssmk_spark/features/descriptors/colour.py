"""The mean Lab colour of 2 x 2 bins around each point."""

from ssmk_spark.core.words import Array
from ssmk_spark.features.descriptors.base import Descriptor, Vectors
from ssmk_spark.features.image import SampledImage
from ssmk_spark.features.points import colours_at
from ssmk_spark.features.recipe import Recipe

_BIN_PIXELS = 6


class Colour(Descriptor):
    name = "colour"
    needs_colour = True

    @classmethod
    def channels(cls, recipe: Recipe) -> list[Descriptor]:
        return [cls(recipe, _BIN_PIXELS)]

    @property
    def dimensions(self) -> None:
        return None

    def describe(self, image: SampledImage, chosen: Array | None) -> Vectors:
        pixels, shrink = (image.halved, 2) if self.recipe.halves else (image.pixels, 1)
        assert pixels.rgb is not None
        return Vectors([colours_at(pixels.rgb, self.points(image, chosen) // shrink, _BIN_PIXELS // shrink)])
