"""Arrays, Parquet, checkpoints and word2vec's binary form."""

import datetime
import io
import json
import os
import struct
import sys
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import hyperadapt as ha

VECTORS = np.random.default_rng(0).uniform(-0.4, 0.4, (5, 3)).astype(np.float32)
IDS = ["007", "NA", "null", "7", "é"]


def assert_same(found):
    assert found.dtype == VECTORS.dtype
    assert np.array_equal(found, VECTORS)


def test_npy_is_mapped_and_known_by_its_first_bytes(tmp_path):
    with open(tmp_path / "v.csv", "wb") as file:
        np.save(file, VECTORS)
    found = ha.read(tmp_path / "v.csv")
    assert_same(found.vectors)
    assert isinstance(found.vectors.base, np.memmap)
    assert found.ids is found.metadata is found.queries is None


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_by_the_usual_names(tmp_path, save):
    save(tmp_path / "v.npz", queries=VECTORS[:2], vectors=VECTORS, ids=IDS, label=np.arange(5))
    found = ha.read(tmp_path / "v.npz")
    assert_same(found.vectors)
    assert (found.ids, found.metadata[4], len(found.queries)) == (IDS, {"label": 4}, 2)
    assert ha.read(tmp_path / "v.npz", array="queries").ids is None


def test_npz_with_other_names_must_be_told(tmp_path):
    np.savez(tmp_path / "v.npz", train=VECTORS, test=VECTORS[:2], key=np.arange(5) - 7)
    with pytest.raises(ha.InvalidInputError, match="--array: 'train', 'test'"):
        ha.read(tmp_path / "v.npz")
    with pytest.raises(ha.InvalidInputError, match="no array 'x'"):
        ha.read(tmp_path / "v.npz", array="x")
    assert ha.read(tmp_path / "v.npz", array="train", id_column="key").ids == [-7, -6, -5, -4, -3]


def test_ids_of_another_length_are_refused(tmp_path):
    np.savez(tmp_path / "v.npz", vectors=VECTORS, ids=IDS[:4])
    with pytest.raises(ha.InvalidInputError, match="there are 5 vectors"):
        ha.read(tmp_path / "v.npz")


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("name", ["v.npy", "v.npz", "v.pt", "old.pt"])
def test_nothing_is_unpickled(tmp_path, name):
    objects = np.array([Trap(tmp_path / "sprung")] * 5)
    if name == "v.npy":
        np.save(tmp_path / name, objects)
    elif name == "v.npz":
        np.savez(tmp_path / name, vectors=VECTORS, ids=objects)
    else:
        zipped = {"_use_new_zipfile_serialization": name == "v.pt"}
        pytest.importorskip("torch").save({"embeddings": objects[0]}, tmp_path / name, **zipped)
    with pytest.raises(ha.InvalidInputError, match="pickled"):
        ha.read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def boastful(name):
    rows, data = 100_000_000, bytes(64)
    if name == "v.bin":
        return f"{rows} 8\na ".encode() + data
    if name == "v.safetensors":
        tensor = {"dtype": "F32", "shape": [rows, 8], "data_offsets": [0, rows * 32]}
        header = json.dumps({"vectors": tensor}).encode()
        return struct.pack("<Q", len(header)) + header + data
    array, archive = io.BytesIO(), io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 8)}
    np.lib.format.write_array_header_1_0(array, header)
    if name == "v.npy":
        return array.getvalue() + data
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("vectors.npy", array.getvalue() + data)
    return archive.getvalue()


@pytest.mark.parametrize("name", ["v.npy", "v.npz", "v.bin", "v.safetensors"])
def test_a_header_that_claims_too_much_is_refused_without_allocating(tmp_path, name):
    (tmp_path / name).write_bytes(boastful(name))
    tracemalloc.start()
    try:
        with pytest.raises(ha.InvalidInputError, match=r"more than the file holds|header"):
            ha.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_the_limit_on_dimension(tmp_path):
    np.save(tmp_path / "v.npy", np.zeros((1, 20_000)))
    with pytest.raises(ha.InvalidInputError, match="limit on dimension"):
        ha.read(tmp_path / "v.npy")


def test_safetensors(tmp_path):
    safetensors.numpy.save_file(
        {"weight": VECTORS, "ids": np.arange(5)}, tmp_path / "v.safetensors"
    )
    found = ha.read(tmp_path / "v.safetensors")
    assert_same(found.vectors)
    assert found.ids == [0, 1, 2, 3, 4]


def test_safetensors_in_bfloat16(tmp_path):
    header = json.dumps({"v": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    content = struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3F00, 0xBE80)
    (tmp_path / "v.safetensors").write_bytes(content)
    assert ha.read(tmp_path / "v.safetensors").vectors.tolist() == [[0.5, -0.25]]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_named_bin(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.tensor(VECTORS))
    saved = {"embeddings": weight, "objects": IDS, "model": {"lt.weight": -weight}, "epoch": 3}
    torch.save(saved, tmp_path / "v.bin", _use_new_zipfile_serialization=zipped)
    found = ha.read(tmp_path / "v.bin")
    assert_same(found.vectors)
    assert found.ids == IDS
    assert_same(-ha.read(tmp_path / "v.bin", array="model.lt.weight").vectors)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_an_old_checkpoint_keeps_its_views_and_needs_no_torch(tmp_path, monkeypatch, dtype):
    torch = pytest.importorskip("torch")
    view = torch.linspace(0, 0.3, 9000, dtype=getattr(torch, dtype)).reshape(9, -1).T[2:, 1::2]
    saved = {"vectors": view, "ids": torch.arange(7, 7 + len(view))}
    torch.save(saved, tmp_path / "v.pt", _use_new_zipfile_serialization=False)
    expected = view.double().numpy()
    monkeypatch.setitem(sys.modules, "torch", None)
    found = ha.read(tmp_path / "v.pt")
    np.testing.assert_array_equal(found.vectors, expected)
    assert found.ids == list(range(7, 1005))


@pytest.mark.parametrize("damage", ["cut short", "a larger shape", "a repeated row"])
def test_a_damaged_old_checkpoint(tmp_path, damage):
    torch, path = pytest.importorskip("torch"), tmp_path / "v.pt"
    tensor = torch.zeros(1, 3).expand(10**9, 3) if "row" in damage else torch.zeros(77, 3)
    torch.save(tensor, path, _use_new_zipfile_serialization=False)
    content = path.read_bytes()
    path.write_bytes(content[:-4] if "cut" in damage else content.replace(b"KMK\x03", b"KNK\x03"))
    with pytest.raises(ha.InvalidInputError, match=r"more numbers than|size of buffer"):
        ha.read(path)


def test_a_checkpoint_without_torch_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "v.pt").write_bytes(b"anything")
    with pytest.raises(ha.UnsupportedError, match=r"hyperadapt\[torch\]"):
        ha.read(tmp_path / "v.pt")


@pytest.mark.parametrize("binary", [True, False])
def test_word2vec_as_gensim_writes_it(tmp_path, binary):
    model = pytest.importorskip("gensim.models").KeyedVectors(3)
    model.add_vectors(IDS, VECTORS)
    model.save_word2vec_format(str(tmp_path / "v.csv"), binary=binary)
    found = ha.read(tmp_path / "v.csv")
    assert_same(found.vectors.astype(np.float32))
    assert found.ids == IDS


def test_word2vec_binary_that_is_cut_short(tmp_path):
    rows = [f"{id_} ".encode() + row.tobytes() for id_, row in zip(IDS, VECTORS, strict=True)]
    (tmp_path / "v.bin").write_bytes(b"5 3\n" + b"\n".join(rows))
    assert_same(ha.read(tmp_path / "v.bin").vectors)
    (tmp_path / "v.bin").write_bytes(b"5 3\n" + b"\n".join(rows)[:-1])
    with pytest.raises(ha.InvalidInputError, match="more than the file holds"):
        ha.read(tmp_path / "v.bin")


@pytest.mark.parametrize("type_", [pa.list_(pa.float32()), pa.list_(pa.float32(), 3), None])
def test_parquet_with_a_list_or_a_column_for_each_dimension(tmp_path, type_):
    coordinates = (
        {"embedding": pa.array(VECTORS.tolist(), type_)}
        if type_
        else {f"dim_{at}": VECTORS[:, at] for at in range(3)}
    )
    extra = {"day": [datetime.date(2024, 5, 3), *[None] * 4], "tags": [["a"]] * 5}
    table = pa.table({"name": IDS, **coordinates, **extra})
    pq.write_table(table, tmp_path / "v.parquet", row_group_size=2)
    found = ha.read(tmp_path / "v.parquet")
    assert_same(found.vectors)
    assert found.ids == IDS
    assert found.metadata[:2] == [{"day": "2024-05-03", "tags": ["a"]}, {"tags": ["a"]}]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"v": [[0.1, 0.2], [0.3]]}, "row 1 has 1 numbers"),
        ({"v": [[0.1, 0.2], None]}, "row 1 has no value"),
        ({"key": [1, 2], "x": [0.1, 0.2], "y": [0.3, 0.4]}, "could be an id"),
        ({"id": [1.5, 2.0], "v": [[0.1], [0.2]]}, "an id is text or a whole number"),
    ],
)
def test_parquet_refusals(tmp_path, columns, cause):
    pq.write_table(pa.table(columns), tmp_path / "v.parquet")
    with pytest.raises(ha.InvalidInputError, match=cause):
        ha.read(tmp_path / "v.parquet")


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "parquet", "bin", "jsonl", "csv"])
def test_a_file_that_is_something_else_suggests_the_format_option(tmp_path, suffix):
    (tmp_path / f"v.{suffix}").write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(ha.InvalidInputError, match="--format"):
        ha.read(tmp_path / f"v.{suffix}")
