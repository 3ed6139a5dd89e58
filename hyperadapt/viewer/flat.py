"""What a database that knows nothing of curvature would return."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from hyperadapt.errors import InvalidInputError
from hyperadapt.formats import Embeddings
from hyperadapt.spec.arrays import blocks
from hyperadapt.spec.points import Floats, Ints
from hyperadapt.viewer.catalog import Catalog

Metric = Literal["euclidean", "cosine"]


@dataclass
class FlatEmbedding:
    vectors: Floats
    rows: Ints  # the catalog's row of each vector

    @classmethod
    def matching(cls, other: Embeddings, catalog: Catalog) -> FlatEmbedding:
        """The vectors of another embedding whose ids are in the catalog."""
        if other.ids is None and len(other.vectors) != len(catalog.ids):
            raise InvalidInputError(
                f"the embedding to compare has no ids, and {len(other.vectors):,} rows "
                f"for {len(catalog.ids):,} items"
            )
        ids = other.ids or range(len(other.vectors))
        shared = {row: at for at, id_ in enumerate(ids) if (row := catalog.row(id_)) is not None}
        if not shared:
            raise InvalidInputError(
                "the embedding to compare shares no id with the collection, "
                f"whose ids are like {catalog.ids[0]!r}"
            )
        vectors = other.vectors[list(shared.values())]
        if not np.isfinite(vectors).all():
            raise InvalidInputError("the embedding to compare contains NaN or an infinite value")
        return cls(vectors, np.array(list(shared)))

    def neighbors(self, row: int, k: int, metric: Metric) -> tuple[Ints, Floats]:
        """By a full scan. Nothing for a row that is absent, or has no direction for cosine."""
        query = self.vectors[self.rows == row]
        if not len(query):
            return self.rows[:0], np.empty(0)
        parts = blocks(len(self.vectors), query.size, 1 << 20)
        distances = np.concatenate([cdist(query, self.vectors[part], metric)[0] for part in parts])
        others = np.flatnonzero((self.rows != row) & np.isfinite(distances))
        nearest = others[np.argsort(distances[others], kind="stable")[:k]]
        return self.rows[nearest], distances[nearest]
