"""Milvus and Zilliz Cloud, and Milvus Lite for a folder."""

from collections.abc import Sequence
from typing import Any, Self

import grpc
from pymilvus import MilvusClient

from hyperadapt.backends.base import Backend, Capabilities, Costs, Layout, Store
from hyperadapt.backends.milvus.attached import AttachedStore
from hyperadapt.backends.milvus.connection import Connection, FolderConnection
from hyperadapt.backends.milvus.lite import LiteStore
from hyperadapt.backends.milvus.rounds import MAX_LIMIT
from hyperadapt.backends.milvus.server import ServerStore
from hyperadapt.backends.milvus.store import PHYSICAL, OwnStore, alias_of, name_in, resolve
from hyperadapt.backends.support import Address, engine_errors, redact, refuse_unknown
from hyperadapt.errors import (
    BackendError,
    InvalidInputError,
    NotFoundError,
    UnsupportedError,
)
from hyperadapt.probes import Metric

_CONNECT_TIMEOUT = 5.0
_TLS_OPTIONS = ("server_pem_path", "ca_pem_path", "client_pem_path", "client_key_path")
_SERVER_OPTIONS = ("token", "timeout", "server_name", *_TLS_OPTIONS)
_INDEXES = frozenset({"flat", "hnsw", "ivf", "ivf-sq8", "engine"})
_FP16 = frozenset({"flat-fp16", "hnsw-fp16", "ivf-fp16"})
_SERVER_COSTS = Costs(
    probe=40, candidate=4, scanned_row=0.05, scanned_number=0.002, effort=0.7, trip=250
)
_LITE_COSTS = Costs(probe=300, candidate=60, scanned_row=0.2, scanned_number=0.005)


def _dial(address: Address, token: str | None, timeout: float | None, **tls: Any) -> Connection:
    login = ":".join(filter(None, (address.user, address.password)))
    secrets = [token, (token or "").partition(":")[2], address.password or address.user]
    url = address.url(443 if address.tls else 19530)

    def explain(error: Exception) -> BackendError:
        while not isinstance(error, grpc.RpcError) and error.__cause__ not in (None, error):
            error = error.__cause__  # type: ignore[assignment]
        if not isinstance(error, grpc.RpcError):
            problem = str(error)
        elif error.code() == grpc.StatusCode.UNAUTHENTICATED or "auth" in str(error.details()):
            problem = "it refused the login"
        else:
            problem = f"it is unreachable ({error.details()})"
        return BackendError(redact(f"cannot connect to Milvus at {url}: {problem}", secrets))

    with engine_errors("Milvus", secrets, explain):
        client = MilvusClient(
            url,
            token=token or login,
            db_name=address.path,
            timeout=timeout or _CONNECT_TIMEOUT,
            dedicated=True,
            **tls,
        )
    return Connection(client, timeout, owned=True, secrets=secrets)


class MilvusBackend(Backend):
    client_packages = ("pymilvus",)

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        lite = connection.lite
        if connection.release < ((3,) if lite else (2, 3)):
            connection.close()
            raise UnsupportedError(
                f"version {connection.version} is too old: use Milvus 2.3 or Milvus Lite 3.0"
            )
        self.engine = "milvus-lite" if lite else "milvus"
        self._stores: type[OwnStore] = LiteStore if lite else ServerStore
        indexes = _INDEXES
        if not lite:
            indexes |= {"ivf-pq"} | (_FP16 if connection.release >= (2, 4) else set())
        costs = _LITE_COSTS if lite else _SERVER_COSTS
        embedded = isinstance(connection, FolderConnection)
        self.capabilities = Capabilities(
            indexes, costs, max_limit=MAX_LIMIT, scans_under_index=False, embedded=embedded
        )

    @classmethod
    def from_uri(cls, uri: str, **options: Any) -> Self:
        address = Address.parse(uri)
        if address.folder:
            refuse_unknown("Milvus", options, ("token", "timeout"))
            return cls(FolderConnection(address.folder))
        refuse_unknown("Milvus", options, _SERVER_OPTIONS)
        if not address.tls and options.keys() & set(_TLS_OPTIONS):
            raise InvalidInputError("certificates need TLS: write the URI as milvus+https://")
        return cls(_dial(address, **{"token": None, "timeout": None, **options}))

    @classmethod
    def from_client(cls, client: Any, **options: Any) -> Self:
        if not isinstance(client, MilvusClient):
            raise InvalidInputError(f"Milvus needs a MilvusClient, not {type(client).__name__}")
        refuse_unknown("Milvus", options, ("timeout",))
        return cls(Connection(client, options.get("timeout"), owned=False))

    def version(self) -> str:
        return self._connection.version

    def create(self, name: str, layout: Layout, manifest: str, **settings: Any) -> Store:
        return self._stores.draft(self._connection, name, layout, manifest, **settings)

    def open(self, name: str) -> Store:
        return self._stores(self._connection, *self._find(name))

    def attach(self, name: str, metric: Metric, **fields: str | None) -> Store:
        return AttachedStore(self._connection, self._describe(name), metric, **fields)

    def drop(self, name: str) -> None:
        with self._connection.lock:
            collection, _ = self._find(name)
            # Killed in between, this leaves a draft, which the next `create` clears.
            self._connection.call("DropAlias", alias=alias_of(name))
            self._stores.remove(self._connection, collection)

    def list(self) -> Sequence[str]:
        collections = self._connection.call("ShowCollections").collection_names
        aliases = {match[1] for match in map(PHYSICAL.fullmatch, collections) if match}
        found = {alias: resolve(self._connection, alias) for alias in aliases}
        names = {alias: name_in(self._notes(alias, each)) for alias, each in found.items() if each}
        return sorted(name for alias, name in names.items() if name and alias_of(name) == alias)

    def close(self) -> None:
        self._connection.close()

    def _describe(self, name: str) -> Any:
        description = resolve(self._connection, alias_of(name))
        if description is None:
            raise NotFoundError(f"there is no collection {name!r}")
        return description

    def _notes(self, alias: str, description: Any) -> dict[str, str]:
        """None count on a copy that something else made, as from a backup, under the alias."""
        if description.schema.name == alias:
            return {}
        return self._stores.read_notes(self._connection, description)

    def _find(self, name: str) -> tuple[str, dict[str, str]]:
        description = self._describe(name)
        notes = self._notes(alias_of(name), description)
        if name_in(notes) != name:
            raise UnsupportedError(f"hyperadapt did not create {name!r}: attach can read it")
        return description.schema.name, notes
