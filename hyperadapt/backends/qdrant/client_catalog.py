"""Collections through qdrant-client: a server over HTTP or gRPC, or the client's local mode."""

import re
import secrets
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import grpc
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import UnexpectedResponse

from hyperadapt.backends.base import Capabilities, Costs
from hyperadapt.backends.qdrant.client_points import NOTE, ClientPoints
from hyperadapt.backends.qdrant.driver import Catalog, Json, Points
from hyperadapt.backends.qdrant.schema import INDEXES, LINKS
from hyperadapt.backends.support import Address, engine_errors, refuse_unknown
from hyperadapt.errors import (
    BackendError,
    HyperadaptError,
    InvalidInputError,
    NotFoundError,
    UnsupportedError,
)

OPTIONS = ("token", "timeout", "prefer_grpc", "grpc_port", "grpc_options", "pool_size", "verify")
SETTINGS = (
    "shard_number",
    "replication_factor",
    "write_consistency_factor",
    "on_disk_payload",
    "optimizers_config",
    "wal_config",
    "strict_mode_config",
)
OLDEST_SERVER = (1, 16)  # collection metadata, and ACORN

_CONNECT_SECONDS, _CALL_SECONDS = 5, 60
# Estimates: the engine is as in Edge, and the client spends the rest on its models.
_SERVER = Capabilities(INDEXES, Costs(400, 12, 0.015, 0.0002, 0.8, trip=200), links=LINKS)
_LOCAL = replace(_SERVER, indexes=frozenset({"flat"}), costs=Costs(400, 20, 5, 0.002))
_local_locks: WeakKeyDictionary[QdrantClient, threading.RLock] = WeakKeyDictionary()


class ClientCatalog(Catalog):
    """A collection has a name of its own for each incarnation, and an alias once it is whole."""

    engine = "qdrant"

    def __init__(self, client: Any, owned: bool) -> None:
        if not isinstance(client, QdrantClient):
            raise InvalidInputError(f"pass a QdrantClient, not {type(client).__name__}")
        self._client, self._owned = client, owned
        options = client.init_options
        self._secrets = [options.get("api_key"), *(options.get("headers") or {}).values()]
        self.local = options.get("location") == ":memory:" or options.get("path") is not None
        self.capabilities = _LOCAL if self.local else _SERVER
        # Local mode is not safe for threads.
        self._lock: AbstractContextManager[Any] = (
            _local_locks.setdefault(client, threading.RLock()) if self.local else nullcontext()
        )
        with self.calling():
            self._version = client.info().version
        self.release = tuple(map(int, re.findall(r"\d+", self._version)[:2]))
        if self.release < OLDEST_SERVER:
            oldest = ".".join(map(str, OLDEST_SERVER))
            raise UnsupportedError(f"Qdrant {self._version} is too old: use {oldest} or later")

    @classmethod
    def connect(
        cls, address: Address, token: str | None = None, timeout: Any = None, **options: Any
    ) -> Self:
        token = token or address.password or address.user
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InvalidInputError("the token must be printable ASCII, with no space around it")
        url = address.url(6333)

        def client(seconds: int) -> QdrantClient:
            return QdrantClient(
                url=url,
                prefix=address.path or None,
                api_key=token,
                timeout=seconds,
                check_compatibility=False,
                **options,
            )

        # The client has one timeout, and a write may need far longer than a greeting.
        with (
            engine_errors(f"cannot use Qdrant at {url}", [token], _translate_login),
            closing(client(timeout or _CONNECT_SECONDS)) as greeter,
        ):
            greeter.get_aliases()  # unlike the version, this needs a login
        return cls(client(timeout or _CALL_SECONDS), owned=True)

    @contextmanager
    def calling(self, collection: str | None = None) -> Iterator[QdrantClient]:
        def translate(error: Exception) -> HyperadaptError | None:
            missing = _status(error) in (404, grpc.StatusCode.NOT_FOUND) or self.local
            if collection and missing and re.search("Collection .* (not found|doesn)", str(error)):
                return NotFoundError(f"the collection {collection!r} has been dropped")
            return _translate_login(error)

        with self._lock, engine_errors("qdrant", self._secrets, translate):
            if not self.local:
                yield self._client
                return
            with warnings.catch_warnings():
                # We send what a server needs; that local mode ignores it is no news to the user.
                warnings.filterwarnings("ignore", "Payload indexes have no|Local mode performs")
                yield self._client

    def version(self) -> str:
        return f"{self._version} (local mode)" if self.local else self._version

    def aliases(self) -> dict[str, str]:
        with self.calling() as client:
            return {one.alias_name: one.collection_name for one in client.get_aliases().aliases}

    def collections(self) -> list[str]:
        with self.calling() as client:
            return [one.name for one in client.get_collections().collections]

    def names(self) -> list[str]:
        return [name for name, real in self.aliases().items() if _is_incarnation(real, name)]

    def find(self, name: str) -> Points | None:
        if real := self.aliases().get(name):
            return ClientPoints(self, name, real)
        return ClientPoints(self, name, name) if name in self.collections() else None

    def draft(
        self, name: str, config: Json, payload_indexes: Json, note: Json, settings: Json
    ) -> Points:
        refuse_unknown("Qdrant", settings, SETTINGS)
        try:
            checked = models.CreateCollection(**settings)
        except ValueError as error:
            raise InvalidInputError(f"Qdrant does not take these settings: {error}") from None
        arguments = {setting: getattr(checked, setting) for setting in settings}
        # No graph is built until the rows are in.
        optimizers = checked.optimizers_config or models.OptimizersConfigDiff()
        arguments["optimizers_config"] = optimizers.model_copy(update={"indexing_threshold": 0})
        real = f"{name}__{secrets.token_hex(6)}"
        with self.calling(name) as client:
            vectors = models.VectorParams(**config)
            client.create_collection(real, vectors, metadata={NOTE: note}, **arguments)
            for field, index in payload_indexes.items():
                parsed = models.CreateFieldIndex(field_name=field, field_schema=index)
                client.create_payload_index(real, field, parsed.field_schema, wait=True)
            ticket = models.CreateAlias(collection_name=real, alias_name=_ticket(real))
            client.update_collection_aliases([models.CreateAliasOperation(create_alias=ticket)])
        return ClientPoints(self, name, real)

    def publish(self, name: str, real: str) -> bool:
        """Rename a draft's ticket, an alias, to its name, unless a rival was first.

        An alias silently replaces another. But one call holds the lock on aliases, and renaming
        a missing one fails: so the same call first takes every rival's ticket away.
        """
        while True:
            collections, aliases = self.collections(), self.aliases()
            if name in aliases or name in collections or _ticket(real) not in aliases:
                return False
            rivals = {
                one for one in (*collections, *aliases.values()) if _is_incarnation(one, name)
            }
            rivals.remove(real)
            tickets = [_ticket(rival) for rival in rivals if _ticket(rival) in aliases]
            renames = [_rename(ticket, f"{ticket}_lost") for ticket in tickets]
            try:
                with self.calling() as client:
                    client.update_collection_aliases([*renames, _rename(_ticket(real), name)])
                break
            except BackendError:
                now = self.aliases()
                if now.get(name) == real:  # only the reply was lost
                    break
                if all(ticket in now for ticket in (_ticket(real), *tickets)):
                    raise
        # The rivals lost, or were killed. One to which the user has given an alias is no draft.
        rivals -= {one for alias, one in aliases.items() if not alias.startswith(_ticket(one))}
        for rival in rivals:
            with suppress(NotFoundError):
                if (points := ClientPoints(self, name, rival)).note():
                    points.remove()
        return True

    def close(self) -> None:
        if self._owned:
            self._client.close()


def _is_incarnation(real: str, name: str) -> bool:
    return re.fullmatch(rf"{re.escape(name)}__[0-9a-f]{{12}}", real) is not None


def _ticket(real: str) -> str:
    return f"{real}_draft"


def _rename(old: str, new: str) -> models.RenameAliasOperation:
    rename = models.RenameAlias(old_alias_name=old, new_alias_name=new)
    return models.RenameAliasOperation(rename_alias=rename)


def _status(error: Exception) -> Any:
    if isinstance(error, UnexpectedResponse):
        return error.status_code
    return error.code() if isinstance(error, grpc.RpcError) else None


def _translate_login(error: Exception) -> HyperadaptError | None:
    if _status(error) in (401, grpc.StatusCode.UNAUTHENTICATED):
        return BackendError("qdrant refused the login: check the token")
    return None
