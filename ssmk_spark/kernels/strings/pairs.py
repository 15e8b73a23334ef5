"""8-neighbour matching for small anchors: the pairs of strings of many anchors in one flat list.

A large vocabulary makes thousands of anchors with a few strings each, too few to repay setting up
`lanes` for any one of them.
"""

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.kernels.ragged import ranges
from ssmk_spark.kernels.strings.circuit import score_levels
from ssmk_spark.kernels.strings.table import Strings


def match_sums(rows: Strings, columns: Strings) -> tuple[Array, Array, Array, Array]:
    """For each pair of runs in an anchor: both runs, and the sums of best tail scores there and back.

    Both sides hold the same anchors, numbered from 0.
    """
    bounds = columns.directory[1]
    partners = np.diff(bounds)[rows.anchors]
    own, other = np.repeat(np.arange(len(partners)), partners), ranges(bounds[rows.anchors], partners)
    heights, widths = rows.lengths[own], columns.lengths[other]

    # A pair of runs has a line for each row string, and a line has an entry for each column string.
    line_widths = np.repeat(widths, heights)
    row_string = np.repeat(ranges(rows.starts[own], heights), line_widths)
    column_string = ranges(np.repeat(columns.starts[other], heights), line_widths)
    first, second = (
        [position.take(string) for position in np.ascontiguousarray(side.tails.T)]
        for side, string in ((rows, row_string), (columns, column_string))
    )
    levels = score_levels(lambda i, j: np.packbits(first[i] == second[j]), rows.neighbors)
    scores = np.add.reduce(np.unpackbits(np.stack(levels), axis=1, count=len(row_string)), dtype=np.uint8)

    best_there = np.maximum.reduceat(scores, np.cumsum(line_widths) - line_widths)
    best_back, back_starts = np.zeros(widths.sum(), np.uint8), np.cumsum(widths) - widths
    np.maximum.at(best_back, ranges(np.repeat(back_starts, heights), line_widths), scores)
    there = np.add.reduceat(best_there, np.cumsum(heights) - heights, dtype=np.int64)
    return own, other, there, np.add.reduceat(best_back, back_starts, dtype=np.int64)
