"""A collection of ours."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from uuid import UUID

import numpy as np

from hyperadapt.backends.base import Layout
from hyperadapt.backends.qdrant import conditions, schema
from hyperadapt.backends.qdrant.driver import Fields, Json, Point, Points
from hyperadapt.backends.qdrant.queries import Target
from hyperadapt.backends.qdrant.schema import ENTRY, ORIGINAL
from hyperadapt.backends.qdrant.searching import SearchedStore
from hyperadapt.backends.records import FetchedRows, Records, Rows, key_of
from hyperadapt.backends.support import batched
from hyperadapt.errors import AlreadyExistsError, InvalidInputError, NotFoundError
from hyperadapt.filters import Filter
from hyperadapt.indexes import HNSW, AnyIndex
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints

_KEYS_A_CALL = 2000
_LARGEST_POINT = 2 * schema.CALL_BYTES


class QdrantStore(SearchedStore):
    def __init__(self, points: Points, layout: Layout, note: Json) -> None:
        super().__init__(points, layout)
        self._note = note

    def manifest(self) -> str:
        return str((self._points.note() or {})["manifest"])

    def save_manifest(self, manifest: str) -> None:
        self._points.save_note(self._note | {"manifest": manifest})

    def publish(self) -> None:
        if not self._points.publish():
            raise AlreadyExistsError(f"a collection named {self._note['name']!r} exists already")

    def discard(self) -> None:
        self._points.remove()

    def check(self, records: Records) -> None:
        sizes = schema.point_sizes(records)
        for id_, size, (_, numbers) in zip(records.ids, sizes, records.copies, strict=True):
            if size > _LARGEST_POINT:
                raise InvalidInputError(
                    f"the metadata of {id_!r} is too large: a point in Qdrant, with its copies "
                    f"for filters, has a limit of {_LARGEST_POINT >> 20} MiB"
                )
            if len(numbers) > 1 and len(set(map(schema.slot, numbers))) < len(numbers):
                raise InvalidInputError(
                    f"two keys in the metadata of {id_!r} hold numbers and have the same 32-bit "
                    "digest, so filters on Qdrant would confuse them: rename one"
                )
        if self.layout.index.storage == "fp16":
            largest = np.abs(records.vectors).max(axis=1)
            for row in np.flatnonzero(largest > np.finfo(np.float16).max)[:1].tolist():
                raise InvalidInputError(
                    f"the vector of {records.ids[row]!r} overflows fp16 storage"
                )

    def upsert(self, records: Records) -> None:
        calls = np.cumsum(schema.point_sizes(records)) // schema.CALL_BYTES
        starts = np.unique(calls, return_index=True)[1].tolist()
        for start, stop in pairwise([*starts, len(records)]):
            self._points.upsert(list(schema.points(records, slice(start, stop))))
        self._cached_sizes.cache_clear()

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        if condition := self._render(where):
            self._points.delete_where(condition)
        for keys in _keys(ids or ()):
            self._points.delete(keys)
        self._cached_sizes.cache_clear()

    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        return self._table(self._retrieve(ids, [ENTRY, ORIGINAL], False))

    def stored_vectors(self, ids: Sequence[Id]) -> Floats:
        found = {
            UUID(str(point.id)).hex: point.vector for point in self._retrieve(ids, False, True)
        }
        try:
            return np.array([found[key_of(id_)] for id_ in ids], np.float32)
        except KeyError:
            raise NotFoundError("one of these ids is not in the collection") from None

    def build(self, index: AnyIndex) -> None:
        if isinstance(index, HNSW):
            hnsw = schema.hnsw_config(self.layout, index)
            self._points.index(schema.collection_config(self.layout), hnsw)
        else:
            self._points.note()  # nothing to build, but a dropped collection must say so

    def rows(self) -> Rows:
        return FetchedRows(self.layout.width)

    def _retrieve(self, ids: Sequence[Id], payload: Fields, vectors: bool) -> list[Point]:
        parts = (self._points.retrieve(keys, payload, vectors) for keys in _keys(ids))
        return [point for part in parts for point in part]

    def _target(self, originals: bool) -> Target:
        weight = schema.WEIGHT if self.layout.metric == "l2" else None
        return Target(None, weight, [ENTRY, ORIGINAL] if originals else [ENTRY])

    def _render(self, where: Filter | None) -> Json | None:
        return conditions.on_copies(where)

    def _collect(self, points: Sequence[Point], rows: FetchedRows) -> list[int]:
        add, payloads = rows.add, [point.payload for point in points]
        # Making a point's id costs Edge more than its payload. Under the lock, an entry serves.
        ids = [point.id for point in points] if self._points.remote else None
        return [
            add(ids[at] if ids else payload[ENTRY], payload[ENTRY], payload.get(ORIGINAL))
            for at, payload in enumerate(payloads)
        ]


def _keys(ids: Sequence[Id]) -> Iterator[list[str]]:
    return (list(map(key_of, part)) for part in batched(ids, _KEYS_A_CALL))
