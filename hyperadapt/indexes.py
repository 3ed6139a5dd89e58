"""The indexes that a collection can ask for. A setting left as None is chosen by measuring."""

import numbers
from typing import Any, ClassVar, Literal

import msgspec

from hyperadapt.errors import InvalidInputError

type Storage = Literal["float32", "fp16", "sq8", "pq"]
_STORAGE = {
    "float32": "float32", "fp32": "float32", "fp16": "fp16", "float16": "fp16", "pq": "pq",
    "sq8": "sq8", "8-bit": "sq8", "8bit": "sq8", "int8": "sq8",
}  # fmt: skip


class Index(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", omit_defaults=True):
    kind: ClassVar[str]
    storage: Storage = "float32"

    def __post_init__(self) -> None:
        storage = _STORAGE.get(str(self.storage or "float32").lower())
        if storage is None:
            raise InvalidInputError(
                f'storage must be "float32", "fp16", "sq8" (8-bit) or "pq", not {self.storage!r}'
            )
        msgspec.structs.force_setattr(self, "storage", storage)
        for setting in ("m", "ef_construction", "ef", "nlist", "nprobe"):
            if (value := getattr(self, setting, None)) is not None:
                least = 2 if setting == "m" else 1
                if not isinstance(value, numbers.Integral) or int(value) < least:
                    raise InvalidInputError(f"{setting} must be {least} or more, not {value!r}")
                msgspec.structs.force_setattr(self, setting, int(value))

    @property
    def effort(self) -> int | None:
        """The search-time setting, if the user fixed it."""
        return None

    @property
    def label(self) -> str:
        """A short name, which `parse_index` reads."""
        return self.kind if self.storage == "float32" else f"{self.kind}-{self.storage}"


class Flat(Index, frozen=True, tag="flat"):
    """No index: every row is scanned."""

    kind = "flat"


class HNSW(Index, frozen=True, tag="hnsw"):
    """A graph with `m` links a node, searched with a beam of `ef`."""

    kind = "hnsw"
    m: int = 16
    ef_construction: int = 100
    ef: int | None = None

    @property
    def effort(self) -> int | None:
        return self.ef


class IVF(Index, frozen=True, tag="ivf"):
    """`nlist` clusters, of which `nprobe` are searched."""

    kind = "ivf"
    nlist: int | None = None
    nprobe: int | None = None

    @property
    def effort(self) -> int | None:
        return self.nprobe

    def lists(self, rows: int) -> int:
        """How many clusters to make of `rows` rows."""
        # Once the rows outgrow the cache, reading a list costs more than choosing among them.
        usual = min(max(rows**0.5, rows / 400), 2 * rows**0.5, rows / 39)
        return max(1, min(self.nlist or int(usual), rows))


class EngineIndex(Index, frozen=True, tag="engine"):
    """An index that only the engine knows, with its own build and search parameters."""

    kind = "engine"
    name: str
    build: dict[str, Any] = {}
    search: dict[str, Any] = {}

    @property
    def label(self) -> str:
        return self.name


type AnyIndex = Flat | HNSW | IVF | EngineIndex


def parse_index(text: str) -> AnyIndex:
    """Read `hnsw`, `ivf-sq8`, `hnsw:m=32,ef=64`, or an engine's own name in capitals."""
    name, _, listed = text.partition(":")
    kind, _, storage = name.lower().partition("-")
    settings = parse_settings(listed)
    try:
        if known := {"flat": Flat, "hnsw": HNSW, "ivf": IVF}.get(kind):
            index: AnyIndex = known(storage=storage, **settings)
            return index
    except TypeError as error:
        raise InvalidInputError(f"cannot read the settings of index {text!r}: {error}") from None
    if name.isupper():
        return EngineIndex(name, settings)
    raise InvalidInputError(
        f"unknown index {text!r}: use flat, hnsw or ivf, optionally with -fp16, -sq8 or -pq, "
        "or an engine's own name in capitals"
    )


def parse_settings(listed: str) -> dict[str, Any]:
    """Read `m=32,ef=64`."""
    pairs = (pair.partition("=") for pair in listed.split(",") if pair)
    try:
        return {key.strip(): msgspec.json.decode(value) for key, _, value in pairs}
    except msgspec.DecodeError:
        raise InvalidInputError(f"settings are written as in m=32,ef=64, not {listed!r}") from None
