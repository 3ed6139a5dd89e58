"""A collection of ours on a Milvus server.

Shells are values of a partition key, because only then does one upsert move a row between
partitions. The notes are collection properties.
"""

import json
import time
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np
from pymilvus.grpc_gen import common_pb2

from hyperadapt.backends.base import Layout
from hyperadapt.backends.milvus import columns
from hyperadapt.backends.milvus.columns import KEY, SHELL
from hyperadapt.backends.milvus.connection import (
    Connection,
    RefusedError,
    pairs,
    unpair,
    wait_until,
)
from hyperadapt.backends.milvus.expressions import listed
from hyperadapt.backends.milvus.indexes import NativeIndex
from hyperadapt.backends.milvus.store import INDEX, OwnStore, encoded
from hyperadapt.backends.milvus.table import KEYS_A_CALL, Scope
from hyperadapt.backends.records import Records
from hyperadapt.backends.support import batched
from hyperadapt.errors import BackendError
from hyperadapt.indexes import HNSW, AnyIndex, Flat

SCATTERED, SWAPPING, LOADING = (
    f"hyperadapt.{note}" for note in ("scattered", "swapping", "loading")
)
_NOTES_LAST = 1.0  # seconds. A writer that waits as long knows that every reader has seen a note
_PATIENCE = 30.0  # seconds: for a compaction to start, or a swap to end before a reader helps
_LEAST_INDEXED = 1024  # rows of a segment
_SMALL = 4096  # rows; also too few for the interim index that a server may build unasked
_BLOATED = 1.25  # stored rows for each live one
_BULK = 200  # rows
_HANDOVER = 60.0  # seconds
_SWAP_ATTEMPTS = 20


def _murmur3(number: int) -> int:
    """The hash by which Milvus picks the partition of an int64 key below 2³²."""

    def times(a: int, b: int) -> int:
        return a * b & 0xFFFFFFFF

    def rotated(a: int, bits: int) -> int:
        return (a << bits | a >> 32 - bits) & 0xFFFFFFFF

    state = 0
    for word in (number, 0):
        state ^= times(rotated(times(word, 0xCC9E2D51), 15), 0x1B873593)
        state = times(rotated(state, 13), 5) + 0xE6546B64 & 0xFFFFFFFF
    state ^= 8
    state = times(state ^ state >> 16, 0x85EBCA6B)
    state = times(state ^ state >> 13, 0xC2B2AE35)
    return (state ^ state >> 16) & 0x7FFFFFFF


@cache
def shell_labels(shells: int) -> list[int]:
    """Key values that put shell i alone in partition i."""
    return [next(n for n in count() if _murmur3(n) % shells == shell) for shell in range(shells)]


class ServerStore(OwnStore):
    settings = frozenset({"num_shards", "replica_number", "resource_groups", "properties"})

    def __init__(self, connection: Connection, collection: str, notes: dict[str, str]) -> None:
        super().__init__(connection, collection, notes)
        self._labels = shell_labels(self.layout.shells)
        self._noted_at = -_NOTES_LAST
        self.table.before_read = self._await_swap
        self._unindexed: tuple[float, set[int]] = -_NOTES_LAST, set()
        self._written = 0  # rows; a draft cannot be counted before it is loaded

    @classmethod
    def read_notes(cls, connection: Connection, description: Any) -> dict[str, str]:
        return unpair(description.properties)

    @classmethod
    def _make(
        cls,
        connection: Connection,
        collection: str,
        layout: Layout,
        notes: dict[str, str],
        settings: dict[str, Any],
    ) -> None:
        several = layout.shells > 1
        loading = {k: settings[k] for k in ("replica_number", "resource_groups") if k in settings}
        notes[LOADING] = encoded(loading)
        notes.update({key: str(value) for key, value in settings.get("properties", {}).items()})
        if isinstance(layout.index, Flat):
            # A server changes an index only while nobody can search. So a small collection gets
            # the one it will need, which stays idle until there are flushed rows to fill it.
            notes[INDEX] = encoded(NativeIndex.of(HNSW(), layout.dim, 0))
            if several and _misroutes(connection):
                notes[SCATTERED] = "yes"
        connection.call(
            "CreateCollection",
            collection_name=collection,
            schema=columns.schema(collection, layout, partition_key=several),
            shards_num=settings.get("num_shards", 0),
            num_partitions=layout.shells if several else 0,
            consistency_level=common_pb2.Session,
            properties=pairs(notes),
        )

    def upsert(self, records: Records) -> None:
        if self.layout.shells > 1 and _misroutes(self.connection):
            if len(records) >= _BULK:
                records = self._insert_new(records)
            if len(records):
                self._scatter()
        self._write("Upsert", records)

    def insert(self, records: Records) -> None:
        # An upsert logs a delete for each row, which slows loading.
        self._write("Insert", records)

    def _insert_new(self, records: Records) -> Records:
        """Insert the rows that are new, which routes them rightly, and give the others."""
        self.connection.catch_up(self.table.collection)
        known = {key for page in self.table.fetch(records.keys, []) for key in page.keys}
        is_new = np.array([key not in known for key in records.keys])
        new = records.take(np.flatnonzero(is_new))
        self._write("Insert", new)
        self.connection.catch_up(self.table.collection)
        scopes = [Scope(f"{KEY} in {listed(some)}") for some in batched(new.keys, KEYS_A_CALL)]
        # If another writer added one of them meanwhile, it is there twice until an upsert.
        raced = sum(self.table.counts([scope])[0] for scope in scopes) > len(new)
        return records if raced else records.take(np.flatnonzero(~is_new))

    def _write(self, method: str, records: Records) -> None:
        self._written += len(records)
        for batch in columns.batches(records, self._labels, self.table.half):
            timestamp = self.table.call(method, **batch).timestamp
            self.connection.catch_up(self.table.collection, timestamp)

    def build(self, index: AnyIndex) -> None:
        self.manifest()
        loaded = self.table.loaded()
        rows = self._written if self._draft else self.count()
        small = isinstance(index, Flat) and rows <= _SMALL
        wanted = self._index() if small else self._native(index, rows)
        # A large scan is sealed too: rows that are only in the log have gone missing in restarts.
        fills = not small and rows >= _LEAST_INDEXED
        if fills:
            self._seal()
        if wanted != self._index():
            swaps = loaded and not self._draft and wanted.name != self._index().name
            if swaps:
                self._note(SWAPPING, "yes")
                time.sleep(2 * _NOTES_LAST)
            self._note(INDEX, encoded(wanted))
        self._settle()
        if loaded and fills:
            self._hand_over(rows)
            self._compact(rows)
        self._unindexed = -_NOTES_LAST, set()

    def _note(self, key: str, text: str) -> None:
        self.manifest()
        # Early versions replace the properties, where later ones merge them.
        kept = self._notes if self.connection.release < (2, 3, 5) else {}
        # Twice: some put on disk the properties from before the change, and lose it in a restart.
        for _ in range(2):
            self.table.call("AlterCollection", properties=pairs(kept | {key: text}))
        self._notes = self._notes | {key: text}

    def _refresh(self) -> None:
        if (now := time.monotonic()) - self._noted_at > _NOTES_LAST:
            self.manifest()
            self._noted_at = now

    def _await_swap(self) -> None:
        """While it is being released, a collection answers with some of its rows, or none."""

        def over() -> bool:
            self._refresh()
            return self._notes.get(SWAPPING) != "yes"

        deadline = time.monotonic() + _PATIENCE
        wait_until(lambda: over() or time.monotonic() > deadline)
        if not over():
            self._settle()

    def _index(self) -> NativeIndex:
        self._refresh()
        return super()._index()

    def _shell(self, shell: int) -> Scope:
        if self.layout.shells == 1:
            return Scope()
        label = self._labels[shell]
        # `==` reads one partition, and a range reads all.
        scattered = SCATTERED in self._notes
        return Scope(f"{label} <= {SHELL} <= {label}" if scattered else f"{SHELL} == {label}")

    def _scatter(self) -> None:
        """Have every reader look in all partitions, before the first row lands in a wrong one."""
        if self._notes.get(SCATTERED) != "yes":
            self._note(SCATTERED, "soon")
            time.sleep(0 if self._draft else _NOTES_LAST)
            self._note(SCATTERED, "yes")

    def _shells_lie_apart(self) -> bool:
        return SCATTERED not in self._notes

    def _scans(self, shell: int) -> bool:
        if self._index().scans:
            return True
        if time.monotonic() - self._unindexed[0] > _NOTES_LAST:
            self._unindexed = time.monotonic(), self._unindexed_shells()
        return shell in self._unindexed[1]

    def _unindexed_shells(self) -> set[int]:
        shells = range(self.layout.shells)
        counts = self._counts([self._shell(shell) for shell in shells])
        small = {shell for shell in shells if counts[shell] <= _SMALL}
        try:
            indexed = {each.partitionID for each in self._segments() if self._may_index(each)}
        except RefusedError:  # it takes a privilege of its own
            return set()
        if not indexed:
            return small
        if len(shells) == 1 or SCATTERED in self._notes:
            return set()
        listing = self.table.call("ShowPartitions")
        partitions = dict(zip(listing.partition_names, listing.partitionIDs, strict=True))
        return {shell for shell in small if partitions[f"_default_{shell}"] not in indexed}

    def _may_index(self, segment: Any) -> bool:
        untold = self.connection.release < (2, 3, 5)  # which index a segment has
        return bool(segment.index_name or (untold and segment.num_rows >= _LEAST_INDEXED))

    def _recover(self) -> bool:
        if self.table.loaded():
            return False
        self._settle()
        return True

    def _seal(self) -> None:
        collection = self.table.collection
        flushed = self._flush()
        state = {
            "segmentIDs": flushed.coll_segIDs[collection].data,
            "flush_ts": flushed.coll_flush_ts[collection],
        }
        wait_until(lambda: self.table.call("GetFlushState", **state).flushed)

    def _settle(self) -> None:
        """Bring the index to what the notes name, and load it.

        Readers do this too, to finish a swap whose writer died. A step that loses a race with
        another process is tried again.
        """
        for remaining in reversed(range(_SWAP_ATTEMPTS)):
            try:
                self.manifest()
                wanted, built = self._index(), self._built_indexes()
                if built and built[0].index_name != wanted.name:
                    self._swap(built[0].index_name, wanted)
                elif not built:
                    self._create_index(wanted)
                wait_until(self._indexed)
                self._load()
                if self._notes.get(SWAPPING) == "yes":
                    self._note(SWAPPING, "no")
                return
            except RefusedError:
                if not remaining or self._draft:
                    raise
                time.sleep(0.25)

    def _swap(self, old: str, wanted: NativeIndex) -> None:
        self.table.call("ReleaseCollection")
        self.table.call("DropIndex", field_name=columns.VECTOR, index_name=old)
        self._create_index(wanted)

    def _indexed(self) -> bool:
        index = self.table.call("DescribeIndex", field_name=columns.VECTOR).index_descriptions[0]
        if index.state == common_pb2.Failed:
            raise BackendError(f"Milvus could not build the index: {index.index_state_fail_reason}")
        return bool(index.state == common_pb2.Finished)

    def _load(self) -> None:
        if not self.table.loaded():
            self.table.call("LoadCollection", **json.loads(self._notes[LOADING]))
            wait_until(lambda: self.table.call("GetLoadingProgress").progress >= 100)

    def _compact(self, rows: int) -> None:
        """Deleted rows stay in a graph until it is compacted, and cost recall as a filter does."""
        deadline = time.monotonic() + _PATIENCE

        def lean() -> bool:
            """One request may do nothing: the deletes reach storage a little after a flush."""
            segments = self._segments()
            if sum(each.num_rows for each in segments) <= _BLOATED * rows:
                return True
            job = self.table.call("ManualCompaction", collectionID=segments[0].collectionID)
            state = partial(
                self.connection.call, "GetCompactionState", compactionID=job.compactionID
            )
            wait_until(lambda: state().state != common_pb2.Executing)
            wait_until(self._indexed)
            self._hand_over(rows)
            return False

        with suppress(RefusedError):  # compaction may be switched off, or take a privilege
            wait_until(lambda: lean() or time.monotonic() > deadline)

    def _hand_over(self, rows: int) -> None:
        """Have the query nodes trade the rows that they scan for the indexed segments."""
        self.table.call("LoadCollection", refresh=True, **json.loads(self._notes[LOADING]))
        wait_until(lambda: self.table.call("GetLoadingProgress").refresh_progress >= 100)
        deadline = time.monotonic() + _HANDOVER  # a server may be set to index only larger ones

        def covered() -> bool:
            segments = self._segments()
            sealed = sum(each.num_rows for each in segments) >= min(rows, self.count())
            large = [each for each in segments if each.num_rows >= _LEAST_INDEXED]
            return sealed and all(map(self._may_index, large))

        with suppress(RefusedError):
            wait_until(lambda: self._index().scans or covered() or time.monotonic() > deadline)


def _misroutes(connection: Connection) -> bool:
    """Milvus 2.3 may send an upserted row to the partition of its primary key."""
    return connection.release < (2, 4)
