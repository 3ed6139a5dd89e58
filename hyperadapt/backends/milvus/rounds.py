"""One round of probes on a table: calls side by side, and a scan wherever they fall short."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from hyperadapt.backends.milvus.columns import vectors_of
from hyperadapt.backends.milvus.connection import TooLargeError
from hyperadapt.backends.milvus.indexes import Scores
from hyperadapt.backends.milvus.table import Page, Scope, Table, by_name
from hyperadapt.backends.support import batched, found_from_lists, scan_vectors
from hyperadapt.probes import Found, Probe
from hyperadapt.spec.points import Floats, Ints

MAX_LIMIT = 16_384
_HITS_A_CALL = 1 << 16
_NUMBERS_A_CALL = 1 << 20
_LITE_NUMBERS_A_SCAN = 1 << 25  # it subtracts every query from every row at once
_CALLS_AT_ONCE = 16

type Hits = list[tuple[list[Any], Floats]]  # for each query, positions or keys, and scores
type Counter = Callable[[Sequence[Scope], bool], list[int]]


@dataclass(slots=True)
class Leg:
    """A probe, and how to ask it."""

    probe: Probe
    scope: Scope
    parameters: dict[str, Any] | None  # None: scan on the client
    scans: Callable[[], bool]  # whether the engine is known to scan here
    wider: tuple[Scope, int] | None = None  # search this, for so many, and keep those in scope
    hits: Hits = field(default_factory=list)

    def filter_afterwards(self, shell: Scope, share: float) -> None:
        limit = self.probe.limit
        limit = min(math.ceil((limit + 5 * limit**0.5 + 5) / share), MAX_LIMIT)
        self.wider = shell, limit
        if self.parameters and "ef" in self.parameters:
            self.parameters = self.parameters | {"ef": max(self.parameters["ef"], limit)}

    @property
    def fewest(self) -> int:
        return min((len(positions) for positions, _ in self.hits), default=self.probe.limit)

    def found(self) -> Found:
        positions, scores = [hit[0] for hit in self.hits], [hit[1] for hit in self.hits]
        return found_from_lists(self.probe.queries, positions, scores)

    def frontiers(self) -> Floats:
        """As `Answer` has them. Among many equal vectors, a graph search proves nothing."""
        limit = self.probe.limit
        return np.array([
            np.inf if len(scores) < limit else scores[-1] * (scores[limit // 2] < scores[-1])
            for _, scores in self.hits
        ])  # fmt: skip


@dataclass
class Round:
    table: Table
    fields: Sequence[str]
    add: Callable[[Page], list[int]]  # collects rows, and gives their positions

    def run(self, legs: Sequence[Leg], counts: Counter) -> None:
        asked = [leg for leg in legs if leg.parameters is not None]
        calls = [(leg, request) for leg in asked for request in self._requests(leg, counts)]
        for wave in batched(calls, _CALLS_AT_ONCE):
            self._ask(wave)
        for leg in legs:
            if leg.parameters is None:
                leg.hits = self._scan(leg.probe, leg.scope)
        self._complete(asked, counts)

    def _requests(self, leg: Leg, counts: Counter) -> Iterator[Any]:
        scope, limit = leg.wider or (leg.scope, leg.probe.limit)
        fields = [self.table.key] if leg.wider else self.fields
        count, dim = leg.probe.vectors.shape
        size = min(_HITS_A_CALL // limit, _NUMBERS_A_CALL // dim, MAX_LIMIT)
        if self.table.connection.lite and self.table.metric == "l2" and count > 16:
            size = min(size, _LITE_NUMBERS_A_SCAN // (counts([scope], False)[0] * dim + 1) + 1)
        for start in range(0, count, size):
            vectors = leg.probe.vectors[start : start + size]
            yield self.table.search_request(vectors, limit, scope, leg.parameters or {}, fields)

    def _ask(self, calls: Sequence[tuple[Leg, Any]]) -> None:
        requests = [request for _, request in calls]
        try:
            replies, keys_only = self.table.send("Search", requests), False
        except TooLargeError:
            for request in requests:
                request.output_fields[:] = [self.table.key]
            replies, keys_only = self.table.send("Search", requests), True
        meaning = Scores(self.table.connection, self.table.metric)
        for (leg, request), reply in zip(calls, replies, strict=True):
            results = reply.results
            keys = results.ids.str_id.data[:] or results.ids.int_id.data[:]
            scores = meaning(results.scores[:])
            ends = np.cumsum(results.topks[:] or [0] * request.nq).tolist()
            spans = starmap(slice, pairwise([0, *ends]))
            if keys_only or leg.wider:
                named = [(keys[span], scores[span]) for span in spans]
                where = leg.scope.expression if leg.wider else ""
                leg.hits += self._fetch(named, leg.probe.limit, where)
            else:
                positions = keys and self.add(Page(keys, by_name(results.fields_data)))
                leg.hits += [(positions[span], scores[span]) for span in spans]

    def _fetch(self, hits: Hits, limit: int, where: str = "") -> Hits:
        """Turn keys into positions, leaving out rows that fail `where` or have gone."""
        places: dict[Any, int] = {}
        distinct = list({key for keys, _ in hits for key in keys})
        for page in self.table.fetch(distinct, self.fields, where):
            places.update(zip(page.keys, self.add(page), strict=True))
        kept = ([at for at, key in enumerate(keys) if key in places][:limit] for keys, _ in hits)
        return [
            ([places[keys[at]] for at in chosen], scores[chosen])
            for (keys, scores), chosen in zip(hits, kept, strict=True)
        ]

    def _scan(self, probe: Probe, scope: Scope) -> Hits:
        keys: list[Any] = []

        def parts() -> Iterator[tuple[Ints, Floats]]:
            for page in self.table.pages(scope, [self.table.vector]):
                keys.extend(page.keys)
                labels = np.arange(len(keys) - len(page.keys), len(keys))
                yield labels, vectors_of(page.columns[self.table.vector])

        found = scan_vectors(probe, self.table.metric, parts())
        assert found.scores is not None
        nearest = [[keys[label] for label in labels] for labels in found.positions.tolist()]
        return self._fetch(list(zip(nearest, found.scores, strict=True)), probe.limit)

    def _complete(self, legs: Sequence[Leg], counts: Counter) -> None:
        """An index can return too few rows. Scan for each query that it left short."""
        short = [(leg, leg.probe.limit) for leg in legs if leg.fewest < leg.probe.limit]
        for fresh in (False, True):  # a recent count clears a shell that is merely small
            matching = counts([leg.scope for leg, _ in short], fresh) if short else []
            short = [
                (leg, min(count, leg.probe.limit))
                for (leg, _), count in zip(short, matching, strict=True)
                if leg.fewest < count
            ]
        for leg, due in short:
            probe = leg.probe
            again = [at for at, (positions, _) in enumerate(leg.hits) if len(positions) < due]
            rest = replace(probe, queries=probe.queries[again], vectors=probe.vectors[again])
            for at, answer in zip(again, self._scan(rest, leg.scope), strict=True):
                leg.hits[at] = answer
