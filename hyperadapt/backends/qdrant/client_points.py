"""The driver for one collection, through qdrant-client."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from qdrant_client import QdrantClient, models

from hyperadapt.backends.qdrant.driver import Description, Fields, Json, Points
from hyperadapt.backends.qdrant.schema import ALGORITHM
from hyperadapt.errors import (
    BackendError,
)

if TYPE_CHECKING:
    from hyperadapt.backends.qdrant.client_catalog import ClientCatalog

NOTE = "hyperadapt"  # our key in a collection's metadata

_POLL_SECONDS = 0.25
_WRITE: Json = {"wait": True, "ordering": models.WriteOrdering.MEDIUM}  # replicas agree on order


class ClientPoints(Points):
    remote = True

    def __init__(self, catalog: ClientCatalog, name: str, real: str) -> None:
        self.name, self._real, self._catalog = name, real, catalog

    def _calling(self) -> AbstractContextManager[QdrantClient]:
        return self._catalog.calling(self.name)

    def _info(self) -> models.CollectionInfo:
        with self._calling() as client:
            return client.get_collection(self._real)

    def note(self) -> Json | None:
        return (self._info().config.metadata or {}).get(NOTE)

    def save_note(self, note: Json) -> None:
        with self._calling() as client:
            client.update_collection(self._real, metadata={NOTE: note})

    def describe(self) -> Description:
        info = self._info()
        vectors = info.config.params.vectors or {}
        named = vectors if isinstance(vectors, dict) else {"": vectors}
        return Description(
            {name: (params.size, params.distance.value) for name, params in named.items()},
            info.indexed_vectors_count or 0,
            info.config.hnsw_config.full_scan_threshold,
        )

    def query(self, requests: Sequence[Json]) -> Any:
        filters: dict[int, models.Filter] = {}

        def parsed(request: Json) -> Json:
            """A round repeats a few filters, which are slow to validate: do each once."""
            request = dict(request)
            if where := request.get("filter"):
                if id(where) not in filters:
                    filters[id(where)] = models.Filter(**where)
                request["filter"] = filters[id(where)]
            if "prefetch" in request:
                request["prefetch"] = [models.Prefetch(**parsed(p)) for p in request["prefetch"]]
            return request

        with self._calling() as client:
            batch = [models.QueryRequest(**parsed(request)) for request in requests]
            return [answer.points for answer in client.query_batch_points(self._real, batch)]

    def retrieve(self, keys: Sequence[Any], payload: Fields, vectors: Fields) -> Any:
        with self._calling() as client:
            return client.retrieve(self._real, list(keys), payload, vectors)

    def scroll(
        self, where: Json | None, start: Any, limit: int, payload: Fields, vectors: Fields
    ) -> Any:
        with self._calling() as client:
            return client.scroll(
                self._real,
                _filter(where),
                limit,
                offset=start,
                with_payload=payload,
                with_vectors=vectors,
            )

    def count(self, where: Json | None, exact: bool = True) -> int:
        with self._calling() as client:
            return client.count(self._real, _filter(where), exact).count

    def facet(self, key: str, where: Json | None, limit: int) -> dict[Any, int]:
        with self._calling() as client:
            hits = client.facet(self._real, key, _filter(where), limit).hits
            return {hit.value: hit.count for hit in hits}

    def upsert(self, points: Sequence[Json]) -> None:
        with self._calling() as client:
            batch = models.Batch(
                ids=[point["id"] for point in points],
                vectors=[point["vector"].tolist() for point in points],
                payloads=[point["payload"] for point in points],
            )
            _applied(client.upsert(self._real, batch, **_WRITE))

    def delete(self, keys: Sequence[str]) -> None:
        with self._calling() as client:
            _applied(client.delete(self._real, list(keys), **_WRITE))

    def delete_where(self, where: Json) -> None:
        with self._calling() as client:
            _applied(client.delete(self._real, models.Filter(**where), **_WRITE))

    def index(self, config: Json, hnsw: Json) -> None:
        rows = self.count(None)
        if self._catalog.release < (1, 21) or ALGORITHM not in models.HnswConfigDiff.model_fields:
            hnsw = {setting: value for setting, value in hnsw.items() if setting != ALGORITHM}
        with self._calling() as client:
            client.update_collection(
                self._real,
                hnsw_config=models.HnswConfigDiff(**hnsw),
                optimizers_config=models.OptimizersConfigDiff(
                    indexing_threshold=hnsw["full_scan_threshold"]
                ),
            )
        while not self._catalog.local:
            time.sleep(_POLL_SECONDS)  # the status is still green before the optimizers start
            info = self._info()
            if info.status == models.CollectionStatus.RED:
                raise BackendError(f"qdrant could not build the index: {info.optimizer_status}")
            # Under steady writes, the status never comes back to green.
            covered = (info.indexed_vectors_count or 0) >= rows
            if covered or info.status == models.CollectionStatus.GREEN:
                return

    def publish(self) -> bool:
        return self._catalog.publish(self.name, self._real)

    def remove(self) -> None:
        with self._calling() as client:
            client.delete_collection(self._real)


def _filter(where: Json | None) -> models.Filter | None:
    return models.Filter(**where) if where else None


def _applied(result: models.UpdateResult) -> None:
    if result.status != models.UpdateStatus.COMPLETED:
        raise BackendError(f"qdrant has not applied the write: its status is {result.status.value}")
