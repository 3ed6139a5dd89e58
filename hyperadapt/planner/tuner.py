"""Raises a plan's search settings until the real engine shows the recall that was asked for."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from hyperadapt.backends.base import Capabilities, Store
from hyperadapt.dataset import Dataset
from hyperadapt.indexes import IVF
from hyperadapt.plan import PLANNING_K, Plan
from hyperadapt.planner.sample import Sample
from hyperadapt.search import Searcher
from hyperadapt.spec.points import Points
from hyperadapt.strategies.base import STEEPNESS

_LONGEST_SHORTLIST = 2048
_MOST_EFFORT = 2048
_FIRST_QUERIES, _CONFIRMING_QUERIES, _MOST_QUERIES = 400, 1200, 5000
_STEP, _STEP_OF_LISTS = 1.6, 1.4
_LONG_K, _LONG_QUERIES = 100, 200
_STEEPNESSES = (STEEPNESS, 1.15, 1.45, 1.75)  # each doubles the effort at that k
_PQ_MARGIN = 3  # steps


@dataclass
class Tuner:
    """Draws its samples once, for however many plans it is asked to tune."""

    data: Dataset
    engine: Capabilities
    given: Points | None
    _samples: list[Sample] = field(default_factory=list)

    def tune(
        self, store: Store, plan: Plan, most_effort: float, *, patient: bool, scans: bool = False
    ) -> tuple[Plan, bool]:
        """The plan with its settings and figures, and whether it meets its target.

        Unless `patient`, it gives up as soon as more effort helps little: another plan is waiting.
        With `scans`, a graph that falls short is tried again, with its farthest answers scanned.
        """
        plan = replace(plan, rows=len(self.data), measured=None)
        if len(self.data) <= PLANNING_K + 1:
            return plan, True
        log_gaps, log_keys = self._sample(0, plan).expected_keys()
        plan = replace(plan, tuning=replace(plan.tuning, log_gaps=log_gaps, log_keys=log_keys))
        if plan.certified and len(self.data) <= self.engine.max_limit:
            return plan, True
        best, met = self._climb(store, plan, most_effort, patient)
        if met or not scans or not log_gaps:
            return best, met
        # No effort reaches a cluster that a graph has cut off, but its queries end far away.
        suspect = self._sample(0, plan).unusual_ratio(plan.tuning)
        plan = replace(plan, tuning=replace(plan.tuning, suspect=suspect))
        checked, met = self._climb(store, plan, most_effort, patient)
        return checked if met else best, met

    def _climb(
        self, store: Store, plan: Plan, most_effort: float, patient: bool
    ) -> tuple[Plan, bool]:
        share, steps = (0.97, 3) if patient else (0.75, 1)
        # An index fails a few queries wholly, which the first, small sample may not show.
        number, stalled, best, unconfirmed = 0, 0, plan, plan.index.kind != "flat"
        while True:
            sample = self._sample(number, plan)
            recalls = sample.recalls(Searcher(store, plan, self.engine))
            measured, met = sample.judge(recalls, plan.asked.recall)
            plan = replace(plan, measured=measured)
            if met and not unconfirmed:
                return self._fit_for_long_answers(store, self._with_margin(plan))
            if met:
                # These settings were picked for passing on these queries, so fresh ones decide.
                number, unconfirmed, best = number + 1, False, replace(plan, measured=None)
                continue
            gained = not best.measured or 1 - measured.recall < share * (1 - best.measured.recall)
            best, stalled = (plan, 0) if gained else (best, stalled + 1)
            harder = self._harder(plan, most_effort)
            if harder is None or stalled > steps:
                return best, False
            plan, unconfirmed = harder, True

    def _sample(self, number: int, plan: Plan) -> Sample:
        if number == len(self._samples):
            # Enough to allow a few misses and still clear the target by the lower bound.
            count = max(round(2 / max(1 - plan.asked.recall, 1e-9)), _FIRST_QUERIES)
            if number:
                count = max(count, min(_CONFIRMING_QUERIES, len(self.data) // 10))
            count = min(count, _MOST_QUERIES)
            moved = not plan.asked.strategy
            self._samples.append(Sample.draw(self.data, count, number + 1, self.given, moved=moved))
        return self._samples[number]

    def _fit_for_long_answers(self, store: Store, plan: Plan) -> tuple[Plan, bool]:
        """A graph can miss a small cluster nearby, which only a larger k would have wanted."""
        fixed = plan.asked.strategy or plan.index.effort
        room = min(len(self.data) // 10, self.engine.max_limit)
        if plan.index.kind != "hnsw" or fixed or room <= _LONG_K:
            return plan, True
        sample = self._long_sample
        for steepness in _STEEPNESSES:
            plan = replace(plan, tuning=replace(plan.tuning, steepness=steepness))
            recalls = sample.recalls(Searcher(store, plan, self.engine))
            if sample.judge(recalls, plan.asked.recall)[1]:
                return plan, True
        return plan, False

    @cached_property
    def _long_sample(self) -> Sample:
        return Sample.draw(self.data, _LONG_QUERIES, 0, self.given, moved=False, k=_LONG_K)

    def _with_margin(self, plan: Plan) -> Plan:
        """PQ blurs real queries more than any made from the rows that trained its codes."""
        if plan.index.storage == "pq" and self.given is None:
            for _ in range(_PQ_MARGIN):
                plan = self._harder(plan, math.inf) or plan
        return plan

    def _harder(self, plan: Plan, most_effort: float) -> Plan | None:
        tuning, index = plan.tuning, plan.index
        most_effort = min(most_effort, self.engine.max_effort, _MOST_EFFORT)
        if isinstance(index, IVF):
            most_effort = min(most_effort, index.lists(len(self.data)))
        if index.kind != "flat" and index.effort is None and tuning.effort < most_effort:
            step = _STEP_OF_LISTS if index.kind == "ivf" else _STEP
            effort = max(round(tuning.effort * step), tuning.effort + 1)
            tuning = replace(tuning, effort=math.ceil(min(effort, most_effort)))
        # A longer shortlist helps where the engine's order is blurred, by storage or by rounding.
        blurred = index.storage != "float32" or (index.kind == "flat" and not plan.certified)
        longest = min(_LONGEST_SHORTLIST, self.engine.max_limit // 8, len(self.data))
        if blurred and plan.strategy.limit is None and tuning.shortlist < longest:
            tuning = replace(tuning, shortlist=min(tuning.shortlist * 2, longest))
        return None if tuning == plan.tuning else replace(plan, tuning=tuning)
