"""A Faiss collection in memory."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import faiss
import numpy as np

from hyperadapt.backends.base import Backend, Capabilities, Costs, Geodesic, Layout, Request, Store
from hyperadapt.backends.faiss.factory import LEAST_TO_TRAIN
from hyperadapt.backends.faiss.shell import Shell, View, index_work
from hyperadapt.backends.faiss.table import Table
from hyperadapt.backends.records import Records, Rows
from hyperadapt.backends.support import refuse_unknown
from hyperadapt.errors import AlreadyExistsError, NotFoundError
from hyperadapt.filters import Filter
from hyperadapt.indexes import AnyIndex, Flat
from hyperadapt.probes import Answer, Found
from hyperadapt.spec.arrays import blocks
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints

_LEAST_TO_INDEX = 500
_FILTERS_REMEMBERED = 4
_MOST_DEAD = 0.25


class MemoryStore(Store):
    """Callers hold `lock` over anything that must see one state; Faiss cannot add and search."""

    _table: Table
    _shells: list[Shell]
    _index: AnyIndex

    def __init__(self, shelf: dict[str, MemoryStore], name: str, layout: Layout, manifest: str):
        self.lock: AbstractContextManager[Any] = threading.RLock()
        self.name, self.dropped = name, False
        self._shelf = shelf
        self._reset(layout, manifest)

    def manifest(self) -> str:
        if self.dropped:
            raise NotFoundError(f"the collection {self.name!r} was dropped")
        return self._manifest

    def save_manifest(self, manifest: str) -> None:
        self._manifest = manifest

    def publish(self) -> None:
        if self._shelf.setdefault(self.name, self) is not self:
            raise AlreadyExistsError(f"a collection named {self.name!r} exists already")

    def discard(self) -> None:
        with self.lock:
            self.dropped = True
            self._reset(self.layout, self._manifest)

    def reserve(self, rows: int) -> None:
        if self.layout.index.label == "flat" and self.layout.shells == 1:
            self._shells[0].all.vectors.reserve(rows)

    def upsert(self, records: Records) -> None:
        self._append(records)
        self._compact_if_due()

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        self._remove(self._chosen(ids, where))
        self._compact_if_due()

    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        return self._table, self._table.find(ids)

    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        with self.lock:
            table, positions = self._table, np.flatnonzero(self._table.matching(where))
        for part in blocks(len(positions), self.layout.width):
            yield table, positions[part]

    def count(self) -> int:
        return self._table.living

    def build(self, index: AnyIndex) -> None:
        # A float32 graph has taken in every write; the others are trained again.
        current = index == self._index and index.label == "hnsw"
        self._index = index
        self._views.clear()
        indexable = self._indexable()
        for shell in self._shells:
            if shell not in indexable:
                shell.drop_index()
            elif shell.index is None or not current:
                shell.build(index)

    def index_shells(self, index: AnyIndex, numbers: list[int]) -> None:
        """Index just these shells, for the planner's trials."""
        for number in numbers:
            self._shells[number].build(index)

    def rows(self) -> Rows:
        return self._table

    def search(self, request: Request, rows: Rows) -> Answer:
        views = self._views.get(request.where) or self._view(request.where)
        return Answer([Found(p.queries, *views[p.shell].search(p)) for p in request.probes])

    def index_proof(self, request: Request) -> str | None:
        with self.lock:
            before = index_work()
            self.search(request, self._table)
            work = index_work() - before
        return f"Faiss's own index counters rose by {work:,}" if work else None

    def explain(self, request: Request, geodesic: Geodesic | None) -> Any:
        views = self._view(request.where)
        return [
            {
                "shell": probe.shell,
                "metric": self.layout.metrics[probe.shell],
                "index": self._index.label if views[probe.shell].uses_index(probe) else "flat",
                "x": probe.vectors[0].tolist(),
                "k": probe.limit,
                "effort": probe.effort,
            }
            for probe in request.probes
        ]

    def stored_vectors(self, ids: Sequence[Id]) -> Floats | None:
        positions = self._table.find(ids)
        vectors = np.empty((len(positions), self.layout.dim), np.float32)
        for shell in self._shells:
            for row in np.flatnonzero(np.isin(positions, shell.all.positions.values)):
                (label,) = np.nonzero(shell.labels.values == positions[row])
                if len(label):
                    if shell.clustered:
                        shell.inner.make_direct_map()
                    vectors[row] = shell.index.reconstruct(int(label[0]))
                else:
                    at = np.searchsorted(shell.all.positions.values, positions[row])
                    vectors[row] = shell.all.vectors.values[at]
        return vectors

    def size(self) -> int | None:
        size = self._table.originals(np.arange(min(1, len(self._table)))).nbytes * len(self._table)
        for shell in self._shells:
            size += shell.all.vectors.values.nbytes
            size += 0 if shell.index is None else faiss.serialize_index(shell.index).nbytes
        return size

    def rewrite(self, layout: Layout, manifest: str, records: Iterator[Records]) -> None:
        fresh = MemoryStore({}, self.name, layout, manifest)
        for batch in records:
            fresh._append(batch)
        self._reset(layout, manifest)
        self._table, self._shells = fresh._table, fresh._shells

    def _reset(self, layout: Layout, manifest: str) -> None:
        self.layout, self._manifest = layout, manifest
        self._table = Table(layout.width)
        indexed = layout.index.label != "flat"
        self._shells = [Shell(layout.dim, metric, indexed) for metric in layout.metrics]
        self._views: dict[Filter | None, list[View]] = {}
        self._index = Flat()

    def _append(self, records: Records) -> None:
        self._views.clear()
        positions = self._table.append(records)
        for number in np.flatnonzero(np.bincount(records.shells)):
            inside = records.shells == number if len(self._shells) > 1 else slice(None)
            self._shells[number].extend(records.vectors[inside], positions[inside])

    def _chosen(self, ids: Sequence[Id] | None, where: Filter | None) -> Ints:
        return np.flatnonzero(self._table.matching(where)) if ids is None else self._table.find(ids)

    def _remove(self, positions: Ints) -> None:
        self._views.clear()
        self._table.remove(positions)

    def _indexable(self) -> list[Shell]:
        """Small shells are quicker to scan, and a core is always scanned."""
        if self._index.label == "flat":
            return []
        shells = [shell for shell in self._shells if shell.metric == self.layout.metric]
        least = min(_LEAST_TO_INDEX, max(len(shell.all) for shell in shells))
        return [shell for shell in shells if len(shell.all) >= max(least, LEAST_TO_TRAIN)]

    def _view(self, where: Filter | None) -> list[View]:
        if len(self._views) >= _FILTERS_REMEMBERED:
            del self._views[next(iter(self._views))]
        table = self._table
        passing = None if where is None and table.living == len(table) else table.matching(where)
        self._views[where] = [View(shell, passing) for shell in self._shells]
        return self._views[where]

    def _compact_if_due(self) -> None:
        """HNSW cannot remove a vector, so the dead are dropped by starting again."""
        if len(self._table) - self._table.living > max(_MOST_DEAD * len(self._table), 100):
            index = self._index
            self.rewrite(self.layout, self._manifest, self._living_records())
            self.build(index)

    def _living_records(self) -> Iterator[Records]:
        for number, shell in enumerate(self._shells):
            block = shell.all.only(self._table.alive)
            for part in blocks(len(block), self.layout.dim):
                vectors = block.vectors.values[part]
                yield self._table.records(block.positions.values[part], vectors, number)


class MemoryBackend(Backend):
    engine = "faiss"
    capabilities = Capabilities(
        indexes=frozenset(
            kind + storage
            for kind in ("flat", "hnsw", "ivf")
            for storage in ("", "-fp16", "-sq8", "-pq")
        ),
        costs=Costs(
            probe=1,
            candidate=0.1,
            scanned_row=0.002,
            scanned_number=0.0001,
            effort=0.5,
            product_scan=0.3,
            listed_row=0.005,
            trip=5,
        ),
        max_limit=1 << 40,
        least_ef=16,
        mixed_metrics=True,
        rewrites=True,
        embedded=True,
    )

    def __init__(self) -> None:
        self._shelf: dict[str, MemoryStore] = {}

    @classmethod
    def from_uri(cls, uri: str, **options: Any) -> MemoryBackend:
        return cls()

    def version(self) -> str:
        return str(faiss.__version__)

    def create(self, name: str, layout: Layout, manifest: str, **settings: Any) -> Store:
        refuse_unknown("faiss", settings)
        if name in self.list():
            raise AlreadyExistsError(f"a collection named {name!r} exists already")
        return self._draft(name, layout, manifest)

    def open(self, name: str) -> MemoryStore:
        if name not in self._shelf:
            raise NotFoundError(f"there is no collection named {name!r}")
        return self._shelf[name]

    def drop(self, name: str) -> None:
        self.open(name).discard()
        del self._shelf[name]

    def list(self) -> Sequence[str]:
        return sorted(self._shelf)

    def close(self) -> None:
        self._shelf.clear()

    def _draft(self, name: str, layout: Layout, manifest: str) -> MemoryStore:
        return MemoryStore(self._shelf, name, layout, manifest)
