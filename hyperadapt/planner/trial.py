"""Runs an encoding on a local Faiss, to see the probes that it needs on this data.

The engine's own costs put a price on them. Nothing is timed, so a plan can be repeated.
"""

import dataclasses
import math
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from hyperadapt.backends.base import Capabilities, Request, Store
from hyperadapt.dataset import Dataset
from hyperadapt.indexes import HNSW, Flat
from hyperadapt.plan import Plan
from hyperadapt.planner.prices import Candidate, Prices, Work, numbers
from hyperadapt.planner.sample import Sample
from hyperadapt.probes import Answer
from hyperadapt.search import Searcher
from hyperadapt.spec.points import Floats, Mask, Points
from hyperadapt.strategies import Native, Shells
from hyperadapt.strategies.shells import span

_QUERIES = 160
_LONGEST_LIST = 2048
# An index seldom reaches the few inner points of a thick shell. Small shells are given a
# graph, to see; a large one would take too long, and is judged by its thickness.
_NUMBERS_FOR_A_GRAPH = 80_000
_THICKEST_SHELL = 5.5
# A first round that aims too far, with a longer list, spares most of the second.
_LEADS = (1.6, 2.5)
_OFTEN = 0.1  # of the queries
_WITHIN_REACH = 1.6  # times the least cost so far
_COST = attrgetter("cost")


class Trial:
    def __init__(self, data: Dataset, rows: int, engine: Capabilities, given: Points | None):
        """`data` stands for `rows` rows."""
        self._data, self._rows, self._costs = data, rows, engine.costs
        self._sample = Sample.draw(data, _QUERIES, 0, given, moved=False)
        self._expected_keys = self._sample.expected_keys()
        self._span = span(data.points(slice(None)).radius)
        self._least = math.inf

    def price(self, plans: list[Plan]) -> list[Candidate]:
        """The plans differ only in their index."""
        from hyperadapt.backends.faiss.memory import MemoryStore

        plan = plans[-1]
        if isinstance(plan.strategy, Native):
            return [Candidate(plan, float(plan.index.kind == "flat")) for plan in plans]
        store, layout = MemoryStore({}, "trial", plan.layout, ""), plan.layout
        counts = np.zeros(layout.shells)
        for records in self._data.records(plan):
            store.upsert(records)
            counts += np.bincount(records.shells, minlength=layout.shells)
        sizes, excess = counts * (self._rows / len(self._data)), self._excess(plan)
        small = (counts > 0) & (counts * layout.dim <= _NUMBERS_FOR_A_GRAPH)
        prices = [Prices(each, self._costs, sizes, excess, small) for each in plans]
        tried = np.any([each.tried for each in prices], axis=0)
        store.index_shells(HNSW(), np.flatnonzero(tried).tolist())

        work = self._run(store, plan, tried)
        best = [each.of(work) for each in prices]
        repeated = np.bincount(work.shell, work.share) > 1 + _OFTEN
        within_reach = min(map(_COST, best)) < _WITHIN_REACH * self._least
        if isinstance(plan.strategy, Shells) and within_reach and repeated.any():
            for lead in _LEADS:
                tuning = replace(plan.tuning, lead=lead, wide=numbers(repeated))
                work = self._run(store, replace(plan, tuning=tuning), tried)
                pairs = zip(best, prices, strict=True)
                best = [min(so_far, each.of(work), key=_COST) for so_far, each in pairs]
        self._least = min(self._least, *map(_COST, best))
        return best

    def _run(self, store: Store, plan: Plan, tried: Mask) -> Work:
        from hyperadapt.backends.faiss.memory import MemoryBackend

        count, probes, trips = len(self._sample.x), [], []

        def note(request: Request, answer: Answer) -> None:
            trips.append(len(np.unique(np.concatenate([p.queries for p in request.probes]))))
            probes.extend([(p.shell, len(p.queries), p.limit, p.effort) for p in request.probes])

        log_gaps, log_keys = self._expected_keys
        tuning = replace(plan.tuning, log_gaps=log_gaps, log_keys=log_keys, scanned=numbers(~tried))
        local = replace(plan, tuning=tuning, index=HNSW() if tried.any() else Flat())
        limits = dataclasses.replace(MemoryBackend.capabilities, max_limit=_LONGEST_LIST)
        missed = 1 - float(self._sample.recalls(Searcher(store, local, limits), note).mean())
        shell, queries, limit, effort = np.array(probes).T
        rise = effort / plan.tuning.effort
        return Work(plan.tuning, missed, sum(trips) / count, shell, queries / count, limit, rise)

    def _excess(self, plan: Plan) -> Floats:
        edges = plan.strategy.edges or () if isinstance(plan.strategy, Shells) else ()
        thickness = np.diff(np.clip([0, *edges, np.inf], *self._span))
        excess: Floats = np.maximum(thickness - _THICKEST_SHELL, 0) * (self._data.dim > 2)
        return excess
