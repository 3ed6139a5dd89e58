"""One shell of a Faiss collection: its vectors, and perhaps an index over them."""

import math
from typing import Any

import faiss
import numpy as np

from hyperadapt.backends.faiss.columns import Column, SpillingColumn
from hyperadapt.backends.faiss.factory import searching_part, trained_index
from hyperadapt.backends.faiss.kernels import scan
from hyperadapt.backends.faiss.lists import Lists
from hyperadapt.indexes import AnyIndex
from hyperadapt.probes import Metric, Probe
from hyperadapt.spec.oracle import smallest
from hyperadapt.spec.points import Floats, Ints, Mask

_COPIES_THAT_TRAP = 8
_SCANNED_ROWS_A_STEP = 40  # an index spends on each unit of effort what a scan does on so many rows


class Block:
    """Vectors to scan, and their positions in the table."""

    def __init__(self, dim: int, seldom_read: bool = False) -> None:
        self.vectors = (SpillingColumn if seldom_read else Column)(np.float32, dim)
        self.positions = Column(np.int64)

    def __len__(self) -> int:
        return len(self.positions.values)

    def extend(self, vectors: Floats, positions: Ints) -> None:
        self.vectors.extend(vectors)
        self.positions.extend(positions)

    def only(self, passing: Mask | None) -> Block:
        """The rows that pass a mask over the table."""
        if passing is None or (kept := passing[self.positions.values]).all():
            return self
        block = Block(self.vectors.values.shape[1])
        block.extend(self.vectors.values[kept], self.positions.values[kept])
        return block

    def search(self, probes: Floats, limit: int, metric: Metric) -> tuple[Ints, Floats]:
        if not len(self):
            return np.empty((len(probes), 0), np.int64), np.empty((len(probes), 0))
        scores, rows = scan(probes, self.vectors.values, min(limit, len(self)), metric)
        return self.positions.values.take(rows), scores


class Shell:
    def __init__(self, dim: int, metric: Metric, indexed: bool) -> None:
        self.metric = metric
        self.all = Block(dim, seldom_read=indexed)  # an index has a copy of its own
        self.drop_index()

    def drop_index(self) -> None:
        self.index: Any = None
        self.labels = Column(np.int64)  # the position of each vector in the index
        self.loose = Block(self.all.vectors.values.shape[1])  # what the index leaves out

    def build(self, index: AnyIndex) -> None:
        self.drop_index()
        self.adopt(trained_index(index, self.metric, self.all.vectors.values), np.empty(0, int), 0)

    def adopt(self, index: Any, labels: Ints, covered: int) -> None:
        """Take an index that was made from the first `covered` rows, and add the others."""
        self.index, self.inner = index, searching_part(index)
        self.graph = getattr(self.inner, "hnsw", None)
        self.clustered, self._effort = hasattr(self.inner, "nprobe"), 0
        self.labels.extend(labels)
        vectors, positions = self.all.vectors.values, self.all.positions.values
        left_out = ~np.isin(positions[:covered], labels)
        self._lists = None
        if isinstance(index, faiss.IndexIVFFlat) and self.metric == "l2":
            self._lists = Lists(index, vectors[:covered][~left_out] if len(labels) else vectors)
        self.loose.extend(vectors[:covered][left_out], positions[:covered][left_out])
        self._add_to_index(vectors[covered:], positions[covered:])

    def extend(self, vectors: Floats, positions: Ints) -> None:
        self.all.extend(vectors, positions)
        if self.index is not None:
            self._add_to_index(vectors, positions)

    def search_index(self, probes: Floats, limit: int, effort: int) -> tuple[Ints, Floats]:
        self._set_effort(max(effort, 1 if self.clustered else limit))
        scores = np.empty((len(probes), limit), np.float32)
        labels, at = np.empty(scores.shape, np.int64), faiss.swig_ptr
        if self._lists:
            self._lists.search(probes, self._effort, scores, labels)
        else:
            self.index.search_c(len(probes), at(probes), limit, at(scores), at(labels))
        positions = self.labels.values.take(labels) if self.index.ntotal else labels
        scores = scores if self.metric == "l2" else -scores
        if np.count_nonzero(labels[:, -1] < 0):
            positions[labels < 0], scores[labels < 0] = -1, np.inf
        if len(self.loose):
            more = self.loose.search(probes, limit, self.metric)
            return smallest(np.hstack([positions, more[0]]), np.hstack([scores, more[1]]), limit)
        return positions, scores

    def _set_effort(self, effort: int) -> None:
        """Only when it changes: Faiss's setters are slow."""
        if effort != self._effort and self.graph is not None:
            self.graph.efSearch = effort
        elif effort != self._effort and self.clustered:
            self.inner.nprobe = effort
        self._effort = effort

    def _add_to_index(self, vectors: Floats, positions: Ints) -> None:
        hidden = self._lists.would_hide(vectors) if self._lists else None
        if self.graph is not None and len(vectors) > _COPIES_THAT_TRAP:
            # Equal vectors link only to each other, and a search that enters them never leaves.
            # A collision of these sums only moves a row to the scan.
            mixer = np.random.default_rng(0).integers(2**63, size=vectors.shape[1], dtype=np.uint64)
            sums = np.einsum("ij,j->i", vectors.view(np.uint32), mixer)
            _, group, copies = np.unique(sums, return_inverse=True, return_counts=True)
            hidden = copies[group] > _COPIES_THAT_TRAP
        if hidden is not None and hidden.any():
            self.loose.extend(vectors[hidden], positions[hidden])
            vectors, positions = vectors[~hidden], positions[~hidden]
        self.labels.extend(positions)
        self.index.add(vectors)


class View:
    """A shell as one filter sees it, until the next write."""

    def __init__(self, shell: Shell, passing: Mask | None) -> None:
        self._shell, self._passing = shell, passing
        self._block: Block | None = None
        positions = shell.all.positions.values
        self._rows = len(positions) if passing is None else int(passing[positions].sum())

    def uses_index(self, probe: Probe) -> bool:
        shell = self._shell
        if shell.index is None or probe.limit >= self._rows:
            return False
        if shell.graph is None and not shell.clustered:
            return True  # a scan of compressed vectors
        if probe.exact:
            return False
        share = self._rows / len(shell.all)
        return share > 0.7 or self._rows > _SCANNED_ROWS_A_STEP * 2 * probe.limit / share

    def search(self, probe: Probe) -> tuple[Ints, Floats]:
        if not self.uses_index(probe):
            return self._scan(probe.vectors, probe.limit)
        if self._passing is None or self._rows == len(self._shell.all):
            positions, scores = self._shell.search_index(probe.vectors, probe.limit, probe.effort)
        else:
            positions, scores = self._search_and_sift(probe, self._passing)
        if np.count_nonzero(short := positions[:, -1] < 0):
            positions[short], scores[short] = self._scan(probe.vectors[short], probe.limit)
        return positions, scores

    def _search_and_sift(self, probe: Probe, passing: Mask) -> tuple[Ints, Floats]:
        """Filtering afterwards keeps the index's recall; Faiss's own selectors do not."""
        growth = len(self._shell.all) / self._rows
        spread = 3 * math.sqrt(probe.limit * growth * (growth - 1)) + 2
        limit = min(math.ceil(probe.limit * growth + spread), len(self._shell.all))
        effort = math.ceil(probe.effort * limit / probe.limit)
        positions, scores = self._shell.search_index(probe.vectors, limit, effort)
        failing = ~passing.take(positions)
        positions[failing], scores[failing] = -1, np.inf
        return smallest(positions, scores, probe.limit)

    def _scan(self, probes: Floats, limit: int) -> tuple[Ints, Floats]:
        if self._block is None:
            self._block = self._shell.all.only(self._passing)
        return self._block.search(probes, limit, self._shell.metric)


def index_work() -> int:
    """A count, kept by Faiss, that rises whenever a graph or a list of clusters is searched."""
    return int(faiss.cvar.hnsw_stats.ndis + faiss.cvar.indexIVF_stats.ndis)
