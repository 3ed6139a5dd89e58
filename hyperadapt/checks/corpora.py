"""Vectors with held-out queries: generated from a seed, or taken from a user's file."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hyperadapt.errors import InvalidInputError
from hyperadapt.spec.arrays import as_rows, blocks
from hyperadapt.spec.points import Floats, Points, concatenate, from_polar
from hyperadapt.spec.spaces import AnySpace, Lorentz, Poincare, Polar, Space, Tangent, checked_space

type Random = np.random.Generator
_LEAF_RADIUS = 12.2  # norm 1 − 1e-5, where trained leaves pile up


@dataclass(frozen=True, eq=False)
class Corpus:
    """Documents and queries, both in the coordinates of `space`."""

    name: str
    space: AnySpace
    vectors: Floats
    queries: Floats
    generated: bool = False

    @cached_property
    def digest(self) -> str:
        """Generated numbers count to float32 only: their last bits differ between processors."""
        digest = hashlib.sha256(repr((self.space, self.vectors.shape)).encode())
        for array in (self.vectors, self.queries):
            for block in blocks(*array.shape):
                digest.update(array[block].astype("<f4" if self.generated else "<f8").tobytes())
        return digest.hexdigest()[:16]


def generate(
    name: str, rows: int = 5000, *, queries: int = 300, seed: int = 0, dim: int | None = None
) -> Corpus:
    """The built-in corpus of this name, one of `NAMES`. `dim` is the manifold's dimension."""
    if name not in _RECIPES:
        raise InvalidInputError(f"unknown corpus {name!r}: use {', '.join(NAMES)}")
    if rows < 1 or queries < 1 or seed < 0:
        raise InvalidInputError("a corpus needs rows, queries, and a seed of 0 or more")
    recipe, space, usual_dim, dtype = _RECIPES[name]
    parts = recipe(rows, queries, dim or usual_dim, np.random.default_rng(seed))
    vectors, asked = (space.coordinates(part).astype(dtype, copy=False) for part in parts)
    return Corpus(name, space, vectors, asked, generated=True)


def from_vectors(
    name: str, vectors: Any, space: Space, asked: Any = None, *, queries: int = 300, seed: int = 0
) -> Corpus:
    """A user's vectors, with at most `queries` of those `asked`, or else of rows held out."""
    space, (rows, _) = checked_space(space), as_rows(vectors)
    space.gaps(rows)
    random = np.random.default_rng(seed)
    if asked is not None:
        given, _ = as_rows(asked, rows.shape[1], "queries")
        space.gaps(given)
        return Corpus(name, space, rows, given[np.sort(random.permutation(len(given))[:queries])])
    held_out = np.zeros(len(rows), bool)
    held_out[random.permutation(len(rows))[: min(queries, len(rows) // 2)]] = True
    if not held_out.any():
        raise InvalidInputError("one vector leaves none to hold out as a query")
    return Corpus(name, space, rows[~held_out], rows[held_out])


def _tree(rows: int, queries: int, dim: int, random: Random, decay: float) -> tuple[Points, Points]:
    """A hierarchy. With a slow `decay` neighbours are inner hubs; with a fast one, siblings."""
    count = rows + queries
    parents = (np.minimum(np.arange(count), count / 4) * random.random(count) ** 1.3).astype(int)
    depths = np.minimum(np.arange(count), 1)
    ancestors = parents
    while ancestors.any():
        depths += ancestors > 0
        ancestors = parents[ancestors]
    levels = [np.flatnonzero(depths == depth) for depth in range(1, depths.max() + 1)]
    sizes = np.ones(count)
    for level in reversed(levels):
        np.add.at(sizes, parents[level], sizes[level])
    inner = np.abs(11.3 - 0.9 * np.log(sizes) + 0.5 * random.standard_normal(count))
    radii = np.where(sizes > 1, np.minimum(inner, _LEAF_RADIUS), _LEAF_RADIUS)
    directions = _directions(count, dim, random)
    for level in levels[1:]:
        above = parents[level]
        spread = 0.7 * np.exp(-decay * radii[above])[:, None]
        directions[level] = _unit(directions[above] + spread * directions[level])
    return _split(from_polar(radii, directions), queries, random)


def _band(rows: int, queries: int, dim: int, random: Random) -> tuple[Points, Points]:
    """Like an image and text model: a thin band of documents, and queries nearer the centre."""
    latent = min(dim, 12)
    basis = random.standard_normal((latent, dim)) / np.sqrt(dim)
    topics = random.standard_normal((100, latent))

    def modality(count: int, radius: float, spread: float) -> Points:
        topic = topics[random.integers(len(topics), size=count)]
        meaning = _unit((topic + 0.6 * random.standard_normal((count, latent))) @ basis)
        own = 0.7 * _directions(1, dim, random) + 0.15 * _directions(count, dim, random)
        return from_polar(random.normal(radius, spread, count), _unit(meaning + own))

    return modality(rows, 0.2, 0.006), modality(queries, 0.12, 0.015)


def _dense(rows: int, queries: int, dim: int, random: Random) -> tuple[Points, Points]:
    """A disc of radius 6, filled evenly by hyperbolic area."""
    count = rows + queries
    radii = np.arccosh(1 + (np.cosh(6.0) - 1) * random.random(count))
    return _split(from_polar(radii, _directions(count, dim, random)), queries, random)


def _clusters(
    rows: int, queries: int, dim: int, random: Random, radius: float
) -> tuple[Points, Points]:
    """Clusters of a hundred at one radius, whose neighbours are about 1 apart."""
    count, spread = rows + queries, 1.05 / np.sqrt(dim)
    centres = _directions(max(1, rows // 100), dim, random)
    sideways = random.normal(0, spread / np.sinh(radius), (count, dim))
    directions = _unit(centres[random.integers(len(centres), size=count)] + sideways)
    return _split(from_polar(random.normal(radius, spread, count), directions), queries, random)


def _edge_cases(rows: int, queries: int, dim: int, random: Random) -> tuple[Points, Points]:
    """The origin, the rim out to norm 1 − 1e-8, and duplicates: in pairs, and by the hundred."""

    def scattered(count: int) -> Points:
        radii = random.uniform(0, 8, count)
        radii[1::5] = random.choice([_LEAF_RADIUS, 14.5087, 19.1138], len(radii[1::5]))
        radii[2::50] = 1e-9
        radii[:: max(count // 3, 1)] = 0
        return from_polar(radii, _directions(count, dim, random))

    copied = np.arange(rows)
    copied[4::10] = copied[4::10] - 1
    copied[7::10] = min(3, rows - 1)
    documents = scattered(rows)[copied]
    stored = documents[random.integers(rows, size=queries // 5)]
    return documents, concatenate([scattered(queries - len(stored)), stored])


def _split(points: Points, queries: int, random: Random) -> tuple[Points, Points]:
    order = random.permutation(len(points))
    return points[order[queries:]], points[order[:queries]]


def _directions(count: int, dim: int, random: Random) -> Floats:
    return _unit(random.standard_normal((count, dim)))


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return unit


# Between them they use every space, three curvatures and both precisions.
_RECIPES: dict[
    str, tuple[Callable[..., tuple[Points, Points]], AnySpace, int, type[np.floating[Any]]]
] = {
    "hub-tree": (partial(_tree, decay=0.3), Poincare(), 10, np.float64),
    "local-tree": (partial(_tree, decay=1.0), Poincare(), 10, np.float64),
    "clip-band": (_band, Lorentz(-0.1), 64, np.float32),
    "dense-2d": (_dense, Polar(), 2, np.float64),
    "clusters-10": (partial(_clusters, radius=10), Tangent(), 10, np.float64),
    "clusters-14": (partial(_clusters, radius=14), Lorentz(time="omitted"), 10, np.float64),
    "clusters-20": (partial(_clusters, radius=20), Poincare(), 10, np.float64),
    "edge-cases": (_edge_cases, Poincare(-4.0), 5, np.float64),
}
NAMES = tuple(_RECIPES)
