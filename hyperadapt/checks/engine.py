"""The engine alone: its own scores and order, and what its storage does to a vector."""

from dataclasses import dataclass

import numpy as np

from hyperadapt.backends.base import Capabilities
from hyperadapt.checks import bounds
from hyperadapt.checks.clauses.base import ViolationError
from hyperadapt.checks.reference import Reference
from hyperadapt.checks.report import EngineFigures, K
from hyperadapt.collection import Collection
from hyperadapt.plan import Plan
from hyperadapt.probes import Found, Probe
from hyperadapt.search import Decoded, Searcher
from hyperadapt.spec.points import Floats, Ints, key_to_distance
from hyperadapt.spec.tolerances import FLOAT16_UNIT, FLOAT32_UNIT, roundings

_QUERIES = 100
_SCORES_A_PROBE = 16  # of each query: the nearest, where a score is hardest to get right
_STORED_ROWS = 200
_FITS = 0.02  # the median relative error under which scores are said to follow a formula
_OWED = {"ip": "−product", "cosine": "−product", "l2": "squared L2", "poincare": "geodesic"}
_UNCHANGED, _HALVED = "unchanged", "moved within the precision of fp16"


@dataclass
class Examined:
    figures: EngineFigures
    violation: ViolationError | None


@dataclass
class _Scores:
    """Native scores beside the true ones, as flat columns."""

    queries: Ints
    rows: Ints
    got: Floats
    true: Floats
    bounds: Floats
    meaning: str | None


def examine(
    items: Collection, engine: Capabilities, reference: Reference, first_round_recall: float
) -> Examined:
    """Search without rescoring, and compare every score with its bound."""
    plan, x = items.plan, reference.x[:_QUERIES]
    gives_keys = plan.strategy.metric != "cosine"
    seen: list[tuple[Probe, Found]] = []
    with items.store.lock:
        found, positions, keys = Searcher(items.store, plan, engine).nearest(
            x, K, rescore=not gives_keys,
            observe=lambda asked, answer: seen.extend(zip(asked.probes, answer.found, strict=True)),
        )  # fmt: skip
    rows = _rows(reference, found, positions)
    scores = _compare(plan, reference, found, seen)
    errors = np.nan_to_num(np.abs(scores.got - scores.true), nan=np.inf, posinf=np.inf)
    shares = errors / scores.bounds
    storage = _storage(items, reference)
    unresolved = bounds.unresolved_share(plan, engine, reference) if gives_keys else None
    violation = None
    if bounded := bounds.is_bounded(plan):
        violation = _past_bound(plan, scores, shares) or _wrong_storage(plan, storage)
        if gives_keys and not violation:
            violation = _wrong_distance(plan, reference, [probe for probe, _ in seen], rows, keys)
    figures = EngineFigures(
        verdict="fail" if violation else "pass" if bounded else "no bound",
        scores=len(errors),
        score_error=_finite(float(errors.max())),
        share_of_bound=_finite(float(shares.max())) if bounded else None,
        meaning=scores.meaning,
        note=getattr(items.store, "score_note", None),
        storage=storage,
        first_round_recall=first_round_recall,
        own_order_recall=round(float(reference.recalls(rows).mean()), 5) if gives_keys else None,
        unresolved=unresolved and round(unresolved, 4),
    )
    if not violation and (unresolved or 0) > bounds.MOST_UNRESOLVED:
        figures.verdict = "cannot resolve"
    return Examined(figures, violation)


def _rows(reference: Reference, found: Decoded, positions: Ints) -> Ints:
    rows, real = np.full(positions.shape, -1), positions >= 0
    rows[real] = reference.row_numbers(found.ids(positions[real]))
    return rows


def _compare(
    plan: Plan, reference: Reference, found: Decoded, seen: list[tuple[Probe, Found]]
) -> _Scores:
    columns, meanings = [], []
    for probe, answer in seen:
        rows = _rows(reference, found, answer.positions[:, :_SCORES_A_PROBE])
        if answer.scores is not None and (real := rows >= 0).any():
            got = answer.scores[:, :_SCORES_A_PROBE].astype(np.float64)
            stored = bounds.records(plan, reference, rows)
            true, allowed = bounds.scores_and_bounds(plan, probe, stored)
            queries = np.broadcast_to(probe.queries[:, None], rows.shape)
            columns.append([table[real] for table in (queries, rows, got, true, allowed)])
            if plan.strategy.metrics[probe.shell] == plan.strategy.metric:
                meanings.append(columns[-1][2:4])
    if not columns:
        raise ViolationError("the engine returned no scores", "a score for each row", "none")
    meaning = None
    if meanings:
        meaning = _meaning(plan.strategy.metric, *map(np.concatenate, zip(*meanings, strict=True)))
    queries, rows, got, true, allowed = map(np.concatenate, zip(*columns, strict=True))
    return _Scores(queries, rows, got, true, allowed, meaning)


def _meaning(metric: str, got: Floats, true: Floats) -> str | None:
    """The formula that the scores follow, among those that engines are known to use."""
    formulas = {_OWED[metric]: true}
    if metric == "l2":
        formulas |= {"L2": np.sqrt(true), "L2 to the fourth": true**2}
    elif metric != "poincare":
        formulas |= {"product": -true, "1 − product": 1 + true, "product − 1": -1 - true}
    misfits = {
        name: float(np.median(np.abs(got - values) / np.maximum(np.abs(values), 1e-300)))
        for name, values in formulas.items()
    }
    # Large scores fit a shifted formula too, so another must fit far better than the one owed.
    misfits[_OWED[metric]] /= 4
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best] < _FITS else None


def _storage(items: Collection, reference: Reference) -> str | None:
    plan, rows = items.plan, np.arange(0, len(reference), -(-len(reference) // _STORED_ROWS))
    with items.store.lock:
        back = items.store.stored_vectors(rows.tolist())
    if back is None:
        return None
    sent = bounds.records(plan, reference, rows).astype(np.float32).astype(np.float64)
    lengths = np.maximum(np.linalg.norm(sent, axis=1), 1e-4)
    change = float((np.linalg.norm(back - sent, axis=1) / lengths).max())
    # An engine may normalise cosine vectors again.
    allowed = roundings(sent.shape[1]) if plan.strategy.metric == "cosine" else 0
    if change <= allowed * FLOAT32_UNIT:
        return _UNCHANGED
    if change <= FLOAT16_UNIT:
        return _HALVED
    if np.allclose(np.linalg.norm(back, axis=1), 1, atol=1e-5):
        return "normalised"
    return f"moved by up to {change:.0e} of its length"


def _past_bound(plan: Plan, scores: _Scores, shares: Floats) -> ViolationError | None:
    if shares[worst := shares.argmax()] <= 1:
        return None
    detail = f"{np.sum(shares > 1):,} of {len(shares):,} native scores are past their bound"
    if scores.meaning not in (None, owed := _OWED[plan.strategy.metric]):
        detail += f": they are {scores.meaning}, where {owed} is owed"
    expected = f"{scores.true[worst]:.9g} ± {scores.bounds[worst]:.2g} for row {scores.rows[worst]}"
    return ViolationError(detail, expected, f"{scores.got[worst]:.9g}", scores.queries[worst])


def _wrong_storage(plan: Plan, storage: str | None) -> ViolationError | None:
    if storage in (None, _UNCHANGED) or (storage, plan.index.storage) == (_HALVED, "fp16"):
        return None
    return ViolationError("the engine does not store what it is given", plan.index.storage, storage)


def _wrong_distance(
    plan: Plan, reference: Reference, probes: list[Probe], rows: Ints, keys: Floats
) -> ViolationError | None:
    true, allowed = (
        bounds.true_keys(reference, rows),
        bounds.key_bounds(plan, reference, probes, rows),
    )
    gaps, scale = reference.x.gap[: len(rows), None], reference.space.scale
    got, least, most = (
        key_to_distance(np.maximum(table, 0), gaps) / scale
        for table in (keys, true - allowed, true + allowed)
    )
    slack = reference.space.tolerance_between(
        reference.x[: len(rows), None], reference.points(rows)
    )
    wrong = (rows >= 0) & ~((least - slack <= got) & (got <= most + slack))
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0])
    return ViolationError(
        f"with rescore=False, {wrong.sum():,} of {wrong.size:,} distances are past their bound",
        f"{least[at]:.9g} to {most[at]:.9g} for row {rows[at]}",
        f"{got[at]:.9g}",
        int(at[0]),
    )


def _finite(value: float) -> float:
    """Three digits, and no infinity, which JSON lacks."""
    return float(f"{min(value, 1e300):.3g}")
