"""Euclidean search within bands of radius, repeated until no band can hide a nearer point.

The points whose key is at most λ form a Euclidean ball centred at x/(1+λ). A probe there, with
the right λ, ranks the answer first. With a wrong λ it is nearly right within one shell, where the
weight varies little. So the first round aims with an expected λ, and later ones with the λ found.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from hyperadapt.errors import InvalidInputError
from hyperadapt.probes import Metric, Probe
from hyperadapt.spec.points import Floats, Ints, Mask, Points, lift, squared_norm
from hyperadapt.spec.tolerances import FLOAT32_UNIT
from hyperadapt.strategies.base import WIDENING, Budget, Rounds, Strategy
from hyperadapt.strategies.lift import bounding_probes, lifted_keys

# These tile all radii, for data that is not there yet.
DEFAULT_EDGES = (3.0, 5.0, 7.0, 9.0, 11.0, 14.0)
MOST_SHELLS = 64
_FEW_SHELLS = 3  # ruling some out beforehand costs more than probing them
_SCAN_TIES_FROM = 1000
_NO_KEY_YET = 1e100


class Shells(Strategy, tag="shells"):
    """`edges` are radii at curvature −1. With `core`, the innermost shell is a scanned `lift`."""

    name = "shells"
    metric = "l2"
    certified = True
    edges: tuple[float, ...] | None = None
    core: bool = False

    def __post_init__(self) -> None:
        Strategy.__post_init__(self)
        if self.edges is not None:
            self.edges = tuple(map(float, self.edges))
            ascending = all(low < high for low, high in pairwise((0.0, *self.edges, np.inf)))
            if not ascending or len(self.edges) >= MOST_SHELLS:
                raise InvalidInputError(f"edges must be under {MOST_SHELLS} ascending radii")
        if self.core and not self.edges:
            raise InvalidInputError("a core needs edges: it ends at the first")

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return ("ip" if self.core else self.metric, *[self.metric] * len(self.edges or ()))

    def shells(self, y: Points) -> Ints:
        return np.searchsorted(-_gaps_at(self.edges or ())[1:-1], -y.gap, side="right")

    def stored(self, y: Points) -> Floats:
        if not self.core:
            return y.ball
        stored, inner = self._padded(y.ball), self.shells(y) == 0
        stored[inner] = lift(y[inner])
        return stored

    def rounds(self, x: Points, budget: Budget) -> Rounds:
        bounds = _gaps_at(self.edges or ())
        aim = np.zeros(len(x)) if budget.expected_key is None else budget.expected_key
        each = 0 if len(x) == 1 else slice(None)  # scalars are ten times as quick as tiny arrays
        gap, norm = x.gap[each], squared_norm(x.ball[each]) ** 0.5
        # One row a shell, one column a query.
        unsettled = np.empty((len(bounds) - 1, len(x)), bool)
        unsettled.fill(True)
        if 0 < len(budget.empty_shells) < len(unsettled):
            unsettled[budget.empty_shells] = False
        asked = unsettled
        if len(asked) - len(budget.empty_shells) > _FEW_SHELLS and budget.expected_key is not None:
            near = unsettled & np.less_equal(*_gaps_in_reach(gap, norm, 2 * aim[each], bounds))
            asked = near if near.any() else asked
        limit, scan, first, checking = budget.limit, False, True, False
        while True:
            probes = self._probes(x, aim, asked, limit, scan, budget)
            outcome = yield probes
            kth_key = np.minimum(outcome.kth_key, _NO_KEY_YET)[each] * (1 + 1e-9)
            least, most = _gaps_in_reach(gap, norm, kth_key, bounds)
            needed = _score_that_settles(gap, norm, aim[each], kth_key, least, most, x.dim)
            if self.core:
                needed[0] = kth_key
            reached, any_tied = np.empty(unsettled.shape), False
            reached.fill(-np.inf)
            for probe, frontier, tied in zip(probes, outcome.frontiers, outcome.tied, strict=True):
                reached[probe.shell][probe.queries] = frontier
                if tied is not None and np.count_nonzero(tied):
                    # Many equal vectors trap a graph search, so its last score proves nothing.
                    reached[probe.shell, probe.queries[tied]] = -np.inf
                    any_tied = True
            asked = unsettled = unsettled & (reached <= needed) & (least <= most) & (kth_key > 0)
            if not np.count_nonzero(asked) or (limit >= budget.max_limit and not first):
                if checking or outcome.strayed is None or not np.count_nonzero(outcome.strayed):
                    return
                asked = unsettled = outcome.strayed & (least <= most)
                limit, first, checking = budget.limit, True, True
            aim = np.where(kth_key < _NO_KEY_YET, kth_key, 0).reshape(len(x))
            limit = min(limit * (2 if first else WIDENING), budget.max_limit)
            trapped = any_tied and limit >= min(_SCAN_TIES_FROM, budget.max_limit)
            scan, first = checking or trapped, False

    def keys(self, x: Points, probe: Probe, scores: Floats, gaps: Floats) -> Floats:
        if self.core and probe.shell == 0:
            return lifted_keys(x, probe, scores, gaps)
        # The probe is t·x, and |tx−y|² = t|x−y|² + (1−t)(|y|² − t|x|²).
        x_squared = squared_norm(x.ball)[:, None]
        along = np.vecdot(probe.vectors[:, : x.dim], x.ball)[:, None]
        t = np.divide(along, x_squared, out=np.ones_like(along), where=along > 0)
        keys: Floats = (scores - (1 - t) * (1 - gaps - t * x_squared)) / (t * gaps)
        return keys

    def _fit(self, points: Points) -> None:
        if self.edges is None:
            radii = points.radius
            fitted = even_edges(radii, 2.0) if len(radii) >= 1000 else None
            self.edges = DEFAULT_EDGES if fitted is None else with_room(fitted, radii)

    def _probes(
        self, x: Points, aim: Floats, asked: Mask, limit: int, scan: bool, budget: Budget
    ) -> list[Probe]:
        centres = self._padded(x.ball / (1 + aim)[:, None]).astype(np.float32)
        probes = []
        for shell, row in enumerate(asked):
            (queries,) = row.nonzero()
            every = len(queries) == len(row)
            if not len(queries):
                continue
            if self.core and shell == 0:
                vectors = bounding_probes(x if every else x[queries])
                probes.append(budget.probe(0, queries, vectors, limit, exact=True))
            else:
                vectors = centres if every else centres[queries]
                probes.append(budget.probe(shell, queries, vectors, limit, scan))
            if shell in budget.wide_shells:
                # The rows added only settle the shell, so they are worth no more effort.
                probes[-1].limit = max(limit, min(2 * budget.limit, budget.max_limit))
        return probes

    def _padded(self, ball: Floats) -> Floats:
        if not self.core:
            return ball
        padded = np.zeros((len(ball), ball.shape[1] + 2))
        padded[:, :-2] = ball
        return padded


def even_edges(radii: Floats, width: float, start: float | None = None) -> tuple[float, ...]:
    """Edges about `width` apart over the radii, outliers aside. `start` is the first, if given.

    Equal counts would not do: the few inner points are the neighbours of everything.
    """
    low, high = span(radii)
    low = low if start is None else start
    count = min(max(1, round(float(high - low) / width)), MOST_SHELLS // 2)
    edges = np.linspace(low, high, count + 1)[start is None : -1]
    return tuple(np.unique(edges[edges > 0.001].round(3)).tolist())


def with_room(edges: tuple[float, ...], radii: Floats) -> tuple[float, ...]:
    """These edges, and more beyond the radii, for rows that are written later."""
    low, high = radii.min(), span(radii)[1]
    inner = [edge for edge in DEFAULT_EDGES if edge <= low - 1]
    outer = [edge for edge in DEFAULT_EDGES if edge >= high + 1]
    # The first follows the data closely, or the outermost shell could grow too thick to index.
    return tuple(sorted({*edges, *inner, *([round(high + 1, 3), *outer[1:]] if outer else ())}))


def span(radii: Floats) -> tuple[float, float]:
    stray = min(len(radii) // 100, 50)
    low, high = np.partition(radii, [stray, -1 - stray])[[stray, -1 - stray]]
    return float(low), float(high)


@lru_cache
def _gaps_at(edges: tuple[float, ...]) -> Floats:
    """The gap at the origin, at each edge and at the rim: descending."""
    result: Floats = np.cosh(np.array([0, *edges, np.inf]) / 2) ** -2.0
    return result


def _gaps_in_reach(gap: Floats, norm: Floats, key: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """The least and most gap that a point of each shell can have, if its key is at most `key`.

    The shell is ruled out where the least exceeds the most.
    """
    # With half the radius of x as ρ and half the distance as δ, these are sech²(ρ ± δ).
    both = (gap + key) ** 0.5 + norm * key**0.5
    outward = (gap / both) ** 2
    inward = (both / (1 + key)) ** 2 + (key >= norm * norm)  # then the origin is in reach
    least = np.maximum(outward * (1 - 1e-9), bounds[1:, None])
    return least, np.minimum(inward * (1 + 1e-9), bounds[:-1, None])


def _score_that_settles(
    gap: Floats, norm: Floats, aim: Floats, key: Floats, least: Floats, most: Floats, dim: int
) -> Floats:
    """No point of the shell with at most this key scores more against x/(1+aim), rounded."""
    t, miss = 1 / (1 + aim), key - aim
    farthest = np.where(miss > 0, most, least) * (t * miss) + aim * t * t * (aim + gap)
    apart = np.sqrt(np.maximum(farthest, 0)) * (1 + (dim + 5) * FLOAT32_UNIT)
    score: Floats = np.square(apart + (2 * FLOAT32_UNIT * norm + 1e-18))
    return score
