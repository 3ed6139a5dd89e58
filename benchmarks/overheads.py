"""What hyperadapt costs beside the work that it cannot avoid: on Faiss, unless told."""

import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import typer

import hyperadapt as ha
from benchmarks.common import found_ids, load, race, recalls, row, summary
from hyperadapt.targets import resolve

BEAMS = [ha.HNSW(ef=2**n) for n in range(4, 10)]
LISTS = [ha.IVF(nprobe=2**n) for n in range(7)]

app = typer.Typer()
warnings.simplefilter("ignore", ha.RecallWarning)


@app.command()
def oracle(sources: list[str]):
    """`ha.exact` against a float64 scan that subtracts and sums one query at a time."""
    for corpus in map(load, sources):
        x, y = corpus.space.points(corpus.queries), corpus.space.points(corpus.vectors)
        weights = 1 / y.gap

        def scan(x=x, ball=y.ball, weights=weights):
            found = []
            for query in x.ball:
                apart = ball - query
                keys = np.einsum("ij,ij->i", apart, apart) * weights
                nearest = np.argpartition(keys, 10)[:10]
                found.append(nearest[keys[nearest].argsort()])
            return found

        def exact(corpus=corpus):
            return [
                hits.ids for hits in ha.exact(corpus.queries, corpus.vectors, space=corpus.space)
            ]

        same = recalls(corpus, scan()).min() == 1
        ours, theirs = race(exact, scan, rounds=3)
        row(corpus.name, f"{theirs / ours:.1f}×", "the same answers" if same else "DIFFERENT")


@app.command()
def search(source: str, lorentz: float | None = None, ef: int = 256):
    """A batch, against the bare index with the same settings."""
    corpus = load(source, lorentz)
    strategy = ha.Centered().fit(corpus.vectors, corpus.space)
    options = {"space": corpus.space, "strategy": strategy, "index": ha.HNSW(ef=ef)}
    items = ha.connect().create("c", corpus.vectors, **options)
    stored = strategy.encode_documents(corpus.vectors)
    probes = strategy.encode_queries(corpus.queries)
    index = faiss.IndexHNSWFlat(stored.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction, index.hnsw.efSearch = 100, ef
    index.add(stored)
    bare, native, rescored = race(
        lambda: index.search(probes, 10)[1].tolist(),
        lambda: found_ids(items, corpus.queries, rescore=False),
        lambda: found_ids(items, corpus.queries),
        rounds=9,
    )
    row("rescore=False", f"{native / bare - 1:+.0%}", "rescoring", f"{rescored / bare - 1:+.0%}")


@app.command()
def storage(source: str, lorentz: float | None = None):
    """Recall with defaults, under each compressed index."""
    corpus = load(source, lorentz)
    for kind in (ha.Flat, ha.HNSW, ha.IVF):
        for index in (kind(storage="sq8"), kind(storage="pq")):
            items = ha.connect().create("c", corpus.vectors, space=corpus.space, index=index)
            found = found_ids(items, corpus.queries)
            row(summary(items.plan), f"{recalls(corpus, found).mean():.4f}")


@app.command()
def creating(sources: list[str], target: str | None = None, lorentz: float | None = None):
    """`create` with `auto`, against building the plan that it ends with."""
    with resolve(target or "faiss").start() as running:
        db = ha.connect(target and running.uri)
        for corpus in (load(source, lorentz) for source in sources):
            options, start = {"vectors": corpus.vectors, "space": corpus.space}, time.perf_counter()
            auto = db.create("auto", **options)
            planned = time.perf_counter()
            db.create("again", **options, plan=auto.plan)
            times = planned - start, time.perf_counter() - planned
            reached = f"recall {recalls(corpus, found_ids(auto, corpus.queries)).mean():.4f}"
            row(corpus.name, summary(auto.plan), reached, "{:.1f} s against {:.1f}".format(*times))
            db.drop("auto")
            db.drop("again")
        db.close()


@app.command()
def planning(sources: list[str], lorentz: float | None = None):
    """A search under the plan of `auto`, against the fastest by hand that reaches 0.99."""
    row("data", "plan", "recall", "the best by hand", "auto over that")
    for corpus in (load(source, lorentz) for source in sources):
        auto = ha.connect().create("auto", corpus.vectors, space=corpus.space)
        reached = f"{recalls(corpus, found_ids(auto, corpus.queries)).mean():.4f}"
        rivals = list(by_hand(corpus))
        runs = (lambda c=c, q=corpus.queries: found_ids(c, q) for c in [auto, *rivals])
        ours, *theirs = race(*runs, rounds=9)
        best = summary(rivals[np.argmin(theirs)].plan)
        over = f"{ours / min(theirs) - 1:+.0%}"
        row(corpus.name, summary(auto.plan), reached, best, over)


def by_hand(corpus):
    """Every strategy, on a scan and on the cheapest setting of each index that reaches 0.99."""
    radii = np.sort(corpus.space.radius(corpus.vectors)) * corpus.space.scale
    cores = [ha.Shells(edges=(edge - 1e-3,), core=True) for edge in radii[500:2001:1500]]
    ordered = [kind(limit=12) for kind in (ha.SignFlip, ha.Centered, ha.Balanced, ha.Lift)]
    pairs = [(strategy, [ha.Flat()]) for strategy in ordered]
    graphs = [ordered[2], ha.Cosine(), ha.Prefetch(limit=20), ha.Prefetch(limit=100), ha.Shells()]
    pairs += [(strategy, BEAMS) for strategy in [*graphs, *cores]]
    pairs += [(strategy, LISTS) for strategy in [*graphs, *cores]]
    for strategy, ladder in pairs:
        strategy = strategy.fit(corpus.vectors, corpus.space)
        for items in with_each(corpus, strategy, ladder):
            if recalls(corpus, found_ids(items, corpus.queries)).mean() >= 0.99:
                yield items
                break


def with_each(corpus, strategy, indexes):
    """One build, searched under each of these settings in turn."""
    from msgspec.structs import replace

    options = {"space": corpus.space, "strategy": strategy, "index": indexes[0]}
    items = ha.connect().create("c", corpus.vectors, **options)
    for index in indexes:
        items.store.save_manifest(replace(items.plan, index=index).to_json())
        yield items


@app.command()
def scale(names: list[str], small: int = 100_000, large: int = 1_000_000):
    """The time of a query on a built-in corpus at one size, against that at another."""
    for name in names:
        runs = []
        for corpus in (load(f"{name}:{rows}") for rows in (small, large)):
            items = ha.connect().create("c", corpus.vectors, space=corpus.space)
            runs.append(partial(found_ids, items, corpus.queries))
        before, after = race(*runs, rounds=15)
        row(name, f"{after / before:.1f}×")


@app.command()
def startup():
    """Against `import numpy`, each in a new process."""
    commands = {
        "import numpy": [sys.executable, "-c", "import numpy"],
        "import hyperadapt": [sys.executable, "-c", "import hyperadapt"],
        "that, and ha.connect": [sys.executable, "-c", "import hyperadapt as ha; ha.connect"],
        "hyperadapt --help": [Path(sys.executable).with_name("hyperadapt"), "--help"],
    }
    runs = (lambda c=c: subprocess.check_output(c) for c in commands.values())
    times = race(*runs, rounds=15)
    for name, taken in zip(commands, times, strict=True):
        row(name, f"{taken * 1000:.0f} ms", f"{taken / times[0]:.1f}×")


if __name__ == "__main__":
    app()
