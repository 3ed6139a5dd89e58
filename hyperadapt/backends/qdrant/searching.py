"""Answers a round of probes, for our collections and for attached ones."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from hyperadapt.backends.base import Geodesic, Layout, Request, Store
from hyperadapt.backends.qdrant import conditions, queries, schema
from hyperadapt.backends.qdrant.driver import Json, Point, Points
from hyperadapt.backends.records import Rows
from hyperadapt.backends.support import batched, found_from_lists
from hyperadapt.filters import Filter
from hyperadapt.probes import Answer, Probe, Shortlist
from hyperadapt.spec.points import Ints

_COUNTS_SECONDS = 10
# A filter cuts a graph's links. Under one, scan unless this many rows pass, and this share.
_FILTERED_GRAPH_ROWS = 10_000
_FILTERED_GRAPH_SHARE = 0.2
# Scanning this many rows costs little more than a unit of `ef`, and small inner shells are where
# graphs miss most. The largest shell keeps to the index that the plan names.
_SCANNED_ROWS_A_STEP = 256
_ROWS_A_CALL = 50_000
_REQUESTS_A_CALL = 512
_PAGE = 1000


class SearchedStore(Store):
    """A walk through a graph can end early: at a deleted entry point, among identical vectors, or
    where a filter cuts it off. So only a scan may say that a shell is exhausted."""

    def __init__(self, points: Points, layout: Layout) -> None:
        self.layout, self.lock = layout, points.lock
        self._points = points
        self._cached_sizes = lru_cache(maxsize=64)(self._count_shells)

    @abstractmethod
    def _target(self, originals: bool) -> queries.Target: ...

    @abstractmethod
    def _render(self, where: Filter | None) -> Json | None: ...

    @abstractmethod
    def _collect(self, points: Sequence[Point], rows: Any) -> list[int]:
        """Add points to the table, and give their positions."""

    def count(self) -> int:
        return self._points.count(None)

    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        target, condition, start = self._target(True), self._render(where), None
        while True:
            page, start = self._points.scroll(
                condition, start, _PAGE, target.payload, target.vectors
            )
            if page:
                yield self._table(page)
            if start is None:
                return

    def search(self, request: Request, rows: Rows) -> Answer:
        target = self._target(request.originals)
        where = self._render(request.where)
        searches = [self._searches(probe, request, where, target) for probe in request.probes]
        if request.shortlist and target.weight and self._pays(request, request.shortlist, where):
            return self._shortlisted(request.probes, searches, request.shortlist, target, rows)
        returning = target.returning
        results = iter(self._complete([one | returning for part in searches for one in part]))
        found = []
        for probe in request.probes:
            lists = [next(results) for _ in probe.queries]
            positions = [self._collect(points, rows) for points in lists]
            scores = [[point.score for point in points] for points in lists]
            part = found_from_lists(probe.queries, positions, scores)
            part.scores = np.where(part.positions < 0, np.inf, self._lower_is_nearer(part.scores))
            found.append(part)
        return Answer(found)

    def index_proof(self, request: Request) -> str | None:
        described = self._points.describe()
        threshold = described.scan_below * 1024 // schema.vector_bytes(self.layout)
        for probe in request.probes:
            rows = self._sizes(request.where)[probe.shell]
            walked = "hnsw_ef" in self._params(probe, request.where)
            if walked and min(rows, described.indexed) > threshold:
                return (
                    f"Qdrant reports {described.indexed:,} vectors in HNSW graphs and {rows:,} "
                    f"in shell {probe.shell}, above its full-scan threshold of {threshold:,}"
                )
        return None

    def explain(self, request: Request, geodesic: Geodesic | None) -> Any:
        target, where = self._target(False), self._render(request.where)
        searches = [self._searches(probe, request, where, target)[0] for probe in request.probes]
        path = f"/collections/{quote(self._points.name, safe='')}/points/query"
        if request.shortlist and target.weight:
            vector = request.shortlist.vectors[request.probes[0].queries[0]].tolist()
            body = target.rescored(searches, vector, request.shortlist.keep, geodesic)
        elif len(searches) == 1:
            body = searches[0] | target.returning
        else:
            path += "/batch"
            body = {"searches": [search | target.returning for search in searches]}
        return {"method": "POST", "path": path, "body": body}

    def size(self) -> int | None:
        return self._points.size()

    def _table(self, points: Sequence[Point]) -> tuple[Rows, Ints]:
        rows = self.rows()
        return rows, np.array(self._collect(points, rows), np.int64)

    def _lower_is_nearer(self, scores: Any) -> Any:
        return scores**2 if self.layout.metric == "l2" else -scores

    def _searches(
        self, probe: Probe, request: Request, where: Json | None, target: queries.Target
    ) -> list[Json]:
        if self.layout.shells > 1:
            shell = conditions.equals(schema.SHELL, str(probe.shell))
            where = {"must": [shell, *(where["must"] if where else ())]}
        params = self._params(probe, request.where)
        return [target.nearest(row, probe.limit, where, params) for row in probe.vectors.tolist()]

    def _params(self, probe: Probe, where: Filter | None) -> Json:
        if probe.exact:
            return queries.EXACT
        sizes, effort = self._sizes(None), max(probe.effort, probe.limit)
        size = sizes[probe.shell]
        rows_a_step = 2 if size == max(sizes) else _SCANNED_ROWS_A_STEP
        if size <= rows_a_step * effort or (where and size < _FILTERED_GRAPH_ROWS):
            return queries.EXACT
        params: Json = {"hnsw_ef": effort}
        if where:
            passing = self._sizes(where)[probe.shell]
            if passing < max(_FILTERED_GRAPH_ROWS, _FILTERED_GRAPH_SHARE * size):
                return queries.EXACT
            acorn = {"enable": True, "max_selectivity": 1.0}  # steps over rows that do not pass
            params = {"hnsw_ef": round(2 * effort * max(size / passing, 1)), "acorn": acorn}
        if self.layout.index.storage in ("sq8", "pq"):
            params["quantization"] = {"rescore": True, "oversampling": effort / probe.limit}
        return params

    def _sizes(self, where: Filter | None) -> list[int]:
        """Matching rows in each shell, lately. They only choose between a graph and a scan."""
        return self._cached_sizes(where, time.monotonic() // _COUNTS_SECONDS)

    def _count_shells(self, where: Filter | None, _period: float) -> list[int]:
        shells = self.layout.shells
        if shells == 1:
            return [self._points.count(self._render(where), exact=where is not None)]
        counts = self._points.facet(schema.SHELL, self._render(where), shells)
        return [counts.get(str(shell), 0) for shell in range(shells)]

    def _pays(self, request: Request, shortlist: Shortlist, where: Json | None) -> bool:
        """Whether to take up the offer of a shortlist."""
        if self._points.remote:
            # One request must hold the filter once for each shell.
            return len(msgspec.json.encode(where)) * len(request.probes) < schema.CALL_BYTES // 2
        # Without a network, reading some more rows costs less than searching again for frontiers.
        return self.layout.shells == 1 and any(p.limit > 3 * shortlist.keep for p in request.probes)

    def _send(self, requests: list[Json]) -> list[Sequence[Point]]:
        size = min(_REQUESTS_A_CALL, len(requests))
        if size > 1:
            size = min(size, _ROWS_A_CALL // max(request["limit"] for request in requests))
            if self._points.remote:
                size = min(size, schema.CALL_BYTES // len(msgspec.json.encode(requests[0])))
        parts = batched(requests, max(size, 1))
        return [points for part in parts for points in self._points.query(part)]

    def _complete(self, searches: list[Json]) -> list[Sequence[Point]]:
        """Run searches, and scan for those whose walk ended early."""
        results = self._send(searches)
        again = [
            at
            for at, (search, points) in enumerate(zip(searches, results, strict=True))
            if search["params"] is not queries.EXACT and len(points) < search["limit"]
        ]
        scans = self._send([searches[at] | {"params": queries.EXACT} for at in again])
        for at, points in zip(again, scans, strict=True):
            results[at] = points
        return results

    def _shortlisted(
        self,
        probes: list[Probe],
        searches: list[list[Json]],
        shortlist: Shortlist,
        target: queries.Target,
        rows: Rows,
    ) -> Answer:
        by_query: dict[int, list[Json]] = defaultdict(list)
        for probe, part in zip(probes, searches, strict=True):
            for query, search in zip(probe.queries.tolist(), part, strict=True):
                by_query[query].append(search)
        with_frontiers = self.layout.shells > 1
        kept: dict[int, Sequence[Point]] = {}
        last: dict[int, Sequence[Point]] = {}  # by the identity of a search
        pending = asked = sorted(by_query)
        while pending:
            requests = []
            for query in pending:
                vector = shortlist.vectors[query].tolist()
                requests.append(target.rescored(by_query[query], vector, shortlist.keep))
                if with_frontiers:
                    requests.extend(map(queries.last_of, by_query[query]))
            results, again = iter(self._send(requests)), {}
            for query in pending:
                kept[query] = next(results)
                for search in by_query[query]:
                    if with_frontiers:
                        last[id(search)] = next(results)
                        short = not last[id(search)]
                    else:
                        short = len(kept[query]) < min(shortlist.keep, search["limit"])
                    if short and search["params"] is not queries.EXACT:
                        search["params"], again[query] = queries.EXACT, True
            pending = list(again)
        positions = [self._collect(kept[query], rows) for query in asked]
        found = found_from_lists(np.array(asked, np.int64), positions, None)
        if not with_frontiers:
            return Answer([found])
        ends = [[last[id(search)] for search in part] for part in searches]
        squares = [[end[0].score ** 2 if end else np.inf for end in part] for part in ends]
        return Answer([found], [np.array(part) for part in squares])
