"""What a search returns."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, overload

import numpy as np

from hyperadapt.spec.points import Floats, Ints

type Id = int | str
type Metadata = dict[str, Any]


class Source(Protocol):
    """Decodes what is known about rows, given their positions. Asked only when read."""

    def ids(self, positions: Ints) -> list[Id]: ...

    def metadata(self, positions: Ints) -> list[Metadata]: ...

    def radii(self, positions: Ints) -> Floats: ...


class Hits:
    """The neighbours of one query, nearest first."""

    __slots__ = ("_ids", "_metadata", "_source", "distances", "positions")

    def __init__(self, source: Source, positions: Ints, distances: Floats) -> None:
        self._source = source
        self._ids: list[Id] | None = None
        self._metadata: list[Metadata] | None = None
        self.positions = positions
        self.distances = distances

    @property
    def ids(self) -> list[Id]:
        if self._ids is None:
            self._ids = self._source.ids(self.positions)
        return self._ids

    @property
    def metadata(self) -> list[Metadata]:
        if self._metadata is None:
            self._metadata = self._source.metadata(self.positions)
        return self._metadata

    @property
    def radii(self) -> Floats:
        return self._source.radii(self.positions)

    def take(self, ranks: Any) -> Hits:
        """Only the hits at these ranks."""
        return Hits(self._source, self.positions[ranks], self.distances[ranks])

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"Hits(ids={self.ids!r}, distances={self.distances.tolist()!r})"


class Results(Sequence[Hits]):
    """One `Hits` for each query of a batch. Rows of the arrays end in −1 and infinity."""

    def __init__(self, source: Source, positions: Ints, distances: Floats) -> None:
        self._source = source
        self._counts: list[int] = np.add.reduce(positions >= 0, axis=1).tolist()
        self._positions = positions
        self._distances = distances

    @overload
    def __getitem__(self, query: int) -> Hits: ...

    @overload
    def __getitem__(self, query: slice) -> Results: ...

    def __getitem__(self, query: int | slice) -> Hits | Results:
        if isinstance(query, slice):
            return Results(self._source, self._positions[query], self._distances[query])
        count = self._counts[query]
        return Hits(self._source, self._positions[query, :count], self._distances[query, :count])

    def __iter__(self) -> Iterator[Hits]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._counts)

    def __repr__(self) -> str:
        return f"<Results of {len(self)} queries>"
