"""Searching and reading a table, ours or attached."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hyperadapt.backends.base import Geodesic, Layout, Request, Store
from hyperadapt.backends.pgvector import statements, wire
from hyperadapt.backends.pgvector.session import Session, set_local
from hyperadapt.backends.pgvector.statements import Round, Source, Step
from hyperadapt.backends.records import Rows
from hyperadapt.errors import HyperadaptError, NotFoundError
from hyperadapt.filters import Compare, Filter, Match
from hyperadapt.probes import Answer, Found
from hyperadapt.spec.points import Floats, Ints

MAX_EF = 1000
_SAMPLE_ROWS = 500
_SELECTIVE = 0.1  # a filter that passes less of a shell is answered by a scan
_PAGE_ROWS = 4096
# The estimates for a lateral join are far off: they pick scans, and compile for 100 ms.
_PLANNER = {"enable_seqscan": "off", "jit": "off", "plan_cache_mode": "force_generic_plan"}


@dataclass(frozen=True)
class Server:
    session: Session
    vector_oid: int
    iterative: bool  # an index scan can go on past `ef`, from pgvector 0.8


class Reader(Store):
    def __init__(self, server: Server, name: str, source: Source, layout: Layout) -> None:
        self.layout, self._server, self._name, self._source = layout, server, name, source

    @abstractmethod
    def _columns(self, originals: bool) -> str:
        """The arguments of `self.rows().add`, in SQL."""

    @abstractmethod
    def _leaf(self, term: Match | Compare) -> str:
        """One term of a filter, not negated."""

    def _missing(self) -> HyperadaptError:
        return NotFoundError(f"collection {self._name!r} has been dropped")

    def _condition(self, where: Filter | None) -> str:
        return statements.condition(where, self._leaf)

    def _fetch(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self._server.session.reading(self._missing()) as cursor:
            return cursor.execute(statement, parameters, binary=True, prepare=False).fetchall()

    def _collect(self, fetched: Sequence[Sequence[Any]]) -> tuple[Rows, Ints]:
        rows: Any = self.rows()
        return rows, np.array([rows.add(*row) for row in fetched], np.int64)

    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        source = self._source
        head = (
            f"SELECT {source.order}, {self._columns(True)} FROM {source.table} t "
            f"WHERE {source.vector} IS NOT NULL AND {self._condition(where)}"
        )
        tail = f"ORDER BY 1 LIMIT {_PAGE_ROWS}"
        page = self._fetch(f"{head} {tail}")
        while page:
            yield self._collect([row[1:] for row in page])
            page = self._fetch(f"{head} AND {source.order} > $1 {tail}", page[-1][0])

    def count(self) -> int:
        source = self._source
        counted = f"SELECT count(*) FROM {source.table} t WHERE {source.vector} IS NOT NULL"
        return int(self._fetch(counted)[0][0])

    def size(self) -> int:
        sized = "SELECT pg_total_relation_size($1::text::regclass)"
        return int(self._fetch(sized, self._source.table)[0][0])

    def search(self, request: Request, rows: Rows) -> Answer:
        probes = request.probes
        queries, fetched = self._run(request)
        slots, marks, scores, *columns = zip(*fetched, strict=True) if fetched else [()] * 4
        add = rows.add  # type: ignore[attr-defined]
        hits = np.array(slots, np.int64), np.array(list(map(add, *columns, strict=True)), np.int64)
        keys = np.array(scores, np.float64)
        asked = [np.searchsorted(queries, probe.queries) for probe in probes]
        if request.shortlist:
            frontiers = np.full((len(queries), len(probes)), np.inf)
            frontiers[hits[0]] = np.frombuffer(b"".join(marks), ">f8").reshape(-1, len(probes))
            kept = Found(queries, _by_query(*hits, keys, len(queries))[0], None)
            return Answer([kept], [frontiers[own, at] for at, own in enumerate(asked)])
        found, owners = [], np.array(marks)
        for at, (probe, own) in enumerate(zip(probes, asked, strict=True)):
            mine = owners == at
            positions, ranked = _by_query(hits[0][mine], hits[1][mine], keys[mine], len(queries))
            found.append(Found(probe.queries, positions[own], ranked[own]))
        return Answer(found)

    def index_proof(self, request: Request) -> str | None:
        _, plan = self._run(request, "EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF) ")
        text = "\n".join(line for (line,) in plan)
        # Only a vector index is scanned with an Order By. One that never ran shows no rows.
        scans = re.findall(r"(Index Scan using .*\(actual rows=.*)\n\s+Order By: .*<[-#=]>", text)
        return f"EXPLAIN ANALYZE: {scans[-1]}" if scans else None

    def explain(self, request: Request, geodesic: Geodesic | None) -> str:
        round_, settings = self._prepare(request)
        vectors = [probe.vectors[0] for probe in request.probes]
        if request.shortlist:
            vectors.append(request.shortlist.vectors[request.probes[0].queries[0]])
        return statements.standalone_statement(round_, vectors, settings, geodesic)

    def _run(self, request: Request, prefix: str = "") -> tuple[Ints, list[tuple[Any, ...]]]:
        """The queries of a request, and the rows of its statement, whose slots index them."""
        round_, settings = self._prepare(request)
        queries = np.unique(np.concatenate([probe.queries for probe in request.probes]))
        inputs = [(probe.vectors, queries.searchsorted(probe.queries)) for probe in request.probes]
        if request.shortlist:
            inputs.append((request.shortlist.vectors[queries], np.arange(len(queries))))
        oid = self._server.vector_oid
        arrays = [wire.encode_array(*given, len(queries), oid) for given in inputs]
        columns = self._columns(request.originals)
        statement = prefix + statements.batch_statement(round_, columns, len(queries) == 1)
        with self._server.session.reading(self._missing()) as cursor:
            cursor.adapters.register_dumper(wire.Encoded, wire.EncodedDumper)
            # A pipeline is one trip, and one transaction.
            with cursor.connection.pipeline():
                set_local(cursor, _PLANNER | settings)
                cursor.execute(statement, arrays, binary=True, prepare=request.where is None)
            return queries, cursor.fetchall()

    def _prepare(self, request: Request) -> tuple[Round, dict[str, object]]:
        """Decide which probes scan, and how hard the index works for the others."""
        condition = self._condition(request.where)
        filtered = request.where is not None and not all(probe.exact for probe in request.probes)
        shares = self._shares(condition) if filtered else None
        steps, efforts, beams = [], [], []
        for probe in request.probes:
            share = 1.0 if shares is None else shares.get(probe.shell, 0.0)
            exact = probe.exact or share < _SELECTIVE
            if not exact:
                # Under a filter the beam has room to spare, since the share is an estimate.
                beam = max(probe.effort, probe.limit) * (1.5 / share if share < 1 else 1)
                exact = beam > MAX_EF
            if not exact:
                efforts.append(math.ceil(max(probe.effort, 1) / share))
                beams.append(math.ceil(beam))
            steps.append(Step(probe.shell, int(probe.limit), exact))
        settings: dict[str, object] = {}
        if beams:
            settings = {"hnsw.ef_search": max(beams), "ivfflat.probes": max(efforts)}
            if self._server.iterative:  # it steps over deleted rows, which count against `ef`
                settings["hnsw.iterative_scan"] = "off" if filtered else "strict_order"
        keep = int(request.shortlist.keep) if request.shortlist else None
        return Round(self._source, tuple(steps), condition, keep), settings

    def _shares(self, condition: str) -> dict[int, float]:
        """How much of each shell passes. Our keys are digests, so the first are a fair sample."""
        source = self._source
        return dict(
            self._fetch(
                f"SELECT shell, avg(passes::int)::float8 FROM (SELECT {source.shell or 0} AS "
                f"shell, ({condition}) IS TRUE AS passes FROM {source.table} t "
                f"ORDER BY {source.order} LIMIT {_SAMPLE_ROWS}) sample GROUP BY shell"
            )
        )


def _by_query(slots: Ints, positions: Ints, scores: Floats, queries: int) -> tuple[Ints, Floats]:
    """Hits in any order, as a padded, ascending row for each query."""
    order = np.lexsort((scores, slots))
    lengths = np.bincount(slots, minlength=queries)
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded, ranked = np.full(filled.shape, -1, np.int64), np.full(filled.shape, np.inf)
    padded[filled], ranked[filled] = positions[order], scores[order]
    return padded, ranked
