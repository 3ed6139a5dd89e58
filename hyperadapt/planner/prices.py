"""What the probes of a trial would cost on an engine, under one index."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hyperadapt.backends.base import Costs
from hyperadapt.indexes import IVF
from hyperadapt.plan import Plan, Tuning
from hyperadapt.spec.points import Floats, Ints, Mask

_DOUBT = 8  # how much more effort a thick shell may take
_ROWS_TO_OPEN_LISTS = 600  # what an IVF probe costs before it reads a row


@dataclass
class Candidate:
    plan: Plan
    cost: float  # rough microseconds a query
    index_cost: float = 0.0  # the part of it that grows with the effort

    def tuned_to(self, plan: Plan) -> Candidate:
        index_cost = self.index_cost * plan.tuning.effort / self.plan.tuning.effort
        return Candidate(plan, self.cost - self.index_cost + index_cost, index_cost)


@dataclass
class Work:
    """What the sample needed. The arrays have an entry for each probe."""

    tuning: Tuning
    missed: float
    trips: float  # a query
    shell: Ints
    share: Floats  # of the queries
    limit: Ints
    rise: Floats  # in effort, over the plan's


class Prices:
    """Its arrays have an entry for each shell. `excess` is how much too thick each one is."""

    def __init__(
        self, plan: Plan, costs: Costs, sizes: Floats, excess: Floats, small: Mask
    ) -> None:
        self._plan, self._costs, self._sizes = plan, costs, sizes
        layout = plan.layout
        self._is_l2 = is_l2 = np.array(layout.metrics) == "l2"
        scan = sizes * (costs.scanned_row + costs.scanned_number * layout.dim)
        self._scan = np.where(is_l2, scan, scan * costs.product_scan)
        breadth = 1 + layout.dim / 64
        if isinstance(plan.index, IVF) and costs.listed_row:
            lists = np.array([plan.index.lists(int(size)) for size in sizes])
            step = costs.listed_row * breadth * sizes / lists
            doubt = np.minimum(2**excess, _DOUBT)
            self._start = costs.listed_row * (breadth * lists + _ROWS_TO_OPEN_LISTS)
        else:
            step = costs.effort * np.log2(sizes + 2) / math.log2(100_000) * breadth
            self._start, doubt = np.zeros(len(sizes)), np.where(excess > 0, _DOUBT, 1.0)
        self._scanned = ~is_l2 | (self._scan < 2 * (self._start + step * plan.tuning.effort))
        self._scanned[np.argmax(sizes * is_l2)] = not is_l2.any()
        self._scanned |= plan.index.kind == "flat"
        self.tried = ~self._scanned & small & (plan.index.kind == "hnsw")  # given a graph
        self._step = step * np.where(self.tried, 1, doubt)

    def of(self, work: Work) -> Candidate:
        plan, costs, shell = self._plan, self._costs, work.shell
        sizes, scanned = self._sizes[shell], self._scanned[shell]
        share = work.share * (sizes > 0)
        returned = costs.candidate * np.minimum(work.limit, sizes) * (1 + plan.layout.dim / 100)
        cost = (costs.probe + costs.trip) * work.trips + share @ (costs.probe + returned)
        effort = work.rise * plan.tuning.effort
        if plan.index.kind != "ivf":
            effort = np.maximum(effort, work.limit)
        indexed = float(share @ (self._step[shell] * effort * ~scanned))
        cost += indexed + share @ np.where(scanned, self._scan[shell], self._start[shell])
        if self.tried.any():
            # What the small shells miss already, the large ones cannot make up.
            overspent = max(0, work.missed / max(1 - plan.asked.recall, 1e-3) - 0.3)
            cost *= 1 + min(_DOUBT * overspent, _DOUBT)
        small = self._scanned & self._is_l2 & (self._sizes > 0) & (plan.index.kind != "flat")
        tuning = replace(work.tuning, effort=plan.tuning.effort, scanned=numbers(small))
        return Candidate(replace(plan, tuning=tuning), float(cost), indexed)


def numbers(chosen: Mask) -> tuple[int, ...]:
    return tuple(np.flatnonzero(chosen).tolist())
