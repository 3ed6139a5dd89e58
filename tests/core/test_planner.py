import dataclasses

import numpy as np
import pytest

import hyperadapt as ha
from hyperadapt.backends.faiss.memory import MemoryBackend
from hyperadapt.checks import corpora
from hyperadapt.plan import PLANNING_K
from hyperadapt.spec.agreement import radius_bands, recall_per_query


class Shared(MemoryBackend):
    """Faiss, within the limits of a database that others use too."""

    capabilities = dataclasses.replace(
        MemoryBackend.capabilities, rewrites=False, mixed_metrics=False, max_limit=64
    )


def recalls(items, queries, vectors, k=10):
    true = ha.exact(queries, vectors, space=items.space, k=k)
    found = items.search(queries, k)
    return recall_per_query(*(np.array([hits.distances for hits in of]) for of in (found, true)))


@pytest.mark.parametrize("name", corpora.NAMES)
def test_defaults_reach_the_recall(name):
    corpus = corpora.generate(name, 12_000, queries=500, seed=3)
    items = ha.connect().create("c", corpus.vectors, space=corpus.space)
    each = recalls(items, corpus.queries, corpus.vectors)
    assert each.mean() >= 0.99
    assert all(
        each[band].mean() >= 0.97 for band in radius_bands(corpus.space.radius(corpus.queries))
    )
    assert items.plan.recall >= 0.99


def test_defaults_find_the_neighbours_on_wordnet(shared_data):
    corpus = corpora.from_vectors(
        "nouns", np.load(shared_data / "trained/wordnet10.npz")["vectors"], ha.Poincare()
    )
    items = ha.connect().create("c", corpus.vectors, space=corpus.space, recall=0.999)
    assert recalls(items, corpus.queries, corpus.vectors).mean() >= 0.999
    assert items.store.index_proof(items.request(corpus.queries[0]))


@pytest.mark.parametrize("backend", [MemoryBackend, Shared])
@pytest.mark.parametrize("start", [0, 2500])
def test_recall_and_an_index_come_with_growth(backend, start):
    tree = corpora.generate("hub-tree", 30_000)
    order = np.argsort(tree.space.radius(tree.vectors))
    items = ha.connect(backend()).create("c", tree.vectors[order[:start]], space=tree.space)
    encoding = items.plan.strategy
    for begin in range(start, 30_000, 2500):
        items.upsert(tree.vectors[order[begin : begin + 2500]], ids=range(begin, begin + 2500))
    assert items.store.index_proof(items.request(tree.queries[0]))
    assert items.plan.rows > 15_000
    assert (items.plan.strategy == encoding) == (backend is Shared)
    assert recalls(items, tree.queries, tree.vectors).mean() >= 0.99
    items.delete(range(0, 30_000, 2))
    assert recalls(items, tree.queries, tree.vectors[order[1::2]]).mean() >= 0.99


@pytest.mark.parametrize("newcomers", ["inner", "elsewhere"])
def test_recall_holds_until_the_next_planning(newcomers, tmp_path):
    tree = corpora.generate("hub-tree", 40_000)
    rank = -tree.space.radius(tree.vectors) if newcomers == "inner" else tree.vectors[:, 0]
    vectors = tree.vectors[np.argsort(rank)]
    with ha.connect(f"faiss:{tmp_path}") as db:
        items = db.create("c", vectors[:21_000], space=tree.space, index=ha.IVF())
        items.upsert(vectors[21_000:], ids=range(21_000, 40_000))
        assert items.plan.rows == 21_000
        assert recalls(items, tree.queries, vectors).mean() >= 0.99
    with ha.connect(f"faiss:{tmp_path}") as db:
        assert recalls(db.open("c"), tree.queries, vectors).mean() >= 0.99


@pytest.mark.filterwarnings("ignore::hyperadapt.RecallWarning")
def test_under_lists_a_row_finds_itself():
    tree = corpora.generate("hub-tree", 20_000)
    options = {"strategy": ha.Shells(edges=(7.5,), core=True), "index": ha.IVF(nprobe=1)}
    items = ha.connect().create("c", tree.vectors, space=tree.space, **options)
    found = items.search(tree.vectors[::20])
    assert np.mean([hits.distances[0] == 0 for hits in found]) > 0.99


def test_recall_is_measured_at_the_effort_that_searches_get():
    tree = corpora.generate("hub-tree", 3000)
    items = ha.connect().create("c", tree.vectors, space=tree.space, index=ha.IVF())
    efforts = []
    for k in (PLANNING_K, PLANNING_K + 1):
        asked = []
        items.search(tree.queries[0], k, observe=lambda r, _, asked=asked: asked.append(r))
        efforts.append(asked[0].probes[-1].effort)
    assert efforts == [items.plan.tuning.effort] * 2


def test_auto_refuses_what_the_engine_cannot_resolve():
    clusters, db = corpora.generate("clusters-20", 3000), ha.connect(Shared())
    deeper = np.tanh(11) * clusters.space.points(clusters.vectors).direction
    with pytest.raises(ha.RecallError, match="float32"):
        db.create("c", deeper, space=clusters.space)
    assert db.list() == []


def test_a_named_strategy_that_falls_short_says_so():
    tree = corpora.generate("hub-tree", 3000)
    with pytest.warns(ha.RecallWarning, match="prefetch"):
        items = ha.connect().create(
            "c", tree.vectors, space=tree.space, strategy=ha.Prefetch(limit=20)
        )
    assert items.plan.recall == pytest.approx(
        recalls(items, tree.queries, tree.vectors).mean(), abs=0.06
    )


def test_given_queries_are_planned_with():
    band = corpora.generate("clip-band", 3000)
    options = {"space": band.space, "queries": band.queries, "index": ha.HNSW()}
    assert "300 given" in str(ha.connect().create("c", band.vectors, **options).plan)


def test_the_first_row_of_an_empty_shell_is_seen_at_once():
    db = ha.connect(Shared())
    reader = db.create("c", [[0.1, 0.0], [0.0, 0.1]], space=ha.Tangent())
    assert len(reader.search([10, 0])) == 2
    db.open("c").upsert([10, 0], ids="far")
    assert reader.search([10, 0]).ids[0] == "far"
