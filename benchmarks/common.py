"""What the benchmarks share: data, timing and recall."""

import time
from pathlib import Path
from statistics import median

import faiss
import numpy as np

import hyperadapt as ha
from hyperadapt.checks import corpora
from hyperadapt.spec.agreement import radius_bands, recall_per_query

faiss.omp_set_num_threads(1)


def load(source, lorentz=None, queries=1000, seed=1):
    """A file as `path[#array]`, or a built-in corpus as `name:rows[:dim]`.

    A file is in the unit ball, unless `lorentz` gives the curvature of a hyperboloid, or it is a
    `.coord` file, whose format is polar.
    """
    source, _, array = source.partition("#")
    if not Path(source).exists():
        name, rows, *dim = source.split(":")
        dim = int(dim[0]) if dim else None
        return corpora.generate(name, int(rows), queries=queries, seed=seed, dim=dim)
    path, space = Path(source), ha.Lorentz(lorentz) if lorentz else ha.Poincare()
    space = ha.Polar() if path.suffix == ".coord" else space
    file = ha.read(path, array=array or None)
    return corpora.from_vectors(
        path.stem, file.vectors, space, file.queries, queries=queries, seed=seed
    )


def race(*runs, rounds=5):
    """The median seconds of each, taking turns so that both meet the same machine."""
    times = [[] for _ in runs]
    for _ in range(rounds):
        for run, taken in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
    return [median(taken) for taken in times]


def recalls(corpus, ids, k=10, rows=slice(None)):
    """For each query, from distances that are computed again from the ids returned."""
    space, queries = corpus.space, corpus.queries[: len(ids)]
    true = ha.exact(queries, corpus.vectors[rows], space=space, k=k)
    found = np.full((len(ids), k), np.inf)
    for query, distances, some in zip(queries, found, ids, strict=True):
        distances[: len(some)] = space.distance(query, corpus.vectors[np.asarray(some, int)])
    return recall_per_query(found, np.array([hits.distances for hits in true]))


def found_ids(items, queries, k=10, **options):
    return [hits.ids for hits in items.search(queries, k, **options)]


def worst_band(corpus, each):
    bands = radius_bands(corpus.space.radius(corpus.queries[: len(each)]))
    return min(each[band].mean() for band in bands)


def row(*cells):
    """One line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def summary(plan):
    return str(plan).partition("\n")[0]
