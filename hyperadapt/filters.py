"""`where`, parsed once into a tree, and the copies of metadata that engines filter on.

Engines disagree on types, missing keys and quoting, so none of them sees a user's key or text.
A row carries *tags*, each the digest of one key and value, and *numbers*, each under the digest
of its key. A backend only has to ask whether a row has any of some tags, and compare a number.
"""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import ge, gt, le, lt
from typing import Any, Literal

import numpy as np

from hyperadapt.errors import InvalidInputError
from hyperadapt.spec.hits import Metadata
from hyperadapt.spec.limits import MAX_FILTER_DEPTH, MAX_FILTER_TERMS

type Operator = Literal[">", ">=", "<", "<="]
type Value = str | int | float | bool | tuple[str, ...]

LEVEL = "level"  # the number that every row has: its radius, as a whole number
COMPARISONS: dict[Operator, Callable[[Any, Any], Any]] = {">": gt, ">=": ge, "<": lt, "<=": le}
_RANGES: dict[str, Operator] = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_FLOAT_IS_EXACT = 2**53
_LARGEST = 1e308


@dataclass(frozen=True)
class Match:
    """The row has one of `tags` or, if `negated`, none. There may be no tags at all.

    `key`, `values` and `contains` say what the user wrote, for collections that we did not fill.
    """

    tags: tuple[str, ...]
    negated: bool
    key: str
    values: tuple[Value, ...]
    contains: bool = False


@dataclass(frozen=True)
class Compare:
    """The row has the number `field`, and `number operator value` holds.

    `key` is the user's key, or None for a number of our own.
    """

    field: str
    operator: Operator
    value: float
    key: str | None = None


@dataclass(frozen=True)
class AllOf:
    """Two or more parts, which all hold."""

    parts: tuple[Filter, ...]


@dataclass(frozen=True)
class AnyOf:
    """Two or more parts, of which one holds."""

    parts: tuple[Filter, ...]


type Filter = Match | Compare | AllOf | AnyOf


def copies(metadata: Metadata) -> tuple[list[str], dict[str, float]]:
    """The tags and numbers of one row. Both are named with letters and digits only."""
    tags: list[str] = []
    numbers: dict[str, float] = {}
    for key, value in metadata.items():
        if isinstance(value, str | int | float):
            tags.append(_tag(key, value))
            if not isinstance(value, str | bool):
                rounded, remainder = _split(value)
                numbers[_field("n", key)] = rounded
                if abs(rounded) >= _FLOAT_IS_EXACT:
                    numbers[_field("r", key)] = remainder
        elif isinstance(value, list) and all(isinstance(member, str) for member in value):
            tags.append(_tag(key, tuple(value)))
            tags.extend(_tag(key, member, True) for member in dict.fromkeys(value))
    return tags, numbers


def passes(where: Filter, metadata: Metadata) -> bool:
    """Whether one row's metadata passes."""
    if isinstance(where, AllOf | AnyOf):
        join = all if isinstance(where, AllOf) else any
        return join(passes(part, metadata) for part in where.parts)
    tags, numbers = copies(metadata)
    if isinstance(where, Match):
        return set(tags).isdisjoint(where.tags) == where.negated
    return where.field in numbers and COMPARISONS[where.operator](numbers[where.field], where.value)


def all_of(*parts: Filter | None) -> Filter | None:
    given = tuple(part for part in parts if part is not None)
    return AllOf(given) if len(given) > 1 else given[0] if given else None


def parse(where: Mapping[str, Any] | None) -> Filter | None:
    """None stands for a filter that passes every row."""
    return None if where is None else _Parser().clauses(where, 1)


class _Parser:
    def __init__(self) -> None:
        self._terms = 0

    def clauses(self, where: Any, depth: int) -> Filter | None:
        if depth > MAX_FILTER_DEPTH:
            raise InvalidInputError(f"the filter is nested past the limit of {MAX_FILTER_DEPTH}")
        if not isinstance(where, Mapping):
            raise InvalidInputError(f"a filter must be a dict, not {type(where).__name__}")
        self._spend(1)
        return all_of(*(self._clause(key, value, depth) for key, value in where.items()))

    def _clause(self, key: Any, value: Any, depth: int) -> Filter | None:
        if not isinstance(key, str):
            raise InvalidInputError(f"a filter key must be a string, not {key!r}")
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple) or not value:
                raise InvalidInputError(f"{key} takes a list of one or more filters")
            parts = [self.clauses(part, depth + 1) for part in value]
            given = tuple(part for part in parts if part is not None)
            if key == "$and" or len(parts) == 1:
                return all_of(*given)
            return AnyOf(given) if len(given) == len(parts) else None
        if key in ("$not", "$nor", "$eq", "$ne", "$in", "$nin", "$contains", *_RANGES):
            raise InvalidInputError(f"{key} cannot stand where a key, $and or $or belongs")
        if not isinstance(value, Mapping):
            return self._condition(key, "$eq", value)
        if not value:
            raise InvalidInputError(f"the filter on {key!r} has no operator")
        return all_of(*(self._condition(key, name, operand) for name, operand in value.items()))

    def _condition(self, key: str, name: Any, operand: Any) -> Filter:
        if name in ("$in", "$nin"):
            if not isinstance(operand, list | tuple | set | frozenset | np.ndarray):
                raise InvalidInputError(f"{name} on {key!r} takes a list, not {operand!r}")
            self._spend(len(operand))
            values = tuple(_value(key, member) for member in operand)
        else:
            self._spend(1)
            values = (_value(key, operand),) if not isinstance(operand, Mapping) else ()
        if name in _RANGES:
            if not values or isinstance(values[0], str | bool | tuple):
                raise InvalidInputError(f"{name} on {key!r} takes a number, not {operand!r}")
            return _range(key, _RANGES[name], values[0])
        if name not in ("$eq", "$ne", "$in", "$nin", "$contains"):
            raise InvalidInputError(
                f"unknown operator {name!r} on {key!r}: use $eq, $ne, $in, $nin, $gt, $gte, $lt, "
                "$lte or $contains. Only top-level keys can be filtered"
            )
        contains = name == "$contains"
        if isinstance(operand, Mapping) or (contains and not isinstance(operand, str)):
            raise InvalidInputError(f"{name} on {key!r} cannot take {operand!r}")
        tags = tuple(dict.fromkeys(_tag(key, value, contains) for value in values))
        return Match(tags, name in ("$ne", "$nin"), key, values, contains)

    def _spend(self, terms: int) -> None:
        self._terms += terms
        if self._terms > MAX_FILTER_TERMS:
            raise InvalidInputError(f"the filter is past the limit of {MAX_FILTER_TERMS:,} terms")


def _value(key: str, value: Any) -> Value:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, list | tuple) and all(isinstance(member, str) for member in value):
        return tuple(value)
    if isinstance(value, str | int) or (isinstance(value, float) and not math.isnan(value)):
        return value
    raise InvalidInputError(
        f"the filter on {key!r} must compare with a string, number, boolean or list of strings, "
        f"not {value!r}"
    )


def _range(key: str, operator: Operator, value: float) -> Filter:
    rounded, remainder = _split(value)
    field = _field("n", key)
    if abs(rounded) < _FLOAT_IS_EXACT:
        return Compare(field, operator, rounded, key)
    # Past 2⁵³, several whole numbers share a float; their remainders decide.
    strict, loose = (">", ">=") if ">" in operator else ("<", "<=")
    tied = Compare(field, loose, rounded, key), Compare(_field("r", key), operator, remainder)  # type: ignore[arg-type]
    return AnyOf((Compare(field, strict, rounded, key), AllOf(tied)))  # type: ignore[arg-type]


def _split(value: float) -> tuple[float, float]:
    """A finite float near `value`, and what is left over."""
    if abs(value) > _LARGEST:
        return (_LARGEST, 1.0) if value > 0 else (-_LARGEST, -1.0)
    return float(value), float(value - int(float(value))) if isinstance(value, int) else 0.0


@lru_cache(maxsize=1 << 14, typed=True)
def _tag(key: str, value: Value, member: bool = False) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _digest("c" if member else "t", [key, value])


@lru_cache(maxsize=1 << 10)
def _field(prefix: str, key: str) -> str:
    return _digest(prefix, key)


def _digest(prefix: str, content: object) -> str:
    return prefix + hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]
