"""Noticing segmentation masks among photos, where they would be learned and scored as photos."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ssmk_spark.core.errors import InputError
from ssmk_spark.files.location import Location
from ssmk_spark.sources.items import Item
from ssmk_spark.sources.selection import Selection
from ssmk_spark.sources.twins import Twins, twins_by_ending

_MASK_WORD = r"(masks?|seg|segmentations?|gt|ground[ _-]?truths?|labels?|annotations?|trimaps?)"
_MASK_FOLDER = re.compile(rf"{_MASK_WORD}|segmentation(class|object)", re.IGNORECASE)
_PHOTO_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?", re.IGNORECASE)
_FOLDER_ENDING = re.compile(r"[ _-]((?P<masks>masks|gt)|images)$", re.IGNORECASE)
"""`train_masks/` holds masks, but `face_mask/` is a class."""
_MASK_ENDING = re.compile(rf"(?P<word>[ _.-]{_MASK_WORD})(?P<number>[ _-]?\d+)?$", re.IGNORECASE)
_MASK_BEGINNING = re.compile(rf"{_MASK_WORD}[ _.-]", re.IGNORECASE)
_PHOTO_WORD = re.compile(r"^(image|img)[ _.-]|[ _.-](image|img|sat)$", re.IGNORECASE)
_LOSSY_SUFFIXES = (".jpg", ".jpeg")


@dataclass(frozen=True, slots=True)
class _Picture:
    """`mask_glob` is a pattern for whatever in its path calls it a mask, or "" if nothing does."""

    item: Item
    suffix: str
    mask_glob: str


def refuse_masks(items: Sequence[Item], selection: Selection, where: Location) -> None:
    """Stop if most images have a twin: one of the same name, but for a word such as `mask` or a constant ending."""
    images = [item for item in items if item.expected]
    _refuse_named_masks(images, where)
    if twins := twins_by_ending(images, selection):
        photo, mask = _photo_and_mask(twins)
        raise _twins_error(twins.stem + photo, twins.stem + mask, [f"*{mask}"], where)


def _photo_and_mask(twins: Twins) -> list[str]:
    """The two endings, the likelier photo's first. A glob for the second must not match the first too."""

    def mask_signs(ending: str) -> tuple[bool, bool, tuple[bool, bool, int], int]:
        named = re.search(_MASK_WORD, ending, re.IGNORECASE) is not None
        extends_other = all(map(ending.endswith, twins.by_ending))
        picture = _Picture(twins.by_ending[ending], "." + ending.rpartition(".")[2], "")
        return extends_other, named, _photo_first(picture), len(ending)

    return sorted(twins.by_ending, key=mask_signs)


def _refuse_named_masks(images: Sequence[Item], where: Location) -> None:
    families = [sorted(family, key=_photo_first) for family in _families(images)]
    twins = [family for family in families if not family[0].mask_glob and _masks_in(family)]
    if 2 * sum(map(len, twins)) <= len(images):
        return
    globs = Counter(mask.mask_glob or f"*{mask.suffix}" for family in twins for mask in _masks_in(family))
    patterns = [pattern for pattern, _ in globs.most_common()]
    raise _twins_error(twins[0][0].item.id, _masks_in(twins[0])[0].item.id, patterns, where)


def _twins_error(photo: str, mask: str, patterns: Sequence[str], where: Location) -> InputError:
    setting = patterns[0] if len(patterns) == 1 else "[" + ", ".join(f'"{pattern}"' for pattern in patterns) + "]"
    return InputError(
        f"Most images in {where} have a twin, such as {photo} and {mask}. "
        f"Masks or copies would be learned and scored as photos. Leave them out with --set 'input.exclude={setting}', "
        "or list the images in a manifest if all of them are meant."
    )


def _families(images: Sequence[Item]) -> list[list[_Picture]]:
    """The sets of two or more images whose paths are the same without suffixes and the words for photo and mask."""
    folders: dict[str, tuple[str, str]] = {}
    families: dict[tuple[str, str], list[_Picture]] = defaultdict(list)
    for item in images:
        folder, _, name = item.id.rpartition("/")
        stem, dot, ending = name.rpartition(".")
        if folder not in folders:
            folders[folder] = _bare_folder(folder)
        bare_folder, folder_glob = folders[folder]
        bare_stem, stem_glob = _bare_stem(stem)
        families[bare_folder, bare_stem].append(_Picture(item, dot + ending, folder_glob or stem_glob))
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
    return [other for other in others if other.mask_glob or other.item.id == stem + other.suffix]
