"""The driver for one collection of Qdrant Edge: a shard in a folder of its own."""

import json
import os
import secrets
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hyperadapt.backends.qdrant import edge_models
from hyperadapt.backends.qdrant.driver import Description, Fields, Json, Points
from hyperadapt.backends.qdrant.edge_models import condition, edge
from hyperadapt.backends.support import engine_errors
from hyperadapt.errors import BackendError, NotFoundError

UNFINISHED = ".hyperadapt-unfinished-"  # starts the name of a draft, or of a half-removed shard
NAMES_LOCK = threading.RLock()  # over which shard is in which folder

_NOTE = "hyperadapt.json"
_CHANGES = "hyperadapt.changes"  # its length counts the rows changed since the graphs were built
_CONFIG = "edge_config.json"
# Before 0.9, Edge does not replay its log: a kill would leave new vectors with old payloads. So
# there we keep the write under way in a file, and repeat it on loading.
_PENDING = "hyperadapt.pending"
_BEFORE_0_9 = not hasattr(edge, "QueryBatchRequest")
# Edge indexes only when told to, and then builds the graphs anew. New rows are scanned until then.
_REINDEX_SHARE, _REINDEX_ROWS = 0.15, 500


class EdgePoints(Points):
    remote = False

    def __init__(self, name: str, folder: Path, owner: object) -> None:
        self.name, self.folder = name, folder
        self._owner = owner  # the folder stays ours while a collection is in use
        self.removed = self._closed = False
        self._shard: Any = None
        self.lock = threading.RLock()

    @contextmanager
    def _held(self) -> Iterator[None]:
        with self.lock, engine_errors("qdrant-edge"):
            if self.removed:
                raise NotFoundError(f"the collection {self.name!r} has been dropped")
            if self._closed:
                raise BackendError("qdrant-edge: the connection is closed")
            yield

    def _loaded(self) -> Any:
        if self._shard is None:
            if not (self.folder / _CONFIG).is_file():
                raise BackendError(f"qdrant-edge: {self.folder} holds no shard")
            self._shard = edge.EdgeShard.load(str(self.folder))
            if (pending := self.folder / _PENDING).exists():
                self._commit(edge_models.operation(json.loads(pending.read_bytes())))
        return self._shard

    def _unload(self) -> None:
        shard, self._shard = self._shard, None
        if shard is not None:
            shard.close()

    def _config(self) -> Any:
        return json.loads((self.folder / _CONFIG).read_text())

    def create(self, config: Json, payload_indexes: Json, note: Json) -> None:
        with self._held():
            self.folder.mkdir()
            settings = edge.EdgeConfig(edge_models.vector_params(config), on_disk_payload=False)
            self._shard = edge.EdgeShard.create(str(self.folder), settings)
            for field, index in payload_indexes.items():
                params = edge_models.payload_index(index)
                self._shard.update(edge.UpdateOperation.create_field_index(field, params))
            self.save_note(note)

    def close(self) -> None:
        with self.lock, engine_errors("qdrant-edge"):
            self._closed = True
            self._unload()

    def note(self) -> Json | None:
        with self._held():
            file = self.folder / _NOTE
            return json.loads(file.read_text()) if file.is_file() else None

    def save_note(self, note: Json) -> None:
        with self._held():
            _replace(self.folder / _NOTE, note)

    def describe(self) -> Description:
        with self._held():
            indexed, config = self._loaded().info().indexed_vectors_count, self._config()
            return Description(
                {name: (one["size"], one["distance"]) for name, one in config["vectors"].items()},
                indexed,
                (config.get("hnsw_config") or {}).get("full_scan_threshold", 10_000),
            )

    def query(self, requests: Sequence[Json]) -> Any:
        with self._held():
            shard, translator = self._loaded(), edge_models.Translator()
            batch = list(map(translator.request, requests))
            if _BEFORE_0_9:
                return list(map(shard.query, batch))
            return shard.query_batch(edge.QueryBatchRequest(batch))

    def retrieve(self, keys: Sequence[Any], payload: Fields, vectors: Fields) -> Any:
        with self._held():
            return self._loaded().retrieve(list(keys), payload, vectors)

    def scroll(
        self, where: Json | None, start: Any, limit: int, payload: Fields, vectors: Fields
    ) -> Any:
        with self._held():
            request = edge.ScrollRequest(start, limit, condition(where), payload, vectors)
            return self._loaded().scroll(request)

    def count(self, where: Json | None, exact: bool = True) -> int:
        with self._held():
            return int(self._loaded().count(edge.CountRequest(exact, condition(where))))

    def facet(self, key: str, where: Json | None, limit: int) -> dict[Any, int]:
        with self._held():
            request = edge.FacetRequest(key, limit, False, condition(where))
            return {hit.value: hit.count for hit in self._loaded().facet(request).hits}

    def upsert(self, points: Sequence[Json]) -> None:
        self._write({"upsert": points}, len(points))

    def delete(self, keys: Sequence[str]) -> None:
        self._write({"delete": keys}, len(keys))

    def delete_where(self, where: Json) -> None:
        self._write({"delete_where": where}, self.count(where))

    def _write(self, write: Json, rows: int) -> None:
        with self._held():
            shard, operation = self._loaded(), edge_models.operation(write)
            if self.folder.name.startswith(UNFINISHED):
                shard.update(operation)  # a draft need not outlive its writer
            else:
                if _BEFORE_0_9:
                    _replace(self.folder / _PENDING, write)
                self._commit(operation)
            self._keep_indexed(rows)

    def _commit(self, operation: Any) -> None:
        self._shard.update(operation)
        self._shard.flush()
        (self.folder / _PENDING).unlink(missing_ok=True)

    def _keep_indexed(self, rows: int) -> None:
        changes = self.folder / _CHANGES
        if changes.exists():
            changed = changes.stat().st_size + rows
            os.truncate(changes, changed)
            if changed > max(_REINDEX_ROWS, _REINDEX_SHARE * self._shard.info().points_count):
                self._optimize()

    def _optimize(self) -> None:
        if (leftovers := self.folder / "temp_segments").exists():  # of a build that was killed
            shutil.rmtree(leftovers)
        self._shard.optimize()
        self._shard.flush()
        (self.folder / _CHANGES).write_bytes(b"")

    def index(self, config: Json, hnsw: Json) -> None:
        with self._held():
            self._loaded()
            known, hnsw = self._config().get("hnsw_config") or {}, edge_models.supported(hnsw)
            if any(known.get(setting) != value for setting, value in hnsw.items()):
                self._unload()  # only loading takes a new configuration
                optimizers = edge.EdgeOptimizersConfig(
                    deleted_threshold=_REINDEX_SHARE / 2,
                    default_segment_number=1,
                    indexing_threshold=hnsw["full_scan_threshold"],
                )
                settings = edge.EdgeConfig(
                    edge_models.vector_params(config),
                    hnsw_config=edge_models.hnsw_config(hnsw),
                    optimizers=optimizers,
                )
                self._shard = edge.EdgeShard.load(str(self.folder), settings)
            self._optimize()

    def publish(self) -> bool:
        with self._held():
            self._loaded().flush()
            self._unload()
            with NAMES_LOCK:
                target = self.folder.with_name(self.name)
                if target.exists():
                    return False
                self.folder = self.folder.rename(target)
            return True

    def remove(self) -> None:
        with self._held():
            self._unload()
            with NAMES_LOCK:
                self.folder = self.folder.rename(unfinished_folder(self.folder.parent))
                self.removed = True
            shutil.rmtree(self.folder)

    def size(self) -> int:
        with self._held():
            # Edge makes its files large and sparse, so count the blocks in use.
            return sum(file.stat().st_blocks * 512 for file in self.folder.rglob("*"))


def unfinished_folder(root: Path) -> Path:
    return root / f"{UNFINISHED}{secrets.token_hex(6)}"


def _replace(path: Path, content: Json) -> None:
    fresh = path.with_suffix(".new")
    with fresh.open("wb") as file:
        file.write(msgspec.json.encode(content, enc_hook=np.ndarray.tolist))
        file.flush()
        os.fsync(file.fileno())
    fresh.replace(path)
