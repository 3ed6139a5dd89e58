"""Runs a strategy's rounds against a store, and merges what they find by the spec's own key."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hyperadapt.backends.base import Capabilities, Request, Store
from hyperadapt.backends.records import ForeignRows, Rows
from hyperadapt.filters import Filter
from hyperadapt.plan import PLANNING_K, Budgets, Plan
from hyperadapt.probes import Answer, Found, Probe, Shortlist
from hyperadapt.spec.arrays import NUMBERS_IN_CACHE, blocks
from hyperadapt.spec.hits import Id, Metadata
from hyperadapt.spec.oracle import smallest
from hyperadapt.spec.points import Floats, Ints, Mask, Points, key
from hyperadapt.spec.tolerances import FLOAT32_UNIT
from hyperadapt.strategies import Strategy
from hyperadapt.strategies.base import Budget, Outcome
from hyperadapt.vacancy import Vacancy

Observer = Callable[[Request, Answer], None]

_QUERIES_AT_ONCE = 1024
_WORTH_A_LOOK = 32  # queries
_CANDIDATES_AT_ONCE = 1 << 21


@dataclass(slots=True)
class Decoded:
    """Stored rows, read as points of the collection's space."""

    rows: Rows
    strategy: Strategy
    has_originals: bool = True

    def points(self, positions: Ints) -> Points:
        originals, gaps = self.rows.originals(positions), self.rows.gaps(positions)
        if isinstance(self.rows, ForeignRows):
            return self.strategy.decode(originals, gaps)
        return self.strategy.fitted_space.restore(originals, gaps)

    def vectors(self, positions: Ints) -> Floats:
        """In the user's coordinates: as given, where we wrote the rows."""
        if isinstance(self.rows, ForeignRows):
            return self.strategy.fitted_space.coordinates(self.points(positions))
        return self.rows.originals(positions)

    def gaps(self, positions: Ints) -> Floats:
        if isinstance(self.rows, ForeignRows):
            return self.points(positions).gap
        return self.rows.gaps(positions)

    def ids(self, positions: Ints) -> list[Id]:
        return self.rows.ids(positions)

    def metadata(self, positions: Ints) -> list[Metadata]:
        return self.rows.metadata(positions)

    def radii(self, positions: Ints) -> Floats:
        if not len(positions):
            return np.empty(0)
        if self.has_originals:
            return self.points(positions).radius / self.strategy.fitted_space.scale
        gaps = self.gaps(positions)
        result: Floats = (
            2 * np.arcsinh(np.sqrt((1 - gaps) / gaps)) / self.strategy.fitted_space.scale
        )
        return result


class Searcher:
    """One plan on one store."""

    def __init__(self, store: Store, plan: Plan, engine: Capabilities) -> None:
        self.store, self.plan, self.engine = store, plan, engine
        self._budgets = Budgets(plan, engine)
        strategy = plan.strategy
        probes_are_dear = not engine.rewrites and len(strategy.metrics) > 1
        self._vacancy = Vacancy() if probes_are_dear else None
        self._offers_shortlist = (
            not engine.mixed_metrics and strategy.metric == "l2" and plan.index.storage == "float32"
        )

    def nearest(
        self,
        x: Points,
        k: int,
        where: Filter | None = None,
        *,
        rescore: bool = True,
        observe: Observer | None = None,
    ) -> tuple[Decoded, Ints, Floats]:
        """The rows found, and each query's positions among them and keys, nearest first.

        `observe` is shown every request and its answer. Their query numbers start again from 0
        every 1,024 queries.
        """
        if k < PLANNING_K and self.plan.tuning.suspect:  # only the tenth shows a strayed answer
            found, positions, keys = self.nearest(
                x, PLANNING_K, where, rescore=rescore, observe=observe
            )
            return found, positions[:, :k], keys[:, :k]
        found = Decoded(self.store.rows(), self.plan.strategy, rescore)
        parts = []
        for start in range(0, len(x), _QUERIES_AT_ONCE):
            some = x if len(x) <= _QUERIES_AT_ONCE else x[start : start + _QUERIES_AT_ONCE]
            run = _Run(found, some, self._budgets.of(some, k, rescore), rescore)
            run.budget.empty_shells = self._empty_shells(run)
            parts.append(self._run(run, where, observe))
        if len(parts) == 1:
            return found, *parts[0]
        width = max((keys.shape[1] for _, keys in parts), default=0)
        positions, keys = _blank(len(x), width)
        for start, part in zip(range(0, len(x), _QUERIES_AT_ONCE), parts, strict=True):
            place = np.s_[start : start + _QUERIES_AT_ONCE, : part[0].shape[1]]
            positions[place], keys[place] = part
        return found, positions, keys

    def _empty_shells(self, run: _Run) -> list[int]:
        """Before a batch, one probe looks at each doubted shell on behalf of all the queries."""
        if self._vacancy is None:
            return []
        if len(run.x) >= _WORTH_A_LOOK and (doubted := self._vacancy.doubted()):
            first, origin = np.zeros(1, np.int64), np.zeros((1, self.plan.layout.dim), np.float32)
            request = Request([run.budget.probe(s, first, origin, 1) for s in doubted], None, False)
            asked_at = self._vacancy.now()
            self._vacancy.learn(request, self.store.search(request, self.store.rows()), asked_at)
        return self._vacancy.shells()

    def _run(
        self, run: _Run, where: Filter | None, observe: Observer | None
    ) -> tuple[Ints, Floats]:
        rounds = self.plan.strategy.rounds(run.x, run.budget)
        probes = next(rounds)
        shortlist = run.shortlist(probes) if self._offers_shortlist and run.rescore else None
        while True:
            outcomes = []
            for some in _in_bounded_memory(probes):
                request = Request(some, where, run.rescore, shortlist)
                asked_at = self._vacancy and self._vacancy.now()
                answer = self.store.search(request, run.found.rows)
                if self._vacancy and asked_at:
                    self._vacancy.learn(request, answer, asked_at)
                if observe:
                    observe(request, answer)
                outcomes.append((some, run.take_in(request, answer)))
            try:
                probes, shortlist = rounds.send(_joined(probes, outcomes)), None
            except StopIteration:
                return run.positions, run.keys


class _Run:
    """The best rows so far, for the queries of one search."""

    def __init__(self, found: Decoded, x: Points, budget: Budget, rescore: bool) -> None:
        self.found, self.x, self.budget, self.rescore = found, x, budget, rescore
        self.positions: Ints = np.empty((len(x), 0), np.int64)
        self.keys: Floats = np.empty((len(x), 0))

    def shortlist(self, probes: list[Probe]) -> Shortlist | None:
        """Offer the server the rescoring, where that spares rows and float32 can do it."""
        keep = self.budget.k + max(6, self.budget.k // 2)
        if len(probes) * self.budget.limit <= keep or self.x.gap.min() < 2.0**-20:
            return None
        return Shortlist(self.x.ball.astype(np.float32), keep)

    def take_in(self, request: Request, answer: Answer) -> Outcome:
        if answer.found and answer.found[0].scores is None:
            return self._take_in_shortlist(request, answer)
        frontiers: list[Floats] = []
        tied: list[Mask | None] = []
        for probe, found in zip(request.probes, answer.found, strict=True):
            assert found.scores is not None
            full = found.scores.shape[1] >= probe.limit
            last = found.scores[:, -1] if full else np.full(len(found.queries), np.inf)
            frontiers.append(last)
            if full and not probe.exact and probe.limit > 3:
                tied.append((found.scores[:, probe.limit // 2] == last) & np.isfinite(last))
            else:
                tied.append(None)
        if self.rescore:
            self._merge(answer.found, None)
        else:
            self._merge(
                answer.found,
                list(map(self._scored_keys, request.probes, answer.found, strict=True)),
            )
        return Outcome(self._kth_key(), frontiers, tied, self._strayed())

    def _take_in_shortlist(self, request: Request, answer: Answer) -> Outcome:
        assert request.shortlist is not None
        farthest = np.full(len(self.x), np.inf)
        keys = [self._true_keys(found.queries, found.positions) for found in answer.found]
        for found, found_keys in zip(answer.found, keys, strict=True):
            if found_keys.shape[1] >= request.shortlist.keep:
                farthest[found.queries] = found_keys.max(axis=1)
        self._merge(answer.found, keys)
        kth_key = self._kth_key()
        # The server ranked in float32. Its cut is safe only if clear of the k-th by that error.
        noise = 8 * FLOAT32_UNIT * (self.x.dim * np.sqrt(kth_key) + self.x.gap**-0.5)
        unsafe = np.sqrt(farthest) < np.sqrt(kth_key) + np.where(kth_key < np.inf, noise, 0)
        frontiers = answer.frontiers or [np.zeros(len(probe.queries)) for probe in request.probes]
        tied: list[Mask | None] = [unsafe[probe.queries] for probe in request.probes]
        return Outcome(kth_key, frontiers, tied, self._strayed())

    def _strayed(self) -> Mask | None:
        if self.budget.suspect_key is None or not self.keys.shape[1]:
            return None
        tenth = self.keys[:, :PLANNING_K][:, -1]
        return (self.budget.suspect_key < tenth) & (tenth < np.inf)

    def _kth_key(self) -> Floats:
        if self.keys.shape[1] < self.budget.k:
            return np.full(len(self.x), np.inf)
        return self.keys[:, -1]

    def _merge(self, answers: list[Found], known: list[Floats] | None) -> None:
        count, k = len(self.x), self.budget.k
        if not self.keys.shape[1] and all(len(found.queries) == count for found in answers):
            # The usual first round: every probe served every query.
            positions = _side_by_side([found.positions for found in answers])
            keys = self._true_keys(None, positions) if known is None else _side_by_side(known)
            self.positions, self.keys = smallest(positions, keys, k)
            if len(answers) > 1 and not self.found.rows.one_shell_each:
                self.positions, self.keys = _distinct_smallest(positions, keys, k)
            return
        for number, found in enumerate(answers):
            queries = found.queries
            keys = self._true_keys(queries, found.positions) if known is None else known[number]
            if (missing := min(k - self.keys.shape[1], keys.shape[1])) > 0:
                more = _blank(count, missing)
                self.positions = _side_by_side([self.positions, more[0]])
                self.keys = _side_by_side([self.keys, more[1]])
            self.positions[queries], self.keys[queries] = _distinct_smallest(
                _side_by_side([self.positions[queries], found.positions]),
                _side_by_side([self.keys[queries], keys]),
                self.keys.shape[1],
            )

    def _true_keys(self, queries: Ints | None, positions: Ints) -> Floats:
        x = self.x if queries is None else self.x[queries]
        padding = positions < 0
        if np.count_nonzero(padding) == padding.size:
            return np.full(positions.shape, np.inf)
        if len(x) == 1:
            keys = key(x, self.found.points(positions))
        else:
            keys = np.empty(positions.shape)
            for part in blocks(len(positions), positions.shape[1] * x.dim, NUMBERS_IN_CACHE):
                keys[part] = key(x[part, None], self.found.points(positions[part]))
        keys[padding] = np.inf
        return keys

    def _scored_keys(self, probe: Probe, found: Found) -> Floats:
        assert found.scores is not None
        padding = found.positions < 0
        if padding.all():
            return np.full(padding.shape, np.inf)
        x = self.x if len(found.queries) == len(self.x) else self.x[found.queries]
        gaps = self.found.gaps(found.positions)
        keys = self.found.strategy.keys(x, probe, found.scores.astype(np.float64), gaps)
        keys = np.maximum(keys, 0)
        keys[padding] = np.inf
        return keys


def _blank(count: int, width: int) -> tuple[Ints, Floats]:
    return np.full((count, width), -1, np.int64), np.full((count, width), np.inf)


def _side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)


def _distinct_smallest(positions: Ints, keys: Floats, k: int) -> tuple[Ints, Floats]:
    keys, positions = smallest(keys, positions, positions.shape[1])  # type: ignore[arg-type,assignment]
    repeated = positions[:, 1:] == positions[:, :-1]
    keys[:, 1:][repeated], positions[:, 1:][repeated] = np.inf, -1
    return smallest(positions, keys, k)


def _in_bounded_memory(probes: list[Probe]) -> list[list[Probe]]:
    """A round as it is or, if it asks for very many rows, in pieces."""
    if sum(len(probe.queries) * probe.limit for probe in probes) <= _CANDIDATES_AT_ONCE:
        return [probes]
    return [
        [Probe(p.shell, p.queries[part], p.vectors[part], p.limit, p.effort, p.exact)]
        for p in probes
        for part in blocks(len(p.queries), p.limit, _CANDIDATES_AT_ONCE)
    ]


def _joined(probes: list[Probe], outcomes: list[tuple[list[Probe], Outcome]]) -> Outcome:
    """The outcome of a round, from those of its pieces."""
    if len(outcomes) == 1:
        return outcomes[0][1]
    joined = replace(outcomes[-1][1], frontiers=[], tied=[])
    for probe in probes:
        pieces = [outcome for (piece,), outcome in outcomes if piece.shell == probe.shell]
        joined.frontiers.append(np.concatenate([piece.frontiers[0] for piece in pieces]))
        joined.tied.append(np.concatenate([
            np.zeros(len(piece.frontiers[0]), bool) if piece.tied[0] is None else piece.tied[0]
            for piece in pieces
        ]))  # fmt: skip
    return joined
