"""One of our collections: a head, which holds the manifest, and its parts."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import chromadb
import msgspec
import numpy as np

from hyperadapt.backends.base import Geodesic, Layout, Request, Store
from hyperadapt.backends.chroma import fields, parts
from hyperadapt.backends.chroma.connection import Connection
from hyperadapt.backends.chroma.search import Searcher, describe_graph, native_query
from hyperadapt.backends.chroma.versions import Versions
from hyperadapt.backends.records import FetchedRows, Records, Rows, key_of
from hyperadapt.backends.support import native_name
from hyperadapt.errors import AlreadyExistsError, InvalidInputError, NotFoundError
from hyperadapt.filters import Filter
from hyperadapt.indexes import AnyIndex
from hyperadapt.probes import Answer
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints

# Collection metadata. The head and the parts all have the first two.
NAME = "hyperadapt_name"
INCARNATION = "hyperadapt_incarnation"
LAYOUT = "hyperadapt_layout"
MANIFEST = "hyperadapt_manifest"

_MOST_BYTES = 4 << 20  # of a row's id and metadata, and of a page. A server takes 40 MiB a request
_MOST_FIELDS = 4000  # Chroma writes a row's fields in one SQLite statement


def part_names(name: str, incarnation: str, layout: Layout) -> list[str]:
    endings = [*(f"shell{shell}" for shell in range(layout.shells)), "overflow"]
    return [f"{native_name(name)}.{incarnation}.{ending}" for ending in endings]


class ChromaStore(Store):
    def __init__(self, connection: Connection, head: Any) -> None:
        self._connection = connection
        self._head = head
        self._name: str = head.metadata[NAME]
        self._incarnation: str = head.metadata[INCARNATION]
        self.layout = msgspec.json.decode(head.metadata[LAYOUT], type=Layout)
        names = part_names(self._name, self._incarnation, self.layout)
        self._parts = connection.each(connection.find, names)
        if any(part is None for part in self._parts):
            raise NotFoundError(f"a part of {self._name!r} has been deleted from Chroma")
        self._versions = Versions(connection, head, self._parts)
        self._searcher = Searcher(connection, self.layout, self._versions)
        self._measured_for: str | None = None
        self._versions.finish_interrupted()
        self.manifest()

    def manifest(self) -> str:
        with self._connection.errors():
            self._versions.refresh()
            manifest: str = self._head_metadata()[MANIFEST]
            if manifest != self._measured_for:  # it changes whenever the rows have changed much
                self._searcher.measure()
                self._measured_for = manifest
            return manifest

    def save_manifest(self, manifest: str) -> None:
        with self._connection.errors():
            self._head.modify(metadata={**self._head_metadata(), MANIFEST: manifest})

    def _head_metadata(self) -> dict[str, Any]:
        head = self._connection.find(self._head.name)
        if head is None or head.id != self._head.id:
            raise NotFoundError(f"{self._name!r} has been dropped")
        return dict(head.metadata)

    def publish(self) -> None:
        with self._connection.errors():
            draft, final = self._head.name, native_name(self._name)
            try:
                self._head.modify(name=final)
            except Exception:
                if self._connection.find(final) is None:
                    raise
            published = self._connection.find(final)
            if published is None or published.id != self._head.id:
                self._head = self._connection.find(draft) or self._head
                raise AlreadyExistsError(f"there is already a collection named {self._name!r}")
            # Any other draft of this name was killed, or has lost the race.
            remove_parts(self._connection, self._name, self._incarnation, others=True)

    def discard(self) -> None:
        with self._connection.errors():
            remove_parts(self._connection, self._name, self._incarnation)

    def check(self, records: Records) -> None:
        for row, text in enumerate(records.metadata or ()):
            if len(text) > _MOST_BYTES:
                raise InvalidInputError(
                    f"row {row} has over {_MOST_BYTES >> 20} MiB of metadata: too much for Chroma"
                )
            # Every field takes some characters, so short metadata need not be parsed.
            if len(text) > _MOST_FIELDS and len(fields.copies(text)) > _MOST_FIELDS:
                raise InvalidInputError(
                    f"row {row} has too many values to filter on for Chroma: the limit is "
                    f"{_MOST_FIELDS:,}, where a number counts twice and each string of a list once"
                )

    def upsert(self, records: Records) -> None:
        self._by_page(records, self._versions.write)

    def insert(self, records: Records) -> None:
        self._by_page(records, self._versions.add)

    def _by_page(self, records: Records, write: Callable[[Records], None]) -> None:
        longest = max(map(len, records.entries), default=0) + 32 * self.layout.dim
        step = max(1, min(parts.PAGE, _MOST_BYTES // longest))
        with self._connection.errors():
            for start in range(0, len(records), step):
                write(records.take(slice(start, start + step)))

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        with self._connection.errors():
            # Otherwise a kill halfway through could leave the older of two versions.
            self._versions.finish_interrupted()
            if ids is not None:
                located = self._versions.locate(list(map(key_of, ids)))
                self._versions.remove(version for versions in located for version in versions)
                return
            for number, part in enumerate(self._parts):
                self._versions.remove((id_, number) for id_ in parts.matching(part, where))

    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        rows, keys = self.rows(), list(map(key_of, ids))
        with self._connection.errors():
            while keys:  # more than once only for rows that are replaced as we read
                newest = self._versions.newest(keys)
                keys = []
                for number, versions in newest.items():
                    texts = self._versions.complete(versions, [number], originals=True)
                    for version, text in zip(versions, texts, strict=True):
                        if text:
                            rows.add(*fields.split(text))
                        else:
                            keys.append(version[: fields.KEY_LENGTH])
        return rows, np.arange(len(rows))

    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        with self._connection.errors():
            self._versions.finish_interrupted()
            for part in self._parts:
                for page in parts.pages(part, where, "uris"):
                    rows = self.rows()
                    for version, uri in zip(page["ids"], page["uris"], strict=True):
                        rows.add(*fields.split(uri or version))
                    if len(rows):
                        yield rows, np.arange(len(rows))

    def count(self) -> int:
        with self._connection.errors():
            self._versions.finish_interrupted()
            return sum(self._connection.each(lambda part: int(part.count()), self._parts))

    def build(self, index: AnyIndex) -> None:
        """Chroma adds each row to its graph as it is written."""
        with self._connection.errors():
            self._searcher.measure()

    def rows(self) -> FetchedRows:
        return FetchedRows(self.layout.width)

    def search(self, request: Request, rows: Rows) -> Answer:
        assert isinstance(rows, FetchedRows)
        with self._connection.errors():
            answers = self._connection.each(
                lambda probe: self._searcher.answer(probe, request), request.probes
            )
        for texts, found in answers:
            positions = [
                rows.add(*fields.split(text, request.originals)) if text else -1 for text in texts
            ]
            found.positions = np.array([*positions, -1])[found.positions]
        return Answer([found for _, found in answers])

    def index_proof(self, request: Request) -> str | None:
        with self._connection.errors():
            proofs = (
                describe_graph(self._parts[probe.shell])
                for probe in request.probes
                if self._searcher.uses_graph(probe, request.where)
            )
            return next(filter(None, proofs), None)

    def explain(self, request: Request, geodesic: Geodesic | None) -> Any:
        calls = []
        for probe in request.probes:
            calls.append(native_query(self._parts[probe.shell], probe, request.where))
            if self._versions.overflowed:
                within = fields.in_shell(probe.shell, request.where)
                calls.append(native_query(self._parts[-1], probe, within))
        return calls

    def stored_vectors(self, ids: Sequence[Id]) -> Floats:
        keys, vectors = list(map(key_of, ids)), {}
        with self._connection.errors():
            for number, versions in self._versions.newest(keys).items():
                for page in parts.read_ids(self._parts[number], versions, "embeddings"):
                    for version, vector in zip(page["ids"], page["embeddings"], strict=True):
                        vectors[version[: fields.KEY_LENGTH]] = vector
            return np.array([vectors[key] for key in keys], np.float32)


def remove_parts(connection: Connection, name: str, incarnation: str, others: bool = False) -> None:
    """Delete the drafts and parts of this incarnation of a name, or else those of the others."""
    for collection in connection.client.list_collections():
        marks = collection.metadata or {}
        if (
            marks.get(NAME) == name
            and collection.name.startswith(f"{native_name(name)}.{marks.get(INCARNATION)}.")
            and (marks[INCARNATION] == incarnation) != others
        ):
            with contextlib.suppress(chromadb.errors.NotFoundError), connection.writing(False):
                connection.client.delete_collection(collection.name)
