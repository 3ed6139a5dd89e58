"""Answering probes: from a shell's graph where that can be trusted, else by a scan."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from hyperadapt.backends.base import Layout, Request
from hyperadapt.backends.chroma import fields, parts
from hyperadapt.backends.chroma.connection import Connection
from hyperadapt.backends.chroma.mirror import Mirror
from hyperadapt.backends.chroma.versions import Versions
from hyperadapt.backends.support import found_from_lists, scan_vectors
from hyperadapt.filters import Filter
from hyperadapt.probes import Found, Metric, Probe
from hyperadapt.spec.oracle import smallest
from hyperadapt.spec.points import Floats, Ints

_ALWAYS_IN_GRAPH = 100  # with fewer rows, Chroma may scan
_NUMBERS_WORTH_SCANNING = 50_000


def beam(probe: Probe) -> int:
    """Chroma reads `ef_search` only when it loads a graph, so we ask for that many rows."""
    return max(probe.limit, probe.effort)


def ask_graph(
    part: Any, probe: Probe, metric: Metric, where: dict[str, Any] | None
) -> tuple[list[str], Found, bool]:
    """Ids, the `Found` whose positions point into them, and whether every beam was filled."""
    ids, distances = parts.nearest(part, probe.vectors, beam(probe), where)
    filled = min(map(len, ids)) == beam(probe)
    ids = [row[: probe.limit] for row in ids]
    labels = {id_: label for label, id_ in enumerate(dict.fromkeys(chain.from_iterable(ids)))}
    found = found_from_lists(
        probe.queries,
        [list(map(labels.__getitem__, row)) for row in ids],
        [row[: probe.limit] for row in distances],
    )
    if metric != "l2" and found.scores is not None:
        found.scores -= 1  # Chroma's is 1 − product
    return list(labels), found, filled


def scan_pages(probe: Probe, metric: Metric, pages: Iterable[Any]) -> tuple[list[str], Found]:
    """Like `ask_graph`, but exact: Chroma has no scan, so its vectors come to the client."""
    ids: list[str] = []

    def labelled() -> Iterator[tuple[Ints, Floats]]:
        for page in pages:
            yield np.arange(len(page["ids"])) + len(ids), page["embeddings"]
            ids.extend(page["ids"])

    return _only_used(ids, scan_vectors(probe, metric, labelled()))


def describe_graph(part: Any) -> str | None:
    """What Chroma says of the graph that answers queries, or None if it may scan instead."""
    graph, count = part.configuration_json.get("hnsw"), part.count()
    if not graph or count < _ALWAYS_IN_GRAPH:
        return None
    return (
        f"{part.name} answers from its HNSW graph of {count:,} rows "
        f"(max_neighbors={graph['max_neighbors']}, ef_construction={graph['ef_construction']})"
    )


def native_query(part: Any, probe: Probe, where: Filter | None) -> dict[str, Any]:
    """A collection's name, and the arguments of its `query`."""
    query = {
        "query_embeddings": probe.vectors.tolist(),
        "n_results": beam(probe),
        "where": fields.render(where),
        "include": ["distances", "uris"],
    }
    return {"collection": part.name, "query": query}


class Searcher:
    def __init__(self, connection: Connection, layout: Layout, versions: Versions) -> None:
        self._layout = layout
        self._versions = versions
        *shells, overflow = versions.parts
        self._mirrors = [Mirror(connection, part, layout.dim, None) for part in shells]
        self._overflows = [
            Mirror(connection, overflow, layout.dim, fields.in_shell(shell, None))
            for shell in range(layout.shells)
        ]
        self._sizes = [0] * layout.shells  # as last seen: they choose a way, never an answer

    def measure(self) -> None:
        self._sizes = [part.count() for part in self._versions.parts[:-1]]

    def answer(self, probe: Probe, request: Request) -> tuple[list[str], Found]:
        """The text of some rows, and the `Found` whose positions point into them."""
        slack = 0
        while True:
            ids, found = self._candidates(replace(probe, limit=probe.limit + slack), request.where)
            texts = self._texts(probe.shell, ids, request.originals)
            stale = texts.count("")
            if stale <= slack:
                break
            slack = 2 * stale  # a writer is at work: look again, far enough to skip its leavings
        if slack:
            gone = np.array([*(not text for text in texts), True])[found.positions]
            positions = np.where(gone, -1, found.positions)
            scores = np.where(gone, np.inf, found.scores)  # type: ignore[arg-type]
            found = Found(found.queries, *smallest(positions, scores, probe.limit))
        return texts, found

    def uses_graph(self, probe: Probe, where: Filter | None) -> bool:
        return self._from_shell(probe, where)[2]

    def _candidates(self, probe: Probe, where: Filter | None) -> tuple[list[str], Found]:
        ids, found, _ = self._from_shell(probe, where)
        if not self._versions.overflowed:
            return ids, found
        page = None if where else self._overflows[probe.shell].page()
        within = fields.in_shell(probe.shell, where)
        pages = [page] if page else parts.pages(self._versions.parts[-1], within, "embeddings")
        more_ids, more = scan_pages(probe, self._layout.metrics[probe.shell], pages)
        positions = np.hstack([found.positions, more.positions + len(ids)])
        assert found.scores is not None
        assert more.scores is not None
        scores = np.concatenate([found.scores, more.scores], axis=1)
        merged = Found(probe.queries, *smallest(positions, scores, probe.limit))
        return _only_used(ids + more_ids, merged)

    def _from_shell(self, probe: Probe, where: Filter | None) -> tuple[list[str], Found, bool]:
        """The last item says whether the graph answered."""
        part, metric = self._versions.parts[probe.shell], self._layout.metrics[probe.shell]
        if not (probe.exact or self._is_small(probe)) and parts.fits(where):
            native = fields.render(where)
            if where:
                few = max(beam(probe), min(parts.PAGE, _NUMBERS_WORTH_SCANNING // self._layout.dim))
                page = parts.read(part, "embeddings", where=native, limit=few)
                if len(page["ids"]) < few:
                    return *scan_pages(probe, metric, [page]), False
            ids, found, filled = ask_graph(part, probe, metric, native)
            if filled:  # or else the shell has shrunk, or the graph does not reach all of it
                return ids, found, True
        if where:
            return *scan_pages(probe, metric, parts.pages(part, where, "embeddings")), False
        page = self._mirrors[probe.shell].page()
        self._sizes[probe.shell] = len(page["ids"]) if page else part.count()
        pages = [page] if page else parts.pages(part, None, "embeddings")
        return *scan_pages(probe, metric, pages), False

    def _is_small(self, probe: Probe) -> bool:
        """A graph loses the few inner points, which are the neighbours of everything."""
        size = self._sizes[probe.shell]
        minor = size < max(self._sizes) and size * self._layout.dim <= _NUMBERS_WORTH_SCANNING
        return minor or size < beam(probe)

    def _texts(self, shell: int, ids: list[str], originals: bool) -> list[str]:
        """What `fields.split` reads, or "" for a version that has been replaced or deleted."""
        texts = self._versions.complete(ids, (shell, -1), originals)
        if len({id_[: fields.KEY_LENGTH] for id_ in ids}) < len(ids):
            newest = {text[: fields.KEY_LENGTH]: text for text in sorted(texts)}
            return [text if newest[text[: fields.KEY_LENGTH]] == text else "" for text in texts]
        return texts


def _only_used(ids: list[str], found: Found) -> tuple[list[str], Found]:
    valid = found.positions >= 0
    used, found.positions[valid] = np.unique(found.positions[valid], return_inverse=True)
    return [ids[label] for label in used.tolist()], found
