"""What our collections and attached ones share: how to ask each probe, and proof of an index."""

import re
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pymilvus.grpc_gen import milvus_pb2

from hyperadapt.backends.base import Geodesic, Request, Store
from hyperadapt.backends.milvus.connection import RefusedError
from hyperadapt.backends.milvus.indexes import NativeIndex, Scores
from hyperadapt.backends.milvus.rounds import MAX_LIMIT, Leg, Round
from hyperadapt.backends.milvus.table import Page, Scope, Table
from hyperadapt.backends.records import Rows
from hyperadapt.filters import Filter
from hyperadapt.probes import Answer
from hyperadapt.spec.points import Ints

_COUNTS_LAST = 2.0  # seconds
_LONG_LIMIT = 2000
# Shares of a shell that pass a filter.
_SERVER_SCANS, _SELECTIVE, _HARMLESS = 0.05, 0.1, 0.9


class Reader(Store):
    """The reading half of a store."""

    def __init__(self, table: Table) -> None:
        self.table, self.connection = table, table.connection
        self.lock = table.connection.lock
        self.score_note = Scores(table.connection, table.metric).note
        self._counted: tuple[tuple[int, float], dict[Scope, int]] = (0, 0), {}
        self.connection.catch_up(table.collection)

    @abstractmethod
    def _index(self) -> NativeIndex: ...

    @abstractmethod
    def _expression(self, where: Filter | None) -> str: ...

    @abstractmethod
    def _fields(self, originals: bool) -> list[str]:
        """What `_add` needs of a row."""

    @abstractmethod
    def _add(self, page: Page, rows: Any) -> list[int]:
        """Put a page in `rows`, and give its positions."""

    def _shell(self, shell: int) -> Scope:
        return Scope()

    def _scans(self, shell: int) -> bool:
        """Whether the engine is known to scan this shell."""
        return self._index().scans

    def _shells_lie_apart(self) -> bool:
        """Whether no segment holds rows of two shells, so that no filter need part them."""
        return False

    def count(self) -> int:
        return self.table.counts([Scope()])[0]

    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        scope, fields = Scope(self._expression(where)), self._fields(True)
        if self.connection.lite:
            keys = [key for page in self.table.pages(scope, []) for key in page.keys]
            pages = self.table.fetch(keys, fields)
        else:
            pages = self.table.pages(scope, fields)
        return (self._collect([page]) for page in pages)

    def search(self, request: Request, rows: Rows) -> Answer:
        legs = self._legs(request)
        round_ = Round(self.table, self._fields(request.originals), partial(self._add, rows=rows))
        if joint := self._joint_leg(request, legs):
            round_.run([joint], self._counts)
            found = replace(joint.found(), scores=None)
            return Answer([found], [joint.frontiers()] * len(legs))
        round_.run(legs, self._counts)
        return Answer([leg.found() for leg in legs])

    def explain(self, request: Request, geodesic: Geodesic | None) -> Any:
        """The keyword arguments of `MilvusClient.search`, for each call."""
        table, calls = self.table, []
        for leg in self._legs(request):
            probe, scope, parameters = leg.probe, leg.scope, leg.parameters
            if parameters is None:  # no request makes an index scan: this comes nearest
                widest = replace(probe, effort=MAX_LIMIT)
                parameters = self._index().search_parameters(widest, 1, self.connection.lite)
            calls.append(
                {
                    "collection_name": table.collection,
                    "anns_field": table.vector,
                    "data": probe.vectors.tolist(),
                    "limit": probe.limit,
                    "filter": scope.expression,
                    "partition_names": list(scope.partitions) or None,
                    "search_params": {"metric_type": table.metric.upper(), "params": parameters},
                    "output_fields": self._fields(request.originals),
                    "consistency_level": "Session",
                }
            )
        return calls

    def index_proof(self, request: Request) -> str | None:
        legs = self._legs(request)
        indexed = [leg for leg in legs if leg.parameters is not None and not leg.scans()]
        segments: Sequence[Any] = []
        if indexed and not self.connection.lite:
            with suppress(RefusedError):  # it takes a privilege of its own
                segments = self._segments()
        if not (covered := [segment for segment in segments if segment.index_name]):
            return next(filter(None, map(self._starved, indexed)), None)
        return (
            f"query nodes hold {len(covered)} of {len(segments)} sealed segments, with "
            f"{sum(segment.num_rows for segment in covered):,} rows, under the "
            f"{self._index().kind} index {covered[0].index_name}"
        )

    def _segments(self) -> Sequence[Any]:
        request = milvus_pb2.GetQuerySegmentInfoRequest(collectionName=self.table.collection)
        return list(self.table.send("GetQuerySegmentInfo", [request])[0].infos)

    def _starved(self, leg: Leg) -> str | None:
        """Where no list of segments tells: only an index minds being given too little effort."""
        limit = min(self._counts([leg.scope])[0], MAX_LIMIT)
        if not limit:
            return None
        least = {"ef": 1, "nprobe": 1}
        request = self.table.search_request(
            leg.probe.vectors[:1], limit, leg.scope, least, [self.table.key]
        )
        try:
            found = sum(self.table.send("Search", [request])[0].results.topks)
        except RefusedError as error:
            if re.search(r"\bef\b", str(error)):
                return "the HNSW index refuses an ef below k, which a scan would ignore"
            raise
        # A write may have come in between.
        if found >= min(self._counts([leg.scope], fresh=True)[0], limit):
            return None
        return (
            f"at its least effort the {self._index().kind} index reaches {found:,} of "
            f"{limit:,} rows, where a scan would return all"
        )

    def _collect(self, pages: Sequence[Page]) -> tuple[Rows, Ints]:
        rows = self.rows()
        positions = [position for page in pages for position in self._add(page, rows)]
        return rows, np.array(list(dict.fromkeys(positions)), np.int64)

    def _counts(self, scopes: Sequence[Scope], fresh: bool = False) -> list[int]:
        """Recent counts. Ours are all in them; another writer's can be a moment late."""
        age = self.connection.written[self.table.collection], time.monotonic() // _COUNTS_LAST
        counted_at, known = self._counted
        if counted_at != age:
            self._counted = age, (known := {})
        if missing := [scope for scope in dict.fromkeys(scopes) if fresh or scope not in known]:
            known.update(zip(missing, self.table.counts(missing), strict=True))
        return [known[scope] for scope in scopes]

    def _legs(self, request: Request) -> list[Leg]:
        self.table.before_read()
        index, lite, probes = self._index(), self.connection.lite, request.probes
        expression = self._expression(request.where)
        shells = [self._shell(probe.shell) for probe in probes]
        scopes = [shell.where(expression) for shell in shells]
        shares = [1.0] * len(probes)
        if expression and not index.scans:
            counts = np.maximum(self._counts(scopes + shells), 1).reshape(2, -1)
            shares = np.minimum(counts[0] / counts[1], 1).tolist()
        legs, fixed_effort = [], self.connection.release < (3, 2)  # of Milvus Lite
        for probe, shell, scope, share in zip(probes, shells, scopes, shares, strict=True):
            parameters = index.search_parameters(probe, share, lite)
            leg = Leg(probe, scope, parameters, partial(self._scans, probe.shell))
            legs.append(leg)
            # A server scans by itself under a selective filter. Milvus Lite loses rows.
            starves = lite and share < (_HARMLESS if fixed_effort else _SELECTIVE)
            if ((probe.exact or starves) and not leg.scans()) or self._repeats_rows(leg):
                leg.parameters = None
            elif self._cuts_graph(index, share) and not leg.scans():
                leg.filter_afterwards(shell, share)
        return legs

    def _joint_leg(self, request: Request, legs: list[Leg]) -> Leg | None:
        """For a lone query, a call costs more than its rows. One call searches the index of every
        shell, and the last score of the merged answer is a frontier for each."""
        first, limits = legs[0].probe, [leg.probe.limit for leg in legs]
        if not request.shortlist or request.where or len(legs) == 1:
            return None
        alike = all(
            leg.parameters is not None and np.array_equal(leg.probe.vectors, first.vectors)
            for leg in legs
        )
        if not alike or len(request.shortlist.vectors) > 1 or not self._shells_lie_apart():
            return None
        effort = max(leg.probe.effort for leg in legs)
        probe = replace(first, limit=min(max(limits) + min(limits), MAX_LIMIT), effort=effort)
        parameters = self._index().search_parameters(probe, 1, self.connection.lite)
        return Leg(probe, Scope(), parameters, lambda: False)

    def _repeats_rows(self, leg: Leg) -> bool:
        """Whether the answers would hold each row so often that reading all once is cheaper."""
        probe = leg.probe
        hits = len(probe.vectors) * probe.limit
        dear = probe.limit > _LONG_LIMIT or (probe.exact and self.connection.lite)
        return dear and len(probe.vectors) > 2 and hits > 2 * self._counts([leg.scope])[0]

    def _cuts_graph(self, index: NativeIndex, share: float) -> bool:
        """Milvus 2.3 walks through so few filtered rows that no `ef` reaches all the others."""
        early = not self.connection.lite and self.connection.release < (2, 4)
        return early and not index.clustered and _SERVER_SCANS < share < _HARMLESS
