"""Which columns of a table are the id, the coordinates and the metadata."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, Protocol

import numpy as np

from hyperadapt.errors import InvalidInputError
from hyperadapt.formats.embeddings import Embeddings, Layout, listed
from hyperadapt.formats.values import as_ids, as_metadata
from hyperadapt.spec.arrays import as_floats
from hyperadapt.spec.points import Floats

type Kind = Literal["text", "whole", "real", "vector", "other"]

_NUMBERED = re.compile(r"(.*?)(\d+)")
_AXES = (("x", "y", "z"), ("x", "y"), ("radius", "angle"), ("radius", "theta"), ("r", "theta"))
VECTOR_NAMES = ("vector", "vectors", "embedding", "embeddings")


class Column(Protocol):
    @property
    def kind(self) -> Kind: ...

    def numbers(self) -> Floats:
        """One row of coordinates for each row of the table."""

    def names(self) -> list[Any]:
        """The cells as ids: as they were typed."""

    def values(self) -> list[Any]:
        """The cells as metadata."""


def split(table: Mapping[str, Column], layout: Layout, *, named: bool = True) -> Embeddings:
    """`named` is False where the names of the columns are only their positions."""
    names = list(table)
    asked = layout.array if layout.columns is None else layout.columns
    coordinates = [] if asked is None else _select(names, asked)
    if layout.id_column is None:
        taken = coordinates or [name for f in _families(table, named) for name in f]
        id_name = _find_id({name: table[name] for name in names if name not in taken})
    elif layout.id_column is False:
        id_name = None
    else:
        given = str(layout.id_column)
        by_position = given.isdecimal() and 1 <= int(given) <= len(names)
        id_name = _find(names, int(given) if by_position else given)
    rest = {name: column for name, column in table.items() if name != id_name}
    coordinates = [name for name in coordinates if name != id_name]
    id_settled = id_name is not None or layout.id_column is False
    if not coordinates:
        coordinates = _find_coordinates(rest, named, id_settled)
    elif not id_settled and (whole := _whole(rest, coordinates)):
        warnings.warn(
            f"numbered the rows, and took {listed(whole)} as metadata. If the ids are there, "
            "name them with --id-column",
            stacklevel=3,
        )
    parts = [rest.pop(name).numbers() for name in coordinates]
    return Embeddings(
        as_floats(np.hstack(parts) if len(parts) > 1 else parts[0]),
        None if id_name is None else as_ids(table[id_name].names(), id_name),
        as_metadata({name: column.values() for name, column in rest.items()}),
    )


def distinct(names: Sequence[str]) -> Sequence[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInputError(f"the header names {listed(repeated)} more than once")
    return names


def _find(names: list[str], wanted: str | int) -> str:
    if wanted in names:
        return str(wanted)
    text = str(wanted).strip().casefold()
    alike = [name for name in names if name.casefold() == text]
    if isinstance(wanted, str) and len(alike) == 1:
        return alike[0]
    # Where columns are named 0, 1, 2, a typed number is a name.
    positional = not isinstance(wanted, str) or not any(name.isdecimal() for name in names)
    if positional and text.isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    raise InvalidInputError(
        f"there is no column {wanted!r}, only {listed(names)}. Positions count from 1"
    )


def _select(names: list[str], asked: str | Sequence[str | int]) -> list[str]:
    if isinstance(asked, str):
        asked = [asked] if asked in names else asked.split(",")
    chosen: list[str] = []
    for part in asked:
        if isinstance(part, str) and part not in names and ":" in part:
            first, _, last = part.partition(":")
            start = names.index(_find(names, first or 1))
            matches = names[start : names.index(_find(names, last or len(names))) + 1]
            if not matches:
                raise InvalidInputError(f"the range of columns {part!r} runs backwards")
        elif isinstance(part, str) and part not in names:
            matches = [name for name in names if fnmatchcase(name, part)] or [_find(names, part)]
        else:
            matches = [_find(names, part)]
        chosen += matches
    return list(dict.fromkeys(chosen))


def _find_id(table: Mapping[str, Column]) -> str | None:
    for name in table:
        if name.casefold() in ("id", "ids", "_id"):
            return name
    # Whole numbers that come before any text may be the ids just as well.
    name = next((name for name, column in table.items() if column.kind in ("text", "whole")), "")
    if not name or table[name].kind == "whole":
        return None
    cells = table[name].names()
    if None not in cells and len(set(cells)) == len(cells):
        return name
    if name == next(iter(table)):
        repeated = Counter(cells).most_common(1)[0][0]
        fault = "has an empty cell" if None in cells else f"repeats {repeated!r}"
        raise InvalidInputError(
            f"column {name!r} looks like the ids, but {fault}. Name the ids with --id-column, or "
            "pass --id-column none to number the rows"
        )
    return None


def _families(table: Mapping[str, Column], named: bool) -> list[list[str]]:
    """Numeric columns whose names belong together, each family in the order of its axes."""
    names = list(table) if named else []
    stems = defaultdict(list)
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            stems[match[1].casefold()].append((int(match[2]), name))
    numbered = [[name for _, name in sorted(found)] for found in stems.values() if len(found) > 1]
    folded = {name.casefold(): name for name in names}
    axes = [[folded[axis] for axis in axes] for axes in _AXES if folded.keys() >= set(axes)]
    found = numbered + axes[:1]
    return [f for f in found if any(table[name].kind in ("whole", "real") for name in f)]


def _whole(table: Mapping[str, Column], but: Sequence[str] = ()) -> list[str]:
    return [name for name, column in table.items() if column.kind == "whole" and name not in but]


def _find_coordinates(table: Mapping[str, Column], named: bool, id_settled: bool) -> list[str]:
    numeric = [name for name, column in table.items() if column.kind in ("whole", "real")]
    lists = [name for name, column in table.items() if column.kind == "vector"]
    families = _families(table, named)
    usual = [name for name in lists if name.casefold() in VECTOR_NAMES]
    choices = [[name] for name in usual] or [[name] for name in lists] + families
    if len(choices) > 1:
        raise InvalidInputError(
            f"the vectors could start at any of {listed([choice[0] for choice in choices])}: "
            "name them with --columns"
        )
    if not (choices or numeric):
        raise InvalidInputError(
            f"none of the columns {listed(list(table))} holds numbers. Check --format and "
            "--delimiter, or name the coordinates with --columns"
        )
    chosen = choices[0] if choices else numeric
    if choices:
        doubtful = [] if id_settled else _whole(table, chosen)
    else:
        doubtful = [name for name in _whole(table) if table[name].numbers().any()]
    if doubtful:
        raise InvalidInputError(
            f"column {doubtful[0]!r} holds whole numbers, so it could be an id, a label or a "
            "coordinate. Name the ids with --id-column (or none), and the coordinates with "
            "--columns"
        )
    left_out = [name for name in numeric if name not in chosen]
    numbers = [int(match[2]) for match in map(_NUMBERED.fullmatch, chosen) if match]
    has_hole = bool(choices and numbers) and numbers[-1] - numbers[0] != len(numbers) - 1
    if (left_out and not lists) or (named and not choices) or has_hole:
        kept = f", and {listed(left_out)} as metadata" if left_out else ""
        warnings.warn(
            f"took {listed(chosen)} as the coordinates{kept}. Confirm or change it with --columns",
            stacklevel=4,
        )
    return chosen
