"""Queries to plan with, and their true neighbours."""

from dataclasses import dataclass

import numpy as np

from hyperadapt.dataset import Dataset
from hyperadapt.plan import PLANNING_K, Measured, Tuning
from hyperadapt.search import Observer, Searcher
from hyperadapt.spec import agreement
from hyperadapt.spec.limits import MAX_RADIUS
from hyperadapt.spec.oracle import nearest
from hyperadapt.spec.points import Floats, Ints, Points, concatenate, from_polar, key_to_distance

GIVEN, ROWS, INWARDS, OUTWARDS, BETWEEN = range(5)
_SOURCES = {
    GIVEN: "{} given",
    ROWS: "{} stored rows, each left out of its own answer",
    INWARDS: "{} rows moved inwards",
    OUTWARDS: "{} outwards",
    BETWEEN: "{} between others",
}
UNUSUAL = 0.02  # of the queries
_KNOTS = 8


@dataclass
class Sample:
    x: Points
    kinds: Ints
    true_keys: Floats  # one more than k, for the queries that find themselves

    @classmethod
    def draw(
        cls,
        data: Dataset,
        count: int,
        seed: int,
        given: Points | None,
        *,
        moved: bool,
        k: int = PLANNING_K,
    ) -> Sample:
        """About `count` like the user's queries and, if `moved`, half as many unlike the rows."""
        random = np.random.default_rng(seed)
        parts = {}
        if given is not None and len(given):
            parts[GIVEN] = given[random.permutation(len(given))[:count]]
        if (missing := count - len(parts.get(GIVEN, ()))) > count // 2:
            parts[ROWS] = data.points(np.sort(random.permutation(len(data))[:missing]))
        if moved:
            parts |= _moved(data, max(count - sum(map(len, parts.values())), count // 2), random)
        x = concatenate(list(parts.values()))
        _, keys = nearest(x, map(data.points, data.batches()), k + 1)
        keys = np.pad(keys, ((0, 0), (0, k + 1 - keys.shape[1])), constant_values=np.inf)
        return cls(x, np.repeat(list(parts), list(map(len, parts.values()))), keys)

    @property
    def k(self) -> int:
        return int(self.true_keys.shape[1]) - 1

    def expected_keys(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The typical key of the last neighbour by a query's gap, as `Tuning` keeps it."""
        keys = self._without_self(self.true_keys)[:, -1]
        usable = (keys > 0) & np.isfinite(keys)
        log_gaps, log_keys = np.log(self.x.gap), np.log(np.where(usable, keys, 1))
        usual = usable & (self.kinds == self.kinds.min())
        if not usual.any():
            return (), ()
        # Other queries only fill in the radii that the usual ones do not reach.
        groups = [
            np.flatnonzero(usable & (log_gaps < log_gaps[usual].min())),
            np.flatnonzero(usual),
            np.flatnonzero(usable & (log_gaps > log_gaps[usual].max())),
        ]
        knots = {}
        for group in filter(len, groups):
            steps = np.linspace(log_gaps[group].min(), log_gaps[group].max(), _KNOTS + 1)
            bands = np.searchsorted(steps[1:-1], log_gaps[group])
            for band in np.unique(bands):
                inside = group[bands == band]
                knots[float(np.median(log_gaps[inside]))] = float(np.median(log_keys[inside]))
        return tuple(sorted(knots)), tuple(knots[gap] for gap in sorted(knots))

    def unusual_ratio(self, tuning: Tuning) -> float:
        """Few of the usual queries have a tenth key so many times the expected one."""
        ratios = self._without_self(self.true_keys)[:, -1] / np.exp(
            np.interp(np.log(self.x.gap), tuning.log_gaps, tuning.log_keys)
        )
        return float(np.quantile(ratios[self.kinds == self.kinds.min()], 1 - UNUSUAL))

    def recalls(self, searcher: Searcher, observe: Observer | None = None) -> Floats:
        _, _, keys = searcher.nearest(self.x, self.k + 1, observe=observe)
        found, true = (
            key_to_distance(self._without_self(table), self.x.gap[:, None])
            for table in (keys, self.true_keys)
        )
        return agreement.recall_per_query(found, true)

    def judge(self, recalls: Floats, target: float) -> tuple[Measured, bool]:
        """The figures, and whether they show the target to be met."""
        overall = agreement.estimate(recalls, self.k)
        kinds = [self.kinds == kind for kind in np.unique(self.kinds)]
        bands = agreement.radius_bands(self.x.radius)
        worst = min(float(recalls[band].mean()) for band in bands)
        source = "; ".join(_SOURCES[self.kinds[kind][0]].format(kind.sum()) for kind in kinds)
        # Moved rows can be the easier, and must not make up for the others.
        usual = agreement.estimate(recalls[self.kinds <= ROWS], self.k)
        met = (
            (overall.lower >= target or (overall.mean == 1 and len(recalls) * (1 - target) < 0.3))
            and (usual.lower >= target or usual.mean == 1)
            and worst >= agreement.worst_band_target(target)
            and all(recalls[kind].mean() >= target for kind in kinds)
        )
        return Measured(overall.mean, overall.lower, worst, len(recalls), source), bool(met)

    def _without_self(self, keys: Floats) -> Floats:
        keys = np.pad(keys, ((0, 0), (0, self.k + 1 - keys.shape[1])), constant_values=np.inf)
        itself = (self.kinds == ROWS) & (keys[:, 0] == 0)
        return np.where(itself[:, None], keys[:, 1:], keys[:, :-1])


def _moved(data: Dataset, count: int, random: np.random.Generator) -> dict[int, Points]:
    """Queries need not be like documents: text lies nearer the centre than images, and apart."""
    first, *others = (data.points(random.integers(len(data), size=count)) for _ in range(3))
    radius, direction = first.radius, first.direction
    inwards, outwards, between = np.array_split(np.arange(count), 3)
    radius[inwards] *= random.random(len(inwards))
    radius[outwards] += random.random(len(outwards)) * np.minimum(radius[outwards], 3)
    blend = direction + others[0].direction + others[1].direction
    direction[between] = Points(blend, first.gap).direction[between]
    radius[between] *= random.uniform(0.5, 1, len(between))
    moved = from_polar(np.minimum(radius, MAX_RADIUS), direction)
    return {INWARDS: moved[inwards], OUTWARDS: moved[outwards], BETWEEN: moved[between]}
