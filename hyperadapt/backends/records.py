"""What a backend stores: columns of records on the way in, and of rows on the way out."""

import binascii
import hashlib
import json
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hyperadapt import filters
from hyperadapt.spec.hits import Id, Metadata
from hyperadapt.spec.points import Floats, Ints

_HEAD = struct.Struct(">qd")  # when the row was written, and its gap
_HEAD_CHARACTERS = 2 * _HEAD.size
_STAMP_CHARACTERS = 16
_DECODER = json.JSONDecoder()


def key_of(id_: Id) -> str:
    """The engine's key for an id: 32 hex digits, which also read as a UUID. 7 is not "7"."""
    return hashlib.sha256(_id_text(id_).encode()).hexdigest()[:32]


def _id_text(id_: Id) -> str:
    return str(id_) if type(id_) is int else json.dumps(id_)  # the same, and ten times as fast


@dataclass
class Records:
    """Rows to write, with distinct ids.

    A server needs these of each row: `keys`, `vectors`, `shells`, `entries` and
    `packed_originals`; `copies` for filters; and `weights`, if it can rescore.
    """

    ids: Sequence[Id]
    vectors: Floats  # float32, as the strategy encoded them
    shells: Ints
    gaps: Floats
    levels: Floats  # whole numbers below 2⁵³, filtered on as `filters.LEVEL`
    originals: Floats
    metadata: Sequence[str] | None  # JSON objects, in ASCII
    stamp: int = field(default_factory=time.time_ns)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints | slice) -> Records:
        chosen = np.arange(len(self))[rows].tolist()
        return Records(
            [self.ids[row] for row in chosen],
            self.vectors[rows],
            self.shells[rows],
            self.gaps[rows],
            self.levels[rows],
            self.originals[rows],
            self.metadata and [self.metadata[row] for row in chosen],
            self.stamp,
        )

    @property
    def weights(self) -> Floats:
        return 1 / self.gaps

    @cached_property
    def keys(self) -> list[str]:
        return [key_of(id_) for id_ in self.ids]

    @cached_property
    def entries(self) -> list[str]:
        """ASCII text that carries a row's age, gap, id and metadata past any engine unchanged."""
        texts = self.metadata or ["{}"] * len(self)
        return [
            f"{_HEAD.pack(self.stamp, gap).hex()}[{_id_text(id_)},{text}]"
            for id_, gap, text in zip(self.ids, self.gaps.tolist(), texts, strict=True)
        ]

    @cached_property
    def packed_originals(self) -> list[str]:
        """The user's numbers, as base64 of their little-endian bytes."""
        rows = np.ascontiguousarray(self.originals, self.originals.dtype.newbyteorder("<"))
        return [binascii.b2a_base64(row.data, newline=False).decode() for row in rows]

    @cached_property
    def copies(self) -> list[tuple[list[str], dict[str, float]]]:
        """The tags and numbers of each row. The numbers include the level."""
        found = [filters.copies(json.loads(text)) for text in self.metadata or ()]
        found = found or [([], {}) for _ in self.ids]
        for (_, numbers), level in zip(found, self.levels.tolist(), strict=True):
            numbers[filters.LEVEL] = level
        return found


class Rows(ABC):
    """Stored rows, addressed by position, and decoded only when asked."""

    one_shell_each = False  # no row is ever seen in two shells, even while it moves

    @abstractmethod
    def ids(self, positions: Ints) -> list[Id]: ...

    @abstractmethod
    def metadata(self, positions: Ints) -> list[Metadata]: ...

    def metadata_texts(self, positions: Ints) -> list[str]:
        return [json.dumps(row, separators=(",", ":")) for row in self.metadata(positions)]

    @abstractmethod
    def gaps(self, positions: Ints) -> Floats:
        """Shaped like `positions`. What it gives for the padding, −1, is any valid row's."""

    @abstractmethod
    def originals(self, positions: Ints) -> Floats:
        """Like `gaps`, with one more axis."""


class FetchedRows(Rows):
    """Rows as a server returns them. A key gets one position, however often it is added."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._positions: dict[object, int] = {}
        self._entries: list[str] = []
        self._packed: list[str | None] = []
        self._gaps: Floats = np.empty(0)
        self._originals: Floats = np.empty((0, width), np.float16)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, key: object, entry: str, packed_original: str | None = None) -> int:
        """The position of a row. Of two versions of it, the later is kept."""
        position = self._positions.setdefault(key, len(self._entries))
        if position == len(self._entries):
            self._entries.append(entry)
            self._packed.append(packed_original)
        elif entry[:_STAMP_CHARACTERS] > self._entries[position][:_STAMP_CHARACTERS]:
            self._entries[position], self._packed[position] = entry, packed_original
            self._gaps, self._originals = self._gaps[:position], self._originals[:position]
        return position

    def ids(self, positions: Ints) -> list[Id]:
        start = _HEAD_CHARACTERS + 1
        return [_DECODER.raw_decode(self._entries[at], start)[0] for at in positions.tolist()]

    def metadata(self, positions: Ints) -> list[Metadata]:
        return [json.loads(self._entries[at][_HEAD_CHARACTERS:])[1] for at in positions.tolist()]

    def gaps(self, positions: Ints) -> Floats:
        if fresh := self._entries[len(self._gaps) :]:
            digits = "".join([entry[_STAMP_CHARACTERS:_HEAD_CHARACTERS] for entry in fresh])
            self._gaps = np.concatenate([self._gaps, np.frombuffer(bytes.fromhex(digits), ">f8")])
        return self._gaps.take(positions)

    def originals(self, positions: Ints) -> Floats:
        if fresh := self._packed[len(self._originals) :]:
            decoded = unpack([binascii.a2b_base64(text or "") for text in fresh], self._width)
            self._originals = np.concatenate([self._originals, decoded])
        return self._originals.take(positions, axis=0)


def unpack(rows: Sequence[bytes], width: int) -> Floats:
    """Vectors from their little-endian bytes, in the widest dtype among them."""
    if len(set(map(len, rows))) == 1:
        return np.frombuffer(b"".join(rows), f"<f{len(rows[0]) // width}").reshape(-1, width)
    return np.stack([np.frombuffer(row, f"<f{len(row) // width}") for row in rows])


class ForeignRows(Rows):
    """Rows of a collection that something else filled. Its vectors stand in for originals."""

    def __init__(self) -> None:
        self._positions: dict[Id, int] = {}
        self._rows: list[tuple[Id, Sequence[float], Metadata, float]] = []
        self._vectors: Floats = np.empty((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self._rows)

    def add(
        self, id_: Id, vector: Sequence[float], metadata: Metadata, sq_norm: float | None = None
    ) -> int:
        position = self._positions.setdefault(id_, len(self._rows))
        if position == len(self._rows):
            self._rows.append((id_, vector, metadata, np.nan if sq_norm is None else 1 - sq_norm))
        return position

    def ids(self, positions: Ints) -> list[Id]:
        return [self._rows[at][0] for at in positions.tolist()]

    def metadata(self, positions: Ints) -> list[Metadata]:
        return [dict(self._rows[at][2]) for at in positions.tolist()]

    def gaps(self, positions: Ints) -> Floats:
        """1 − the stored squared norm, or NaN where there is none."""
        return np.array([row[3] for row in self._rows]).take(positions)

    def originals(self, positions: Ints) -> Floats:
        if len(self._vectors) < len(self._rows):
            self._vectors = np.array([row[1] for row in self._rows], np.float32)
        return self._vectors.take(positions, axis=0)
