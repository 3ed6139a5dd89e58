"""Everything that the page shows, as plain data. Every distance is computed here."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hyperadapt.collection import Collection
from hyperadapt.errors import InvalidInputError, NotFoundError
from hyperadapt.formats import Embeddings
from hyperadapt.spec.agreement import TIE, recall_per_query
from hyperadapt.spec.hits import Id
from hyperadapt.spec.oracle import exact
from hyperadapt.spec.points import Floats, from_polar
from hyperadapt.spec.spaces import Poincare, Polar
from hyperadapt.viewer.catalog import Catalog, as_text, color_by_number, shortened
from hyperadapt.viewer.flat import FlatEmbedding, Metric
from hyperadapt.viewer.projection import lay_out
from hyperadapt.viewer.trees import ROOT, Forest

Json = dict[str, Any]

_MOST_NEIGHBORS = 100
_SUGGESTIONS = 12
_SURELY_LESS = 1 - 1e-6  # points at a trainer's clamp differ in radius only by rounding
_WALK_STEPS = 48
_WALK_WIDTH = 1.0  # how much further than the origin an item may be from a step, at curvature −1


class Scene:
    """A collection's rows as they are now. Neighbours are asked of the database each time."""

    def __init__(
        self,
        items: Collection,
        *,
        label: str | None = None,
        parent: str | None = None,
        color: str | None = None,
        separator: str = " > ",
        compare: Embeddings | None = None,
    ) -> None:
        batches = [batch for batch in items.scan() if len(batch)]
        if not batches:
            raise InvalidInputError(f"{items.name!r} is empty, so there is nothing to show")
        self._items, self._space = items, items.space
        self._vectors: Floats = np.concatenate([batch.vectors for batch in batches])
        ids = [id_ for batch in batches for id_ in batch.ids]
        metadata = [row for batch in batches for row in batch.metadata]
        self._catalog = catalog = Catalog(ids, metadata, label, parent, separator)
        self._color = catalog.field(color) or catalog.telling_field()
        points = self._space.points(self._vectors)
        self._compared = compare is not None
        if compare is not None:
            self._flat = FlatEmbedding.matching(compare, catalog)
        else:
            # Nobody would take the Euclidean distance between a radius and an angle.
            polar = isinstance(self._space, Polar)
            flat = Poincare(self._space.curvature).coordinates(points) if polar else self._vectors
            self._flat = FlatEmbedding(flat, np.arange(len(ids)))
        self._radii = points.radius / self._space.scale
        self._layout = lay_out(points)
        self._tree = catalog.tree or self._layout.tree

    def __len__(self) -> int:
        return len(self._radii)

    def summary(self) -> Json:
        colorings = [{"by": "branch", "field": ""}] if self._tree else []
        colorings += [{"by": "radius", "field": ""}]
        colorings += [{"by": "field", "field": field} for field in self._catalog.fields]
        chosen = {"by": "field", "field": self._color or ""}
        return {
            "name": self._items.name,
            "space": type(self._space).__name__,
            "curvature": self._space.curvature,
            "dimension": self._space.dimension(self._vectors.shape[1]),
            "strategy": self._items.plan.strategy.name,
            "projected": self._layout.tree is not None,
            "compared": self._compared,
            "colorings": colorings,
            "coloring": 0 if self._color is None else colorings.index(chosen),
            "labels": self._catalog.labels,
        }

    def positions(self) -> bytes:
        """Four columns of float64: radius and angle as drawn, the row joined to, and weight."""
        layout = self._layout
        lines = layout.tree or self._tree or Forest.of(np.full(len(self), ROOT))
        weights = (self._tree or lines).sizes
        return np.array([layout.radii, layout.angles, lines.parents, weights], "<f8").tobytes()

    def coloring(self, by: str, field: str = "") -> Json:
        if by == "radius":
            return asdict(color_by_number(self._radii))
        if by == "branch" and self._tree:
            return asdict(self._catalog.color_by_branch(self._tree))
        if by == "field" and field in self._catalog.fields:
            return asdict(self._catalog.color_by_field(field))
        raise InvalidInputError(f"cannot colour by {by!r} {field!r}")

    def find(self, text: str) -> list[Json]:
        return [self._entry(row) for row in self._catalog.find(text, _SUGGESTIONS)]

    def item(self, row: int, k: int) -> Json:
        if not 0 <= row < len(self):
            raise NotFoundError(f"there is no row {row}")
        if not 1 <= k <= _MOST_NEIGHBORS:
            raise InvalidInputError(f"k must be from 1 to {_MOST_NEIGHBORS}, not {k}")
        query, catalog = self._vectors[row], self._catalog
        hits = self._items.neighbors(catalog.ids[row], k)
        true = exact(query, self._vectors, space=self._space, k=k + 1)
        true = true.take(np.flatnonzero(true.positions != row)[:k])
        slack = float(self._space.tolerance(query, self._vectors[true.positions]).max(initial=0))
        reach = true.distances.max(initial=0) * (1 + TIE) + slack

        def panel(entries: list[Json], geodesics: Floats) -> Json:
            for entry, geodesic in zip(entries, geodesics.tolist(), strict=True):
                entry["exact"] = bool(geodesic <= reach)
            share = recall_per_query(geodesics[None], true.distances[None], slack)[0]
            return {"hits": entries, "agreed": round(share * len(true)), "of": len(true)}

        def flat_panel(metric: Metric) -> Json:
            rows, distances = self._flat.neighbors(row, k, metric)
            geodesics = self._space.distance(query, self._vectors[rows])
            return panel(self._entries(rows, distances), geodesics)

        found = zip(hits.ids, hits.distances.tolist(), strict=True)
        hyperbolic = panel([self._hit(i) | {"distance": d} for i, d in found], hits.distances)
        missed = true.take([r for r, at in enumerate(true.ids) if catalog.ids[at] not in hits.ids])
        short = hyperbolic["agreed"] < len(true)
        return self._entry(row) | {
            "specificity": float((self._radii < self._radii[row] * _SURELY_LESS).mean()),
            "metadata": [[key, as_text(value)] for key, value in catalog.metadata[row].items()],
            "parents": self._parents(row),
            "walk": self._walk(row),
            "hyperbolic": hyperbolic,
            "missed": self._entries(missed.positions, missed.distances) if short else [],
            "euclidean": flat_panel("euclidean"),
            "cosine": flat_panel("cosine"),
        }

    def _parents(self, row: int) -> list[Json]:
        """Nearest first. The last may be a name that is not an item."""
        catalog = self._catalog
        rows = catalog.tree.ancestors(row) if catalog.tree else []
        chain = [self._entry(at) for at in rows]
        beyond = catalog.parent_names[rows[-1] if rows else row]
        if beyond not in (None, "") and catalog.row(beyond) is None:
            chain.append(_stranger(as_text(beyond)))
        return chain

    def _walk(self, row: int) -> list[Json]:
        """The item nearest to each step towards the origin, if more general than the last."""
        start = self._space.points(self._vectors[row])
        radii = np.linspace(start.radius, 0, _WALK_STEPS + 1)[1:]
        steps = self._space.coordinates(from_polar(radii, start.direction))
        walk, last = [], self._radii[row]
        # Around an empty centre, the nearest item is the top of some unrelated branch.
        reaches = (radii + _WALK_WIDTH) / self._space.scale
        for hits, reach in zip(self._items.search(steps, 1), reaches, strict=True):
            if len(hits) and hits.distances[0] <= reach and hits.radii[0] < last * _SURELY_LESS:
                last = hits.radii[0]
                walk.append(self._hit(hits.ids[0]) | {"radius": float(last)})
        return walk

    def _entries(self, rows: Any, distances: Floats) -> list[Json]:
        pairs = zip(rows.tolist(), distances.tolist(), strict=True)
        return [self._entry(row) | {"distance": distance} for row, distance in pairs]

    def _hit(self, id_: Id) -> Json:
        row = self._catalog.row(id_)
        if row is None or self._catalog.ids[row] != id_:
            return _stranger(str(id_))
        return self._entry(row)

    def _entry(self, row: int) -> Json:
        # The id is text because JavaScript would round an int64.
        return {
            "row": row,
            "id": str(self._catalog.ids[row]),
            "label": self._catalog.labels[row],
            "radius": float(self._radii[row]),
        }


def _stranger(name: str) -> Json:
    """Something that has no place in the picture, such as a row written since it was drawn."""
    return {"row": None, "id": name, "label": shortened(name), "radius": None}
