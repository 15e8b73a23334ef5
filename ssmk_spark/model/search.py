"""Finding the most similar images in a stored gallery, by the exact kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import Settings
from ssmk_spark.core.words import Array, ImageWords
from ssmk_spark.features.vocabulary import Vocabulary
from ssmk_spark.files.location import Location, PathLike
from ssmk_spark.kernels.kernel import kernel_of
from ssmk_spark.model.decisions import check_top
from ssmk_spark.model.gallery import Gallery
from ssmk_spark.model.predictor import takes_only_grids
from ssmk_spark.sources.base import Item
from ssmk_spark.store.collections import Collection
from ssmk_spark.store.folder import Folder
from ssmk_spark.store.layout import Store
from ssmk_spark.store.manifests import GridsManifest, ModelManifest
from ssmk_spark.store.presets import inherited
from ssmk_spark.store.vocabularies import FittedVocabulary

_SAME_WORDS = 1 - 1e-6
"""Images that score more than this have the same words, for all that the kernel can tell."""

Names = Sequence[str | None] | None


@dataclass(frozen=True, slots=True)
class Match:
    """An image of the gallery. The score is the normalised kernel, which is 1 for a copy."""

    id: str
    label: str | None
    score: float


def normalised(settings: Settings) -> Settings:
    """Those under which matches are scored."""
    return settings if settings.kernel.normalize else settings.updated({"kernel.normalize": True})


def address_of(item: Item) -> str | None:
    return item.reader.address if item.reader else None


def best_others(
    gallery: Sequence[Item], indices: Array, scores: Array, top: int, own_id: str | None, own_address: str | None
) -> list[tuple[Item, float]]:
    """One image's `top` matches, less the image itself. The indices and scores are its best `top` + 1, best first.

    An image is known by its address. Where either side has none, it is known by its id and its words together.
    """
    matches = [(gallery[index], score) for index, score in zip(indices.tolist(), scores.tolist(), strict=True)]
    for place, (item, score) in enumerate(matches):
        address = address_of(item) if own_address else None
        if (address == own_address) if address else (item.id == own_id and score > _SAME_WORDS):
            del matches[place]
            break
    return matches[:top]


def find_matches(
    gallery: Gallery, images: Sequence[ImageWords], top: int, ids: Names = None, addresses: Names = None
) -> list[list[Match]]:
    """Each image's `top` best matches, best first. With its id or address, an image is not its own match."""
    check_top(top)
    if not images:
        return []
    unnamed, items = [None] * len(images), gallery.collection.items
    rows = zip(*gallery.nearest(images, top + 1), ids or unnamed, addresses or unnamed, strict=True)
    return [
        [Match(item.id, item.label, score) for item, score in best_others(items, indices, scores, top, name, address)]
        for indices, scores, name, address in rows
    ]


@dataclass(frozen=True)
class Searcher:
    """A gallery in an output folder. It pickles small, and each process opens the gallery once.

    resident: whether the gallery stays prepared between calls, which suits many small batches
    """

    folder: Location
    settings: Settings
    collection_key: str
    vocabulary_key: str | None
    resident: bool = False

    @classmethod
    def at(cls, path: PathLike | Location, resident: bool = True) -> "Searcher":
        """Of the training images of a model, or of the output of `ssmk grids`."""
        folder = Folder(Location.parse(path))
        if holds_model(folder):
            model = folder.manifest(ModelManifest)
            return cls(folder.location, inherited(model.settings), model.training, model.vocabulary, resident)
        if not folder.has_begun(GridsManifest):
            raise InputError(f"{folder.location} is the output of neither `ssmk train` nor `ssmk grids`.")
        grids = folder.manifest(GridsManifest)
        return cls(folder.location, inherited(grids.settings), grids.collection, grids.vocabulary, resident)

    @property
    def vocabulary(self) -> Vocabulary:
        """What turns images into the gallery's words."""
        if self.vocabulary_key is None:
            raise takes_only_grids(f"the model {self.folder}")
        return _vocabulary(self.folder, self.vocabulary_key)

    @property
    def gallery(self) -> Gallery:
        return _gallery(self)

    def matches(
        self, images: Sequence[ImageWords], top: int = 5, ids: Names = None, addresses: Names = None
    ) -> list[list[Match]]:
        """Each image's `top` best matches, best first. With its id or address, an image is not its own match."""
        return find_matches(self.gallery, images, top, ids, addresses)


def holds_model(folder: Folder) -> bool:
    """An unfinished model counts too, so that the error says so, unless there are finished grids."""
    return folder.has(ModelManifest) or (folder.has_begun(ModelManifest) and not folder.has(GridsManifest))


def in_content_order(collection: Collection) -> Collection:
    """A tie goes to the earlier image, so this order keeps names from deciding between different images."""
    digests = [item.digest for item in collection.items]
    return collection.take(sorted(range(len(digests)), key=digests.__getitem__))


@lru_cache(maxsize=1)
def _vocabulary(folder: Location, key: str) -> Vocabulary:
    return FittedVocabulary.load(Store(folder), key).vocabulary


@lru_cache(maxsize=1)
def _gallery(searcher: Searcher) -> Gallery:
    collection = in_content_order(Collection.load(Store(searcher.folder), searcher.collection_key))
    return Gallery(collection, kernel_of(normalised(searcher.settings)), searcher.resident)
