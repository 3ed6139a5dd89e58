"""The Milvus stores, below the collection layer, on the real server and on Milvus Lite."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from pymilvus.grpc_gen import schema_pb2

import hyperadapt as ha
from hyperadapt import filters
from hyperadapt.backends.base import Layout, Request
from hyperadapt.backends.milvus import MilvusBackend, columns
from hyperadapt.backends.milvus.lite import LiteStore
from hyperadapt.backends.milvus.server import shell_labels
from hyperadapt.backends.records import Records
from hyperadapt.checks import corpora
from hyperadapt.errors import AlreadyExistsError, BackendError, InvalidInputError, NotFoundError
from hyperadapt.indexes import HNSW, IVF, EngineIndex, Flat
from hyperadapt.probes import Probe
from hyperadapt.spec.agreement import recall_per_query

DIM = 8
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(3000, DIM)).astype(np.float32)
QUERIES = RANDOM.normal(size=(20, DIM)).astype(np.float32)
IDS = np.arange(len(VECTORS))
SHELLS = np.select([IDS < 5, IDS < 1500], [0, 1], 2)  # and shell 3 is empty
ENGINES = ["milvus-lite", pytest.param("milvus", marks=pytest.mark.server)]


@pytest.fixture(params=ENGINES)
def uri(request, tmp_path, server_uri):
    return server_uri("milvus") if request.param == "milvus" else f"milvus:{tmp_path}/db"


@pytest.fixture
def backend(uri):
    with closing(MilvusBackend.from_uri(uri)) as opened:
        yield opened


@pytest.fixture
def lite(tmp_path):
    with closing(MilvusBackend.from_uri(f"milvus:{tmp_path}/db")) as opened:
        yield opened


def records(ids, shells=0, vectors=None, metadata=None):
    ids = np.asarray(ids)
    vectors = VECTORS[ids] if vectors is None else vectors
    texts = [json.dumps(row) for row in metadata or [{"n": int(id_)} for id_ in ids]]
    ones = np.ones(len(ids))
    shells = np.broadcast_to(shells, ids.shape)
    return Records(ids.tolist(), vectors, shells, ones, ones, vectors, texts)


def filled(backend, rows, index, metrics=("l2",), name=None):
    layout = Layout(rows.vectors.shape[1], rows.vectors.shape[1], metrics, index)
    store = backend.create(name or f"t{uuid.uuid4().hex}", layout, "{}")
    store.insert(rows)
    store.build(index)
    store.publish()
    return store


def ask(shell=0, limit=10, where=None, queries=QUERIES, **probe):
    return Request(
        [Probe(shell, np.arange(len(queries)), queries, limit, **probe)], filters.parse(where)
    )


def found(store, request):
    rows = store.rows()
    (answer,) = store.search(request, rows).found
    return [rows.ids(row[row >= 0]) for row in answer.positions], answer.scores


def nearest(among, limit=10):
    squares = ((QUERIES[:, None].astype(float) - VECTORS[among]) ** 2).sum(axis=2)
    return among[squares.argsort(axis=1)[:, :limit]].tolist(), np.sort(squares)[:, :limit]


def recall(lists, among):
    return np.mean(
        [len({*a} & {*b}) / len(b) for a, b in zip(lists, nearest(among)[0], strict=True)]
    )


def test_shells_under_an_index(backend):
    store = filled(backend, records(IDS, SHELLS), HNSW(), ("l2",) * 4)
    assert store.index_proof(ask(1))
    assert store.index_proof(ask(1, exact=True)) is None
    if backend.engine == "milvus":  # each shell has a partition to itself
        assert sorted(each.num_rows for each in store._segments()) == [5, 1495, 1500]
        assert [store._scans(shell) for shell in range(4)] == [True, False, False, True]
    for shell in range(4):
        ids, scores = found(store, ask(shell, exact=True))
        assert ids == nearest(IDS[shell == SHELLS])[0]
        np.testing.assert_allclose(scores, nearest(IDS[shell == SHELLS])[1], rtol=1e-5)
    assert recall(found(store, ask(1, effort=64))[0], IDS[SHELLS == 1]) >= 0.99
    assert set(map(len, found(store, ask(1, 2000, queries=QUERIES[:2], effort=8))[0])) == {1495}
    for passing in (3, 15, 400):
        ids, _ = found(store, ask(2, where={"n": {"$gte": 3000 - passing}}, effort=32))
        assert set(map(len, ids)) == {min(passing, 10)}
        assert recall(ids, IDS[-passing:]) >= 0.99
    np.testing.assert_array_equal(store.stored_vectors([7, 3]), VECTORS[[7, 3]])

    # Rows that change shell leave the old one, also for a handle that was open before.
    other = backend.open(store.name)
    store.upsert(records(IDS[1500:2900], 3))
    store.delete(None, filters.parse({"n": {"$gte": 2990}}))
    assert other.count() == 2990
    assert found(other, ask(2, exact=True))[0] == nearest(IDS[2900:2990])[0]
    assert recall(found(other, ask(3, effort=64))[0], IDS[1500:2900]) >= 0.99
    assert sorted(id_ for rows, at in other.scan() for id_ in rows.ids(at)) == list(range(2990))

    backend.drop(store.name)
    for use in (other.count, other.manifest, lambda: other.upsert(records([1]))):
        with pytest.raises(NotFoundError):
            use()


@pytest.mark.server
def test_two_writers_adding_the_same_rows_leave_one_of_each(server_uri, monkeypatch):
    with closing(MilvusBackend.from_uri(server_uri("milvus"))) as backend:
        store = filled(backend, records([0]), Flat(), ("l2", "l2"))
        other, write = backend.open(store.name), store._write

        def overtaken(method, rows):
            if method == "Insert":
                other.upsert(records(IDS[:300], 0))
            write(method, rows)

        monkeypatch.setattr(store, "_write", overtaken)
        store.upsert(records(IDS[:300], 1))
        assert store.count() == 300
        assert found(store, ask(1, exact=True))[0] == nearest(IDS[:300])[0]


def test_others_keep_searching_while_the_index_changes(backend, uri):
    store = filled(backend, records(IDS[:50]), Flat())
    assert store.index_proof(ask()) is None
    searching, done, outcomes = threading.Event(), threading.Event(), []

    def keep_searching():
        with closing(MilvusBackend.from_uri(uri)) as second:
            other = second.open(store.name)
            while not done.wait(0.05):
                try:
                    outcomes.append(len(found(other, ask(queries=QUERIES[:1]))[0][0]))
                except BackendError as error:
                    outcomes.append(str(error))
                searching.set()

    thread = threading.Thread(target=keep_searching)
    thread.start()
    try:
        assert searching.wait(60)
        store.upsert(records(IDS[50:]))
        store.build(HNSW())
        assert "HNSW" in store.index_proof(ask())
        store.build(IVF(nlist=32))
        assert "IVF_FLAT" in store.index_proof(ask())
    finally:
        done.set()
        thread.join()
    assert set(outcomes) == {10}
    assert set(map(len, found(store, ask(limit=1000, effort=1))[0])) == {1000}
    assert found(store, ask(effort=32))[0] == nearest(IDS)[0]


@pytest.mark.server
def test_a_reader_finishes_the_swap_of_a_writer_that_died(server_uri, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with closing(MilvusBackend.from_uri(server_uri("milvus"))) as backend:
        store = filled(backend, records(IDS[:50]), Flat())
        monkeypatch.setattr(store, "_create_index", die)
        with pytest.raises(KeyboardInterrupt):
            store.build(IVF())
        assert not store.table.loaded()
        monkeypatch.setattr("hyperadapt.backends.milvus.server._PATIENCE", 0)
        assert found(backend.open(store.name), ask())[0] == nearest(IDS[:50])[0]


@pytest.mark.server
def test_a_build_clears_deleted_rows_from_the_graph(server_uri):
    with closing(MilvusBackend.from_uri(server_uri("milvus"))) as backend:
        store = filled(backend, records(IDS), HNSW())
        store.delete(IDS[:1500].tolist(), None)
        store.build(HNSW())
        assert "1,500 rows" in store.index_proof(ask())


@pytest.mark.server
def test_a_lone_query_asks_all_shells_in_one_call(server_uri):
    tree = corpora.generate("hub-tree", 8000, queries=100)
    vectors = np.concatenate([tree.vectors, np.repeat(tree.vectors[-1:], 200, axis=0)])
    queries, answers = np.concatenate([tree.queries, vectors[-1:] * 0.999]), []
    with ha.connect(server_uri("milvus")) as db:
        items = db.create(f"t{uuid.uuid4().hex}", vectors, space=tree.space, index=HNSW())
        found = [items.search(x, observe=lambda _, a: answers.append(a)) for x in queries]
        db.drop(items.name)
    assert sum(len(a.frontiers or ()) > len(a.found) for a in answers) > len(queries) / 2
    true = ha.exact(queries, vectors, space=tree.space)
    recalls = recall_per_query(*(np.array([h.distances for h in each]) for each in (found, true)))
    assert recalls.mean() >= 0.99
    assert recalls[-1] == 1


def test_numbers_compare_exactly(backend):
    values = [-1e308, -1.5, -0.0, 5e-324, 0.1, 0.1 + 2**-56, 1, 1.5, 2**53, 2**53 + 1, 1e308]
    store = filled(backend, records(IDS[:11], metadata=[{"x": x} for x in values]), Flat())
    for at, value in enumerate(values):
        for operator, expected in ("$gt", IDS[at + 1 : 11]), ("$lte", IDS[: at + 1]), ("$eq", [at]):
            ids, _ = found(store, ask(limit=20, where={"x": {operator: value}}, exact=True))
            assert sorted(ids[0]) == list(expected), (operator, value)
    assert found(store, ask(where={"x": {"$in": []}}))[0][0] == []
    assert len(found(store, ask(limit=20, where={"y": {"$ne": 1}}))[0][0]) == 11


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_scores_mean_lower_is_nearer(lite, metric):
    store = filled(lite, records([0], vectors=np.float32([[3, 4]])), Flat(), (metric,))
    _, scores = found(store, ask(queries=np.float32([[6, 0]])))
    assert scores[0, 0] == pytest.approx({"l2": 25, "ip": -18, "cosine": -0.6}[metric])
    assert store.score_note.startswith({"l2": "L2", "ip": "inner", "cosine": "cosine"}[metric])


@pytest.mark.parametrize("index", [IVF(storage="sq8"), EngineIndex("AUTOINDEX")])
def test_other_indexes_of_lite(lite, index):
    store = filled(lite, records(IDS), index)
    assert store.index_proof(ask())
    assert recall(found(store, ask(effort=64))[0], IDS) >= 0.95


@pytest.mark.server
def test_other_indexes_of_the_server(server_uri):
    indexes = [IVF(storage="sq8"), IVF(storage="pq"), EngineIndex("AUTOINDEX")]
    with closing(MilvusBackend.from_uri(server_uri("milvus"))) as backend:
        with ThreadPoolExecutor() as pool:
            stores = list(pool.map(lambda index: filled(backend, records(IDS), index), indexes))
        for store, kind in zip(stores, ["IVF_SQ8", "IVF_PQ", "AUTOINDEX"], strict=True):
            assert kind in store.index_proof(ask())
            assert recall(found(store, ask(limit=100, effort=64))[0], IDS) >= 0.99
            assert found(store, ask(exact=True))[0] == nearest(IDS)[0]


def test_identical_vectors_fill_the_limit(lite):
    store = filled(lite, records(IDS, vectors=np.ones_like(VECTORS)), HNSW())
    assert {len(set(ids)) for ids in found(store, ask(limit=500, queries=QUERIES[:2]))[0]} == {500}


def test_a_move_cut_short_is_finished_on_open(lite, monkeypatch):
    store = filled(lite, records(IDS[:20]), Flat(), ("l2", "l2"))
    insert = LiteStore._insert

    def die(self, inserts):
        if inserts:
            raise KeyboardInterrupt
        insert(self, inserts)

    with monkeypatch.context() as patch:
        patch.setattr(LiteStore, "_insert", die)
        with pytest.raises(KeyboardInterrupt):
            store.upsert(records(IDS[:5], 1))
    reopened = lite.open(store.name)
    assert reopened.count() == 20
    assert sorted(found(reopened, ask(1))[0][0]) == [0, 1, 2, 3, 4]


def test_publishing_clears_other_drafts(backend):
    name, layout = f"é {uuid.uuid4().hex}", Layout(DIM, DIM, ("l2",), Flat())
    loser, winner = (backend.create(name, layout, "{}") for _ in range(2))
    assert name not in backend.list()
    winner.publish()
    assert name in backend.list()
    assert not winner.connection.exists(loser.table.collection)
    with pytest.raises(AlreadyExistsError):
        loser.publish()


def test_what_a_field_cannot_hold_is_refused(lite):
    store = filled(lite, records([0]), Flat())
    for metadata in {"text": "x" * 70_000}, {"list": list(map(str, range(3000)))}:
        with pytest.raises(InvalidInputError, match="65,535"):
            store.check(records([1], metadata=[metadata]))
    with pytest.raises(InvalidInputError, match="fp16"):
        columns.check(records([1], vectors=np.float32([[1e5, 0]])), half=True)


@pytest.mark.parametrize("half", [False, True])
def test_vector_columns_keep_their_numbers(half):
    wire = columns.vector_column(VECTORS[:3], half).SerializeToString()
    expected = VECTORS[:3].astype(np.float16 if half else np.float32)
    np.testing.assert_array_equal(
        columns.vectors_of(schema_pb2.FieldData.FromString(wire)), expected
    )


def test_shell_labels_are_stable():
    """They are stored in every row."""
    assert shell_labels(4) == [0, 6, 4, 3]
