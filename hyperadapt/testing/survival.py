"""What the ranking survives: narrower storage, and Euclidean metrics. Measured on Faiss."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

import hyperadapt as ha
from hyperadapt.errors import InvalidInputError, RecallError
from hyperadapt.plan import PLANNING_K as K
from hyperadapt.plan import Plan
from hyperadapt.spec import sheet
from hyperadapt.spec.agreement import recall_per_query
from hyperadapt.spec.arrays import blocks
from hyperadapt.spec.points import Floats, Ints, distance, squared_norm
from hyperadapt.spec.spaces import AnySpace, Lorentz, Polar
from hyperadapt.testing.findings import Finding, Status

STORAGE = ("float32", "fp16", "8-bit")
_QUERIES = 200
_SHORTLISTS = (K, 20, 50, 100, 200, 500)
_LEAST_ROWS = 4 * K


def checked_storage(storage: Collection[str] | str) -> set[str]:
    given = [storage] if isinstance(storage, str) else storage
    names = {ha.Flat(storage=name).storage for name in given}  # type: ignore[arg-type]
    if "pq" in names:
        raise InvalidInputError(f"storage takes any of {', '.join(STORAGE)}")
    return {"8-bit" if name == "sq8" else name for name in names}


def check_survival(
    vectors: Floats,
    queries: Floats | None,
    space: AnySpace,
    recall: float,
    required: Collection[str],
) -> list[Finding]:
    """Only storage that is `required` can fail."""
    if len(vectors) < _LEAST_ROWS:
        why = f"ranking {K} neighbours takes {_LEAST_ROWS} or more vectors, not {len(vectors)}"
        return [Finding(name, "not run", why) for name in ("strategy", *STORAGE)]
    trial = _Trial(vectors, queries, space, recall)
    found = [trial.gaps(), trial.euclidean("cosine"), trial.euclidean("l2")]
    try:
        plan = trial.plan()
    except RecallError as error:
        unplanned = [Finding(name, "not run", "there is no strategy to try") for name in STORAGE]
        return [*found, Finding("strategy", "fail", str(error)), *unplanned]
    figures = {"strategy": plan.strategy.name, "index": plan.index.label, "recall": plan.recall}
    found.append(
        Finding("strategy", "pass", str(plan).replace(".\n", "\n").replace("\n", "; "), figures)
    )
    return found + [trial.storage(plan, name, name in required) for name in STORAGE]


@dataclass
class _Stored:
    """How one strategy ranks from the stored numbers alone."""

    strategy: str
    recall: float
    distance_error: float  # the median, over the rows returned
    shortlist: int | None  # the shortest whose rescoring reaches the target
    rescored: float  # the recall from the longest


class _Trial:
    """Documents, and queries that are not among them, with their true neighbours."""

    def __init__(
        self, vectors: Floats, queries: Floats | None, space: AnySpace, target: float
    ) -> None:
        random = np.random.default_rng(0)
        self.sample = None
        if queries is None:
            held = random.permutation(len(vectors))[: min(_QUERIES, len(vectors) // 4)]
            self.queries, self.documents = vectors[held], np.delete(vectors, held, axis=0)
        else:
            shuffled = queries[random.permutation(len(queries))]
            count = min(_QUERIES, -(-len(queries) // 2))
            # The planner never sees the queries that judge it.
            self.queries, self.documents = shuffled[:count], vectors
            self.sample = shuffled[count:] if len(queries) > count else None
        self.space, self.target = space, target
        self.points, self._gaps = space.points(self.queries), space.gaps(self.documents)
        nearest = ha.exact(self.queries, self.documents, space=space, k=K + 1)
        ranked = np.array([hits.distances for hits in nearest])
        self.true, self.gap = ranked[:, :K], ranked[:, K] - ranked[:, K - 1]
        self.typical_gap = float(np.median(self.gap))
        self._plans: dict[str, Plan | None] = {}

    def gaps(self) -> Finding:
        narrow, median = float(np.quantile(self.gap, 0.1)), self.typical_gap
        message = (
            f"neighbours {K} and {K + 1} are typically {median:.2g} apart in distance, and under "
            f"{narrow:.2g} for a tenth of {len(self.queries)} queries"
        )
        return Finding("gaps", "finding", message, {"median": median, "narrowest_tenth": narrow})

    def euclidean(self, metric: str) -> Finding:
        """The recall of a database that is given these vectors and no adapter."""
        x, y = self._plain(self.queries, metric), self._plain(self.documents, metric)
        lengths = squared_norm(y)
        rows = [
            np.argpartition(lengths - 2 * x[part] @ y.T, K, axis=1)[:, :K]
            for part in blocks(len(x), len(y), 1 << 22)
        ]
        recall = self._recall(
            np.array([self._distances(*each) for each in enumerate(np.vstack(rows))])
        )
        name = "cosine" if metric == "cosine" else "L2"
        message = f"an exact search by {name} alone finds {recall:.1%} of the true {K} nearest"
        status: Status = "pass" if recall >= self.target else "finding"
        return Finding(metric, status, message, {"recall": recall})

    def plan(self, **fixed: Any) -> Plan:
        with ha.connect() as db:
            return self._create(db, recall=self.target, **fixed).plan

    def storage(self, plan: Plan, storage: str, required: bool) -> Finding:
        # Ball coordinates resolve close neighbours far out; `lift` keeps each row's own scale.
        others = [name for name in ("shells", "lift") if name != plan.strategy.name]
        tried = []
        for each in chain([plan], map(self._flat_plan, others)):
            if each and not (storage == "fp16" and self._overflows_half(each)):
                tried.append(self._stored(each, storage))
                if tried[-1].shortlist:
                    break
        if not tried:
            message = "does not survive: the stored vectors would overflow. Use wider storage"
            return Finding(storage, "fail" if required else "finding", message)
        stored = max(tried, key=lambda each: each.rescored)
        told = (
            f"under {stored.strategy}, its own order has recall@{K} {stored.recall:.3f}, and its "
            f"distances err by {stored.distance_error:.2g} against gaps of {self.typical_gap:.2g}"
        )
        if stored.shortlist == K:
            return Finding(storage, "pass", f"survives: {told}", asdict(stored))
        if stored.shortlist:
            message = f"survives if {stored.shortlist:,} candidates are rescored: {told}"
            return Finding(storage, "finding", message, asdict(stored))
        advice = "Keep the radii smaller" if storage == "float32" else "Use wider storage"
        message = (
            f"does not survive: {told}. Rescoring {self._longest:,} candidates gives only "
            f"{stored.rescored:.3f}. {advice}"
        )
        return Finding(storage, "fail" if required else "finding", message, asdict(stored))

    @property
    def _longest(self) -> int:
        """Rescoring most of the rows would hide any loss."""
        return max(2 * K, min(_SHORTLISTS[-1], len(self.documents) // 4))

    def _flat_plan(self, strategy: str) -> Plan | None:
        if strategy not in self._plans:
            self._plans[strategy] = None
            with suppress(RecallError):
                self._plans[strategy] = self.plan(strategy=strategy, index=ha.Flat())
        return self._plans[strategy]

    def _overflows_half(self, plan: Plan) -> bool:
        """Faiss would then scan in float32 to fill its answers, and hide the loss."""
        parts = blocks(*self.documents.shape)
        points = (self.space.restore(self.documents[part], self._gaps[part]) for part in parts)
        largest = max(np.abs(plan.strategy.stored(each)).max() for each in points)
        return bool(largest > np.finfo(np.float16).max)

    def _stored(self, plan: Plan, storage: str) -> _Stored:
        with ha.connect() as db:
            index = ha.Flat(storage=storage)  # type: ignore[arg-type]
            items = self._create(db, plan=replace(plan, index=index))
            results = items.search(self.queries, self._longest, rescore=False)
            true = np.full((len(results), self._longest), np.inf)
            errors = []
            for query, hits in enumerate(results):
                true[query, : len(hits)] = self._distances(query, np.array(hits.ids, np.int64))
                errors.append(np.abs(hits.distances[:K] - true[query, : len(hits)][:K]))
        lengths = [length for length in _SHORTLISTS if length < self._longest] + [self._longest]
        recalls = {length: self._recall(true[:, :length]) for length in lengths}
        enough = next((length for length in lengths if recalls[length] >= self.target), None)
        error = float(np.median(np.nan_to_num(np.concatenate(errors), nan=1e300, posinf=1e300)))
        return _Stored(plan.strategy.name, recalls[K], error, enough, recalls[self._longest])

    def _create(self, db: Any, **settings: Any) -> ha.Collection:
        items: ha.Collection = db.create(
            "trial", self.documents, space=self.space, queries=self.sample, **settings
        )
        return items

    def _distances(self, query: int, rows: Ints) -> Floats:
        found = self.space.restore(self.documents[rows], self._gaps[rows])
        return distance(self.points[query], found) / self.space.scale

    def _recall(self, distances: Floats) -> float:
        return float(recall_per_query(distances, self.true).mean())

    def _plain(self, vectors: Floats, metric: str) -> Floats:
        """As someone would store them. Cosine is over directions, which have no height."""
        if isinstance(self.space, Polar):
            vectors = self.space.points(vectors).ball
        wide: Floats = vectors.astype(np.float64)
        if metric == "l2":
            return wide
        wide = sheet.spatial(wide, self.space.time) if isinstance(self.space, Lorentz) else wide
        norms = np.sqrt(squared_norm(wide))[:, None]
        return wide / np.where(norms > 0, norms, 1)
