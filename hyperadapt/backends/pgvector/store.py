"""A collection of ours: a table unique to this incarnation, and a view that gives it its name."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Self

import msgspec
import numpy as np
from psycopg import errors, sql

from hyperadapt.backends.base import Layout
from hyperadapt.backends.pgvector import wire
from hyperadapt.backends.pgvector.reader import Reader, Server
from hyperadapt.backends.pgvector.session import Cursor, compose, set_local
from hyperadapt.backends.pgvector.statements import Source
from hyperadapt.backends.records import FetchedRows, Records, Rows, key_of
from hyperadapt.backends.support import native_name
from hyperadapt.errors import AlreadyExistsError, HyperadaptError, InvalidInputError
from hyperadapt.filters import Compare, Filter, Match
from hyperadapt.indexes import HNSW, IVF, AnyIndex
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints

MARK = "hyperadapt "  # starts the comment on each of our tables and views; a Header follows
_LONGEST_NAME = 63
_LOCKS = 16  # writers lock the first hex digit of each key
_FEW_TAGS = 64
_COPIED_AS = ["bytea", "int2", "float8", "bytea", "text[]", "jsonb", "text", "text"]
_CREATE = """
CREATE TABLE {table} (
    key uuid PRIMARY KEY, shell smallint NOT NULL, weight float8 NOT NULL,
    embedding {kind}({dim}) NOT NULL, tags text[] COLLATE "C" NOT NULL, numbers jsonb NOT NULL,
    entry text NOT NULL, original text NOT NULL);
ALTER TABLE {table} ALTER embedding SET STORAGE MAIN, ALTER original SET STORAGE EXTERNAL;
CREATE INDEX ON {table} ((shell + 0));
CREATE INDEX ON {table} USING gin (tags)
"""
_SAME_NAME = """
SELECT relname::text, obj_description(oid, 'pg_class') FROM pg_class
WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = $1::text::regclass)
    AND relkind = 'r' AND starts_with(relname, $2) AND pg_has_role(relowner, 'USAGE')
"""
_VECTOR_INDEXES = """
SELECT relname::text FROM pg_index JOIN pg_class c ON c.oid = indexrelid
JOIN pg_am a ON a.oid = relam WHERE indrelid = $1::text::regclass AND amname IN ('hnsw', 'ivfflat')
"""
# PostgreSQL's JSON operators refuse \u0000, so an entry is cut apart as text.
_ID = r'"(?:[^"\\]|\\.)*"|-?\d+'
_READABLE = compose(
    "substring(t.entry, {id})::json AS id, substring(t.entry, {metadata})::json AS metadata",
    id=rf"^\w+\[({_ID})",
    metadata=rf"^\w+\[(?:{_ID}),(.*)\]$",
)


class Header(msgspec.Struct, frozen=True):
    name: str
    table: str
    layout: Layout
    manifest: str = ""

    @classmethod
    def parse(cls, comment: str | None) -> Self | None:
        if not (comment or "").startswith(MARK + '{"name":'):
            return None
        return msgspec.json.decode(str(comment).removeprefix(MARK), type=cls)

    @classmethod
    def draft(cls, name: str, layout: Layout) -> Self:
        return cls(name, f"{native_name(name, 40)}_{secrets.token_hex(4)}", layout)

    def comment(self, manifest: str = "") -> str:
        return MARK + msgspec.json.encode(msgspec.structs.replace(self, manifest=manifest)).decode()


def view_name(name: str) -> str:
    return name if len(name.encode()) <= _LONGEST_NAME else native_name(name)


class PgvectorStore(Reader):
    def __init__(
        self, server: Server, schema: str, header: Header, build_settings: Mapping[str, object]
    ) -> None:
        self._schema, self._header, self._build_settings = schema, header, build_settings
        self._table = sql.Identifier(schema, header.table)
        self._view = sql.Identifier(schema, view_name(header.name))
        self._is_draft = False
        layout = header.layout
        source = Source(
            table=self._table.as_string(),
            vector="t.embedding",
            half=layout.index.storage == "fp16",
            # Vectors for cosine have length 1 or 0, and a cosine index leaves out the latter.
            metrics=tuple("ip" if metric == "cosine" else metric for metric in layout.metrics),
            address="t.ctid",
            order="t.key",
            weight="t.weight",
            shell="t.shell",
            readable=_READABLE,
        )
        self._kind = "halfvec" if source.half else "vector"
        super().__init__(server, header.name, source, layout)

    def create(self, manifest: str) -> None:
        with self._writing() as cursor:
            kind = sql.SQL(self._kind)
            cursor.execute(compose(_CREATE, table=self._table, kind=kind, dim=self.layout.dim))
            self._comment(cursor, manifest)
        self._is_draft = True

    def manifest(self) -> str:
        described = "SELECT obj_description($1::text::regclass, 'pg_class')"
        header = Header.parse(self._fetch(described, self._source.table)[0][0])
        if header is None:
            raise self._missing()
        return header.manifest

    def save_manifest(self, manifest: str) -> None:
        with self._writing() as cursor:
            self._comment(cursor, manifest)

    def publish(self) -> None:
        named = compose(
            "CREATE VIEW {view} AS TABLE {table}; COMMENT ON VIEW {view} IS {comment}",
            view=self._view,
            table=self._table,
            comment=self._header.comment(),
        )
        with self._writing() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtext($1))", [MARK + self._name])
            try:
                cursor.execute(named)
            except errors.DuplicateTable, errors.DuplicateObject, errors.UniqueViolation:
                raise self._missing() from None
            # With the name taken, no other draft of it can be published, alive or not.
            stem = self._header.table.rpartition("_")[0]
            for table, comment in cursor.execute(_SAME_NAME, [self._source.table, stem]).fetchall():
                other = Header.parse(comment)
                if (
                    other
                    and other.name == self._name
                    and other.table == table != self._header.table
                ):
                    stale = sql.Identifier(self._schema, table)
                    cursor.execute(compose("DROP TABLE IF EXISTS {stale}", stale=stale))
        self._is_draft = False

    def discard(self) -> None:
        with self._writing() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {self._source.table}")

    def drop(self) -> None:
        """Without CASCADE: what a user built on the collection is theirs to remove."""
        with self._writing() as cursor:
            dropped = "DROP VIEW {view}; DROP TABLE {table}"
            cursor.execute(compose(dropped, view=self._view, table=self._table))

    def check(self, records: Records) -> None:
        if self._source.half:
            largest = np.abs(records.vectors).max(axis=1)
            if rows := np.flatnonzero(largest > np.finfo(np.float16).max).tolist():
                raise InvalidInputError(
                    f"id {records.ids[rows[0]]!r} is too far out for fp16 storage: its record "
                    f"holds {largest[rows[0]]:.3g}. Use float32"
                )

    def upsert(self, records: Records) -> None:
        with self._writing() as cursor:
            self._remove(cursor, records.keys)
            self._copy(cursor, records)

    def insert(self, records: Records) -> None:
        with self._writing() as cursor:
            self._copy(cursor, records)

    def _copy(self, cursor: Cursor, records: Records) -> None:
        vectors = wire.encode(records.vectors, self._source.half)
        keys, shells, weights = records.keys, records.shells.tolist(), records.weights.tolist()
        copies, entries, originals = records.copies, records.entries, records.packed_originals
        with cursor.copy(f"COPY {self._source.table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(_COPIED_AS)
            # The rows of a shell then share pages.
            for at in np.argsort(records.shells, kind="stable").tolist():
                head = bytes.fromhex(keys[at]), shells[at], weights[at], vectors[at].data
                copy.write_row((*head, *copies[at], entries[at], originals[at]))

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        with self._writing() as cursor:
            if ids is not None:
                self._remove(cursor, [key_of(id_) for id_ in ids])
            else:
                self._lock(cursor, range(_LOCKS))
                removed = f"DELETE FROM {self._source.table} t WHERE {self._condition(where)}"
                cursor.execute(removed, prepare=False)

    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        chosen = f"SELECT {self._columns(True)} FROM {self._source.table} t WHERE key = ANY($1)"
        return self._collect(self._fetch(chosen, [key_of(id_) for id_ in ids]))

    def stored_vectors(self, ids: Sequence[Id]) -> Floats:
        fetched = self._fetch(
            "SELECT embedding::vector::real[] FROM unnest($1::uuid[]) WITH ORDINALITY k(key, at) "
            f"JOIN {self._source.table} USING (key) ORDER BY at",
            [key_of(id_) for id_ in ids],
        )
        return np.array([vector for (vector,) in fetched], np.float32)

    def build(self, index: AnyIndex) -> None:
        """One transaction: writers wait for it, and readers use the old index until it ends."""
        table = self._source.table
        with self._writing() as cursor:
            cursor.execute(f"LOCK {table} IN SHARE ROW EXCLUSIVE MODE; ANALYZE {table}")
            set_local(cursor, self._build_settings)
            old = cursor.execute(_VECTOR_INDEXES, [table]).fetchall()
            if isinstance(index, HNSW | IVF):
                counted = cursor.execute(f"SELECT shell, count(*) FROM {table} GROUP BY shell")
                sizes: dict[int, int] = dict(counted.fetchall())
                for shell in range(self.layout.shells):
                    cursor.execute(self._index_statement(index, shell, sizes.get(shell, 0)))
            for (name,) in old:
                cursor.execute(compose("DROP INDEX {old}", old=sql.Identifier(self._schema, name)))

    def rows(self) -> Rows:
        return FetchedRows(self.layout.width)

    def _index_statement(self, index: HNSW | IVF, shell: int, rows: int) -> str:
        if isinstance(index, HNSW):
            beam = max(index.ef_construction, 2 * index.m)  # the least that pgvector takes
            method, options = "hnsw", f"m = {index.m}, ef_construction = {beam}"
        else:
            method, options = "ivfflat", f"lists = {index.lists(rows)}"
        name = sql.Identifier(f"{self._header.table}_{method[:4]}{shell}_{secrets.token_hex(2)}")
        operators = f"{self._kind}_{self._source.metrics[shell]}_ops"
        return (
            f"CREATE INDEX {name.as_string()} ON {self._source.table} "
            f"USING {method} (embedding {operators}) WITH ({options}) WHERE shell = {shell}"
        )

    def _columns(self, originals: bool) -> str:
        return "uuid_send(t.key), t.entry" + (", t.original" if originals else "")

    def _leaf(self, term: Match | Compare) -> str:
        if isinstance(term, Compare):
            compared = f"(t.numbers -> {{field}})::float8 {term.operator} {{value}}::float8"
            return compose(compared, field=term.field, value=repr(term.value))
        # && can use the index on tags, but compares every pair; ANY hashes a long list.
        few = len(term.tags) <= _FEW_TAGS
        many = "EXISTS (SELECT FROM unnest(t.tags) tag WHERE tag = ANY({tags}::text[]))"
        return compose("t.tags && {tags}::text[]" if few else many, tags=list(term.tags))

    def _missing(self) -> HyperadaptError:
        if self._is_draft:
            return AlreadyExistsError(f"the name {self._name!r} is taken")
        return super()._missing()

    def _writing(self) -> AbstractContextManager[Cursor]:
        return self._server.session.writing(self._missing())

    def _comment(self, cursor: Cursor, manifest: str) -> None:
        comment = self._header.comment(manifest)
        cursor.execute(compose("COMMENT ON TABLE {t} IS {comment}", t=self._table, comment=comment))

    def _lock(self, cursor: Cursor, digits: Sequence[int]) -> None:
        """COPY cannot replace a row, so writers of one key take turns. Ascending: no deadlock."""
        locked = "SELECT pg_advisory_xact_lock(hashtext($1), n) FROM unnest($2::int[]) n"
        cursor.execute(locked, [self._source.table, list(digits)])

    def _remove(self, cursor: Cursor, keys: Sequence[str]) -> None:
        self._lock(cursor, sorted({int(key[0], _LOCKS) for key in keys}))
        removed = f"DELETE FROM {self._source.table} WHERE key = ANY($1)"
        cursor.execute(removed, ["{" + ",".join(keys) + "}"], prepare=False)
