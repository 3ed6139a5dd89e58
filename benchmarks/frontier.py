"""Draws recall against speed on Faiss: hyperadapt, the recipe, and plain Euclidean search."""

from pathlib import Path

import faiss
import matplotlib.pyplot as plt
import numpy as np
import typer

import hyperadapt as ha
from benchmarks.common import found_ids, load, race, recalls
from benchmarks.overheads import with_each
from benchmarks.recipes import BUILD_EFFORT, LINKS, best


def main(source: str, picture: Path):
    corpus = load(source)
    points, queries = corpus.space.points(corpus.vectors), corpus.queries
    probes, weights = corpus.space.points(queries).ball.astype(np.float32), 1 / points.gap
    index = faiss.IndexHNSWFlat(points.dim, LINKS)
    index.hnsw.efConstruction = BUILD_EFFORT
    index.add(points.ball.astype(np.float32))

    def prefetch(length):
        index.hnsw.efSearch = max(length, 32)
        squared, ids = index.search(probes, length)
        return ids.tolist() if length == 10 else best(ids, squared * weights.take(ids))

    def point(search):
        return recalls(corpus, search()).mean(), len(queries) / race(search, rounds=3)[0]

    auto = ha.connect().create("c", corpus.vectors, space=corpus.space).plan.strategy
    ladders = {
        "hyperadapt auto, 1 to 16 lists": (auto, [ha.IVF(nprobe=n) for n in (1, 2, 4, 16)]),
        "lift, scanned": (ha.Lift(), [ha.Flat()]),
    }
    lines = {
        name: [point(lambda c=c: found_ids(c, queries)) for c in with_each(corpus, *ladder)]
        for name, ladder in ladders.items()
    }
    lines["Euclidean HNSW"] = [point(lambda: prefetch(10))]
    lines["prefetch of 30 to 3,000, rescored"] = [
        point(lambda n=n: prefetch(n)) for n in (30, 100, 300, 1000, 3000)
    ]
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for name, line in lines.items():
        axes.plot(*zip(*line, strict=True), "o-", label=name)
    axes.set(
        xlabel="recall@10", ylabel="queries a second, one thread", yscale="log", xlim=(0, 1.03)
    )
    axes.set_title(f"{corpus.name} on Faiss")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    typer.run(main)
