"""A collection of ours, as far as a server and Milvus Lite keep it alike.

Each has a name that is never used again, so a handle cannot outlive it. The user's name is an
alias, which is what `publish` adds. Its *notes* are a few named texts.
"""

import re
import secrets
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from pymilvus.grpc_gen import common_pb2, milvus_pb2

from hyperadapt.backends.base import Layout
from hyperadapt.backends.milvus import columns
from hyperadapt.backends.milvus.columns import ENTRY, KEY, ORIGINAL, VECTOR
from hyperadapt.backends.milvus.connection import Connection, RefusedError
from hyperadapt.backends.milvus.expressions import listed, on_copies, render
from hyperadapt.backends.milvus.indexes import NativeIndex
from hyperadapt.backends.milvus.reader import Reader
from hyperadapt.backends.milvus.table import KEYS_A_CALL, Page, Scope, Table, dropped
from hyperadapt.backends.records import FetchedRows, Records, Rows, key_of
from hyperadapt.backends.support import batched, native_name, refuse_unknown
from hyperadapt.errors import AlreadyExistsError, UnsupportedError
from hyperadapt.filters import Filter
from hyperadapt.indexes import AnyIndex
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints

NAME, LAYOUT, MANIFEST, INDEX = (
    f"hyperadapt.{note}" for note in ("name", "layout", "manifest", "index")
)
PHYSICAL = re.compile(r"(.+)_ha[0-9a-f]{12}")


def alias_of(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) else native_name(name)


def taken(name: str) -> AlreadyExistsError:
    return AlreadyExistsError(f"the name {name!r} is taken")


def encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()


def resolve(connection: Connection, alias: str) -> Any | None:
    """The description of the collection behind a name or an alias, if there is one."""
    try:
        return connection.call("DescribeCollection", collection_name=alias)
    except RefusedError:
        if connection.exists(alias):
            raise
        return None


class OwnStore(Reader):
    settings: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, connection: Connection, collection: str, notes: dict[str, str]) -> None:
        self.name = name_in(notes)
        try:
            self.layout = msgspec.json.decode(notes[LAYOUT], type=Layout)
        except msgspec.DecodeError:
            raise UnsupportedError(
                f"{self.name!r} has a newer layout: upgrade hyperadapt"
            ) from None
        self._notes, self._draft = notes, False
        half, metric = self.layout.index.storage == "fp16", self.layout.metric
        super().__init__(
            Table(connection, collection, KEY, VECTOR, metric, half, self._gone, self._recover)
        )

    @classmethod
    @abstractmethod
    def read_notes(cls, connection: Connection, description: Any) -> dict[str, str]:
        """Empty for a collection that is not ours."""

    @classmethod
    @abstractmethod
    def _make(
        cls,
        connection: Connection,
        collection: str,
        layout: Layout,
        notes: dict[str, str],
        settings: dict[str, Any],
    ) -> None:
        """Create the collection with these notes, and add any of its own."""

    @abstractmethod
    def _note(self, key: str, text: str) -> None: ...

    @abstractmethod
    def _recover(self) -> bool:
        """Load the collection under the index that its notes name, if it is not loaded."""

    @classmethod
    def remove(cls, connection: Connection, collection: str) -> None:
        with suppress(RefusedError):  # some versions object if it has gone already
            connection.call("DropCollection", collection_name=collection)
            return
        if connection.exists(collection):
            connection.call("DropCollection", collection_name=collection)

    @classmethod
    def draft(
        cls, connection: Connection, name: str, layout: Layout, manifest: str, **settings: Any
    ) -> Self:
        refuse_unknown("Milvus", settings, cls.settings)
        if connection.exists(alias_of(name)):
            raise taken(name)
        collection = f"{alias_of(name)}_ha{secrets.token_hex(6)}"
        notes = {
            NAME: encoded(name),
            LAYOUT: encoded(layout),
            MANIFEST: manifest,
            INDEX: encoded(NativeIndex.of(layout.index, layout.dim, 0)),
        }
        cls._make(connection, collection, layout, notes, settings)
        store = cls(connection, collection, notes)
        store._draft = True
        return store

    def manifest(self) -> str:
        self._notes = self.read_notes(self.connection, self.table.call("DescribeCollection"))
        return self._notes[MANIFEST]

    def save_manifest(self, manifest: str) -> None:
        self._note(MANIFEST, manifest)

    def publish(self) -> None:
        alias, connection = alias_of(self.name), self.connection
        with self.lock:
            others = connection.call("ShowCollections").collection_names
            try:
                self.table.call("CreateAlias", alias=alias)
            except RefusedError:
                if connection.exists(alias):
                    raise taken(self.name) from None
                raise
            self._draft = False
            # Other drafts of this name, dead or alive, have lost now.
            for other in set(others) - {self.table.collection}:
                if (match := PHYSICAL.fullmatch(other)) and match[1] == alias:
                    with suppress(RefusedError):
                        found = connection.call("DescribeCollection", collection_name=other)
                        if name_in(self.read_notes(connection, found)) == self.name:
                            self.remove(connection, other)

    def discard(self) -> None:
        self.remove(self.connection, self.table.collection)

    def check(self, records: Records) -> None:
        columns.check(records, self.table.half)

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        with self.lock:
            if ids is None:  # Milvus 2.3.0 deletes by key only
                self.connection.catch_up(self.table.collection)
                pages = self.table.pages(Scope(self._expression(where)), [])
                for page in pages:
                    self._delete_keys(page.keys)
            else:
                self._delete_keys([key_of(id_) for id_ in ids])

    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        keys = [key_of(id_) for id_ in ids]
        return self._collect(list(self.table.fetch(keys, self._fields(True))))

    def stored_vectors(self, ids: Sequence[Id]) -> Floats | None:
        keys = [key_of(id_) for id_ in ids]
        vectors: dict[str, Floats] = {}
        for page in self.table.fetch(list(set(keys)), [VECTOR]):
            vectors.update(zip(page.keys, columns.vectors_of(page.columns[VECTOR]), strict=True))
        return np.array([vectors[key] for key in keys]).reshape(-1, self.layout.dim)

    def rows(self) -> Rows:
        return FetchedRows(self.layout.width)

    def _gone(self) -> Exception:
        lost = self._draft and self.connection.exists(alias_of(self.name))
        return taken(self.name) if lost else dropped(self.name)

    def _native(self, index: AnyIndex, rows: int) -> NativeIndex:
        return NativeIndex.of(index, self.layout.dim, rows // self.layout.shells)

    def _index(self) -> NativeIndex:
        return msgspec.json.decode(self._notes[INDEX], type=NativeIndex)

    def _create_index(self, index: NativeIndex) -> None:
        parameters = index.build_parameters(self.table.metric, self.connection.lite)
        self.table.call(
            "CreateIndex", field_name=VECTOR, index_name=index.name, extra_params=parameters
        )

    def _built_indexes(self) -> list[Any]:
        """Those on the vector field."""
        try:
            found = self.table.call("DescribeIndex").index_descriptions
        except RefusedError:  # its way to say that there is none
            return []
        return [index for index in found if index.field_name == VECTOR]

    def _flush(self) -> Any:
        self.table.require()
        request = milvus_pb2.FlushRequest(collection_names=[self.table.collection])
        return self.table.send("Flush", [request])[0]

    def _delete_keys(self, keys: Sequence[str]) -> None:
        for some in batched(keys, KEYS_A_CALL):
            self.table.call(
                "Delete", expr=f"{KEY} in {listed(some)}", consistency_level=common_pb2.Session
            )
        self.connection.catch_up(self.table.collection)  # a delete reports no timestamp

    def _expression(self, where: Filter | None) -> str:
        return render(where, on_copies)

    def _fields(self, originals: bool) -> list[str]:
        return [ENTRY, ORIGINAL] if originals else [ENTRY]

    def _add(self, page: Page, rows: Any) -> list[int]:
        texts = [page.texts(field) for field in (ENTRY, ORIGINAL) if field in page.columns]
        return list(map(rows.add, page.keys, *texts, strict=True))


def name_in(notes: dict[str, str]) -> str:
    """The user's name for a collection, or nothing if it is not ours."""
    return msgspec.json.decode(notes.get(NAME, '""'), type=str)
