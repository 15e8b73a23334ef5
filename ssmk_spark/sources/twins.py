"""Finding two endings that most file names come in, such as `7_rgb.png` beside `7_lesion.png`."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
    """Two endings, and for each the images that have it. Twins stand at the same place in the two lists."""

    by_ending: dict[str, list[Item]]


def iter_twins(images: Sequence[Item], selection: Selection) -> Iterator[Twins]:
    """Each pair of endings by which most images have a twin of the same label."""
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
            yield Twins({ending: [by_id[stem + ending] for stem in paired] for ending in (one, other)})


def with_twins_grouped(items: Sequence[Item], found: Sequence[Twins]) -> list[Item]:
    """The items, of which each set of twins shares a group."""
    groups: dict[str, str] = {}
    for twins in found:
        for one, other in zip(*twins.by_ending.values(), strict=True):
            groups[one.id] = groups[other.id] = groups.get(one.id) or groups.get(other.id) or f"like {other.id}"
    return [replace(item, group=groups[item.id]) if item.id in groups else item for item in items]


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
