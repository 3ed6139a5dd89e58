"""The commands that fill, query, move and inspect, as a shell calls them."""

import io
import subprocess
import sys

import numpy as np
import pytest

import hyperadapt as ha
from hyperadapt.cli import terminal

VECTORS = ha.Tangent().convert(np.random.default_rng(0).normal(size=(300, 4)), ha.Poincare())
IDS = ["007", "7", "[bold]x[/]", "\x1b[2Jwipe\nline", *(f"item{row}" for row in range(4, 300))]


@pytest.fixture
def loaded(run):
    np.savez("v.npz", vectors=VECTORS, ids=IDS, price=np.arange(300))
    assert "300 rows" in run("load", "v.npz", "faiss:./db", "shop", "--space", "poincare")
    return "faiss:./db", "shop"


def test_search_by_id_gives_the_true_neighbours(run, loaded):
    true = ha.exact(VECTORS[1], VECTORS, space=ha.Poincare(), k=4)
    (found,) = run("search", *loaded, "--id", "7", "-k", 3, "--json")
    assert (found["query"], found["ids"]) == ("7", [IDS[row] for row in true.ids[1:]])
    assert found["distances"] == pytest.approx(true.distances[1:])
    assert found["metadata"] == [{"price": row} for row in true.ids[1:]]


def test_search_by_file_with_a_filter_and_a_band(run, loaded):
    np.savetxt("q.txt", VECTORS[:2])
    limits = "--where", '{"price": {"$lt": 50}}', "--radius", "2:", "-k", 300
    found = run("search", *loaded, "--queries", "q.txt", *limits, "--json")
    wanted = {IDS[row] for row in range(50) if ha.Poincare().radius(VECTORS[row]) >= 2}
    assert [(each["query"], set(each["ids"])) for each in found] == [(0, wanted), (1, wanted)]


def test_text_stays_text(run, loaded):
    shown = run("search", *loaded, "--id", "007", "-k", 300)
    assert "[bold]x[/]" in shown
    assert r"\x1b[2Jwipe\nline" in shown
    assert len(shown.splitlines()) == 1 + 299


def test_a_character_that_the_output_cannot_carry(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline=""))
    terminal.say("é😀")
    assert sys.stdout.buffer.getvalue() == b"\xe9\\U0001f600\n"


def test_a_typed_id_may_be_text_or_a_number(run):
    with ha.connect("faiss:./db") as db:
        db.create("c", VECTORS[:4], space=ha.Poincare(), ids=[7, "7", -8, "09"])
    search = "search", "faiss:./db", "c", "--json", "--id"
    assert [each["query"] for each in run(*search, "-8", "--id", "09")] == [-8, "09"]
    assert "--id-type" in run(*search, "7", status=2)
    assert run(*search, "7", "--id-type", "int")[0]["query"] == 7
    assert "no item has the id '9'" in run(*search, "9", status=2)


def test_copy_replans_and_keeps_every_row(run, loaded):
    replanned = run("copy", *loaded, "faiss:./db", "again", "--strategy", "centered", "--json")
    assert replanned["plan"]["strategy"]["name"] == "centered"
    run("copy", "faiss:./db", "again", "faiss:./other")
    with ha.connect("faiss:./other") as db:
        rows = db.open("again").get(IDS)
        assert (rows.ids, rows.metadata[299]) == (IDS, {"price": 299})
        assert np.array_equal(rows.vectors, VECTORS)


def test_copy_replans_in_a_folder_that_is_spelled_another_way(run, loaded):
    assert "300 rows" in run("copy", *loaded, "faiss:./db/", "again")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("load v.npz faiss:./db new", "never guessed"),
        ("load v.npz faiss:./db new --space poincare --curvature 0.1", "pass -0.1"),
        ("load v.npz faiss:./db new --space poincare --time last", "only for --space lorentz"),
        ("load v.npz faiss:./db new --space lorentz", "row 0 is off the manifold"),
        ("load v.npz faiss:./db shop --space poincare", "exists already"),
        ("load absent.npz faiss:./db new --space poincare", "no such file"),
        ("search faiss:./db shop", "either --id"),
        ("search faiss:./db shop --id 7 --where price<3", "not JSON"),
        ("search faiss:./db shop --id 7 --radius 3", "LOW:HIGH"),
        ("search faiss:./db shop --id 7 -k 0", "k must be"),
        ("search faiss:./db absent --id 7", "absent"),
        ("copy faiss:./db shop faiss:./db", "exists already"),
    ],
)
def test_a_mistake_is_named(run, loaded, command, cause):
    assert cause in run(*command.split(), status=2)


def verdicts(report):
    return {each["options"]: each["verdict"] for each in report["candidates"]}


def statuses(report):
    return {each["name"]: each["status"] for each in report["findings"]}


def test_inspect_tells_proved_from_allowed(run):
    np.save("ball.npy", VECTORS)
    assert "proved" not in verdicts(run("inspect", "ball.npy", "--json")).values()
    sheet = ha.Tangent(-0.1).convert(VECTORS, ha.Lorentz(-0.1, "last")).astype(np.float32)
    np.save("sheet.npy", sheet)
    found = verdicts(run("inspect", "sheet.npy", "--json"))
    assert found["--space lorentz --time last --curvature -0.1"] == "proved"
    assert found["--space lorentz --time first"] == "ruled out"
    assert found["--space tangent"] == "allowed"
    assert 'time="last"' in run("inspect", "sheet.npy", "--space", "lorentz", status=1)


@pytest.mark.parametrize("space", [(), ("--space", "lorentz")])
def test_inspect_refuses_normalised_output(run, space):
    np.save("v.npy", VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True))
    shown = run("inspect", "v.npy", *space, status=1)
    assert "normalised" in shown
    assert "omitted" not in shown


def test_inspect_measures_what_is_lost(run):
    random = np.random.default_rng(0)
    cluster = np.stack([9 + random.uniform(size=600), random.uniform(0, 0.002, 600) + 1], axis=1)
    np.save("v.npy", ha.Polar().convert(cluster, ha.Poincare()))
    report = run("inspect", "v.npy", "--space", "poincare", "--json")
    assert sum(report["radii"]["counts"]) == 600
    assert 9 <= report["radii"]["edges"][0] < report["radii"]["edges"][-1] <= 10
    assert {statuses(report)[name] for name in ("cosine", "casting", "fp16")} == {"finding"}


def test_inspect_needs_no_hypothesis(tmp_path):
    np.save(tmp_path / "v.npy", VECTORS)
    script = "import sys; sys.modules['hypothesis'] = None; import hyperadapt.cli as c; c.main()"
    command = [sys.executable, "-c", script, "inspect", tmp_path / "v.npy", "--space", "poincare"]
    assert "survives" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("name", "options", "rows", "id_"),
    [
        ("freq-cooc-sym-10dim.bin", "--space poincare", 8508, "abbey"),
        ("figet10.npz", "--space poincare", 8508, "abbey"),
        ("poincare_vectors.bin", "--space poincare", 1182, "dog.n.01"),
        ("c_elegans_embedding.npy", "--space poincare", 89701, "7"),
        ("fashion-mnist_poincare_embedding.npz", "--space poincare --array x_train", 60000, "7"),
        ("Drosophila2.coord", "--space polar", 1770, "Mi1_215"),
    ],
)
def test_other_people_s_files(run, shared_data, name, options, rows, id_):
    file = shared_data / "public" / name
    assert statuses(run("inspect", file, *options.split(), "--json"))["strategy"] == "pass"
    assert run("load", file, "faiss:./db", "c", *options.split(), "--json")["rows"] == rows
    (found,) = run("search", "faiss:./db", "c", "--id", id_, "--json")
    data = ha.read(file, array="x_train" if "x_train" in options else None)
    query = data.vectors[data.ids.index(id_) if data.ids else int(id_)]
    true = ha.exact(
        query, data.vectors, space=ha.Polar() if "polar" in options else ha.Poincare(), k=11
    )
    assert found["distances"] == pytest.approx(true.distances[1:])
