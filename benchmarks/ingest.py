"""Filling a collection from a memory-mapped float32 file, against the bare client.

Our own memory is the peak of the process's anonymous pages, which leaves out the mapped file.
On an embedded engine it includes what the engine holds.
"""

import multiprocessing
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import typer

import hyperadapt as ha
from benchmarks.common import row
from benchmarks.fillers import BATCH, FILLERS
from hyperadapt.checks import corpora
from hyperadapt.targets import resolve

SPACE = ha.Lorentz(-0.1)


def main(targets: list[str], rows: int = 1_280_000):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vectors.npy")
        file = np.lib.format.open_memmap(path, "w+", np.float32, (rows, 513))
        for start in range(0, rows, 20_000):
            count = min(20_000, rows - start)
            file[start : start + count] = corpora.generate(
                "clip-band", count, seed=start, dim=512
            ).vectors
        file.flush()
        row("engine", "bare", "bare, with originals", "hyperadapt", "over each")
        for target in targets:
            bare = FILLERS[target]
            fills = partial(bare, originals=False), partial(bare, originals=True), ours
            figures = [on_a_new_engine(target, fill, path) for fill in fills]
            over = ", ".join(f"{figures[-1][0] / taken - 1:+.0%}" for taken, _ in figures[:-1])
            row(target, *(f"{taken:.1f} s, {peak / 1e6:,.0f} MB" for taken, peak in figures), over)


def on_a_new_engine(target, fill, path):
    with resolve(target).start() as running, multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measured, (fill, None if target == "faiss" else running.uri, path))


def measured(fill, uri, path):
    ha.connect(uri).close()  # imports the client, which is not timed
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.05):
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    fill(uri, np.load(path, mmap_mode="r"))
    done.set()
    return time.perf_counter() - start, peak[0]


def ours(uri, vectors):
    """Under a given plan and with no index, so that only the writing is compared."""
    strategy = ha.Centered().fit(vectors[:BATCH], SPACE)
    plan = ha.Plan(strategy=strategy, width=vectors.shape[1], index=ha.Flat())
    ha.connect(uri).create("ingested", vectors, space=SPACE, plan=plan)


if __name__ == "__main__":
    typer.run(main)
