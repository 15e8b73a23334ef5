"""The position patterns that decide how well two tails match.

For tails of length L, L - Levenshtein is the best score of any alignment, where the score is
matched symbols minus insertions. So "scores at least k" means "agrees on one of a fixed list of
position patterns". For L = 4 the list has 10, 12, 4 and 1 patterns for k = 1 to 4.
"""

from functools import cache
from itertools import combinations, pairwise
from typing import NamedTuple

Positions = tuple[int, ...]


class Pattern(NamedTuple):
    """The query's symbols at `query` equal the target's at `target`."""

    query: Positions
    target: Positions


@cache
def patterns(length: int) -> list[list[Pattern]]:
    """Entry k - 1 lists the patterns that score k, less those that contain another."""
    scores = {}
    for size in range(1, length + 1):
        for query in combinations(range(length), size):
            for target in combinations(range(length), size):
                shifts = [0, *(t - q for q, t in zip(query, target, strict=True)), 0]
                insertions = sum(max(0, after - before) for before, after in pairwise(shifts))
                scores[frozenset(zip(query, target, strict=True))] = size - insertions
    levels = []
    for level in range(1, length + 1):
        enough = [pairs for pairs, score in scores.items() if score >= level]
        least = [pairs for pairs in enough if not any(other < pairs for other in enough)]
        levels.append([Pattern(*zip(*sorted(pairs), strict=True)) for pairs in least])
    return levels
