"""Noticing segmentation masks among photos, where they would be learned and scored as photos."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ssmk_spark.core.arithmetic import ceil_div
from ssmk_spark.core.errors import InputError, UnreadableImageError
from ssmk_spark.features.decoding import decode
from ssmk_spark.files.location import Location
from ssmk_spark.sources.candidate import named_as_image
from ssmk_spark.sources.items import Item
from ssmk_spark.sources.reading import read_item
from ssmk_spark.sources.selection import Selection
from ssmk_spark.sources.twins import Twins, iter_twins

_MASK_WORD = r"(masks?|seg|segmentations?|gt|ground[ _-]?truths?|labels?|annotations?|trimaps?)"
_MASK_FOLDER = re.compile(rf"{_MASK_WORD}|segmentation(class|object)", re.IGNORECASE)
_PHOTO_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?", re.IGNORECASE)
_FOLDER_ENDING = re.compile(r"[ _-]((?P<masks>masks|gt)|images)$", re.IGNORECASE)
"""`train_masks/` holds masks, but `face_mask/` is a class."""
_MASK_ENDING = re.compile(rf"(?P<word>[ _.-]{_MASK_WORD})(?P<number>[ _-]?\d+)?$", re.IGNORECASE)
_MASK_BEGINNING = re.compile(rf"{_MASK_WORD}[ _.-]", re.IGNORECASE)
_PHOTO_WORD = re.compile(r"^(image|img)[ _.-]|[ _.-](image|img|sat)$", re.IGNORECASE)
_LOSSY_SUFFIXES = (".jpg", ".jpeg")
_VIEWED_IMAGES, _VIEWED_SIDE = 8, 512
_FLAT_LEVELS, _FLAT_SHARE = 12, 0.85


@dataclass(frozen=True, slots=True)
class _Picture:
    """`mask_glob` is a pattern for whatever in its path calls it a mask, or "" if nothing does."""

    item: Item
    suffix: str
    mask_glob: str


@dataclass(frozen=True)
class Suspects:
    """The ids of one pair of twins, and the globs that leave out the likelier mask of every pair."""

    photo: str
    mask: str
    patterns: Sequence[str]

    @property
    def option(self) -> str:
        quoted = ", ".join(f'"{pattern}"' for pattern in self.patterns)
        setting = self.patterns[0] if len(self.patterns) == 1 else f"[{quoted}]"
        return f"--set 'input.exclude={setting}'"


def refuse_masks(items: Sequence[Item], selection: Selection, where: Location) -> list[Twins]:
    """Stop if most images have a twin: one of the same name, but for a word such as `mask` or a constant ending.

    Under `selection.group_twins`, those that show no sign of being masks are returned instead.
    """
    # Ids such as `part-0.parquet:7` are no names of files, and say nothing of twins.
    images = [item for item in items if item.expected and named_as_image(item.id)]
    _refuse_named_masks(images, where)
    passed = []
    for twins in iter_twins(images, selection):
        if not selection.group_twins or _may_be_masks(twins):
            raise _twins_error(suspects_among([twins]), where)
        passed.append(twins)
    return passed


def suspects_among(found: Sequence[Twins]) -> Suspects:
    photo, mask = (found[0].by_ending[ending][0].id for ending in _photo_and_mask(found[0]))
    endings = {_photo_and_mask(twins)[1] for twins in found}
    # `_b.png` and `b.png` name the same images.
    longest = [one for one in endings if not any(other.endswith(one) for other in endings - {one})]
    return Suspects(photo, mask, [f"*{ending}" for ending in sorted(longest)])


def _may_be_masks(twins: Twins) -> bool:
    """Whether one ending says so, the two differ in format, or one's images are mostly flat."""
    if any(re.search(_MASK_WORD, ending, re.IGNORECASE) for ending in twins.by_ending):
        return True
    if len({ending.rpartition(".")[2].lower() for ending in twins.by_ending}) > 1:
        return True
    samples = (images[:: ceil_div(len(images), _VIEWED_IMAGES)] for images in twins.by_ending.values())
    return any(2 * sum(map(_is_flat, sample)) > len(sample) for sample in samples)


def _is_flat(item: Item) -> bool:
    """Whether a few grey levels fill nearly all of an image, as they do in a mask, even one saved as JPEG."""
    content = read_item(item)
    if isinstance(content, UnreadableImageError):
        return False
    try:
        grey = decode(content, _VIEWED_SIDE).grey
    except UnreadableImageError:
        return False
    return bool(np.sort(np.bincount(grey.ravel()))[-_FLAT_LEVELS:].sum() > _FLAT_SHARE * grey.size)


def _photo_and_mask(twins: Twins) -> list[str]:
    """The two endings, the likelier photo's first. A glob for the second must not match the first too."""

    def mask_signs(ending: str) -> tuple[bool, bool, tuple[bool, bool, int], int]:
        named = re.search(_MASK_WORD, ending, re.IGNORECASE) is not None
        extends_other = all(map(ending.endswith, twins.by_ending))
        picture = _Picture(twins.by_ending[ending][0], "." + ending.rpartition(".")[2], "")
        return extends_other, named, _photo_first(picture), len(ending)

    return sorted(twins.by_ending, key=mask_signs)


def _refuse_named_masks(images: Sequence[Item], where: Location) -> None:
    families = [sorted(family, key=_photo_first) for family in _families(images)]
    twins = [family for family in families if not family[0].mask_glob and _masks_in(family)]
    if 2 * sum(map(len, twins)) <= len(images):
        return
    globs = Counter(mask.mask_glob or f"*{mask.suffix}" for family in twins for mask in _masks_in(family))
    patterns = [pattern for pattern, _ in globs.most_common()]
    raise _twins_error(Suspects(twins[0][0].item.id, _masks_in(twins[0])[0].item.id, patterns), where)


def _twins_error(suspects: Suspects, where: Location) -> InputError:
    return InputError(
        f"Most images in {where} have a twin, such as {suspects.photo} and {suspects.mask}. "
        f"Masks or copies would be learned and scored as photos. Leave them out with {suspects.option}, "
        "or list the images in a manifest if all of them are meant."
    )


def _families(images: Sequence[Item]) -> list[list[_Picture]]:
    """The sets of two or more images whose paths are the same without suffixes and the words for photo and mask."""
    bare_folder_of = cache(_bare_folder)

    def family_and_picture(item: Item) -> tuple[tuple[str, str], tuple[str, str]]:
        folder, _, name = item.id.rpartition("/")
        stem, dot, ending = name.rpartition(".")
        (bare_folder, folder_glob), (bare_stem, stem_glob) = bare_folder_of(folder), _bare_stem(stem if dot else name)
        return (bare_folder, bare_stem), (dot + ending if dot else "", folder_glob or stem_glob)

    # Most images have no family, and their hashes show that in far less memory than their names.
    hashes = np.fromiter((hash(family_and_picture(item)[0]) for item in images), np.int64, len(images))
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    families: dict[tuple[str, str], list[_Picture]] = defaultdict(list)
    for index in map(int, np.flatnonzero(counts[kinds] > 1)):
        family, (suffix, mask_glob) = family_and_picture(images[index])
        families[family].append(_Picture(images[index], suffix, mask_glob))
    return [family for family in families.values() if len(family) > 1]


def _bare_folder(folder: str) -> tuple[str, str]:
    """A folder's path without the words for photos and masks, and a glob for the latter."""
    bare, mask_glob = [], ""
    for name in folder.split("/"):
        ending = _FOLDER_ENDING.search(name)
        if _MASK_FOLDER.fullmatch(name):
            mask_glob = f"{name}/"
        elif ending:
            bare.append(name[: ending.start()])
            mask_glob = f"*{ending[0]}/" if ending["masks"] else mask_glob
        elif name and not _PHOTO_FOLDER.fullmatch(name):
            bare.append(name)
    return "/".join(bare), mask_glob


def _bare_stem(stem: str) -> tuple[str, str]:
    """As `_bare_folder`, for a file's name without its suffix."""
    mask_glob = ""
    if ending := _MASK_ENDING.search(stem):
        stem, mask_glob = stem[: ending.start()], f"*{ending['word']}{'*' if ending['number'] else ''}.*"
    elif beginning := _MASK_BEGINNING.match(stem):
        stem, mask_glob = stem[beginning.end() :], f"{beginning[0]}*.*"
    return _PHOTO_WORD.sub("", stem), mask_glob


def _photo_first(picture: _Picture) -> tuple[bool, bool, int]:
    """A photo is not called a mask, is more often a JPEG, and makes the larger file."""
    size = picture.item.reader.size if picture.item.reader else None
    return bool(picture.mask_glob), picture.suffix.lower() not in _LOSSY_SUFFIXES, -(size or 0)


def _masks_in(family: Sequence[_Picture]) -> list[_Picture]:
    photo, *others = family
    stem = photo.item.id.removesuffix(photo.suffix)
    others = [other for other in others if other.item.id != photo.item.id]  # namesakes in packs are other photos
    return [other for other in others if other.mask_glob or other.item.id == stem + other.suffix]
