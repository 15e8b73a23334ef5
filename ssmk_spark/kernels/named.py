"""Keeping the arrays of several objects in one flat dictionary, under names such as `part0.band1.tails`."""

from collections.abc import Iterable, Mapping
from itertools import count

from ssmk_spark.core.words import Array


def joined(prefix: str, members: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """Every member's arrays, with the prefix and the member's number before their names."""
    return {
        f"{prefix}{number}.{name}": array for number, member in enumerate(members) for name, array in member.items()
    }


def separated(prefix: str, arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
    """The members that `joined` was given."""
    members = []
    for number in count():
        start = f"{prefix}{number}."
        member = {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}
        if not member:
            break
        members.append(member)
    return members
