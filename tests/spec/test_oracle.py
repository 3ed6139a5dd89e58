import numpy as np
import pytest

import hyperadapt as ha
from hyperadapt.checks import corpora
from hyperadapt.spec import agreement, oracle, reach
from hyperadapt.spec.points import key


@pytest.mark.parametrize("name", corpora.NAMES)
@pytest.mark.parametrize("k", [1, 10, 100])
def test_the_oracle_equals_a_plain_scan(name, k, monkeypatch):
    monkeypatch.setattr(oracle, "_DOCUMENT_NUMBERS", 8000)  # so that the parts are merged too
    monkeypatch.setattr(reach, "_LEAST_ROWS", 256)  # and rows are ruled out, a few queries at once
    monkeypatch.setattr(reach, "_GROUP", 3)
    corpus = corpora.generate(name, 2000, queries=30)
    found = ha.exact(corpus.queries, corpus.vectors, space=corpus.space, k=k)
    for query, hits in zip(corpus.queries, found, strict=True):
        distances = corpus.space.distance(query, corpus.vectors)
        assert hits.distances == pytest.approx(np.sort(distances)[:k], rel=1e-13, abs=0)
        assert hits.distances == pytest.approx(distances[hits.ids], rel=1e-13, abs=0)
        assert len(set(hits.ids)) == k


@pytest.mark.parametrize("name", ["hub-tree", "local-tree", "dense-2d"])
def test_rows_that_are_ruled_out_are_not_neighbours(name):
    corpus = corpora.generate(name, 8000, queries=1000)
    x, y = corpus.space.points(corpus.queries), corpus.space.points(corpus.vectors)
    groups = list(reach.groups_in_reach(x, y, 10))
    assert sorted(np.concatenate([queries for queries, _ in groups])) == list(range(1000))
    narrowed = [(queries, rows) for queries, rows in groups if rows is not None]
    assert narrowed
    for queries, rows in narrowed:
        nearest = key(x[queries, None], y).argsort(axis=1)[:, :10]
        assert np.isin(nearest, rows).all()


def test_the_oracle_returns_all_that_there_is():
    space = ha.Poincare()
    hits = ha.exact([0.1, 0], [[0.5, 0], [0.2, 0]], space=space, k=5)
    assert (hits.ids, hits.metadata) == ([1, 0], [{}, {}])
    assert hits.radii == pytest.approx(space.radius([[0.2, 0], [0.5, 0]]))
    assert ha.exact([0.1, 0], np.empty((0, 2)), space=space).ids == []
    assert len(ha.exact(np.empty((0, 2)), [[0.1, 0]], space=space)) == 0


@pytest.mark.parametrize(
    ("found", "true", "recall"),
    [
        ([1, 2, 2], [1, 2, 2], 1),
        ([2, 2, 2], [1, 2, 2], 2 / 3),  # a tie for the last place does not replace the first
        ([1, 2, 3], [1, 2, 2], 2 / 3),
        ([1, np.inf, np.inf], [1, np.inf, np.inf], 1),
        ([1, np.inf, np.inf], [1, 2, np.inf], 1 / 2),
    ],
)
def test_ties_are_sets(found, true, recall):
    assert agreement.recall_per_query(np.array([found]), np.array([true])) == [recall]


def test_misses_that_cluster_in_queries_widen_the_interval():
    spread = agreement.estimate(np.r_[np.full(50, 0.9), np.ones(450)], 10)
    clustered = agreement.estimate(np.r_[np.zeros(5), np.ones(495)], 10)
    assert spread.mean == pytest.approx(clustered.mean)
    assert clustered.lower < spread.lower < 0.99 < spread.upper < clustered.upper
