"""A small database in NumPy, which also has the hyperbolic distance as a metric of its own."""

import json
from typing import NamedTuple

import numpy as np

import hyperadapt as ha
from hyperadapt import filters
from hyperadapt.backends.base import Backend, Capabilities, Costs, Store
from hyperadapt.backends.records import FetchedRows, key_of
from hyperadapt.backends.support import found_from_lists
from hyperadapt.probes import Answer


class Row(NamedTuple):
    vector: np.ndarray
    shell: int
    entry: str
    original: str
    metadata: dict


class ToyStore(Store):
    """Its index is an inverted file, whose centres are some of the rows."""

    def __init__(self, shelf, name, layout, manifest):
        self.shelf, self.name, self.layout, self.text = shelf, name, layout, manifest
        self.table, self.centres, self.lists_read = {}, None, 0

    def manifest(self):
        return self.text

    def save_manifest(self, manifest):
        self.text = manifest

    def publish(self):
        if self.shelf.setdefault(self.name, self) is not self:
            raise ha.AlreadyExistsError(self.name)

    def discard(self):
        self.table = {}

    def upsert(self, records):
        metadata = map(json.loads, records.metadata or ["{}"] * len(records))
        columns = records.vectors, records.shells, records.entries, records.packed_originals
        self.table.update(zip(records.keys, map(Row, *columns, metadata, strict=True), strict=True))

    def delete(self, ids, where):
        for key in self.matching(where) if ids is None else map(key_of, ids):
            self.table.pop(key, None)

    def get(self, ids):
        return self.fetch([key for key in map(key_of, ids) if key in self.table], self.rows())

    def scan(self, where=None):
        yield self.fetch(self.matching(where), self.rows())

    def count(self):
        return len(self.table)

    def build(self, index):
        self.centres = None
        if index.kind == "ivf" and self.table:
            self.centres = self.vectors(list(self.table)[: index.lists(len(self.table))])

    def rows(self):
        return FetchedRows(self.layout.width)

    def search(self, request, rows):
        keys = self.matching(request.where)
        return Answer([self.answer(probe, keys, rows) for probe in request.probes])

    def index_proof(self, request):
        before = self.lists_read
        self.search(request, self.rows())
        return f"{self.lists_read - before} lists were read" if self.lists_read > before else None

    def explain(self, request, geodesic):
        return [probe.vectors[0].tolist() for probe in request.probes]

    def stored_vectors(self, ids):
        return self.vectors(map(key_of, ids))

    def matching(self, where):
        rows = self.table.items()
        return [key for key, row in rows if where is None or filters.passes(where, row.metadata)]

    def vectors(self, keys):
        return np.array([self.table[key].vector for key in keys]).reshape(-1, self.layout.dim)

    def fetch(self, keys, rows):
        found = [rows.add(key, self.table[key].entry, self.table[key].original) for key in keys]
        return rows, np.array(found, np.int64)

    def scores(self, probes, vectors):
        x, y = probes.astype(float), vectors.astype(float)
        if self.layout.metric in ("ip", "cosine"):
            return -x @ y.T
        apart = np.array([((y - each) ** 2).sum(axis=1) for each in x])
        if self.layout.metric == "l2":
            return apart
        gaps = [np.maximum(1 - (v * v).sum(axis=1), 1e-9) for v in (x, y)]
        return 2 * np.arcsinh(np.sqrt(apart / np.outer(*gaps)))

    def answer(self, probe, keys, rows):
        keys = [key for key in keys if self.table[key].shell == probe.shell]
        vectors = self.vectors(keys)
        scores = self.scores(probe.vectors, vectors).astype(np.float32)
        unread = np.zeros(scores.shape, bool)
        if self.centres is not None and keys and not probe.exact:
            homes = self.scores(self.centres, vectors).argmin(axis=0)
            ranks = self.scores(probe.vectors, self.centres).argsort(axis=1).argsort(axis=1)
            unread = ranks[:, homes] >= probe.effort
            self.lists_read += probe.effort
        # Rows of other lists come last, so that an answer is never short.
        best = np.lexsort((scores, unread))[:, : probe.limit]
        best = np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(axis=1), 1)
        positions = self.fetch(keys, rows)[1][best]
        return found_from_lists(probe.queries, positions, np.take_along_axis(scores, best, 1))


class ToyBackend(Backend):
    engine = "toy"
    capabilities = Capabilities(frozenset({"flat", "ivf"}), Costs(1, 1, 0.1, 0.01), embedded=True)

    def __init__(self, store=ToyStore):
        self.shelf, self.store = {}, store

    @classmethod
    def from_uri(cls, uri, **options):
        return cls()

    def version(self):
        return "1.0"

    def create(self, name, layout, manifest, **settings):
        return self.store(self.shelf, name, layout, manifest)

    def open(self, name):
        if name not in self.shelf:
            raise ha.NotFoundError(name)
        return self.shelf[name]

    def drop(self, name):
        del self.shelf[self.open(name).name]

    def list(self):
        return list(self.shelf)

    def close(self):
        """The rows stay, as on a server."""


class HyperbolicBackend(ToyBackend):
    """The same, with no metric but the hyperbolic one."""

    engine = "hyperbolic-toy"
    capabilities = Capabilities(
        frozenset({"flat", "ivf"}), Costs(1, 1, 0.1, 0.01), frozenset({"poincare"}), embedded=True
    )
