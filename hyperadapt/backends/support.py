"""What several backends need."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import numpy as np

from hyperadapt.errors import BackendError, HyperadaptError, InvalidInputError
from hyperadapt.probes import Found, Metric, Probe
from hyperadapt.spec.points import Floats, Ints

T = TypeVar("T")
_URI_SECRET = re.compile(r"(?<=://)[^/\s]*@|(?<=[?&])(?:password|token|api_key)=[^&\s]*")


@dataclass(frozen=True, repr=False)
class Address:
    """A URI taken apart: a folder, or a server."""

    folder: Path | None = None
    host: str = "localhost"
    port: int | None = None
    tls: bool = False
    path: str = ""
    user: str | None = None
    password: str | None = None

    @classmethod
    def parse(cls, uri: str) -> Address:
        scheme, _, rest = uri.partition(":")
        if not rest.startswith("//"):
            if "/" not in rest and "\\" not in rest:
                raise InvalidInputError(
                    f"{redact(uri)!r} is neither a folder nor a server. A folder has a slash, as "
                    f"in {scheme}:./data; a server is written {scheme}://host:port"
                )
            return cls(folder=Path(rest).expanduser().absolute())
        try:
            parts = urlsplit(uri)
            port = parts.port
        except ValueError:
            raise InvalidInputError(f"the {scheme} URI has no valid host and port") from None
        user, password = (part and unquote(part) for part in (parts.username, parts.password))
        host = parts.hostname or "localhost"
        return cls(
            None, host, port, scheme.endswith("+https"), parts.path.strip("/"), user, password
        )

    def url(self, default_port: int) -> str:
        """The server's base URL, without credentials or path."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port or default_port}"


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """The text without the credentials of any URI in it, and without these secrets."""
    text = _URI_SECRET.sub(lambda found: "***@" if found[0].endswith("@") else "***", text)
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return text


@contextmanager
def engine_errors(
    engine: str,
    secrets: Iterable[str | None] = (),
    translate: Callable[[Exception], HyperadaptError | None] = lambda error: None,
) -> Iterator[None]:
    """Turn what a client raises into one error of ours. Its cause is cut: it may hold a secret."""
    try:
        yield
    except HyperadaptError:
        raise
    except Exception as error:
        message = redact(f"{engine}: {str(error).strip() or type(error).__name__}", secrets)
        raise translate(error) or BackendError(message) from None


def native_name(name: str, longest: int = 48) -> str:
    """The name itself if every engine takes it as it is, else a likeness with a digest."""
    if re.fullmatch(rf"[a-z][a-z0-9_]{{1,{longest - 2}}}[a-z0-9]", name):
        return name
    likeness = re.sub(r"[^a-z0-9]+", "_", name.lower())[: longest - 19]
    return f"c_{likeness}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def batched[T](items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def found_from_lists(
    queries: Ints, positions: Sequence[Sequence[int]], scores: Sequence[Any] | None
) -> Found:
    """Pad ragged answers, one for each query, whose scores already mean "lower is nearer"."""
    if len(set(map(len, positions))) == 1:
        table = None if scores is None else np.array(scores, np.float64)
        return Found(queries, np.array(positions, np.int64), table)
    lengths = np.fromiter(map(len, positions), np.int64, len(positions))
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded = np.full(filled.shape, -1, np.int64)
    padded[filled] = [position for row in positions for position in row]
    if scores is None:
        return Found(queries, padded, None)
    padded_scores = np.full(filled.shape, np.inf)
    padded_scores[filled] = [score for row in scores for score in row]
    return Found(queries, padded, padded_scores)


def scan_vectors(probe: Probe, metric: Metric, parts: Iterable[tuple[Ints, Floats]]) -> Found:
    """Answer a probe on the client, from (positions, vectors) in parts, for an engine that
    cannot scan by itself."""
    from hyperadapt.backends.faiss.kernels import scan
    from hyperadapt.spec.oracle import smallest

    positions: Ints = np.empty((len(probe.vectors), 0), np.int64)
    scores: Floats = np.empty(positions.shape)
    for labels, vectors in parts:
        if len(labels):
            stored = np.ascontiguousarray(vectors, np.float32)
            new_scores, rows = scan(probe.vectors, stored, min(probe.limit, len(labels)), metric)
            merged = np.hstack([positions, labels[rows]]), np.hstack([scores, new_scores])
            positions, scores = smallest(*merged, probe.limit)
    return Found(probe.queries, positions, scores)


def refuse_unknown(engine: str, given: Iterable[str], known: Iterable[str] = ()) -> None:
    """Refuse options or settings by name, so that a misspelt one is not silently ignored."""
    if unknown := sorted(set(given).difference(known)):
        raise InvalidInputError(f"{engine} has no option named {', '.join(unknown)}")
