"""Writing rows across several Chroma collections, which share no transaction.

A row is never changed: its new version is added, and then the older ones are deleted. So no race
or kill can lose it. A note in the head collection names the rows that may have two versions
meanwhile, so that anyone can finish the work of a writer that was killed.
"""

import hashlib
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hyperadapt.backends.chroma import fields
from hyperadapt.backends.chroma.connection import Connection
from hyperadapt.backends.chroma.parts import PAGE, read, read_ids
from hyperadapt.backends.records import Records
from hyperadapt.backends.support import batched

# Identical vectors link only to each other, and cut a graph in pieces. Past this many in a shell,
# they go to the overflow, which is scanned.
_MOST_IDENTICAL = 12
_NOTE_SECONDS = 600  # after this, the writer of a note is taken for dead

DRAFT = ".draft"  # how the name of a head ends, until it is published
Located = tuple[str, int]  # a version, and the number of the part that holds it


class Versions:
    """`parts` are a collection for each shell, and then the overflow."""

    def __init__(self, connection: Connection, head: Any, parts: list[Any]) -> None:
        self._connection = connection
        self._head = head
        self.parts = parts
        self.overflowed = False

    def refresh(self) -> None:
        if not self.overflowed and self.parts[-1].count():
            self.overflowed = True

    def locate(self, keys: Sequence[str]) -> list[list[Located]]:
        """For each key that exists, its versions, the newest last."""
        found = defaultdict(list)
        for page in batched(keys, PAGE):
            ask = partial(read, where={fields.KEY: {"$in": list(page)}})
            for number, reply in enumerate(self._connection.each(ask, self.parts)):
                for version in reply["ids"]:
                    found[version[: fields.KEY_LENGTH]].append((version, number))
        return [sorted(versions) for versions in found.values()]

    def newest(self, keys: Sequence[str]) -> dict[int, list[str]]:
        """The current version of each key that exists, by part."""
        return _by_part(versions[-1] for versions in self.locate(keys))

    def complete(self, versions: list[str], within: Iterable[int], originals: bool) -> list[str]:
        """The text of each version, from these parts if need be, or "" if it has gone."""
        texts = {version: "" for version in versions if not fields.suffices(version, originals)}
        for number in within if texts else ():
            missing = [version for version, text in texts.items() if not text]
            for page in read_ids(self.parts[number], missing, "uris"):
                texts.update(zip(page["ids"], page["uris"], strict=True))
        return list(map(texts.get, versions, versions, strict=True))

    def write(self, records: Records) -> None:
        """At most a page of rows."""
        note = None
        if existing := self.locate(records.keys):
            # The last writer wins, even if its clock is behind.
            latest = max(fields.stamp_of(versions[-1][0]) for versions in existing)
            records = replace(records, stamp=max(records.stamp, latest + 1))
            note = f"{time.time():.0f}-{uuid.uuid4().hex}"
            self._change(
                self._head.add, [note], [[hash(note) % 10**6]], uris=[" ".join(records.keys)]
            )
        self.add(records)
        self._settle(records.keys)
        if note:
            self._change(self._head.delete, [note])

    def remove(self, located: Iterable[Located]) -> None:
        for number, versions in _by_part(located).items():
            for page in batched(versions, PAGE):
                self._change(self.parts[number].delete, list(page))

    def finish_interrupted(self) -> None:
        notes = read(self._head, "uris")
        for note, keys in zip(notes["ids"], notes["uris"], strict=True):
            self._settle(keys.split())
            if time.time() - int(note.partition("-")[0]) > _NOTE_SECONDS:
                self._change(self._head.delete, [note])

    def _change(self, call: Callable[..., object], *arguments: Any, **options: Any) -> None:
        with self._connection.writing(precious=not self._head.name.endswith(DRAFT)):
            call(*arguments, **options)

    def _settle(self, keys: Sequence[str]) -> None:
        self.remove(older for versions in self.locate(keys) for older in versions[:-1])

    def add(self, records: Records) -> None:
        """At most a page of rows, beside any versions that they have."""
        spelled = list(
            map(fields.spell, records.keys, records.entries, records.packed_originals, strict=True)
        )
        metadata = fields.metadata_of(records)
        for number, rows in self._place(records, metadata).items():
            self.overflowed |= number == len(self.parts) - 1
            for long in (False, True):  # a call gives a uri to every row, or to none
                if chosen := [row for row in rows if bool(spelled[row][1]) == long]:
                    self._change(
                        self.parts[number].add,
                        [spelled[row][0] for row in chosen],
                        records.vectors[chosen],
                        [metadata[row] for row in chosen],
                        uris=[spelled[row][1] for row in chosen] if long else None,
                    )

    def _place(self, records: Records, metadata: list[dict[str, Any]]) -> dict[int, list[int]]:
        """The rows for each part. Their metadata gains the fields that placing them needs."""
        digests = [hashlib.sha256(vector.tobytes()).hexdigest()[:16] for vector in records.vectors]
        placed = defaultdict(list)
        for shell in set(records.shells.tolist()):
            rows = (records.shells == shell).nonzero()[0].tolist()
            where = {fields.VECTOR: {"$in": list({digests[row] for row in rows})}}
            same = read(self.parts[shell], "metadatas", where=where)["metadatas"]
            copies = Counter(found[fields.VECTOR] for found in same)
            for row in rows:
                copies[digests[row]] += 1
                if copies[digests[row]] <= _MOST_IDENTICAL:
                    metadata[row][fields.VECTOR] = digests[row]
                    placed[shell].append(row)
                else:
                    metadata[row] |= fields.shell_mark(shell)
                    placed[len(self.parts) - 1].append(row)
        return placed


def _by_part(located: Iterable[Located]) -> dict[int, list[str]]:
    by_part = defaultdict(list)
    for version, number in located:
        by_part[number].append(version)
    return by_part
