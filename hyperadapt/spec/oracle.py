"""The exact nearest neighbours, against which everything else is judged.

A fast scan gives lower bounds on every key. Whatever those cannot rule out is computed in full.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hyperadapt.spec import points as formulas
from hyperadapt.spec.arrays import as_rows, blocks
from hyperadapt.spec.hits import Hits, Id, Metadata, Results
from hyperadapt.spec.limits import checked_k
from hyperadapt.spec.points import Floats, Ints, Points
from hyperadapt.spec.products import largest_products
from hyperadapt.spec.reach import groups_in_reach
from hyperadapt.spec.spaces import Space, checked_space
from hyperadapt.spec.tolerances import FLOAT64_UNIT, lift_margin

_DOCUMENT_NUMBERS = 1 << 22
_BOUNDS_IN_CACHE = 1 << 19
_SPARE_CANDIDATES = 6


def exact(queries: Any, vectors: Any, *, space: Space, k: int = 10) -> Any:
    """The true k nearest `vectors` to each query, with row numbers as ids.

    A 2-d array of queries gives `Results`; a single vector gives `Hits`.
    """
    space, k = checked_space(space), checked_k(k)
    documents, _ = as_rows(vectors)
    asked, single = as_rows(queries, documents.shape[1] or None, "queries")
    x = space.points(asked)
    gaps = space.gaps(documents) if len(documents) else np.empty(0)
    parts = blocks(len(documents), documents.shape[1], _DOCUMENT_NUMBERS)
    rows, keys = nearest(x, (space.restore(documents[part], gaps[part]) for part in parts), k)
    distances = formulas.key_to_distance(keys, x.gap[:, None]) / space.scale
    source = _RowNumbers(space, documents, gaps)
    return Hits(source, rows[0], distances[0]) if single else Results(source, rows, distances)


def nearest(x: Points, parts: Iterable[Points], k: int) -> tuple[Ints, Floats]:
    """Row numbers and keys of the k nearest, over documents that arrive in parts."""
    rows: Ints = np.empty((len(x), 0), np.int64)
    keys: Floats = np.empty((len(x), 0))
    offset = 0
    for y in parts:
        if len(y) and len(x):
            found, found_keys = _nearest_in(x, y, min(k, len(y)))
            rows, keys = smallest(
                np.hstack([rows, found + offset]), np.hstack([keys, found_keys]), k
            )
        offset += len(y)
    return rows, keys


def smallest(rows: Ints, keys: Floats, k: int) -> tuple[Ints, Floats]:
    """For each query, the k candidates with the least keys, in order."""
    count, width = keys.shape
    order = keys.argsort(axis=1)[:, :k]
    if count > 1:
        order = order + np.arange(count)[:, None] * width
    return rows.take(order), keys.take(order)


def _nearest_in(x: Points, y: Points, k: int) -> tuple[Ints, Floats]:
    rows, keys = np.empty((len(x), k), np.int64), np.empty((len(x), k))
    stored = formulas.lift(y).astype(np.float32)
    for queries, kept in groups_in_reach(x, y, k):
        if kept is None:
            rows[queries], keys[queries] = _scan(x[queries], y, stored, k)
        else:
            found, keys[queries] = _scan(x[queries], y.take(kept), stored.take(kept, axis=0), k)
            rows[queries] = kept[found]
    return rows, keys


def _scan(x: Points, y: Points, stored: Floats, k: int) -> tuple[Ints, Floats]:
    width = min(len(y), k + _SPARE_CANDIDATES + k // 8)
    probes = formulas.lift_probe(x, lift_margin(x.dim)).astype(np.float32)
    scores, found = largest_products(probes, stored, width)
    rows, keys = np.empty((len(x), k), np.int64), np.empty((len(x), k))
    for part in blocks(len(x), width * x.dim):
        found_keys = formulas.key(x[part, None], y.take(found[part]))
        rows[part], keys[part] = smallest(found[part], found_keys, k)
    if width < len(y):
        unsure = np.flatnonzero(~(-scores[:, -1] >= keys[:, -1]) & (keys[:, -1] > 0))
        if len(unsure):
            lifted = formulas.lift(y)
            for part in blocks(len(unsure), len(y), _BOUNDS_IN_CACHE):
                _settle(x, y, lifted, unsure[part], rows, keys)
    return rows, keys


def _settle(x: Points, y: Points, lifted: Floats, unsure: Ints, rows: Ints, keys: Floats) -> None:
    """Where float32 could not decide, take every row that float64 does not rule out."""
    k = rows.shape[1]
    bounds = -formulas.lift_probe(x[unsure], lift_margin(x.dim, 2 * FLOAT64_UNIT)) @ lifted.T
    for query, lower in zip(unsure, bounds, strict=True):
        candidates = np.flatnonzero(lower <= keys[query, -1] * (1 + 1e-12))
        found_keys = formulas.key(x[query], y.take(candidates))
        best = np.argpartition(found_keys, k - 1)[:k]
        best = best[np.argsort(found_keys[best])]
        rows[query], keys[query] = candidates[best], found_keys[best]


@dataclass
class _RowNumbers:
    space: Space
    vectors: Floats
    gaps: Floats

    def ids(self, positions: Ints) -> list[Id]:
        return list(positions.tolist())

    def metadata(self, positions: Ints) -> list[Metadata]:
        return [{} for _ in positions]

    def radii(self, positions: Ints) -> Floats:
        points = self.space.restore(self.vectors[positions], self.gaps[positions])
        return points.radius / self.space.scale
