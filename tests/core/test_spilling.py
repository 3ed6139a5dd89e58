"""Large originals leave memory for a temporary file, and nothing else changes."""

import multiprocessing
import tempfile

import numpy as np
import pytest

import hyperadapt as ha
from hyperadapt.backends.faiss import columns

VECTORS = np.random.default_rng(0).normal(size=(900, 6))
SINGLE = VECTORS.astype(np.float32)


@pytest.fixture
def items(monkeypatch):
    monkeypatch.setattr(columns, "_MOST_IN_MEMORY", 4000)
    options = {"strategy": "shells", "index": ha.HNSW(ef=200)}
    return ha.connect().create("c", SINGLE[:600], space=ha.Tangent(), **options)


def assert_holds(items, expected):
    assert np.array_equal(items.get(range(len(expected))).vectors, expected)
    assert [hits.ids[0] for hits in items.search(expected[-9:])] == list(range(len(expected)))[-9:]


def test_rows_come_back_from_the_file_as_it_grows_and_widens():
    column = columns.SpillingColumn(np.float16, 1 << 20)
    parts = [np.full((rows, 1 << 20), 1 / rows, np.float32) for rows in (3, 31, 7)]
    for part in [*parts, np.full((1, 1 << 20), 0.1)]:
        column.extend(part)
    assert not column.values.flags.writeable  # it is the mapped file
    assert column.values[[0, 3, 40, 41], -1].tolist() == [*(p[0, 0] for p in parts), 0.1]


def test_a_collection_grows_in_its_file(items):
    items.upsert(VECTORS[600:], ids=range(600, 900))
    assert_holds(items, np.vstack([SINGLE[:600], VECTORS[600:]]))


def test_without_a_disk_the_rows_stay_in_memory(items, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    items.upsert(VECTORS[600:], ids=range(600, 900))
    assert_holds(items, np.vstack([SINGLE[:600], VECTORS[600:]]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_writer_leaves_its_parent_alone(monkeypatch):
    monkeypatch.setattr(columns, "_MOST_IN_MEMORY", 4000)
    column = columns.SpillingColumn(np.float64, 6)
    column.extend(VECTORS[:600])
    child = multiprocessing.get_context("fork").Process(target=column.extend, args=[VECTORS[:50]])
    child.start()
    child.join()
    column.extend(VECTORS[600:])
    assert child.exitcode == 0
    assert np.array_equal(column.values, VECTORS)
