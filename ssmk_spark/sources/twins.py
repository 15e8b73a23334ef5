"""Finding two endings that most file names come in, such as `7_rgb.png` beside `7_lesion.png`."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from ssmk_spark.sources.items import Item
from ssmk_spark.sources.selection import Selection

_SAMPLED_NAMES = 256
_COMMON_SHARE = 1 / 8  # each ending of the pair is on over a quarter of all names; half of that allows for chance
_FEWEST_STEMS = 3  # fewer names may end alike by chance
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+|.")
_NO_LETTERS = re.compile(r"[\W\d_]+")
_VIEW = re.compile("left|right|l|r|front|back|rear|side|top|bottom")


@dataclass(frozen=True)
class Twins:
    """One example: the ids of these two images are the stem and their ending."""

    stem: str
    by_ending: dict[str, Item]


def twins_by_ending(images: Sequence[Item], selection: Selection) -> Twins | None:
    """An example, if most images have a twin of the same label whose name differs by one constant pair of endings."""
    sample = [item.id for item in random.Random(0).sample(images, min(len(images), _SAMPLED_NAMES))]
    pairs = [pair for pair in combinations(_common_endings(sample), 2) if not _are_both_photos(*pair)]
    by_id = {item.id: item for item in images} if pairs else {}

    def stems(ids: Sequence[str], one: str, other: str) -> list[str]:
        found = (identifier.removesuffix(one) for identifier in ids if identifier.endswith(one))
        return [stem for stem in found if stem + other in by_id]

    def label(identifier: str) -> str | None:
        return selection.relabel(by_id[identifier]).label

    for one, other in pairs:
        if len(stems(sample, one, other)) < _COMMON_SHARE * len(sample):
            continue
        paired = [stem for stem in stems(list(by_id), one, other) if label(stem + one) == label(stem + other)]
        covered = {stem + ending for stem in paired for ending in (one, other)}
        if 2 * len(covered) > len(images) and len({stem.rpartition("/")[2] for stem in paired}) >= _FEWEST_STEMS:
            return Twins(paired[0], {ending: by_id[paired[0] + ending] for ending in (one, other)})
    return None


def _common_endings(ids: Sequence[str]) -> list[str]:
    """The endings of many of these names, longest first. Each starts at a word, a number or a sign."""
    names = [identifier.rpartition("/")[2] for identifier in ids]
    counts = Counter(name[token.start() :] for name in names for token in _TOKEN.finditer(name, 0, name.rfind(".") + 1))
    common = [ending for ending, count in counts.items() if count >= max(_COMMON_SHARE * len(ids), _FEWEST_STEMS)]
    return sorted(common, key=lambda ending: (-len(ending), ending))


def _are_both_photos(one: str, other: str) -> bool:
    """Whether two endings of one format only number the shots, or name two views such as a stereo pair's."""
    if one.rpartition(".")[2] != other.rpartition(".")[2]:
        return False
    first, second = (set(_NO_LETTERS.split(ending.casefold())) - {""} for ending in (one, other))
    return all(_VIEW.fullmatch(word) for word in first ^ second)
