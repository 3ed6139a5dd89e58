"""The SQLite file that holds the truth of a Faiss folder: a log of writes for each collection."""

import io
import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hyperadapt.backends.records import Records
from hyperadapt.errors import BackendError, UnsupportedError
from hyperadapt.spec.points import Ints

_VERSION = 1
# A collection has one log at a time; re-encoding starts another. A draft has no name.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS collections (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, log TEXT NOT NULL,
    layout TEXT NOT NULL, built TEXT NOT NULL, manifest TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS writes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, log TEXT NOT NULL, content BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS writes_by_log ON writes (log, number);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_COLUMNS = ("vectors", "shells", "gaps", "levels", "originals")


class Journal:
    """Any number of processes may read. The first to write keeps that right until it closes."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self.folder = folder
        self.mutex = threading.RLock()
        self.is_writer = False
        self._writer = FileLock(folder / "writer.lock", thread_local=False)
        with self._errors():
            folder.mkdir(parents=True, exist_ok=True)
            self._sql = sqlite3.connect(
                folder / "hyperadapt.sqlite",
                timeout=timeout,
                isolation_level=None,
                check_same_thread=False,
            )
            (version,) = self._sql.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise UnsupportedError(f"{folder} was written by a newer hyperadapt: upgrade")
            if not version:
                self._sql.execute("PRAGMA auto_vacuum = FULL")
                self._sql.execute("PRAGMA journal_mode = WAL")
                self._sql.executescript(_SCHEMA)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent state."""
        with self._transaction("BEGIN"):
            yield self._sql

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on disk before it returns."""
        self.claim()
        with self._transaction("BEGIN IMMEDIATE"):
            yield self._sql

    def claim(self) -> None:
        with self.mutex, self._errors():
            if self.is_writer:
                return
            try:
                self._writer.acquire(timeout=0)
            except Timeout:
                raise BackendError(
                    f"another connection is writing to {self.folder}: a Faiss folder has one "
                    "writer at a time. Close that one first, or use a database server"
                ) from None
            # Only the writer makes drafts, so any that is here was abandoned.
            with self._transaction("BEGIN IMMEDIATE"):
                self._sql.execute("DELETE FROM collections WHERE name IS NULL")
            self.is_writer = True
            self.sweep()

    def sweep(self) -> None:
        """Remove the logs and snapshots that no collection uses."""
        with self.writing() as sql:
            sql.execute("DELETE FROM writes WHERE log NOT IN (SELECT log FROM collections)")
            logs = {log for (log,) in sql.execute("SELECT log FROM collections")}
        for snapshot in self.folder.glob("*.hyperadapt-index"):
            if snapshot.name.partition("-")[0] not in logs:
                snapshot.unlink(missing_ok=True)

    def close(self) -> None:
        with self.mutex:
            self._sql.close()
            self._writer.release()
            self.is_writer = False

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self.mutex, self._errors():
            self._sql.execute(begin)
            try:
                yield
                self._sql.commit()
            except BaseException:
                with suppress(sqlite3.Error):
                    self._sql.rollback()
                raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            hint = "; is the disk full?" if "I/O" in str(error) else ""
            raise BackendError(f"faiss: cannot use {self.folder}: {error}{hint}") from error


def pack(write: Records | Ints) -> bytes:
    """An upsert, or the positions of a delete."""
    columns: dict[str, Any] = {"removed": write}
    if isinstance(write, Records):
        columns = {name: getattr(write, name) for name in _COLUMNS}
        texts = json.dumps([list(write.ids), write.metadata])
        columns["texts"] = np.frombuffer(texts.encode(), np.uint8)
    packed = io.BytesIO()
    np.savez(packed, **columns)
    return packed.getvalue()


def unpack(content: bytes) -> Records | Ints:
    with np.load(io.BytesIO(content)) as columns:
        if "removed" in columns:
            removed: Ints = columns["removed"]
            return removed
        ids, metadata = json.loads(columns["texts"].tobytes())
        return Records(ids=ids, metadata=metadata, **{name: columns[name] for name in _COLUMNS})
