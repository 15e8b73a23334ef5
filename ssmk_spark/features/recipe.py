"""All that decides an image's descriptors."""

from typing import Any, Self

from ssmk_spark.core.settings import DescriptorSettings, SamplingSettings, Section, Settings
from ssmk_spark.features.decoding import ValueRange
from ssmk_spark.features.network.graph import NetworkIdentity


class Recipe(Section):
    """`ranges` map deep pixels to 8 bits. They are measured on training images.

    `network` is what `descriptor.network` named when the vocabulary was learned, and `descriptor_version` is that of
    the descriptor then. The rest are settings.
    """

    descriptor: DescriptorSettings
    sampling: SamplingSettings
    scattered: bool
    seed: int
    bands: tuple[int, ...] | None = None
    ranges: tuple[ValueRange, ...] = ()
    network: NetworkIdentity | None = None
    descriptor_version: int = 1

    def key_values(self) -> dict[str, Any]:
        """Its values as JSON, less a network's settings where there is none."""
        idle = None if self.network else {"network": True, "descriptor": {"network", "network_words", "eight_bit"}}
        return self.model_dump(mode="json", exclude=idle)  # type: ignore[arg-type]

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
