"""A connection, and the collections in it."""

import numbers
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from hyperadapt.backends.base import Backend
from hyperadapt.backends.registry import open_backend
from hyperadapt.building import Draft, Progress
from hyperadapt.collection import Collection
from hyperadapt.dataset import Dataset
from hyperadapt.errors import AlreadyExistsError, BackendError, InvalidInputError, UnsupportedError
from hyperadapt.indexes import HNSW, AnyIndex, Index, parse_index
from hyperadapt.plan import Asked, Plan, Tuning
from hyperadapt.spec.arrays import as_rows
from hyperadapt.spec.points import Points
from hyperadapt.spec.spaces import Space, checked_space
from hyperadapt.strategies import AnyStrategy, Shells, parse_strategy

_LONGEST_NAME = 200
_ATTACHED_TUNING = Tuning(shortlist=32, effort=256)


def connect(uri_or_client: Any = None, **options: Any) -> Database:
    """Faiss in memory; a folder (`faiss:./dir`); a server (`qdrant://host`); or a client."""
    return Database(open_backend(uri_or_client, **options))


class Database:
    def __init__(self, backend: Backend) -> None:
        self._backend: Backend | None = backend

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            raise BackendError("this connection is closed")
        return self._backend

    def create(
        self,
        name: str,
        vectors: Any = None,
        *,
        space: Space,
        ids: Any = None,
        metadata: Any = None,
        dim: int | None = None,
        strategy: str | AnyStrategy = "auto",
        recall: float = 0.99,
        queries: Any = None,
        index: str | AnyIndex | None = None,
        plan: Plan | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> Collection:
        """Make a collection that reaches `recall`, or raise. It never overwrites.

        `dim` is how many numbers a vector has. `queries` are real ones, to plan with. `plan`
        repeats another collection's, without measuring. `settings` go to the engine.
        """
        space = checked_space(space)
        if dim is not None and not (isinstance(dim, numbers.Integral) and 0 < dim < 2**31):
            raise InvalidInputError(f"dim must be 1 or more, not {dim!r}")
        if vectors is None and dim is None:
            raise InvalidInputError("create needs vectors, or dim to start empty")
        self._refuse_if_taken(name)
        data = Dataset.checked(space, [] if vectors is None else vectors, ids, metadata, dim)
        space.dimension(data.width)
        return self._create(name, data, strategy, recall, queries, index, plan, progress, settings)

    def copy(
        self,
        source: Collection,
        name: str,
        *,
        strategy: str | AnyStrategy = "auto",
        recall: float | None = None,
        queries: Any = None,
        index: str | AnyIndex | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> Collection:
        """Make a collection here from the rows of one in any database, and plan it afresh."""
        self._refuse_if_taken(name)
        data = Dataset.spooled(source.space, source.plan.width, source.stored())
        if source.attached:
            data.gaps = source.space.gaps(data.vectors)
        recall = source.plan.asked.recall if recall is None else recall
        return self._create(name, data, strategy, recall, queries, index, None, progress, settings)

    def open(self, name: str, space: Space | None = None) -> Collection:
        """A collection that hyperadapt made. A `space` that differs from its own is refused."""
        items = Collection(name, self.backend.open(_checked_name(name)), self.backend.capabilities)
        if space is not None and checked_space(space) != items.space:
            raise InvalidInputError(f"{name!r} is stored in {items.space!r}, not in {space!r}")
        return items

    def attach(
        self,
        name: str,
        *,
        space: Space,
        strategy: str | AnyStrategy,
        index: str | AnyIndex | None = None,
        vector: str | None = None,
        id_field: str | None = None,
        sq_norm: str | None = None,
    ) -> Collection:
        """Search a collection that something else filled, in the layout of `strategy`.

        Nothing is written. `vector`, `id_field` and `sq_norm` are names in its schema; `index`
        carries search settings, such as `HNSW(ef=128)`.
        """
        space, layout = checked_space(space), parse_strategy(strategy)
        if layout is None or isinstance(layout, Shells) or layout.metric == "cosine":
            raise UnsupportedError(
                "attach needs the strategy that the vectors were stored by: sign-flip, centered, "
                "balanced, lift or prefetch"
            )
        if layout.space not in (None, space):
            raise InvalidInputError(f"this strategy was fitted to {layout.space!r}, not {space!r}")
        layout.space = space
        given = {"vector": vector, "id_field": id_field, "sq_norm": sq_norm}
        fields = {field: value for field, value in given.items() if value is not None}
        store = self.backend.attach(_checked_name(name), layout.metric, **fields)
        origin = Points(np.zeros((1, store.layout.dim - layout.extra_dimensions)), np.ones(1))
        layout.stored(origin)  # refuses a strategy that lacks its constants
        plan = Plan(
            strategy=layout,
            width=space.coordinates(origin).shape[1],
            index=_checked_index(index) or HNSW(),
            tuning=_ATTACHED_TUNING,
            asked=Asked(strategy=True, index=True),
            reason="Attached: the layout is the user's. `hyperadapt audit` measures its recall.",
        )
        return Collection(name, store, self.backend.capabilities, plan)

    def drop(self, name: str) -> None:
        """Remove a collection that hyperadapt made."""
        self.backend.drop(_checked_name(name))

    def list(self) -> list[str]:
        """The names of the collections that hyperadapt made."""
        return sorted(self.backend.list())

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _refuse_if_taken(self, name: str) -> None:
        """Before the work of planning. The backend decides for good when it publishes."""
        if _checked_name(name) in self.backend.list():
            raise AlreadyExistsError(f"a collection named {name!r} exists already; drop it first")

    def _create(
        self,
        name: str,
        data: Dataset,
        strategy: str | AnyStrategy,
        recall: float,
        queries: Any,
        index: str | AnyIndex | None,
        plan: Plan | None,
        progress: Progress | None,
        settings: dict[str, Any],
    ) -> Collection:
        if not isinstance(recall, numbers.Real) or not 0 < recall <= 1:
            raise InvalidInputError(f"recall must be above 0 and at most 1, not {recall!r}")
        named, kind = parse_strategy(strategy), _checked_index(index)
        given = None
        if queries is not None:
            given = data.space.points(as_rows(queries, data.width, "queries")[0])
        with Draft(self.backend, name, data, progress, settings) as draft:
            if plan is None:
                asked = Asked(float(recall), named is not None, kind is not None)
                plan = draft.choose(asked, named, kind, given)
            elif (plan.space, plan.width) == (data.space, data.width):
                plan = replace(plan, rows=len(data))
                draft.realise(plan)
            else:
                raise InvalidInputError(f"that plan is for {plan.width} numbers in {plan.space!r}")
            store = draft.publish(plan)
        return Collection(name, store, self.backend.capabilities)


def _checked_name(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise InvalidInputError(
            f"a collection's name is 1 to {_LONGEST_NAME} printable characters, not {name!r:.250}"
        )
    return name


def _checked_index(index: str | AnyIndex | None) -> AnyIndex | None:
    if isinstance(index, str):
        return parse_index(index)
    if index is not None and not isinstance(index, Index):
        raise InvalidInputError(f"index must be ha.Flat(), ha.HNSW() or the like, not {index!r}")
    return index
