"""The clauses on what a search returns: ranking, score, recall, count and index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hyperadapt.backends.base import Capabilities
from hyperadapt.checks import bounds
from hyperadapt.checks.clauses.base import Compared, ViolationError, clause
from hyperadapt.checks.reference import Reference
from hyperadapt.checks.report import Finding, K
from hyperadapt.collection import Collection
from hyperadapt.spec import agreement
from hyperadapt.spec.hits import Hits, Metadata
from hyperadapt.spec.points import Floats, Ints, Mask

LEAST_QUERIES = 100
CONFIDENCE = 0.995  # one-sided, so that the interval is one of 99%
_PARTS = 128  # a filter on one passes under 1% of the rows
_RARE_ROWS = 3
_LONG_K = 300
_FILTERED_QUERIES = 8


@dataclass
class Answers:
    """A collection of a corpus, and what it answered to each query."""

    items: Collection
    engine: Capabilities
    reference: Reference
    hits: Sequence[Hits]
    rows: Ints
    longest_limit: int  # of any probe


def metadata_of(rows: Ints) -> list[Metadata]:
    """What `count` filters on."""
    return [{"part": row % _PARTS if row >= _RARE_ROWS else "rare"} for row in rows.tolist()]


@clause("ranking")
def ranking(answers: Answers) -> Compared:
    """Results ascend, and an exact search leaves out nothing nearer than what it returns."""
    reference, plan, rows = answers.reference, answers.items.plan, answers.rows
    true, real = reference.recomputed(rows), rows >= 0
    slack = 2 * reference.space.tolerance_between(reference.x[:, None], reference.points(rows))
    descends = (true[:, 1:] + slack[:, 1:] < true[:, :-1]) & real[:, :-1]
    if (query := _first(descends)) is not None:
        raise _unlike_oracle("the results do not ascend by distance", answers, query)
    if plan.certified and answers.longest_limit < answers.engine.max_limit:
        missing, claim = reference.recalls(rows) < 1, "leave out nothing nearer"
    elif plan.strategy.ordered and plan.index.kind == "flat" and bounds.is_bounded(plan):
        missing, claim = (
            _misses_past_rounding(answers),
            "leave out nothing nearer, but for rounding",
        )
    else:
        return int(real.sum()), f"{len(rows)} answers ascend"
    if (query := _first(missing)) is not None:
        detail = f"an exact search left out a nearer row for {missing.sum()} of {len(rows)} queries"
        raise _unlike_oracle(detail, answers, query)
    return int(real.sum()), f"{len(rows)} answers ascend and {claim}"


@clause("score")
def score(answers: Answers, native: ViolationError | None, native_scores: int) -> Compared:
    """Distances are the spec's own. `native` is what the engine's own scores broke, if anything."""
    reference, rows = answers.reference, answers.rows
    true = reference.recomputed(rows)
    slack = reference.space.tolerance_between(reference.x[:, None], reference.points(rows))
    got = np.full(rows.shape, np.inf)
    for query, hits in enumerate(answers.hits):
        got[query, : len(hits)] = hits.distances[:K]
    real = rows >= 0
    wrong = real & ~(np.abs(got - np.where(real, true, 0)) <= slack)
    if (first := _first(wrong)) is not None:
        rank = wrong[first].argmax()
        detail = f"{wrong.sum():,} distances are not those of the ids that they came with"
        expected = f"{float(true[first, rank])!r} for row {rows[first, rank]}"
        raise ViolationError(detail, expected, got[first, rank], first)
    if native:
        raise native
    held = f"{real.sum():,} distances are the spec's own; "
    if bounds.is_bounded(answers.items.plan):
        return int(real.sum()), held + f"{native_scores:,} native scores are within their bound"
    return int(real.sum()), held + "native scores have no bound in this storage"


def recall(recalls: Floats, radii: Floats, target: float) -> Finding:
    """It fails when a confidence interval lies below the target: overall, or for one band."""
    if len(recalls) < LEAST_QUERIES:
        detail = f"recall needs {LEAST_QUERIES} queries, and there are {len(recalls)}"
        return Finding("recall", "undecided", detail)
    return _recall(recalls, radii, target)


@clause("recall")
def _recall(recalls: Floats, radii: Floats, target: float) -> Compared:
    bands = agreement.radius_bands(radii)
    trials = [(np.arange(len(recalls)), target, CONFIDENCE, "over all queries")]
    for band in sorted(bands, key=lambda band: recalls[band].mean()):
        place = f"at query radii {radii[band[0]]:.3g} to {radii[band[-1]]:.3g}"
        confidence = 1 - (1 - CONFIDENCE) / len(bands)
        trials.append((band, agreement.worst_band_target(target), confidence, place))
    for queries, least, confidence, place in trials:
        found = agreement.estimate(recalls[queries], K, confidence)
        if found.upper < least - 1e-12:
            worst = queries[recalls[queries].argmin()]
            raise ViolationError(
                f"recall@{K} is {found.mean:.3f} {place}, short of {least:.4g}",
                f"{least:.4g} or more",
                f"{found.lower:.3f} to {found.upper:.3f}; {recalls[worst]:.2g} for this query",
                int(worst),
            )
    return len(recalls), f"recall@{K} is {recalls.mean():.4f} on {len(recalls):,} queries"


@clause("count")
def count(answers: Answers) -> Compared:
    """Exactly min(k, matching rows) distinct ids, also past `ef` and under narrow filters."""
    compared = 0
    for case, k, matching, results in _counted_searches(answers):
        for query, hits in enumerate(results):
            rows = answers.reference.row_numbers(hits.ids)
            if strays := [
                id_ for id_, row in zip(hits.ids, rows, strict=True) if row not in matching
            ]:
                detail = f"{case}, an id came back that does not match"
                raise ViolationError(detail, f"only rows in {matching}", strays, query)
            if not len(rows) == len(set(rows)) == (owed := min(k, len(matching))):
                got = f"{len(rows)} ids, {len(set(rows))} of them distinct: {hits.ids}"
                raise ViolationError(f"{case}, the count is wrong", f"{owed} ids", got, query)
        compared += len(results)
    return compared, f"{compared} answers are whole, with k above ef and under narrow filters"


def _counted_searches(answers: Answers) -> Iterator[tuple[str, int, range, Sequence[Hits]]]:
    search, rows = answers.items.search, len(answers.reference)
    queries = answers.reference.corpus.queries[:_FILTERED_QUERIES]
    yield f"with k = {K}", K, range(rows), answers.hits
    long_k = min(_LONG_K, answers.engine.max_limit)
    yield f"with k = {long_k}", long_k, range(rows), search(queries[:2], long_k)
    cases: list[tuple[Any, range]] = [(7, range(7, rows, _PARTS)), ("rare", range(_RARE_ROWS))]
    for part, matching in cases:
        results = search(queries, K, where={"part": part})
        yield f"under a filter that passes {len(matching):,} rows", K, matching, results


@clause("index")
def index(answers: Answers) -> Compared:
    """The engine shows that it used the index, and does not say so of a scan as well."""
    items = answers.items
    for query in answers.reference.corpus.queries[:_FILTERED_QUERIES]:
        request = items.request(query)
        if proof := items.store.index_proof(request):
            scan = replace(request, probes=[replace(p, exact=True) for p in request.probes])
            if also := items.store.index_proof(scan):
                raise ViolationError("the same proof is given for a scan", "no proof", also)
            return 1, proof
    detail = f"the plan names {items.plan.index.label}, but the engine scans"
    raise ViolationError(detail, "proof that the index was used", "none", 0)


def _misses_past_rounding(answers: Answers) -> Mask:
    """A true neighbour was passed over for a row that no rounding could put before it."""
    reference, plan, rows = answers.reference, answers.items.plan, answers.rows
    both = np.hstack([reference.rows[:, :K], rows])
    probes = bounds.first_probes(plan, answers.engine, reference.x)
    keys, allowed = (
        bounds.true_keys(reference, both),
        bounds.key_bounds(plan, reference, probes, both),
    )
    left_out = (both[:, :K, None] != rows[:, None, :]).all(axis=2)
    nearest_left_out = np.where(left_out, (keys + allowed)[:, :K], np.inf).min(axis=1)
    farthest_returned = np.where(rows >= 0, (keys - allowed)[:, K:], -np.inf).max(axis=1)
    missed: Mask = (nearest_left_out < farthest_returned) & (reference.recalls(rows) < 1)
    return missed


def _unlike_oracle(detail: str, answers: Answers, query: int) -> ViolationError:
    def listed(rows: Ints) -> str:
        pairs = zip(rows[query], answers.reference.recomputed(rows)[query], strict=True)
        return ", ".join(f"{row} at {distance:.6g}" for row, distance in pairs if row >= 0)

    return ViolationError(
        detail, listed(answers.reference.rows[:, :K]), listed(answers.rows), query
    )


def _first(marked: Mask) -> int | None:
    """The first query with a mark."""
    return int(np.argwhere(marked)[0, 0]) if marked.any() else None
