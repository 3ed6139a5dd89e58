"""LanceDB in a folder. It uses only what any other package could: see docs/engines/lancedb.md.

LanceDB cannot rename a table. So the rows go to a table whose name is unique, and publishing
creates an empty one, under the collection's name, that points to it.
"""

import math
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import lancedb
import msgspec
import numpy as np
import pyarrow as pa
from filelock import FileLock
from lancedb import index as lance

from hyperadapt import errors
from hyperadapt.backends.base import Backend, Capabilities, Costs, Geodesic, Layout, Request, Store
from hyperadapt.backends.records import FetchedRows, Records, Rows, key_of
from hyperadapt.backends.support import (
    Address,
    batched,
    engine_errors,
    found_from_lists,
    native_name,
    refuse_unknown,
)
from hyperadapt.filters import AllOf, Compare, Filter, Match
from hyperadapt.indexes import HNSW, IVF, AnyIndex
from hyperadapt.probes import Answer, Found, Probe
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints

Calls = dict[str, list[Any]]  # methods of a query builder, and their arguments
_INDEXES = {
    "hnsw": lance.HnswFlat, "hnsw-sq8": lance.HnswSq, "hnsw-pq": lance.HnswPq,
    "ivf": lance.IvfFlat, "ivf-sq8": lance.IvfSq, "ivf-pq": lance.IvfPq,
}  # fmt: skip
_ROW = ["key", "entry", "original"]
_LEAST_INDEXED = 256  # rows of a shell; PQ cannot be trained on fewer
_SELECTIVE = 0.2  # a filter that passes less of a shell is answered by a scan
_QUERIES_A_CALL = 128
_VERSIONS_A_COMPACTION = 32
_HISTORY = timedelta(minutes=10)  # old versions stay this long, for reads under way


class Header(msgspec.Struct):
    name: str
    table: str
    layout: Layout


def _sql(where: Filter | None) -> str:
    if where is None:
        return "true"
    if isinstance(where, Match):
        has = f"array_has_any(tags, {list(where.tags)})" if where.tags else "false"
        return f"NOT {has}" if where.negated else has
    if isinstance(where, Compare):  # adding 0.0 turns −0.0, which Arrow sorts lower, into 0.0
        number = f"array_element(numbers, CAST(array_position(fields, '{where.field}') AS BIGINT))"
        return f"{number} {where.operator} {where.value + 0.0!r}"
    return (
        "(" + (" AND " if isinstance(where, AllOf) else " OR ").join(map(_sql, where.parts)) + ")"
    )


def _having(ids: Sequence[Id]) -> str:
    return f"key IN ({str([key_of(id_) for id_ in ids])[1:-1]})" if len(ids) else "false"


def _add(rows: Any, table: Any) -> Ints:
    columns = [table[name].to_pylist() for name in _ROW if name in table.schema.names]
    return np.array(list(map(rows.add, *columns, strict=True)), np.int64)


class LanceStore(Store):
    """Each shell has a vector column, null in other shells' rows, and so an index of its own."""

    def __init__(self, backend: LanceBackend, header: Header) -> None:
        self._backend, self._header, self.layout = backend, header, header.layout
        self._table: Any = None
        self._sizes: tuple[Any, Any] = (None, None)
        # PQ splits a vector into pairs.
        self._dim = self.layout.dim + self.layout.dim % 2 * (self.layout.index.storage == "pq")
        texts, vector = pa.list_(pa.string()), pa.list_(pa.float32(), self._dim)
        fields = dict.fromkeys(_ROW, pa.string()) | {"shell": pa.int16(), "tags": texts}
        fields |= {"fields": texts, "numbers": pa.list_(pa.float64())}
        self.schema = pa.schema(fields | {f"v{at}": vector for at in range(self.layout.shells)})

    @contextmanager
    def _latest(self, write: bool = False) -> Iterator[Any]:
        """Writers take turns: two that merged the same new key at once would both insert it."""
        backend, name = self._backend, self._header.table
        with engine_errors("lancedb"), backend.lock(name) if write else nullcontext():
            if not (backend.folder / f"{name}.lance").exists():
                raise errors.NotFoundError(f"collection {self._header.name!r} has been dropped")
            if self._table is None:
                self._table = backend.db.open_table(name)
            self._table.checkout_latest()
            yield self._table

    def manifest(self) -> str:
        with self._latest() as table:
            return str(table.schema.field("key").metadata[b"manifest"].decode())

    def save_manifest(self, manifest: str) -> None:
        with self._latest(write=True) as table:
            table.update_field_metadata({"path": "key", "metadata": {"manifest": manifest}})

    def publish(self) -> None:
        self._backend.publish(self._header)

    def discard(self) -> None:
        with engine_errors("lancedb"), self._backend.lock(self._header.table):
            self._backend.db.drop_table(self._header.table, ignore_missing=True)

    def upsert(self, records: Records) -> None:
        with self._latest(write=True) as table:
            merge = table.merge_insert("key").when_matched_update_all()
            merge.when_not_matched_insert_all().execute(self._arrow(records), on_bad_vectors="null")
            self._compact(table)

    def insert(self, records: Records) -> None:
        with self._latest(write=True) as table:
            table.add(self._arrow(records), on_bad_vectors="null")

    def _arrow(self, records: Records) -> Any:
        tags, numbers = zip(*records.copies, strict=True)
        columns = [records.keys, records.entries, records.packed_originals, records.shells, tags]
        columns += [
            [list(row) for row in numbers],
            [[n + 0.0 for n in r.values()] for r in numbers],
        ]
        values = pa.array(self._padded(records.vectors).ravel())
        for shell in range(self.layout.shells):
            absent = pa.array(records.shells != shell)
            columns.append(pa.FixedSizeListArray.from_arrays(values, self._dim, mask=absent))
        return pa.table(columns, schema=self.schema)

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        with self._latest(write=True) as table:
            table.delete(_sql(where) if ids is None else _having(ids))
            self._compact(table)

    def _compact(self, table: Any) -> None:
        """LanceDB scans rows that are newer than an index, and takes them in only when told."""
        if table.version % _VERSIONS_A_COMPACTION == 0:
            table.optimize(cleanup_older_than=_HISTORY)

    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        with self._latest() as table:
            rows = self.rows()
            return rows, _add(rows, table.search().where(_having(ids)).select(_ROW).to_arrow())

    def stored_vectors(self, ids: Sequence[Id]) -> Floats:
        with self._latest() as table:
            found = table.search().where(_having(ids)).to_list()
        vectors = {row["key"]: row[f"v{row['shell']}"][: self.layout.dim] for row in found}
        return np.array([vectors[key_of(id_)] for id_ in ids], np.float32)

    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        with self._latest() as table:
            for batch in table.search().where(_sql(where)).select(_ROW).to_batches(4096):
                if len(batch):
                    yield (rows := self.rows()), _add(rows, batch)

    def count(self) -> int:
        with self._latest() as table:
            return int(table.count_rows())

    def size(self) -> int:
        with self._latest() as table:
            return int(table.stats()["total_bytes"])

    def build(self, index: AnyIndex) -> None:
        with self._latest(write=True) as table:
            table.optimize(cleanup_older_than=_HISTORY)
            for shell, rows in enumerate(self._count_shells(table, None).tolist()):
                if rows >= _LEAST_INDEXED and isinstance(index, HNSW | IVF):
                    options: dict[str, Any] = {"distance_type": self._metric(shell)}
                    if isinstance(index, HNSW):
                        options |= {"m": index.m, "ef_construction": index.ef_construction}
                    options["num_partitions"] = index.lists(rows) if isinstance(index, IVF) else 1
                    if index.storage == "pq":
                        options["num_sub_vectors"] = self._dim // 2
                    table.create_index(f"v{shell}", config=_INDEXES[index.label](**options))

    def rows(self) -> Rows:
        return FetchedRows(self.layout.width)

    def search(self, request: Request, rows: Rows) -> Answer:
        with self._latest() as table:
            plans = self._plans(table, request)
            return Answer([self._answer(table, rows, *plan) for plan in plans])

    def _answer(self, table: Any, rows: Rows, probe: Probe, attempts: list[Calls]) -> Found:
        positions: list[Any] = [()] * len(probe.vectors)
        scores = positions.copy()
        for calls in attempts:
            short = [at for at, found in enumerate(positions) if len(found) < probe.limit]
            for asked in batched(short, _QUERIES_A_CALL):
                hits = self._query(table, probe.shell, probe.vectors[asked], calls).to_arrow()
                added, distances = _add(rows, hits), hits["_distance"].to_numpy().astype(float)
                distances -= self._metric(probe.shell) == "dot"  # which is 1 − product
                owners = np.asarray(hits["query_index"]) if len(asked) > 1 else np.zeros(len(hits))
                order = np.lexsort((distances, owners))
                parts = np.split(order, owners[order].searchsorted(np.arange(1, len(asked))))
                for at, part in zip(asked, (part[: probe.limit] for part in parts), strict=True):
                    positions[at], scores[at] = added[part], distances[part]
        return found_from_lists(probe.queries, positions, scores)

    def index_proof(self, request: Request) -> str | None:
        with self._latest() as table:
            for probe, attempts in self._plans(table, request):
                for calls in attempts[:1]:
                    plan = self._query(table, probe.shell, probe.vectors[:1], calls).explain_plan()
                    if step := re.search("ANNSubIndex.*", plan):
                        return f"explain_plan: {step[0]}"
        return None

    def explain(self, request: Request, geodesic: Geodesic | None) -> list[dict[str, Any]]:
        """For each probe, the arguments of `Table.search`, and the builder's calls after it."""
        with self._latest() as table:
            return [
                {"table": table.name, "query": self._padded(probe.vectors)[0].tolist()}
                | {"vector_column_name": f"v{probe.shell}"}
                | {"calls": attempts[-1 if request.where else 0]}
                for probe, attempts in self._plans(table, request)
                if attempts
            ]

    def _plans(self, table: Any, request: Request) -> Iterator[tuple[Probe, list[Calls]]]:
        """Each probe, limited to the rows there are, and what to try until it has that many."""
        version, sizes = self._sizes
        if version != (latest := table.version):
            self._sizes = latest, (sizes := self._count_shells(table, None))
        passing = self._count_shells(table, request.where) if request.where else sizes
        for probe in request.probes:
            limit = int(min(probe.limit, passing[probe.shell]))
            share = float(passing[probe.shell] / max(sizes[probe.shell], 1))
            both: Calls = {"distance_type": [self._metric(probe.shell)], "limit": [limit]}
            both["select"] = [[*_ROW[: 3 if request.originals else 2], "_distance"]]
            scan: Calls = both | {"bypass_vector_index": []}
            if request.where:
                # An index filters afterwards: beforehand, it would test every row for each query.
                scan["where"], both["where"] = ([_sql(request.where), x] for x in (True, False))
            if probe.exact or share < _SELECTIVE:
                yield replace(probe, limit=limit), [scan] if limit else []
            else:  # each kind of index reads its own setting
                wider = 1.5 / share if share < 1 else 1
                both["limit"] = [math.ceil(limit * wider)]
                both["nprobes"] = [math.ceil(max(probe.effort, 1) * wider)]
                both["ef"] = [math.ceil(max(probe.effort, limit) * wider)]
                yield replace(probe, limit=limit), [both, scan]

    def _query(self, table: Any, shell: int, vectors: Floats, calls: Calls) -> Any:
        query = table.search(self._padded(vectors).tolist(), vector_column_name=f"v{shell}")
        for method, arguments in calls.items():
            query = getattr(query, method)(*arguments)
        return query

    def _count_shells(self, table: Any, where: Filter | None) -> Ints:
        shells = table.search().where(_sql(where)).select(["shell"]).to_arrow()["shell"]
        return np.bincount(shells.to_numpy(), minlength=self.layout.shells)

    def _metric(self, shell: int) -> str:
        return "l2" if self.layout.metrics[shell] == "l2" else "dot"  # cosine has unit vectors

    def _padded(self, vectors: Floats) -> Floats:
        return np.pad(vectors, ((0, 0), (0, self._dim - self.layout.dim)))


class LanceBackend(Backend):
    client_packages = ("lancedb",)
    engine = "lancedb"
    capabilities = Capabilities(
        indexes=frozenset({"flat", *_INDEXES}),
        costs=Costs(
            probe=100, candidate=2, scanned_row=0.006, scanned_number=0.0003, effort=10, trip=300
        ),
        mixed_metrics=False,  # 1 − product in float32 is too coarse to certify a core
        embedded=True,
    )

    def __init__(self, db: Any, timeout: float | None = None, **unknown: Any) -> None:
        refuse_unknown("lancedb", unknown)
        self.db, self.folder, self._timeout = db, Path(db.uri), -1 if timeout is None else timeout

    @classmethod
    def from_uri(cls, uri: str, **options: Any) -> Self:
        if (folder := Address.parse(uri).folder) is None:
            raise errors.InvalidInputError("LanceDB is kept in a folder, as in lancedb:./data")
        with engine_errors("lancedb"):
            return cls(lancedb.connect(folder), **options)

    @classmethod
    def from_client(cls, client: Any, **options: Any) -> Self:
        if not isinstance(client, lancedb.DBConnection) or "://" in client.uri:
            raise errors.UnsupportedError(
                "LanceDB needs a synchronous connection to a local folder"
            )
        return cls(client, **options)

    def lock(self, name: str) -> FileLock:
        return FileLock(self.folder / ".locks" / name, timeout=self._timeout)

    def version(self) -> str:
        return str(lancedb.__version__)

    def create(self, name: str, layout: Layout, manifest: str, **settings: Any) -> Store:
        refuse_unknown("lancedb", settings)
        # No native name has a hyphen, so these tables are told from collections.
        header = Header(name, f"{native_name(name)}-hyperadapt-{secrets.token_hex(4)}", layout)
        store = LanceStore(self, header)
        with engine_errors("lancedb"):
            self._refuse_taken(name)
            self.db.create_table(header.table, schema=store.schema)
        store.save_manifest(manifest)
        return store

    def publish(self, header: Header) -> None:
        native, metadata = native_name(header.name), {"hyperadapt": msgspec.json.encode(header)}
        with engine_errors("lancedb"), self.lock(native):
            self._refuse_taken(header.name)
            self.db.create_table(native, schema=pa.schema({"key": pa.string()}, metadata))
            # Other drafts of this name can never be published.
            for table in self._tables(f"{native}-hyperadapt-????????") - {header.table}:
                LanceStore(self, Header(header.name, table, header.layout)).discard()

    def open(self, name: str) -> LanceStore:
        with engine_errors("lancedb"):
            if (header := self._header(native_name(name))) and header.name == name:
                return LanceStore(self, header)
            if self._is_taken(name):
                raise errors.UnsupportedError(f"table {name!r} was not made by hyperadapt")
        raise errors.NotFoundError(f"there is no collection {name!r}")

    def drop(self, name: str) -> None:
        with engine_errors("lancedb"), self.lock(native_name(name)):
            store = self.open(name)
            self.db.drop_table(native_name(name))
            store.discard()

    def list(self) -> Sequence[str]:
        with engine_errors("lancedb"):
            headers = {table: self._header(table) for table in self._tables()}
        return sorted(h.name for table, h in headers.items() if h and native_name(h.name) == table)

    def close(self) -> None:
        """Every write is on disk already, and LanceDB holds nothing open."""

    def _tables(self, pattern: str = "*") -> set[str]:
        """One that was killed before its first commit is no table."""
        folders = self.folder.glob(f"{pattern}.lance")
        return {folder.stem for folder in folders if any(folder.glob("_versions/*.manifest"))}

    def _is_taken(self, name: str) -> bool:
        return bool(self._tables() & {name, native_name(name)})

    def _refuse_taken(self, name: str) -> None:
        if self._is_taken(name):
            raise errors.AlreadyExistsError(f"the name {name!r} is taken")

    def _header(self, table: str) -> Header | None:
        metadata = self.db.open_table(table).schema.metadata if self._tables(table) else None
        text = (metadata or {}).get(b"hyperadapt")
        return msgspec.json.decode(text, type=Header) if text else None
