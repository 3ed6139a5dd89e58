import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import hyperadapt as ha
from hyperadapt.backends.faiss.memory import MemoryBackend
from hyperadapt.backends.faiss.shell import Shell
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


def test_queries_near_the_centre_of_a_thin_band_keep_the_recall():
    band = corpora.generate("clip-band", 15_000, dim=96)
    items = ha.connect().create("c", band.vectors, space=band.space, index=ha.HNSW())
    tangent = ha.Tangent(band.space.curvature)
    inner = tangent.convert(band.space.convert(band.queries, to=tangent) / 20, to=band.space)
    assert items.store.index_proof(items.request(band.queries[0]))
    assert recalls(items, band.queries, band.vectors).mean() >= 0.99
    assert recalls(items, inner, band.vectors).mean() >= 0.99


def test_clusters_that_a_graph_cuts_off_are_found_by_a_scan(monkeypatch):
    tree, add = corpora.generate("local-tree", 20_000, queries=1000), Shell._add_to_index
    ball = tree.space.points(tree.vectors).ball
    apart = cdist(ball[-300:], ball)
    near, around = ((apart < reach).sum(axis=1) for reach in (0.1, 0.2))
    lost = ball[-300:][(near == around) & (near > 100) & (near < 600)]  # clusters that stand alone

    def add_most(shell, vectors, positions):
        kept = cdist(vectors[:, :10], lost).min(axis=1) > 0.1
        add(shell, vectors[kept], positions[kept])

    monkeypatch.setattr(Shell, "_add_to_index", add_most)
    items = ha.connect().create("c", tree.vectors, space=tree.space, index=ha.HNSW())
    assert "far answers scanned" in str(items.plan)
    for k in (1, 10, 100):
        assert recalls(items, tree.queries, tree.vectors, k).mean() >= 0.99
    assert items.search(lost[0]).distances[0] == 0
    proofs = [items.store.index_proof(items.request(query)) for query in tree.queries[:100]]
    assert sum(map(bool, proofs)) > 70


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
