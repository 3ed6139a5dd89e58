"""The plans worth trying, cheapest first."""

from collections.abc import Iterator

import numpy as np

from hyperadapt.backends.base import Capabilities
from hyperadapt.dataset import Dataset
from hyperadapt.indexes import HNSW, IVF, AnyIndex, Flat
from hyperadapt.plan import Asked, Plan, Tuning
from hyperadapt.planner.prices import Candidate
from hyperadapt.planner.trial import Trial
from hyperadapt.spec.points import Floats, Points
from hyperadapt.strategies import AnyStrategy, Lift, Native, Shells
from hyperadapt.strategies.shells import DEFAULT_EDGES, even_edges, span, with_room

type Cut = tuple[tuple[float, ...], bool]  # the edges of shells, and whether to keep a core

FEW_ROWS = 2000  # too few to tell what the collection will become
_TRIAL_NUMBERS = 1 << 23
_TRIAL_ROWS = 1 << 17
_FIT_NUMBERS = 1 << 22
_NEAR_TIE = 1.08
# How many rows the innermost shell might hold. They are few, and the neighbours of many.
_INNER_ROWS = (150, 600)
# A shell that one probe returns whole spares a second round for the points nearest the origin.
_CENTRE_ROWS = 12
_CORE_ROWS = (500, 1000, 4000)
_THIN, _LEAST_THICKNESS = 1.0, 1e-5  # in radius: of all rows, and of an inner shell among them
_NARROW = 64  # dimensions; with more, clusters overlap too much for IVF to beat a graph


def ranked(
    data: Dataset,
    engine: Capabilities,
    asked: Asked,
    strategy: AnyStrategy | None,
    index: AnyIndex | None,
    given: Points | None,
) -> list[Candidate]:
    """`strategy` and `index` are fixed where they are not None."""
    typical = data.sample(_FIT_NUMBERS).points(slice(None))
    groups = []
    for encoding in [strategy] if strategy else _encodings(data, engine, index):
        encoding.fit_points(typical, data.space)
        groups.append([
            _starting_plan(encoding, kind, data, engine, asked)
            for kind in ([index] if index else _indexes(encoding, data, engine))
        ])  # fmt: skip
    if sum(map(len, groups)) == 1 or len(data) < FEW_ROWS:
        return [Candidate(plan, 0) for plans in groups for plan in plans]
    trial = Trial(
        data.sample(min(_TRIAL_NUMBERS, _TRIAL_ROWS * data.width)), len(data), engine, given
    )
    priced = [candidate for plans in groups for candidate in trial.price(plans)]
    if not engine.rewrites:
        priced = _able_to_grow(priced)
    ranking = []
    while priced:
        least = min(candidate.cost for candidate in priced)
        first = next(at for at, other in enumerate(priced) if other.cost <= least * _NEAR_TIE)
        ranking.append(priced.pop(first))
    return ranking


def _starting_plan(
    strategy: AnyStrategy, index: AnyIndex, data: Dataset, engine: Capabilities, asked: Asked
) -> Plan:
    """With the effort that the tuner climbs from."""
    effort = engine.least_ef if data.dim <= 32 else 64
    if isinstance(index, IVF):
        effort = max(2, index.lists(len(data)) // 32) if asked.index else 1
    tuning = Tuning(effort=max(effort, asked.least_effort))
    return Plan(strategy=strategy, width=data.width, index=index, asked=asked, tuning=tuning)


def _able_to_grow(priced: list[Candidate]) -> list[Candidate]:
    """Where an encoding is for good, scan only one that could be indexed well later."""
    graphs = [each for each in priced if each.plan.index.kind != "flat"]
    least = min((graph.cost for graph in graphs), default=0)
    poor = [graph.plan.strategy for graph in graphs if graph.cost > least * _NEAR_TIE]
    return [each for each in priced if each in graphs or each.plan.strategy not in poor]


def _encodings(
    data: Dataset, engine: Capabilities, index: AnyIndex | None
) -> Iterator[AnyStrategy]:
    """In the order that breaks near ties."""
    if "poincare" in engine.metrics:
        yield Native()
        if "l2" not in engine.metrics:
            return
    # Elsewhere the encoding is for good, and `lift` could never be given an index.
    if (index is None and engine.rewrites) or index == Flat():
        yield Lift()
    if len(data) < FEW_ROWS:
        yield Shells(edges=() if engine.rewrites else DEFAULT_EDGES)
        return
    radii = np.sort(2 * np.arccosh(np.minimum(data.gaps, 1) ** -0.5))
    low, high = span(radii)
    layouts = _across(radii, engine) if high - low > _THIN else _within_band(radii, engine)
    for edges, core in dict.fromkeys(layouts):
        if edges or not core:
            yield Shells(edges=edges if engine.rewrites else with_room(edges, radii), core=core)


def _within_band(radii: Floats, engine: Capabilities) -> list[Cut]:
    """A query near the centre wants the innermost rows, however slightly they are that."""
    rows = min(max(len(radii) // 100, _INNER_ROWS[-1]), _CORE_ROWS[-1])
    if len(radii) <= 3 * rows or radii[rows] - radii[0] < _LEAST_THICKNESS:
        return [((), False)]
    edge = float(radii[rows]) - _LEAST_THICKNESS / 10  # rows of equal radius stay together
    return [((edge,), engine.mixed_metrics)]


def _across(radii: Floats, engine: Capabilities) -> list[Cut]:
    layouts = [(even_edges(radii, width), False) for width in (np.inf, 2)]
    inner = [(rows, False) for rows in _INNER_ROWS]
    for rows, core in inner + [(rows, True) for rows in _CORE_ROWS if engine.mixed_metrics]:
        if len(radii) > 3 * rows:
            edge = float(radii[rows]) - 0.001
            for width in (np.inf, 2.5):
                edges = even_edges(radii, width, edge)
                layouts.append((edges, core))
                if (
                    not core
                    and (centre := round(float(radii[_CENTRE_ROWS]), 3))
                    and centre < edge - 1
                ):
                    layouts.append(((centre, *edges), False))
    return layouts


def _indexes(strategy: AnyStrategy, data: Dataset, engine: Capabilities) -> list[AnyIndex]:
    """A scan first, since it wins a tie; and last, on an engine that is not made for one."""
    graphs = [HNSW(m=engine.links, storage=storage) for storage in ("float32", "sq8")]
    usable = [graph for graph in graphs if graph.label in engine.indexes][:1]
    if "flat" not in engine.indexes:
        return [*usable, Flat()] if len(data) >= 100 else [Flat(), *usable]
    if isinstance(strategy, Lift) or data.dim + 2 > engine.max_indexed_dimension:
        return [Flat()]
    if engine.costs.listed_row and isinstance(strategy, Shells) and data.dim <= _NARROW:
        return [Flat(), IVF(), *usable]
    return [Flat(), *usable]
