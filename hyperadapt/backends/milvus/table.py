"""Reads from one Milvus collection, whatever its schema."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymilvus.grpc_gen import common_pb2, milvus_pb2, schema_pb2

from hyperadapt.backends.milvus.connection import Connection, RefusedError, TooLargeError, pairs
from hyperadapt.backends.milvus.expressions import both, listed, literal
from hyperadapt.backends.support import batched
from hyperadapt.errors import NotFoundError
from hyperadapt.probes import Metric
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats

KEYS_A_CALL = 1000
_PAGE = 4096
_RECOVERIES = 5


@dataclass(frozen=True)
class Scope:
    """Some of the rows. An empty part restricts nothing."""

    expression: str = ""
    partitions: tuple[str, ...] = ()

    def where(self, expression: str) -> Scope:
        return Scope(both(self.expression, expression), self.partitions) if expression else self


@dataclass(slots=True)
class Page:
    """Rows as Milvus returns them: their keys, and its columns by name."""

    keys: list[Any]
    columns: dict[str, Any]

    def texts(self, name: str) -> list[str]:
        return self.columns[name].scalars.string_data.data[:] if self.keys else []


@dataclass
class Table:
    connection: Connection
    collection: str
    key: str
    vector: str
    metric: Metric
    half: bool
    gone: Callable[[], Exception]  # the error for a collection that no longer exists
    recover: Callable[[], bool]  # called on a refusal; True if it is worth asking again
    before_read: Callable[[], None] = lambda: None

    def send(self, method: str, requests: Sequence[Any]) -> list[Any]:
        attempts, reading = _RECOVERIES, method in ("Search", "Query")
        while True:
            if reading:
                self.before_read()
            try:
                return self.connection.send_all(method, requests)
            except RefusedError:
                self.require()
                attempts -= 1
                if not reading or not attempts or not self.recover():
                    raise

    def call(self, method: str, **fields: Any) -> Any:
        message = getattr(milvus_pb2, f"{method}Request")
        return self.send(method, [message(collection_name=self.collection, **fields)])[0]

    def require(self) -> None:
        if not self.connection.exists(self.collection):
            raise self.gone() from None

    def loaded(self) -> bool:
        state = self.call("GetLoadState").state
        if state == common_pb2.LoadStateNotExist:
            raise self.gone()
        return bool(state == common_pb2.LoadStateLoaded)

    def search_request(
        self,
        vectors: Floats,
        limit: int,
        scope: Scope,
        parameters: dict[str, Any],
        fields: Sequence[str],
    ) -> Any:
        placeholder = common_pb2.PlaceholderValue(
            tag="$0",
            type=schema_pb2.Float16Vector if self.half else schema_pb2.FloatVector,
            values=map(np.ndarray.tobytes, vectors.astype("<f2" if self.half else "<f4")),
        )
        group = common_pb2.PlaceholderGroup(placeholders=[placeholder])
        settings = {
            "anns_field": self.vector,
            "topk": str(limit),
            "metric_type": self.metric.upper(),
            "params": json.dumps(parameters),
            "round_decimal": "-1",
        }
        return milvus_pb2.SearchRequest(
            nq=len(vectors),
            placeholder_group=group.SerializeToString(),
            dsl=scope.expression,
            dsl_type=common_pb2.BoolExprV1,
            search_params=pairs(settings),
            **self._reading(scope, fields),
        )

    def counts(self, scopes: Sequence[Scope]) -> list[int]:
        requests = [self._query_request(scope, ["count(*)"]) for scope in scopes]
        replies = self.send("Query", requests)
        return [reply.fields_data[0].scalars.long_data.data[0] for reply in replies]

    def fetch(self, keys: Sequence[Id], fields: Sequence[str], where: str = "") -> Iterator[Page]:
        """The rows that have these keys, and pass `where`."""
        for some in batched(keys, KEYS_A_CALL):
            try:
                pages = [self._query(Scope(f"{self.key} in {listed(some)}").where(where), fields)]
            except TooLargeError:
                if len(some) == 1:
                    raise
                halves = some[: len(some) // 2], some[len(some) // 2 :]
                pages = [page for half in halves for page in self.fetch(half, fields, where)]
            yield from (page for page in pages if page.keys)

    def pages(self, scope: Scope, fields: Sequence[str]) -> Iterator[Page]:
        """Every row of a scope, in the order of the keys."""
        if self.connection.lite:
            # It does not sort before it cuts, and has no limit on a reply.
            if (page := self._query(scope, fields)).keys:
                yield page
            return
        after, size = "", _PAGE
        while True:
            try:
                page = self._query(scope.where(after), fields, size)
            except TooLargeError:
                if size == 1:
                    raise
                size //= 2
                continue
            if page.keys:
                yield page
            # A page can fall a little short in the middle, where the server drops duplicates.
            if 2 * len(page.keys) < size:
                return
            after = f"{self.key} > {literal(max(page.keys))}"

    def _query(self, scope: Scope, fields: Sequence[str], limit: int | None = None) -> Page:
        request = self._query_request(scope, list(dict.fromkeys([self.key, *fields])))
        request.query_params.extend(pairs({"limit": str(limit)} if limit else {}))
        columns = by_name(self.send("Query", [request])[0].fields_data)
        if self.key not in columns:
            return Page([], {})
        keys = columns[self.key].scalars
        return Page(keys.string_data.data[:] or keys.long_data.data[:], columns)

    def _query_request(self, scope: Scope, fields: Sequence[str]) -> Any:
        return milvus_pb2.QueryRequest(expr=scope.expression, **self._reading(scope, fields))

    def _reading(self, scope: Scope, fields: Sequence[str]) -> dict[str, Any]:
        return {
            "collection_name": self.collection,
            "partition_names": scope.partitions,
            "output_fields": fields,
            "consistency_level": common_pb2.Session,
            "guarantee_timestamp": self.connection.written[self.collection],
        }


def by_name(columns: Sequence[Any]) -> dict[str, Any]:
    return {column.field_name: column for column in columns}


def dropped(name: str) -> NotFoundError:
    return NotFoundError(f"the collection {name!r} has been dropped")
