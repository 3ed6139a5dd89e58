"""Qdrant's store, on Edge (the real engine) and in local mode (the shape of requests)."""

import json
import operator
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import qdrant_edge
from qdrant_client import QdrantClient, models
from qdrant_client.conversions.conversion import GrpcToRest, RestToGrpc

import hyperadapt as ha
from hyperadapt import filters
from hyperadapt.backends.base import Layout, Request
from hyperadapt.backends.qdrant import QdrantBackend, schema
from hyperadapt.backends.qdrant.edge_points import EdgePoints
from hyperadapt.backends.records import Records
from hyperadapt.probes import Probe, Shortlist

DIM = 6


@pytest.fixture
def edge(tmp_path):
    with closing(QdrantBackend.from_uri(f"qdrant:{tmp_path}")) as backend:
        yield backend


@pytest.fixture
def client():
    with closing(QdrantClient(":memory:")) as client:
        yield client


@pytest.fixture
def local(client):
    return QdrantBackend.from_client(client)


@pytest.fixture(params=["edge", "local"])
def backend(request):
    return request.getfixturevalue(request.param)


def vectors(seed, count):
    return np.random.default_rng(seed).normal(size=(count, DIM)).astype(np.float32)


def records(data, shells=0, metadata=None, first=0):
    count = len(data)
    gaps = np.random.default_rng(0).uniform(0.1, 1, count)
    texts = metadata and list(map(json.dumps, metadata))
    ids = range(first, first + count)
    return Records(ids, data, np.broadcast_to(shells, count), gaps, np.zeros(count), data, texts)


def draft(backend, shells=1, metric="l2", index=None, name="items"):
    layout = Layout(DIM, DIM, (metric,) * shells, index or ha.HNSW())
    return backend.create(name, layout, "{}")


def filled(backend, rows, shells=1, metric="l2", index=None):
    store = draft(backend, shells, metric, index)
    store.upsert(rows)
    store.build(store.layout.index)
    store.publish()
    return store


def probe(queries, limit, shell=0, effort=64, exact=False):
    return Probe(shell, np.arange(len(queries)), queries, limit, effort, exact)


def found_ids(store, one, where=None):
    rows = store.rows()
    (found,) = store.search(Request([one], filters.parse(where)), rows).found
    return [rows.ids(row[row >= 0]) for row in found.positions]


def squares(queries, data):
    return ((queries[:, None].astype(float) - data) ** 2).sum(axis=2)


def recall(store, data, passing, shell=0, where=None):
    queries, candidates = vectors(99, 30), np.flatnonzero(passing)
    truth = candidates[squares(queries, data[candidates]).argsort(axis=1)[:, :10]]
    found = found_ids(store, probe(queries, 10, shell), where)
    assert [len(ids) for ids in found] == [truth.shape[1]] * len(queries)
    return np.mean([np.isin(row, ids) for row, ids in zip(truth, found, strict=True)])


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_lower_scores_are_nearer(backend, metric):
    data, queries = vectors(0, 7), vectors(1, 2)
    store = filled(backend, records(data), metric=metric)
    (found,) = store.search(Request([probe(queries, 10)]), store.rows()).found
    norms = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(data, axis=1))
    products = queries @ data.T
    expected = {"l2": squares(queries, data), "ip": -products, "cosine": -products / norms}
    np.testing.assert_allclose(found.scores, np.sort(expected[metric]), rtol=1e-5, atol=1e-6)


def test_numbers_compare_exactly(backend):
    numbers = [0, -0.0, 5e-324, -5e-324, 0.1, np.nextafter(0.1, 1).item(), 1, 1.5, -1.5, 1e308]
    numbers += [-1e308, 2**53, 2**53 + 1, -(2**62) - 1, 1 + 2**-4, 1 + 2**-20, 1 + 2**-36]
    metadata = [{"n": number, "other": 7} for number in numbers] + [{"n": "1"}, {"other": 1}]
    store = filled(backend, records(vectors(0, len(metadata)), metadata=metadata))
    comparisons = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
    for name, holds in comparisons.items():
        for bound in numbers:
            (ids,) = found_ids(store, probe(vectors(1, 1), 50), {"n": {name: bound}})
            assert sorted(ids) == [at for at, n in enumerate(numbers) if holds(n, bound)]


def test_keys_that_share_a_slot_are_told_apart_or_refused(edge):
    seen = {}
    for key in map(str, range(10**6)):
        (field,) = filters.copies({key: 1})[1]
        if (twin := seen.setdefault(schema.slot(field), key)) != key:
            break
    store = filled(edge, records(vectors(0, 2), metadata=[{key: 5}, {twin: 5}]))
    assert found_ids(store, probe(vectors(1, 1), 5), {key: {"$gt": 0}}) == [[0]]
    with pytest.raises(ha.InvalidInputError, match="rename one"):
        store.check(records(vectors(0, 1), metadata=[{key: 1, twin: 2}]))


def test_a_row_that_qdrant_cannot_hold_is_refused(edge):
    store = draft(edge, index=ha.HNSW(storage="fp16"))
    with pytest.raises(ha.InvalidInputError, match="too large"):
        store.check(records(vectors(0, 1), metadata=[{"text": "x" * (17 << 20)}]))
    with pytest.raises(ha.InvalidInputError, match="fp16"):
        store.check(records(vectors(0, 1) * 1e6))


@pytest.mark.parametrize("shells", [1, 3])
def test_a_shortlist_is_ordered_by_weight_and_keeps_the_frontiers(backend, shells, monkeypatch):
    if shells > 1 and backend.engine == "qdrant-edge":
        if backend.version().startswith("0.8"):
            pytest.skip("Edge 0.8 cannot stand in for a server here: it ignores the offset")
        monkeypatch.setattr(EdgePoints, "remote", True)  # send Edge what a server is sent
    data, queries = vectors(0, 300), vectors(1, 4)
    rows = records(data, np.minimum(np.arange(300) // 145, shells - 1))  # the third has 10 rows
    store = filled(backend, rows, shells)
    probes = [probe(queries * 0.9, 20, shell) for shell in range(shells)]
    table = store.rows()
    answer = store.search(Request(probes, shortlist=Shortlist(queries, 5)), table)

    keys = np.full((4, 300), np.inf)
    for shell in range(shells):
        scores = np.where(rows.shells == shell, squares(probes[0].vectors, data), np.inf)
        frontier = np.sort(scores)[:, 19]
        reached = (scores <= frontier[:, None]) & (scores < np.inf)
        keys[reached] = (squares(queries, data) * rows.weights)[reached]
        if shells > 1:
            np.testing.assert_allclose(answer.frontiers[shell], frontier, rtol=1e-5)
    (found,) = answer.found
    assert found.scores is None
    assert [table.ids(row) for row in found.positions] == keys.argsort()[:, :5].tolist()


def test_a_round_is_one_call_that_survives_grpc(client, local, monkeypatch):
    metadata = [{"n": row} for row in range(90)]
    store = filled(local, records(vectors(0, 90), np.arange(90) % 3, metadata), 3)
    queries, where = vectors(1, 4), filters.parse({"n": {"$gte": 7.5, "$nin": []}})
    probes = [probe(queries, 10, shell) for shell in range(3)]
    request = Request(probes, where, shortlist=Shortlist(queries, 5))
    monkeypatch.setattr("hyperadapt.backends.qdrant.searching._COUNTS_SECONDS", 1e12)
    expected = store.search(request, store.rows())
    send, calls = client.query_batch_points, []

    def through_grpc(name, requests):
        calls.append(name)
        for one in requests:
            message = RestToGrpc.convert_query_request(one, name)
            assert (message.limit, len(message.prefetch)) == (one.limit, len(one.prefetch or ()))
            for search in one.prefetch[0].prefetch if one.prefetch else [one]:
                search.filter = GrpcToRest.convert_filter(RestToGrpc.convert_filter(search.filter))
        return send(name, requests)

    monkeypatch.setattr(client, "query_batch_points", through_grpc)
    for other in ("count", "facet", "retrieve", "get_collection"):
        monkeypatch.delattr(QdrantClient, other)
    answer = store.search(request, store.rows())
    assert len(calls) == 1
    np.testing.assert_array_equal(answer.found[0].positions, expected.found[0].positions)


def test_graphs_are_not_left_to_the_engine_s_default_algorithm(edge):
    data = vectors(0, 1000)
    store = filled(edge, records(data, np.zeros(len(data), int)), 1)
    saved = json.loads((store._points.folder / "edge_config.json").read_text())["hnsw_config"]
    has_a_choice = hasattr(qdrant_edge, "IndexingAlgorithm")
    assert saved.get("indexing_algorithm") == ("hnsw" if has_a_choice else None)


def test_graphs_keep_count_and_recall_under_filters_and_deletes(edge):
    count = 27_000
    data, row = vectors(0, count), np.arange(count)
    shells = np.digitize(row, [24_000, 26_990])
    half = data[:, 0] > 0  # a filter that follows the geometry
    metadata = [{"n": n % 100, "half": bool(half[n]), "few": n < 3} for n in range(count)]
    store = filled(edge, records(data, shells, metadata), 4)
    for shell in range(3):
        assert recall(store, data, shells == shell, shell) >= 0.99
    assert found_ids(store, probe(data[:1], 10, 3)) == [[]]
    assert len(found_ids(store, probe(data[:1], 500, effort=16))[0]) == 500

    def proof(shell=0, where=None, exact=False):
        one = probe(data[:1], 10, shell, exact=exact)
        return store.index_proof(Request([one], filters.parse(where)))

    assert "24,000 in shell 0" in proof()
    assert proof(where={"half": True})
    assert proof(shell=2) is proof(exact=True) is proof(where={"n": 7}) is None
    # The weakest walk misses rows, which a scan never would.
    weakest, scanned = (probe(vectors(5, 200), 1, 0, 1, exact) for exact in (False, True))
    assert found_ids(store, weakest) != found_ids(store, scanned)

    for where, passing in [
        ({"half": True}, half),
        ({"n": {"$lt": 45}}, row % 100 < 45),
        ({"n": 7}, row % 100 == 7),
        ({"few": True}, row < 3),
    ]:
        assert recall(store, data, passing & (shells == 0), 0, where) >= 0.99
    store.delete(list(range(24_000, 26_900)), None)  # too few of all to rebuild the graphs
    assert recall(store, data, (shells == 1) & (row >= 26_900), 1) == 1
    store.delete(None, filters.parse({"n": {"$gte": 40}}))
    assert recall(store, data, (shells == 0) & (row % 100 < 40)) >= 0.99


@pytest.mark.parametrize("shells", [1, 2])
def test_identical_vectors_give_a_full_count(edge, shells):
    data = np.repeat(vectors(0, 2), 1500, axis=0)
    store = filled(edge, records(data), shells)
    assert [len(set(ids)) for ids in found_ids(store, probe(data[[0, -1]], 700))] == [700, 700]


@pytest.mark.parametrize("storage", ["fp16", "sq8", "pq"])
def test_compact_storage_is_indexed_and_scored_truly(edge, storage):
    data = vectors(0, 1500)
    store = filled(edge, records(data), index=ha.HNSW(storage=storage))
    request = Request([probe(data[:5], 1, effort=300)])
    assert store.index_proof(request)
    assert store.search(request, store.rows()).found[0].scores.max() < 1e-5
    stored = data.astype(np.float16 if storage == "fp16" else np.float32)
    np.testing.assert_array_equal(store.stored_vectors([3, 1]), stored[[3, 1]])


def test_a_growing_collection_stays_indexed_across_connections(tmp_path):
    request = Request([probe(vectors(1, 1), 10)])
    for step in range(12):
        with closing(QdrantBackend.from_uri(f"qdrant:{tmp_path}")) as backend:
            if step == 0:
                store = filled(backend, records(vectors(0, 300)), 2, index=ha.Flat())
                store.build(ha.HNSW())
                assert store.index_proof(request) is None
                continue
            store, data = backend.open("items"), vectors(step, 300)
            store.upsert(records(data, first=300 * step))
            assert found_ids(store, probe(data[:1], 1)) == [[300 * step]]
            proof = store.index_proof(request)
    assert "3,300 vectors in HNSW graphs and 3,600 in shell 0" in proof


def test_one_of_two_drafts_gets_the_name(backend):
    loser, winner = draft(backend), draft(backend)
    winner.upsert(records(vectors(0, 3)))
    assert backend.list() == []
    winner.publish()
    with pytest.raises(ha.AlreadyExistsError):
        loser.publish()
    loser.discard()
    assert backend.list() == ["items"]
    assert backend.open("items").count() == 3


def test_a_rival_that_publishes_at_the_last_moment_is_not_replaced(client, local, monkeypatch):
    slow, quick = draft(local), draft(local)
    quick.upsert(records(vectors(0, 3)))

    def overtaken(operations):
        monkeypatch.undo()
        quick.publish()
        client.update_collection_aliases(operations)

    monkeypatch.setattr(client, "update_collection_aliases", overtaken)
    with pytest.raises(ha.AlreadyExistsError):
        slow.publish()
    assert local.open("items").count() == 3
    assert len(client.get_collections().collections) == 1


def test_foreign_collections_are_left_alone(client, local):
    names = ["Theirs", "items__0123456789ab", "theirs"]
    for name in names:
        client.create_collection(name, models.VectorParams(size=2, distance="Dot"))
        with pytest.raises(ha.AlreadyExistsError):
            draft(local, name=name)
        for use in (local.open, local.drop):
            with pytest.raises(ha.UnsupportedError, match="not made by hyperadapt"):
                use(name)
    draft(local).publish()
    assert local.list() == ["items"]
    local.drop("items")
    local.close()
    assert sorted(one.name for one in client.get_collections().collections) == names


def test_a_folder_is_shared_by_connections_but_not_by_processes(edge, tmp_path):
    store = filled(edge, records(vectors(0, 3)))
    (tmp_path / "theirs").mkdir()
    with closing(QdrantBackend.from_uri(f"qdrant:{tmp_path}")) as second:
        second.open("items").delete([0], None)
        with pytest.raises(ha.UnsupportedError):
            second.drop("theirs")
    assert store.count() == 2
    code = "import sys, hyperadapt.backends.registry as r; r.open_backend(sys.argv[1])"
    command = [sys.executable, "-c", code, f"qdrant:{tmp_path}"]
    assert b"in use by another process" in subprocess.run(command, capture_output=True).stderr
