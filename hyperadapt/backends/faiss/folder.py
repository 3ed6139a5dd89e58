"""A Faiss collection in a folder: the one in memory, following a journal."""

import sqlite3
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import faiss
import msgspec
import numpy as np

from hyperadapt.backends.base import Layout
from hyperadapt.backends.faiss.journal import Journal, pack, unpack
from hyperadapt.backends.faiss.memory import MemoryBackend, MemoryStore
from hyperadapt.backends.faiss.shell import Shell
from hyperadapt.backends.records import Records
from hyperadapt.errors import AlreadyExistsError, BackendError, NotFoundError
from hyperadapt.filters import Filter
from hyperadapt.indexes import AnyIndex, Flat
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Ints


class FolderStore(MemoryStore):
    """Each write is committed to the journal first, and then read back as any reader would."""

    def __init__(self, journal: Journal, name: str, number: int) -> None:
        self.lock = self
        self.name, self.dropped, self.number = name, False, number
        self._journal = journal
        self._log, self._applied, self._depth = "", 0, 0
        self._saved: dict[Shell, int] = {}  # how many rows each snapshot covers
        with journal.mutex:
            self._follow()

    def __enter__(self) -> None:
        self._journal.mutex.acquire()
        try:
            if not self._depth and not (self._journal.is_writer and self._is_current):
                self._follow()
        except BaseException:
            self._journal.mutex.release()
            raise
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        self._journal.mutex.release()

    def claim(self) -> None:
        if not (self._journal.is_writer and self._is_current):
            self._journal.claim()
            self._follow()

    def save_manifest(self, manifest: str) -> None:
        self._update("manifest", manifest)

    def publish(self) -> None:
        with self._journal.mutex:
            if self.name in names(self._journal):
                raise AlreadyExistsError(f"a collection named {self.name!r} exists already")
            self._update("name", self.name)

    def discard(self) -> None:
        with self._journal.mutex:
            erase(self._journal, self.number)
            self.dropped = True

    def upsert(self, records: Records) -> None:
        self._write(records)

    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        self.claim()
        self._write(self._chosen(ids, where))

    def build(self, index: AnyIndex) -> None:
        self.claim()
        super().build(index)
        self._saved.clear()
        self.save_snapshots()
        self._update("built", _text(index))

    def rewrite(self, layout: Layout, manifest: str, records: Iterator[Records]) -> None:
        log = uuid.uuid4().hex
        with self._journal.writing() as sql:
            self._is_current = False
            for batch in records:
                _log(sql, log, batch)
            sql.execute(
                "UPDATE collections SET log = ?, layout = ?, built = ?, manifest = ? WHERE id = ?",
                (log, _text(layout), _text(Flat()), manifest, self.number),
            )
        self._follow()
        self._journal.sweep()

    def save_snapshots(self) -> None:
        """Spare the next reader an index build. A snapshot that cannot be saved is only that."""
        for number, shell in enumerate(self._shells):
            covered = len(shell.all)
            if shell.index is None or covered - self._saved.get(shell, 0) <= covered // 100:
                continue
            path = self._snapshot(number)
            partial = path.with_stem(f"{path.stem}-partial")
            with suppress(OSError):
                with partial.open("wb") as file:
                    index, labels = faiss.serialize_index(shell.index), shell.labels.values
                    np.savez(file, index=index, labels=labels, rows=covered, of=_text(self._index))
                partial.replace(path)
                self._saved[shell] = covered
            partial.unlink(missing_ok=True)

    def _write(self, write: Records | Ints) -> None:
        with self._journal.writing() as sql:
            self._is_current = False
            _log(sql, self._log, write)
        self._follow()
        # The write is safe already; a compaction that finds no room can wait for the next.
        with suppress(BackendError):
            self._compact_if_due()

    def _update(self, column: str, value: str) -> None:
        with self._journal.writing() as sql:
            self._is_current = False
            sql.execute(f"UPDATE collections SET {column} = ? WHERE id = ?", (value, self.number))
        self._follow()

    def _follow(self) -> None:
        """Bring memory up to the journal."""
        self._is_current = False
        with self._journal.reading() as sql:
            state = sql.execute(
                "SELECT log, layout, built, manifest FROM collections WHERE id = ?", (self.number,)
            ).fetchone()
            if state is None:
                self.dropped = True
                raise NotFoundError(f"the collection {self.name!r} was dropped")
            log, layout, built, self._manifest = state
            if log != self._log:
                self._reset(msgspec.json.decode(layout, type=Layout), self._manifest)
                self._applied = 0
            # If this is interrupted, memory is rebuilt from the start.
            self._log = ""
            for self._applied, content in sql.execute(  # noqa: B020
                "SELECT number, content FROM writes WHERE log = ? AND number > ? ORDER BY number",
                (log, self._applied),
            ):
                write = unpack(content)
                self._append(write) if isinstance(write, Records) else self._remove(write)
            self._log = log
        if built != _text(self._index):
            self._restore_index(msgspec.json.decode(built, type=AnyIndex))
        self._is_current = self._journal.is_writer

    def _restore_index(self, index: AnyIndex) -> None:
        self._index = index
        self._views.clear()
        indexable = self._indexable()
        for number, shell in enumerate(self._shells):
            shell.drop_index()
            if shell in indexable and not self._load_snapshot(number, shell):
                shell.build(index)

    def _load_snapshot(self, number: int, shell: Shell) -> bool:
        try:
            with np.load(self._snapshot(number)) as saved:
                covered = int(saved["rows"])
                if saved["of"] != _text(self._index) or covered > len(shell.all):
                    return False
                index, labels = faiss.deserialize_index(saved["index"]), saved["labels"]
        except OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile:
            return False
        shell.adopt(index, labels, covered)
        self._saved[shell] = covered
        return True

    def _snapshot(self, shell: int) -> Path:
        return self._journal.folder / f"{self._log}-{shell}.hyperadapt-index"


class FolderBackend(MemoryBackend):
    def __init__(self, folder: Path, timeout: float) -> None:
        self._journal = Journal(folder, timeout)
        self._stores: dict[int, FolderStore] = {}

    def open(self, name: str) -> FolderStore:
        with self._journal.mutex:
            number = self._number(name)
            if number not in self._stores:
                self._stores[number] = FolderStore(self._journal, name, number)
            return self._stores[number]

    def drop(self, name: str) -> None:
        with self._journal.mutex:
            number = self._number(name)
            erase(self._journal, number)
            if store := self._stores.pop(number, None):
                store.dropped = True

    def list(self) -> Sequence[str]:
        return sorted(names(self._journal))

    def close(self) -> None:
        with self._journal.mutex:
            for store in self._stores.values():
                if self._journal.is_writer and not store.dropped:
                    store.save_snapshots()
            self._stores.clear()
            self._journal.close()

    def _number(self, name: str) -> int:
        if (number := names(self._journal).get(name)) is None:
            raise NotFoundError(f"there is no collection named {name!r} in {self._journal.folder}")
        return number

    def _draft(self, name: str, layout: Layout, manifest: str) -> FolderStore:
        with self._journal.writing() as sql:
            (number,) = sql.execute(
                "INSERT INTO collections (log, layout, built, manifest) VALUES (?, ?, ?, ?) "
                "RETURNING id",
                (uuid.uuid4().hex, _text(layout), _text(Flat()), manifest),
            ).fetchone()
        self._stores[number] = FolderStore(self._journal, name, number)
        return self._stores[number]


def names(journal: Journal) -> dict[str, int]:
    with journal.reading() as sql:
        return dict(sql.execute("SELECT name, id FROM collections WHERE name IS NOT NULL"))


def erase(journal: Journal, number: int) -> None:
    with journal.writing() as sql:
        sql.execute("DELETE FROM collections WHERE id = ?", (number,))
    journal.sweep()


def _log(sql: sqlite3.Connection, log: str, write: Records | Ints) -> None:
    sql.execute("INSERT INTO writes (log, content) VALUES (?, ?)", (log, pack(write)))


def _text(value: Any) -> str:
    return msgspec.json.encode(value).decode()
