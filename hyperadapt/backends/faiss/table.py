"""The rows of a Faiss collection, as columns in memory."""

import json
import operator
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from hyperadapt import filters
from hyperadapt.backends.faiss.columns import Column, SpillingColumn
from hyperadapt.backends.records import Records, Rows
from hyperadapt.spec.hits import Id, Metadata
from hyperadapt.spec.points import Floats, Ints, Mask


class Table(Rows):
    """Rows are only appended or marked dead, so results that are decoded later stay right."""

    one_shell_each = True

    def __init__(self, width: int) -> None:
        self._ids: list[Id] = []
        self._texts: list[str] = []
        self._originals = SpillingColumn(np.float16, width)
        self._gaps, self._levels = Column(np.float64), Column(np.float64)
        self._alive = Column(bool)
        self._positions: dict[Id, int] = {}
        self._copies = _Copies()
        self.living = 0

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def alive(self) -> Mask:
        return self._alive.values

    def append(self, records: Records) -> Ints:
        """Add rows, in place of those with the same ids, and give their positions."""
        self.remove(self.find(records.ids))
        start = len(self)
        self._originals.extend(records.originals)
        self._gaps.extend(records.gaps)
        self._levels.extend(records.levels)
        self._alive.extend(np.ones(len(records), bool))
        self._texts.extend(records.metadata or ["{}"] * len(records))
        self._ids.extend(records.ids)
        self._positions.update(zip(records.ids, range(start, len(self)), strict=True))
        self.living += len(records)
        return np.arange(start, len(self))

    def remove(self, positions: Ints) -> None:
        for position in positions.tolist():
            del self._positions[self._ids[position]]
        self.alive[positions] = False
        self.living -= len(positions)

    def find(self, ids: Sequence[Id]) -> Ints:
        known = self._positions
        return np.array([known[id_] for id_ in ids if id_ in known] if known else [], np.int64)

    def records(self, positions: Ints, vectors: Floats, shell: int) -> Records:
        return Records(
            self.ids(positions),
            vectors,
            np.full(len(positions), shell),
            self.gaps(positions),
            self._levels.values[positions],
            self.originals(positions),
            self.metadata_texts(positions),
        )

    def matching(self, where: filters.Filter | None) -> Mask:
        return self.alive if where is None else self.alive & self._passing(where)

    def ids(self, positions: Ints) -> list[Id]:
        return [self._ids[at] for at in positions.tolist()]

    def metadata(self, positions: Ints) -> list[Metadata]:
        return list(map(json.loads, self.metadata_texts(positions)))

    def metadata_texts(self, positions: Ints) -> list[str]:
        return [self._texts[at] for at in positions.tolist()]

    def gaps(self, positions: Ints) -> Floats:
        return self._gaps.values.take(positions)

    def originals(self, positions: Ints) -> Floats:
        return self._originals.values.take(positions, axis=0)

    def _passing(self, where: filters.Filter) -> Mask:
        if isinstance(where, filters.AllOf | filters.AnyOf):
            join = operator.and_ if isinstance(where, filters.AllOf) else operator.or_
            return reduce(join, map(self._passing, where.parts))
        passing: Mask = np.zeros(len(self), bool)
        if isinstance(where, filters.Compare) and where.field == filters.LEVEL:
            return np.asarray(filters.COMPARISONS[where.operator](self._levels.values, where.value))
        copies = self._copies.of(self._texts)
        if isinstance(where, filters.Compare):
            numbers = np.array(copies.numbers.get(where.field, ()))
            holders = np.array(copies.holders.get(where.field, ()), np.int64)
            passing[holders] = filters.COMPARISONS[where.operator](numbers, where.value)
            return passing
        for tag in where.tags:
            if tag in copies.holders:
                passing[np.array(copies.holders[tag])] = True
        return ~passing if where.negated else passing


class _Copies:
    """Which rows hold each tag and number. Nothing is read until a filter needs it."""

    def __init__(self) -> None:
        self.holders: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self.numbers: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._read = 0

    def of(self, texts: list[str]) -> _Copies:
        for position in range(self._read, len(texts)):
            tags, numbers = filters.copies(json.loads(texts[position]))
            for name in (*tags, *numbers):
                self.holders[name].append(position)
            for field, number in numbers.items():
                self.numbers[field].append(number)
            self._read = position + 1
        return self
