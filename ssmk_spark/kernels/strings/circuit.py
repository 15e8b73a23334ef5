"""Levenshtein's table as a Boolean circuit, so that each bit of an array is one pair of tails.

In the edit-distance table a cell exceeds its diagonal predecessor by 0 or 1, and differs from its
other neighbours by -1, 0 or +1. The diagonal step is *free* if the symbols are equal or a
difference of -1 arrives, and the differences that leave are

    across = step - down        down = step - across

L - Levenshtein is the number of free steps on the main diagonal. An alignment that strays L / 2
from that diagonal cannot score, so only the band around it is computed.
"""

from collections.abc import Callable

from ssmk_spark.core.words import Array

Equal = Callable[[int, int], Array]
"""Gives a new array with the bits of the pairs in which symbol i of one tail is symbol j of the other."""

# A difference is (is -1, parity, whether parity is set for zero); None is +1 everywhere.
# Letting the parity's sense alternate saves a NOT in every cell.
_Difference = tuple[Array, Array, bool] | None

_SORTING_NETWORKS = {4: "01 23 02 13 12", 8: "01 23 45 67 02 13 46 57 12 56 04 15 26 37 24 35 12 34 56"}
_COMPARATORS = {
    length: [(int(pair[0]), int(pair[1])) for pair in network.split()] for length, network in _SORTING_NETWORKS.items()
}


def looked_up(has: list[Array], symbols: list[Array]) -> Equal:
    """For first tails given as symbols, and second tails as the bits of a row.

    symbols[i] holds the first tails' symbols at position i, and has[j][s] the bits of the second
    tails that have symbol s at position j.
    """
    return lambda i, j: has[j].take(symbols[i], axis=0, mode="clip")


def score_levels(equal: Equal, length: int) -> list[Array]:
    """Entry k - 1 has the bits of the pairs whose tails score at least k."""
    band = length // 2 - 1
    across: list[_Difference] = [None] * length
    levels = []
    for i in range(length):
        down: _Difference = None
        last = min(length - 1, i + band)
        for j in range(max(0, i - band), last + 1):
            free, above = equal(i, j), across[j]
            for arriving in (above, down):
                if arriving is not None:
                    free |= arriving[0]
            across[j] = _leaving(free, down) if i < min(length - 1, j + band) else None
            down = _leaving(free, above) if j < last else None
            if i == j:
                levels.append(free)
    for high, low in _COMPARATORS[length]:
        levels[high], levels[low] = levels[high] | levels[low], levels[high] & levels[low]
    return levels


def _leaving(free: Array, arriving: _Difference) -> _Difference:
    if arriving is None:
        return free, free, False
    minus, parity, set_for_zero = arriving
    flipped = parity ^ free
    falls = (flipped if set_for_zero else parity) & free
    falls ^= minus
    return falls, flipped, not set_for_zero
