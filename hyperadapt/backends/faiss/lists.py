"""An IVF search by L2 that suits rows on a hollow sphere, and probes inside it."""

from typing import Any

import faiss
import numpy as np

from hyperadapt.spec.points import Floats, Ints, Mask, squared_norm


class Lists:
    """A loose cluster has its centre far inside the sphere, so a probe there would open only the
    loosest. Its lists are chosen from where its ray meets the rows."""

    def __init__(self, index: Any, vectors: Floats) -> None:
        self._index, self._centres, self._count = index, index.quantizer, index.nlist
        self._least_square = squared_norm(vectors).min()

    def would_hide(self, vectors: Floats) -> Mask:
        """Rows inside the sphere, where no probe looks for lists."""
        inside: Mask = squared_norm(vectors) < self._least_square
        return inside

    def search(self, probes: Floats, nprobe: int, scores: Floats, labels: Ints) -> None:
        """Fill `scores` and `labels`. `nprobe` is the index's own."""
        index, count, at = self._index, len(probes), faiss.swig_ptr
        stretch = self._least_square / (squared_norm(probes) + 1e-30)
        outwards = probes * np.sqrt(np.maximum(stretch, 1))[:, None]
        opened = min(nprobe, self._count)
        apart, lists = np.empty((count, opened), np.float32), np.empty((count, opened), np.int64)
        self._centres.search_c(count, at(outwards), opened, at(apart), at(lists))
        index.search_preassigned_c(
            count, at(probes), scores.shape[1], at(lists), at(apart), at(scores), at(labels), False
        )
