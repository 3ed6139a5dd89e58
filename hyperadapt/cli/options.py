"""The options that commands share, and the objects that they stand for.

`--help` imports this module, so it imports whatever needs NumPy only inside functions.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hyperadapt.errors import InvalidInputError, NotFoundError
from hyperadapt.formats.reading import Reading as Reading

if TYPE_CHECKING:
    from hyperadapt.collection import Collection
    from hyperadapt.indexes import AnyIndex
    from hyperadapt.spec.hits import Id
    from hyperadapt.spec.spaces import AnySpace
    from hyperadapt.strategies import AnyStrategy

_SPACES = "poincare, lorentz, tangent or polar"

File = Annotated[Path, Argument(metavar="FILE", help="A file of vectors.")]
Uri = Annotated[
    str, Argument(metavar="URI", help="A database, such as faiss:./db or qdrant://localhost:6333.")
]
Name = Annotated[str, Argument(metavar="NAME", help="A collection.")]
Space = Annotated[str | None, Option("--space", help=f"{_SPACES}. It is never guessed.")]
Curvature = Annotated[
    float | None, Option("--curvature", help="The real, negative curvature. -1 unless given.")
]
Time = Annotated[
    str | None,
    Option("--time", help="Where Lorentz vectors have their height: first, last or omitted."),
]
Data = Annotated[Path | None, Option("--data", help="A file of your own vectors.")]
Queries = Annotated[Path | None, Option("--queries", help="A file of real queries.")]
Strategy = Annotated[
    str, Option("--strategy", help="auto, or a name with any settings: prefetch:limit=500.")
]
Index = Annotated[
    str | None,
    Option("--index", help="flat, hnsw, ivf-sq8, hnsw:m=32,ef=64, or an engine's own: AUTOINDEX."),
]
IdType = Annotated[
    str | None, Option("--id-type", help='text or int, for a collection that has both "7" and 7.')
]
Recall = Annotated[float, Option("--recall", help="The recall@10 that the plan must reach.")]
Out = Annotated[Path | None, Option("--out", help="A folder for the report.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


_READING = {
    "format": Option(
        help="npy, npz, safetensors, torch, word2vec, word2vec-binary, csv, tsv, table, parquet "
        "or jsonl."
    ),
    "array": Option(help="The array of vectors, if there are several."),
    "query_array": Option(help="The array of queries, likewise."),
    "id_column": Option(help="The ids: a name, a position from 1, or none."),
    "columns": Option(help="The coordinates: x,y or x0:x9 or 'dim_*' or 2:11."),
    "header": Option(help="Whether a table names its columns."),
    "delimiter": Option(help="The character between cells, or tab."),
    "decimal": Option(help="The decimal mark: . or ,"),
    "skip_rows": Option(min=0, help="Lines to skip at the top."),
    "encoding": Option(help="The encoding of a text file."),
}
AS_FOUND = Reading()


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameter `reading: Reading = AS_FOUND` into the options of `Reading`."""
    own = inspect.signature(command).parameters
    shared = {
        name: field.replace(annotation=Annotated[field.annotation, _READING[name]])
        for name, field in inspect.signature(Reading).parameters.items()
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        reading = Reading(**{name: given.pop(name) for name in shared})
        command(**given, reading=reading)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in {**own, **shared}.items()
        if name != "reading"
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def space_of(space: str | None, curvature: float | None, time: str | None) -> AnySpace:
    from hyperadapt.spec.spaces import Lorentz, Poincare, Polar, Tangent

    if space is None:
        raise InvalidInputError(
            f"--space is needed: {_SPACES}. It is never guessed; "
            "`hyperadapt inspect FILE` shows what the numbers allow"
        )
    models: dict[str, Any] = {m.__name__.lower(): m for m in (Poincare, Lorentz, Tangent, Polar)}
    model = models.get(space.lower().replace("é", "e"))
    if model is None:
        raise InvalidInputError(f"unknown space {space!r}: use {_SPACES}")
    if time is not None and model is not Lorentz:
        raise InvalidInputError("--time is only for --space lorentz")
    given = {"curvature": curvature, "time": time}
    made: AnySpace = model(**{name: value for name, value in given.items() if value is not None})
    return made


def index_of(index: str | None) -> AnyIndex | None:
    from hyperadapt.indexes import parse_index

    return None if index is None else parse_index(index)


def strategy_of(strategy: str) -> AnyStrategy | str:
    from hyperadapt.strategies import parse_strategy

    return parse_strategy(strategy) or "auto"


def stored_id(items: Collection, text: str, id_type: str | None = None) -> Id:
    """The id that was typed. A shell cannot tell 7 from "7", so the collection is asked."""
    from hyperadapt.dataset import spells_integer_id

    if id_type not in (None, "text", "int"):
        raise InvalidInputError(f"--id-type is text or int, not {id_type!r}")
    readings: list[Id] = [text] if id_type != "int" else []
    readings += [int(text)] if spells_integer_id(text) and id_type != "text" else []
    found: list[Id] = items.get(readings).ids
    if len(found) > 1:
        raise InvalidInputError(f'both "{text}" and {text} are ids here: add --id-type text or int')
    if not found:
        raise NotFoundError(f"no item has the id {text!r}")
    return found[0]
