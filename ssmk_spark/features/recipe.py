"""All that decides an image's descriptors."""

from typing import Self

from ssmk_spark.core.settings import DescriptorSettings, SamplingSettings, Section, Settings
from ssmk_spark.features.decoding import ValueRange


class Recipe(Section):
    """`ranges` map deep pixels to 8 bits. They are measured on training images, and the rest are settings."""

    descriptor: DescriptorSettings
    sampling: SamplingSettings
    scattered: bool
    seed: int
    bands: tuple[int, ...] | None = None
    ranges: tuple[ValueRange, ...] = ()

    @property
    def halves(self) -> bool:
        """Whether the halved image can stand in for the image: for upright points on a grid of an even step."""
        settings = self.descriptor
        return settings.halve_from is not None and settings.step % 2 == 0 and not (settings.oriented or self.scattered)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        # Strings need neighbours, so for them a sampler chooses among the points of a whole grid.
        return cls(
            descriptor=settings.descriptor,
            sampling=settings.sampling,
            scattered=settings.sampling.selective and settings.kernel.name != "ssmk",
            seed=settings.seed,
            bands=settings.input.bands,
        )
