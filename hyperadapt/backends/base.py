"""The interface that a database implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec

from hyperadapt.backends.records import Records, Rows
from hyperadapt.errors import UnsupportedError
from hyperadapt.filters import Filter
from hyperadapt.indexes import AnyIndex
from hyperadapt.probes import Answer, Metric, Probe, Shortlist
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints


@dataclass(frozen=True)
class Costs:
    """Rough microseconds a query, in a batch. The planner compares plans with them."""

    probe: float  # asking one shell
    candidate: float  # returning one row
    scanned_row: float  # an exact probe, for each row of the shell
    scanned_number: float  # the same, for each number in it
    effort: float = 1.0  # an indexed probe, for each unit of `ef`
    product_scan: float = 1.0  # a scan by inner product, as a share of one by L2
    listed_row: float | None = None  # a row or centre under IVF, where `auto` may choose that
    trip: float = 0.0  # a tenth of what a round takes for one query, since some come alone


@dataclass(frozen=True)
class Capabilities:
    """What an engine can do. Nothing outside a backend branches on an engine's name."""

    indexes: frozenset[str]  # `Index.label`s such as "hnsw" and "ivf-sq8", and "engine"
    costs: Costs
    metrics: frozenset[Metric] = frozenset({"ip", "l2", "cosine"})
    max_limit: int = 16_384  # of one probe
    max_effort: int = 4096
    max_dimension: int = 16_384
    max_indexed_dimension: int = 16_384
    links: int = 16  # the `m` of a graph that the planner chooses
    least_ef: int = 24  # and the least effort that it tries: more than needed, where that is cheap
    scans_under_index: bool = True  # an exact probe of an indexed shell costs no more than a scan
    mixed_metrics: bool = False  # shells may differ in metric
    rewrites: bool = False  # it has one owner, and implements `Store.rewrite`
    embedded: bool = False  # it runs in this process


class Layout(msgspec.Struct, frozen=True):
    """The shape of a collection, fixed when it is created."""

    dim: int  # of a record's vector
    width: int  # of an original
    metrics: tuple[Metric, ...]  # one for each shell
    index: AnyIndex  # the first one; `Store.build` may bring another of the same storage

    @property
    def metric(self) -> Metric:
        return self.metrics[-1]

    @property
    def shells(self) -> int:
        return len(self.metrics)


@dataclass(slots=True)
class Request:
    """One round of probes, to be answered in as few trips as the engine allows."""

    probes: list[Probe]
    where: Filter | None = None
    originals: bool = True  # False: do not read them
    shortlist: Shortlist | None = None


@dataclass(frozen=True)
class Geodesic:
    """Lets a server finish a request: distance = scale · asinh(√(factor · weight · L2²))."""

    scale: float
    factor: float


class Store(ABC):
    """One collection in one database. Threads share it.

    Once the collection is dropped, every method raises `NotFoundError`, even if the name is in
    use again. An engine's own errors leave as `BackendError`.
    """

    layout: Layout
    # Held over a whole search or write, for a store that needs it.
    lock: AbstractContextManager[Any] = nullcontext()

    @abstractmethod
    def manifest(self) -> str:
        """The ASCII text stored with the collection, as it is now."""

    @abstractmethod
    def save_manifest(self, manifest: str) -> None: ...

    @abstractmethod
    def publish(self) -> None:
        """Make a draft whole under its name, or raise `AlreadyExistsError`."""

    @abstractmethod
    def discard(self) -> None:
        """Remove a draft."""

    @abstractmethod
    def upsert(self, records: Records) -> None:
        """Write any number of rows. A row replaces the one with its id, in whichever shell."""

    def reserve(self, rows: int) -> None:  # noqa: B027
        """Told to a new draft: how many rows it is about to be given."""

    def insert(self, records: Records) -> None:
        """Write to a draft rows that it does not hold. No row need be looked for."""
        self.upsert(records)

    def claim(self) -> None:  # noqa: B027
        """Called before each write, for a store that has one writer at a time."""

    def check(self, records: Records) -> None:  # noqa: B027
        """Raise `InvalidInputError` if the engine cannot hold a row. Nothing is written yet."""

    @abstractmethod
    def delete(self, ids: Sequence[Id] | None, where: Filter | None) -> None:
        """Remove rows by id, or by filter. Exactly one of the two is given."""

    @abstractmethod
    def get(self, ids: Sequence[Id]) -> tuple[Rows, Ints]:
        """Those of these distinct ids that exist, in any order, with their originals."""

    @abstractmethod
    def scan(self, where: Filter | None = None) -> Iterator[tuple[Rows, Ints]]:
        """Every matching row once, with its original, in batches of bounded size."""

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def build(self, index: AnyIndex) -> None:
        """Return once `index` covers the rows written so far. It may exist, and there may be
        no rows. Other processes keep searching meanwhile."""

    @abstractmethod
    def rows(self) -> Rows:
        """The table that the rounds of one search collect their rows in."""

    @abstractmethod
    def search(self, request: Request, rows: Rows) -> Answer:
        """Give each probe min(limit, matching rows of its shell), whatever the filter."""

    @abstractmethod
    def index_proof(self, request: Request) -> str | None:
        """Evidence from the engine that an index answers this request, or None if it scans.

        One indexed shell is enough: small ones are better scanned.
        """

    @abstractmethod
    def explain(self, request: Request, geodesic: Geodesic | None) -> Any:
        """One query's request as the engine's own client sends it: SQL, or JSON-ready data."""

    def stored_vectors(self, ids: Sequence[Id]) -> Floats | None:
        """The record vectors as the engine gives them back, in this order, if it can."""
        return None

    def size(self) -> int | None:
        """Bytes used, if the engine tells."""
        return None

    def rewrite(self, layout: Layout, manifest: str, records: Iterator[Records]) -> None:
        """Replace the encoding and every row, all or nothing."""
        raise UnsupportedError("this engine cannot re-encode a collection in place")


class Backend(ABC):
    """A connection to one database. An entry point in `hyperadapt.backends` names the class."""

    # The top-level packages whose client objects `from_client` takes.
    client_packages: ClassVar[tuple[str, ...]] = ()
    engine: str  # such as "milvus" or "milvus-lite"
    capabilities: Capabilities

    @classmethod
    @abstractmethod
    def from_uri(cls, uri: str, **options: Any) -> Self:
        """Connect, or fail quickly. `token` and `timeout` (seconds) are among the options."""

    @classmethod
    def from_client(cls, client: Any, **options: Any) -> Self:
        """Use a client that the user set up, and leave closing it to them."""
        raise UnsupportedError(f"{cls.__name__} takes a URI, not a client")

    @abstractmethod
    def version(self) -> str:
        """Of the engine, as far as it tells."""

    @abstractmethod
    def create(self, name: str, layout: Layout, manifest: str, **settings: Any) -> Store:
        """An empty draft, which `open` and `list` do not see until it is published.

        A name is 1 to 200 characters of any printable text. A taken one, ours or not, raises
        `AlreadyExistsError`. `settings` are the engine's own, such as shards and replicas.
        """

    @abstractmethod
    def open(self, name: str) -> Store:
        """Raise `NotFoundError` if there is none, and `UnsupportedError` if it is not ours."""

    def attach(self, name: str, metric: Metric, **fields: str | None) -> Store:
        """A read-only store, with `ForeignRows` and one shell, over someone else's collection.

        `fields` are `vector`, `id_field` and `sq_norm`: names in its schema.
        """
        raise UnsupportedError(f"{self.engine} cannot attach to a collection that is not ours")

    @abstractmethod
    def drop(self, name: str) -> None:
        """Remove a collection of ours, with the errors of `open`."""

    @abstractmethod
    def list(self) -> Sequence[str]:
        """The names of our published collections."""

    @abstractmethod
    def close(self) -> None: ...
