"""Calls to Milvus, as protocol messages.

`MilvusClient` sets up the channel. Its own methods are not used: they make several objects for
each returned row, poll slowly, and retry a dead server for minutes.
"""

import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import grpc
from pymilvus.grpc_gen import common_pb2, milvus_pb2

from hyperadapt.backends.support import engine_errors, redact
from hyperadapt.errors import BackendError, HyperadaptError

CALL_TIMEOUT = 120.0
_POLL = 0.05
_RATE_LIMITED = 8


class RefusedError(BackendError):
    """Milvus answered, and said no."""


class TooLargeError(BackendError):
    """A reply is past the server's size limit."""


def wait_until(done: Callable[[], bool]) -> None:
    pause = _POLL
    while not done():
        time.sleep(pause)
        pause = min(pause * 1.1, 1.0)


def pairs(values: dict[str, str]) -> list[Any]:
    return [common_pb2.KeyValuePair(key=key, value=value) for key, value in values.items()]


def unpair(listed: Sequence[Any]) -> dict[str, str]:
    return {pair.key: pair.value for pair in listed}


class Connection:
    """A server, reached through the channel of a `MilvusClient`."""

    def __init__(
        self, client: Any, timeout: float | None, owned: bool, secrets: Sequence[str | None] = ()
    ) -> None:
        self._client, self._owned, self._secrets = client, owned, secrets
        self._timeout = timeout or CALL_TIMEOUT
        # For each collection, the timestamp that a read must have caught up with.
        self.written: dict[str, int] = {}
        self.lock: AbstractContextManager[Any] = nullcontext()
        reported = self.call("GetVersion").version
        if reported.startswith("v2.2-testing-20230824"):  # how one build of 2.3.0 calls itself
            reported = "2.3.0"
        self.lite = reported.startswith("milvus_lite")
        number = re.search(r"\d+(\.\d+)+", reported)
        self.version: str = number[0] if number else reported
        self.release = tuple(map(int, number[0].split("."))) if number else (0,)
        if self.lite:
            self.lock = threading.RLock()  # Milvus Lite has no locking of its own

    def call(self, method: str, **fields: Any) -> Any:
        return self.send(method, getattr(milvus_pb2, f"{method}Request")(**fields))

    def send(self, method: str, request: Any) -> Any:
        return self.send_all(method, [request])[0]

    def send_all(self, method: str, requests: Sequence[Any]) -> list[Any]:
        """Send side by side, and again whatever the server only asks to put off."""
        deadline = time.monotonic() + self._timeout
        with self.lock, engine_errors("Milvus", self._secrets, self._translate):
            replies = self._exchange(method, requests)
            for at, request in enumerate(requests):
                while _put_off(replies[at]) and time.monotonic() < deadline:
                    time.sleep(10 * _POLL)
                    replies[at] = self._exchange(method, [request])[0]
                status = getattr(replies[at], "status", replies[at])
                if status.code or status.error_code:
                    large = re.search("exceed the limit size|larger than max", status.reason)
                    message = redact(f"Milvus: {status.reason[:500]}", self._secrets)
                    raise (TooLargeError if large else RefusedError)(message)
        return replies

    def catch_up(self, collection: str, timestamp: int = 0) -> None:
        """Make later reads see what was written up to a timestamp, or up to now."""
        timestamp = timestamp or (
            time.time_ns() if self.lite else self.call("AllocTimestamp").timestamp
        )
        self.written[collection] = max(timestamp, self.written.get(collection, 0))

    def exists(self, collection: str) -> bool:
        return bool(self.call("HasCollection", collection_name=collection).value)

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None and self._owned:
            client.close()

    def _exchange(self, method: str, requests: Sequence[Any]) -> list[Any]:
        if self._client is None:
            raise BackendError("the connection to Milvus is closed")
        return self._transmit(method, requests)

    def _transmit(self, method: str, requests: Sequence[Any]) -> list[Any]:
        rpc = getattr(self._client._get_connection()._stub, method)
        metadata = self._client._generate_call_context().to_grpc_metadata()
        options = {"timeout": self._timeout, "metadata": metadata}
        if len(requests) == 1 or self.lite:
            return [rpc(request, **options) for request in requests]
        futures = [rpc.future(request, **options) for request in requests]
        return [future.result() for future in futures]

    def _translate(self, error: Exception) -> HyperadaptError | None:
        if not isinstance(error, grpc.RpcError):
            return None
        code = error.code()
        message = redact(f"Milvus: {code.name}: {error.details()}", self._secrets)
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return TooLargeError(message)
        if code in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNIMPLEMENTED):
            return RefusedError(message)
        return BackendError(message)


def _put_off(reply: Any) -> bool:
    status = getattr(reply, "status", reply)
    return bool(status.code == _RATE_LIMITED or status.error_code == common_pb2.RateLimit)


class Folder:
    """Milvus Lite on one folder. It locks the folder, so a process's connections share it."""

    _open: ClassVar[dict[Path, Folder]] = {}
    _guard = threading.Lock()

    def __init__(self, path: Path) -> None:
        from milvus_lite.adapter.grpc.servicer import MilvusServicer
        from milvus_lite.db import MilvusLite

        with engine_errors("Milvus Lite"):
            self._database = MilvusLite(str(path))
        self._path, self._users = path, 0
        self.servicer = MilvusServicer(self._database)
        self.lock = threading.RLock()
        self.written: dict[str, int] = {}

    @classmethod
    def acquire(cls, path: Path) -> Folder:
        path = path.resolve()
        with cls._guard:
            folder = cls._open[path] = cls._open.get(path) or cls(path)
            folder._users += 1
        return folder

    def close(self) -> None:
        with self._guard, self.lock, engine_errors("Milvus Lite"):
            self._users -= 1
            if not self._users:
                del self._open[self._path]
                self._database.close()


class FolderConnection(Connection):
    """Milvus Lite, called directly. `MilvusClient` would serve it on a port, with no login."""

    def __init__(self, path: Path) -> None:
        folder = Folder.acquire(path)
        super().__init__(folder, None, owned=True)
        self.lock, self.written = folder.lock, folder.written

    def _transmit(self, method: str, requests: Sequence[Any]) -> list[Any]:
        return [getattr(self._client.servicer, method)(request, None) for request in requests]
