"""The recall that a live collection serves today. It only reads, one batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from hyperadapt.building import Progress
from hyperadapt.checks import audit_rows, clauses
from hyperadapt.checks.audit_rows import Batch
from hyperadapt.checks.report import K
from hyperadapt.collection import Collection
from hyperadapt.errors import InvalidInputError
from hyperadapt.search import Decoded
from hyperadapt.spec import agreement, oracle
from hyperadapt.spec.arrays import as_rows, blocks
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints, Points, key, key_to_distance

_EXAMPLES = 10
_QUERIES_A_SEARCH = 100


class Faults(Struct):
    count: int = 0
    ids: list[Id] = []  # the first few

    def add(self, stored: Decoded, positions: Ints) -> None:
        self.count += len(positions)
        self.ids += stored.ids(positions[: _EXAMPLES - len(self.ids)])


class Served(Struct):
    """Recall@10, with one-sided 95% bounds."""

    recall: float
    lower: float
    upper: float
    worst_band: float  # the worst tenth of the queries, by radius
    queries: int
    source: str
    refused: int  # queries whose search met a row that is no point, and raised
    worst_queries: list[tuple[Id, float]]  # a stored row's id, or a given query's number


class Audit(Struct, kw_only=True):
    name: str
    target: float
    rows: int = 0
    off_manifold: Faults
    stale_norms: Faults
    served: Served | None = None  # None if there was nothing to find
    problems: list[str] = []

    @property
    def exit_status(self) -> int:
        return 1 if self.problems else 0 if self.served else 2


def audit(
    items: Collection,
    queries: Any = None,
    *,
    recall: float | None = None,
    sample: int = 1000,
    seed: int = 0,
    progress: Progress | None = None,
) -> Audit:
    """Examine every row, and measure recall against `recall`, or else the plan's target.

    It asks `sample` of the `queries`, or of the stored rows, each left out of its own answer.
    """
    target = items.plan.asked.recall if recall is None else recall
    if not 0 < target <= 1:
        raise InvalidInputError(f"recall must be above 0 and at most 1, not {target!r}")
    if sample < 1:
        raise InvalidInputError(f"sample must be 1 or more, not {sample!r}")
    random = np.random.default_rng(seed)
    found = Audit(name=items.name, target=target, off_manifold=Faults(), stale_norms=Faults())
    if queries is not None:
        given, _ = as_rows(queries, items.plan.width, "queries")
        if not len(items.space.gaps(given)):
            raise InvalidInputError("there are no queries")
    labels, vectors = _survey(items, found, sample if queries is None else 0, random, progress)
    if queries is not None:
        chosen = np.sort(random.permutation(len(given))[:sample])
        labels, vectors = [*chosen.tolist()], given[chosen]
    for faults, what in (
        (found.off_manifold, "off the manifold"),
        (found.stale_norms, "with a stale norm"),
    ):
        if faults.count:
            examples = ", ".join(map(repr, faults.ids))
            found.problems.append(f"{faults.count:,} of {found.rows:,} rows {what}: {examples}")
    if labels and found.rows - found.off_manifold.count > (queries is None):
        _measure(items, found, labels, vectors, queries is None, progress)
    return found


def _batches(
    items: Collection, stage: str, progress: Progress | None
) -> Iterator[tuple[Decoded, Batch]]:
    done, total = 0, len(items)
    for stored, positions in items.stored():
        if len(positions):
            yield stored, audit_rows.examine(stored, positions)
            done += len(positions)
            if progress:
                progress(stage, done, total)


def _survey(
    items: Collection,
    found: Audit,
    sample: int,
    random: np.random.Generator,
    progress: Progress | None,
) -> tuple[list[Id], Floats]:
    """Count the faults, and keep the rows that draw the lowest lots: an even sample."""
    ids: list[Id] = []
    vectors: Floats = np.empty((0, items.plan.width))
    lots = np.empty(0)
    for stored, batch in _batches(items, "examining rows", progress):
        found.rows += len(batch.sound) + len(batch.off_manifold)
        found.off_manifold.add(stored, batch.off_manifold)
        found.stale_norms.add(stored, batch.stale)
        drawn = random.random(len(batch.sound))
        best = np.argsort(drawn)[:sample]
        ids, lots = ids + stored.ids(batch.sound[best]), np.concatenate([lots, drawn[best]])
        kept = np.argsort(lots)[:sample]
        vectors = np.concatenate([vectors, batch.vectors[best]])[kept]
        ids, lots = [ids[at] for at in kept], lots[kept]
    return ids, vectors


def _measure(
    items: Collection,
    found: Audit,
    labels: list[Id],
    vectors: Floats,
    stored_rows: bool,
    progress: Progress | None,
) -> None:
    space, x = items.space, items.space.points(vectors)
    answers = [
        ids
        for part in blocks(len(vectors), 1, _QUERIES_A_SEARCH)
        for ids in _answers(items, vectors[part], K + stored_rows)
    ]
    places: dict[Id, list[tuple[int, int]]] = {}
    for query, ids in enumerate(answers):
        others = [id_ for id_ in ids or () if not (stored_rows and id_ == labels[query])]
        for rank, id_ in enumerate(list(dict.fromkeys(others))[:K]):
            places.setdefault(id_, []).append((query, rank))
    # What was served is judged by its ids alone: a stale norm also falsifies its distance.
    served_keys = np.full((len(x), K), np.inf)

    def streamed() -> Iterator[Points]:
        for stored, batch in _batches(items, "finding true neighbours", progress):
            for row, id_ in enumerate(stored.ids(batch.sound)):
                for query, rank in places.get(id_, ()):
                    served_keys[query, rank] = key(x[query], batch.points[row])
            yield batch.points

    true_keys = oracle.nearest(x, streamed(), K + stored_rows)[1][:, int(stored_rows) :]
    recalls = agreement.recall_per_query(
        *(key_to_distance(keys, x.gap[:, None]) for keys in (served_keys, true_keys))
    )
    overall, radii = agreement.estimate(recalls, K), x.radius / space.scale
    worst = np.argsort(recalls, kind="stable")[:_EXAMPLES]
    found.served = Served(
        overall.mean, overall.lower, overall.upper,
        min(float(recalls[band].mean()) for band in agreement.radius_bands(radii)),
        len(x),
        "stored rows, each left out of its own answer" if stored_rows else "given queries",
        answers.count(None),
        [(labels[query], float(recalls[query])) for query in worst if recalls[query] < 1],
    )  # fmt: skip
    if overall.mean < found.target - 1e-12:
        found.problems.append(f"recall@{K} is {overall.mean:.4f}, short of {found.target:g}")
    elif (clause := clauses.recall(recalls, radii, found.target)).status == "fail":
        found.problems.append(clause.detail)


def _answers(items: Collection, vectors: Floats, k: int) -> list[list[Id] | None]:
    """None for a query whose search raises because it meets a row that is no point."""
    try:
        return [hits.ids for hits in items.search(vectors, k)]
    except InvalidInputError:
        if len(vectors) == 1:
            return [None]
        return [_answers(items, vector[None], k)[0] for vector in vectors]
