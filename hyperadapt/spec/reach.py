"""Rules out documents for a whole group of queries, by one coordinate and the gap.

A key is at least (xᵢ−yᵢ)²/gap on any axis i. The innermost documents are near everything, so they
bound each query's k-th key, and a document near the rim counts only within a thin slab.
"""

from collections.abc import Iterator

import numpy as np

from hyperadapt.spec.points import Ints, Points, key

_GROUP = 48  # queries
_SPARE_ROWS = 6
_LEAST_ROWS = 4096
_MOST_DIMENSIONS = 64  # with more, one axis says too little
_MOST_KEPT = 0.4  # of the documents; beyond it, one scan for all such groups is quicker


def groups_in_reach(x: Points, y: Points, k: int) -> Iterator[tuple[Ints, Ints | None]]:
    """Every query once, with rows that hold its k nearest. None stands for all rows."""
    pooled = np.ones(len(x), bool)
    if len(y) >= max(_LEAST_ROWS, 16 * k) and y.dim <= _MOST_DIMENSIONS:
        inner = y[np.argpartition(-y.gap, k + _SPARE_ROWS)[: k + _SPARE_ROWS]]
        axis = y.ball[:: len(y) // 256].var(axis=0).argmax()
        along, spread = y.ball[:, axis].copy(), np.sqrt(y.gap)
        for queries in np.array_split(x.ball[:, axis].argsort(), -(-len(x) // _GROUP)):
            group = x[queries]
            bound = np.partition(key(group[:, None], inner), k - 1)[:, k - 1].max()
            low, high = group.ball[[0, -1], axis]
            outside = np.abs(along - (low + high) / 2) - (np.sqrt(bound) * (1 + 1e-9)) * spread
            rows = np.flatnonzero(outside <= (high - low) / 2 + 1e-15)
            if len(rows) <= _MOST_KEPT * len(y):
                pooled[queries] = False
                yield queries, rows
    if pooled.any():
        yield np.flatnonzero(pooled), None
