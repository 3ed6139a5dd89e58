"""What we need of Qdrant. Requests are the JSON of its REST API, and two drivers take them:
qdrant-client for a server, and Qdrant Edge for a folder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

from hyperadapt.backends.base import Capabilities

type Json = dict[str, Any]
type Fields = bool | list[str]  # all of the payload or vectors, none, or these


class Point(Protocol):
    """A result, as either library returns it."""

    id: Any
    score: float
    payload: Any
    vector: Any


@dataclass(frozen=True)
class Description:
    """What the engine says of a collection."""

    vectors: dict[str, tuple[int, str]]  # size and distance, by name; the default's name is ""
    indexed: int  # vectors in HNSW graphs
    scan_below: int  # its `full_scan_threshold`, in KiB


class Points(ABC):
    """One collection. Once it is dropped, every method raises `NotFoundError`."""

    name: str  # what to call it in another client
    remote: bool  # each call is a trip
    # Unless it is remote, nothing writes while this is held.
    lock: AbstractContextManager[Any] = nullcontext()

    @abstractmethod
    def note(self) -> Json | None:
        """What we keep with a collection of ours."""

    @abstractmethod
    def save_note(self, note: Json) -> None: ...

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def query(self, requests: Sequence[Json]) -> Sequence[Sequence[Point]]: ...

    @abstractmethod
    def retrieve(
        self, keys: Sequence[Any], payload: Fields, vectors: Fields
    ) -> Sequence[Point]: ...

    @abstractmethod
    def scroll(
        self, where: Json | None, start: Any, limit: int, payload: Fields, vectors: Fields
    ) -> tuple[Sequence[Point], Any]:
        """A page, and the start of the next one or None."""

    @abstractmethod
    def count(self, where: Json | None, exact: bool = True) -> int: ...

    @abstractmethod
    def facet(self, key: str, where: Json | None, limit: int) -> dict[Any, int]:
        """Roughly how many matching points have each value of a field."""

    @abstractmethod
    def upsert(self, points: Sequence[Json]) -> None: ...

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def delete_where(self, where: Json) -> None: ...

    @abstractmethod
    def index(self, config: Json, hnsw: Json) -> None:
        """Index every segment that is too large to scan, now and as the collection grows."""

    @abstractmethod
    def publish(self) -> bool:
        """Give a draft its name, unless that is taken."""

    @abstractmethod
    def remove(self) -> None: ...

    def size(self) -> int | None:
        return None


class Catalog(ABC):
    """The collections of one server or folder, by the names that they have there."""

    engine: str
    capabilities: Capabilities

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The names that a published collection of ours could be under."""

    @abstractmethod
    def find(self, name: str) -> Points | None:
        """The collection of this name, ours or not."""

    @abstractmethod
    def draft(
        self, name: str, config: Json, payload_indexes: Json, note: Json, settings: Json
    ) -> Points: ...

    @abstractmethod
    def close(self) -> None: ...
