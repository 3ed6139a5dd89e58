"""Chooses a collection's strategy, index and settings by measuring them."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from hyperadapt.backends.base import Capabilities, Store
from hyperadapt.dataset import Dataset
from hyperadapt.indexes import HNSW, AnyIndex
from hyperadapt.plan import Asked, Plan
from hyperadapt.planner.candidates import FEW_ROWS, ranked
from hyperadapt.planner.prices import Candidate
from hyperadapt.planner.sample import UNUSUAL
from hyperadapt.planner.tuner import Tuner
from hyperadapt.spec.points import Points
from hyperadapt.strategies import AnyStrategy, Shells

_LISTS_TO_TRY = 3
_LIST_ALLOWANCE = 1.4  # times the price of a graph, which assumes the least effort
_INDEXES_TO_TRY = 3
_INDEXES_BEFORE_REFUSING = 8  # where there is no scan to fall back on
_CARE = 3  # times the effort of a build; not worth it unless a scan is as much slower
_RISE_BEFORE_MOVING_ON = 12  # in effort; by then the next layout is likely to be cheaper


def choose(
    data: Dataset,
    engine: Capabilities,
    asked: Asked,
    strategy: AnyStrategy | None,
    index: AnyIndex | None,
    given: Points | None,
    realise: Callable[[Plan], Store],
) -> tuple[Plan, bool]:
    """The cheapest plan that meets the recall or else the best, and whether it meets it.

    `realise` gives a store that holds the data under a plan. Its last call is for the one chosen.
    """
    ranking = ranked(data, engine, asked, strategy, index, given)
    scans = [c for c in ranking if c.plan.index.kind == "flat" and index is None][:1]
    # No sample can show a recall this high; only a certified scan can.
    if asked.recall > 0.9999 and scans:
        ranking = scans
    end = next((at for at, candidate in enumerate(ranking) if candidate in scans), len(ranking))
    lists = [c for c in ranking[:end] if c.plan.index.kind == "ivf" and index is None]
    others = [c for c in ranking[:end] if c not in lists]
    rebuilds = index is None and "flat" in engine.indexes  # or else its graph is for good
    if others and rebuilds and all(scan.cost > _CARE * others[0].cost for scan in scans):
        others.insert(1, _built_with_care(others[0]))
    others = others[: _INDEXES_TO_TRY if scans else _INDEXES_BEFORE_REFUSING]
    tuner = Tuner(data, engine, given)
    tried: list[Plan] = []
    sure = scans  # what to fall back on: a scan, or lists that have met the recall
    # Lists take a fiftieth of a graph's time to build, so they go first.
    for candidate in lists[:_LISTS_TO_TRY]:
        most = _most_effort(candidate, sure)
        plan, met = tuner.tune(realise(candidate.plan), candidate.plan, most, patient=True)
        if not met:
            tried.append(plan)
            continue
        found = candidate.tuned_to(plan)
        sure, others = [min([found, *sure], key=lambda each: each.cost)], others[:1]
        if found in sure and all(found.cost <= _LIST_ALLOWANCE * each.cost for each in others):
            return replace(plan, reason=_reason(plan, ranking, tried)), True
    for candidate in [*others, *sure]:
        last, most = candidate not in others[:-1], _most_effort(candidate, sure)
        most = most if last else min(most, _RISE_BEFORE_MOVING_ON * candidate.plan.tuning.effort)
        # Scanning the unusual queries, and as many that stray, may double the cost.
        cheap = all(2 * UNUSUAL * scan.cost <= candidate.cost for scan in scans)
        scanning = (last or cheap) and _may_scan_some(candidate.plan, engine)
        store = realise(candidate.plan)
        plan, met = tuner.tune(store, candidate.plan, most, patient=last, scans=scanning)
        if met:
            return replace(plan, reason=_reason(plan, ranking, tried)), True
        tried.append(plan)
    best = max(tried, key=lambda plan: plan.recall or 0)
    if best is not tried[-1]:
        realise(best)
    reason = "It falls short of the target for some k or kind of query, and nothing did better."
    return replace(best, reason=reason), False


def _built_with_care(candidate: Candidate) -> Candidate:
    """A longer search for each row's links joins up tight clusters, and needs no new rows."""
    plan = candidate.plan
    assert isinstance(plan.index, HNSW)
    index = replace(plan.index, ef_construction=_CARE * plan.index.ef_construction)
    return Candidate(replace(plan, index=index), candidate.cost, candidate.index_cost)


def _may_scan_some(plan: Plan, engine: Capabilities) -> bool:
    """Not where the user has fixed the strategy or the effort: those are measured as they are."""
    fixed = plan.asked.strategy or plan.index.effort
    graphed = isinstance(plan.strategy, Shells) and plan.index.kind == "hnsw"
    return graphed and not fixed and engine.scans_under_index


def _most_effort(candidate: Candidate, rivals: list[Candidate]) -> float:
    """Past this, a rival would be cheaper."""
    if not rivals or not candidate.index_cost or candidate in rivals:
        return math.inf
    room = max(rivals[0].cost - candidate.cost, 0) / candidate.index_cost
    return candidate.plan.tuning.effort * (1 + room)


def _reason(plan: Plan, ranking: list[Candidate], tried: list[Plan]) -> str:
    if plan.asked.strategy and plan.asked.index:
        return "The strategy and the index were named."
    if plan.rows < FEW_ROWS:
        return "There are few rows; it is planned again as they grow."
    reason = f"The least work on this data and engine, among {len(ranking)} plans"
    for other in tried:
        reason += f"; {other.strategy.name} on {other.index.label} reached only {other.recall:.3f}"
    return reason + "."
