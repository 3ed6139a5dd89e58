"""What a reader is told, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # `--help` imports this module, and must not load NumPy
    from hyperadapt.spec.hits import Id, Metadata
    from hyperadapt.spec.points import Floats


@dataclass(frozen=True)
class Embeddings:
    """The contents of a file. What the file does not have is None."""

    vectors: Floats
    ids: list[Id] | None = None
    metadata: list[Metadata] | None = None
    queries: Floats | None = None

    def __repr__(self) -> str:
        rows, width = self.vectors.shape
        return f"<Embeddings: {rows:,} × {width:,}, {self.vectors.dtype}>"


@dataclass(frozen=True)
class Layout:
    """The arguments of `read`, which describes them."""

    array: str | None
    id_column: str | int | Literal[False] | None
    columns: str | Sequence[str | int] | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    skip_rows: int
    encoding: str


def listed(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
