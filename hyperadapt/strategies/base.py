"""What every strategy is: an encoding of points, and rounds of probes. No I/O."""

import math
import numbers
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from hyperadapt.errors import InvalidInputError, UnsupportedError
from hyperadapt.probes import Metric, Probe
from hyperadapt.spec.arrays import as_floats, as_rows
from hyperadapt.spec.points import Floats, Ints, Mask, Points, key_to_distance
from hyperadapt.spec.spaces import AnySpace, Space, checked_space

_FIT_NUMBERS = 1 << 22
WIDENING = 4
STEEPNESS = 0.85


@dataclass(slots=True)
class Budget:
    """How much one search may ask of the database."""

    k: int
    limit: int  # of each first probe
    max_limit: int
    effort: int
    max_effort: int
    exact: bool
    expected_key: Floats | None  # of each query's k-th neighbour, if the plan can say
    scanned_shells: Sequence[int] = ()
    wide_shells: Sequence[int] = ()
    empty_shells: Sequence[int] = ()
    suspect_key: Floats | None = None  # a tenth neighbour beyond it has strayed

    def probe(
        self, shell: int, queries: Ints, vectors: Floats, limit: int, exact: bool = False
    ) -> Probe:
        effort = min(scaled_effort(self.effort, limit / self.limit), self.max_effort)
        vectors = np.ascontiguousarray(vectors, np.float32)
        exact = exact or self.exact or shell in self.scanned_shells
        return Probe(shell, queries, vectors, limit, effort, exact)


def scaled_effort(effort: int, growth: float, steepness: float = STEEPNESS) -> int:
    """A list that is `growth` times as long needs nearly that much more search."""
    return effort if growth <= 1 else math.ceil(effort * growth**steepness)


@dataclass(slots=True)
class Outcome:
    """What a strategy is shown of a round. The lists have an entry for each probe."""

    kth_key: Floats  # of every query so far; infinite until it has k
    frontiers: list[Floats]  # the last score of each probe vector; infinite if rows ran out
    tied: list[Mask | None]  # the second half of an index's answer was all one score
    strayed: Mask | None = None  # of every query: the index may have missed its whole cluster


type Rounds = Generator[list[Probe], Outcome]


class Strategy(msgspec.Struct, kw_only=True, tag_field="name"):
    """`limit` is the length of the shortlist; left as None, it is chosen by measuring."""

    name: ClassVar[str]
    metric: ClassVar[Metric]
    ordered: ClassVar[bool] = False  # the database's own order is right, but for rounding
    extra_dimensions: ClassVar[int] = 0
    certified: ClassVar[bool] = False  # over a float32 scan, its rounds prove the answer exact

    limit: int | None = None
    space: AnySpace | None = None

    def __post_init__(self) -> None:
        if self.limit is not None:
            if not isinstance(self.limit, numbers.Integral) or self.limit < 1:
                raise InvalidInputError(f"limit must be 1 or more, not {self.limit!r}")
            self.limit = int(self.limit)

    def fit(self, vectors: Any, space: Space) -> Self:
        """Take the space, and from the vectors any constant that was not given."""
        checked = checked_space(space)
        rows, _ = as_rows(vectors)
        gaps = checked.gaps(rows)
        every = slice(None, None, rows.size // _FIT_NUMBERS + 1)
        return self.fit_points(checked.restore(rows[every], gaps[every]), checked)

    def fit_points(self, points: Points, space: AnySpace) -> Self:
        if self.space not in (None, space):
            raise InvalidInputError(f"this strategy was fitted to {self.space!r}, not {space!r}")
        self.space = space
        self._fit(points)
        return self

    def to_json(self) -> str:
        """Text that `ha.load_strategy` reads back."""
        return msgspec.json.encode(self).decode()

    @property
    def fitted_space(self) -> AnySpace:
        if self.space is None:
            raise InvalidInputError(f"call fit(vectors, space) before using {self.name}")
        return self.space

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """One for each shell."""
        return (self.metric,)

    def stored(self, y: Points) -> Floats:
        """The record vectors, before they are rounded to float32."""
        raise NotImplementedError

    def shells(self, y: Points) -> Ints:
        return np.zeros(len(y), np.int64)

    def rounds(self, x: Points, budget: Budget) -> Rounds:
        raise NotImplementedError

    def keys(self, x: Points, probe: Probe, scores: Floats, gaps: Floats) -> Floats:
        """The key of each row found, from its score and stored gap. `x` are the probe's queries."""
        raise UnsupportedError(f"{self.name} scores do not give distances: it must rescore")

    def decode(self, stored: Floats, gaps: Floats) -> Points:
        """Points from record vectors, for a collection without originals. Gaps may be NaN."""
        raise UnsupportedError(f"{self.name} vectors do not hold the whole point")

    def _fit(self, points: Points) -> None:
        """Strategies with constants choose them here, robustly. There may be no points."""


class OneProbe(Strategy):
    """A strategy that also serves those who keep their own schema and client."""

    def probes(self, x: Points) -> Floats:
        raise NotImplementedError

    def rounds(self, x: Points, budget: Budget) -> Rounds:
        yield [budget.probe(0, np.arange(len(x)), self.probes(x), budget.limit)]

    def encode_documents(self, vectors: Any) -> Floats:
        """The float32 vectors to store."""
        rows, single = as_rows(vectors)
        stored = self.stored(self.fitted_space.points(rows)).astype(np.float32)
        return stored[0] if single else stored

    def encode_queries(self, queries: Any) -> Floats:
        """The float32 vectors to search with, under `metric`."""
        rows, single = as_rows(queries)
        probes = self.probes(self.fitted_space.points(rows)).astype(np.float32)
        return probes[0] if single else probes

    def distances(self, queries: Any, scores: Any, weights: Any = None) -> Floats:
        """Geodesic distances from a row of scores for each query: products, or squared L2.

        `prefetch` also needs the `weights` of the rows found.
        """
        rows, _ = as_rows(queries)
        x, given = self.fitted_space.points(rows), np.asarray(scores)
        if len(x) > 1 and given.shape[:1] != (len(x),):
            raise InvalidInputError(f"{len(x)} queries need as many rows of scores")
        if self.metric == "l2" and weights is None:
            raise InvalidInputError(f"{self.name} needs the weights of the rows found")
        table = as_floats(given.reshape(len(x), -1)).astype(np.float64)
        gaps = 1 / np.reshape(weights, table.shape) if self.metric == "l2" else np.ones_like(table)
        probe = Probe(0, np.arange(len(x)), self.probes(x), table.shape[1])
        keys = self.keys(x, probe, -table if self.metric == "ip" else table, gaps)
        distances = key_to_distance(np.maximum(keys, 0), x.gap[:, None]) / self.fitted_space.scale
        return distances.reshape(given.shape)
