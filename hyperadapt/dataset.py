"""The rows of one call, checked in full before any of them is written."""

import json
import numbers
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hyperadapt.backends.records import Records
from hyperadapt.errors import InvalidInputError
from hyperadapt.plan import Plan
from hyperadapt.search import Decoded
from hyperadapt.spec.arrays import NUMBERS_IN_CACHE, as_rows, blocks
from hyperadapt.spec.hits import Id
from hyperadapt.spec.points import Floats, Ints, Points
from hyperadapt.spec.spaces import AnySpace, Space

_BATCH_NUMBERS = 1 << 21
_MOST_ROWS_A_BATCH = 50_000
_LEVELS_A_UNIT = 2.0**40
_SPOOL_IN_MEMORY = 1 << 26


@dataclass
class Dataset:
    """`vectors` may be memory-mapped, and is only ever read a batch at a time."""

    space: AnySpace
    vectors: Floats
    gaps: Floats
    ids: Sequence[Id]
    metadata: Sequence[str] | None  # as JSON

    @classmethod
    def checked(
        cls, space: AnySpace, vectors: Any, ids: Any, metadata: Any, width: int | None
    ) -> Dataset:
        rows, single = as_rows(vectors, width)
        gaps = space.gaps(rows)
        names = range(len(rows)) if ids is None else checked_ids(ids)
        if len(names) != len(rows):
            raise InvalidInputError(f"there are {len(rows):,} vectors but {len(names):,} ids")
        if ids is not None and len(set(names)) < len(names):
            repeated = next(id_ for id_, times in Counter(names).items() if times > 1)
            row = [row for row, id_ in enumerate(names) if id_ == repeated][1]
            raise InvalidInputError(f"row {row} has a duplicate id: {repeated!r} appears twice")
        if single and isinstance(metadata, Mapping):
            metadata = [metadata]
        return cls(space, rows, gaps, names, _checked_metadata(metadata, len(rows)))

    @classmethod
    def spooled(
        cls, space: AnySpace, width: int, batches: Iterable[tuple[Decoded, Ints]]
    ) -> Dataset:
        """Stored rows, read once. If they are many, they wait in a temporary file."""
        ids: list[Id] = []
        texts: list[str] = []
        gaps: list[Floats] = [np.empty(0)]
        dtypes = []
        with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:
            for rows, positions in batches:
                if len(positions):
                    part = rows.vectors(positions)
                    np.lib.format.write_array(spool, part)
                    dtypes.append(part.dtype)
                    gaps.append(rows.gaps(positions))
                    ids += rows.ids(positions)
                    texts += rows.rows.metadata_texts(positions)
            shape, dtype = (len(ids), width), np.result_type(np.float16, *set(dtypes))
            if spool.tell() < _SPOOL_IN_MEMORY:
                vectors = np.empty(shape, dtype)
            else:
                with tempfile.TemporaryFile() as file:
                    vectors = np.memmap(file, dtype, "w+", shape=shape)
            spool.seek(0)
            start = 0
            for _ in dtypes:
                part = np.lib.format.read_array(spool)
                vectors[start : start + len(part)] = part
                start += len(part)
        return cls(space, vectors, np.concatenate(gaps), ids, texts)

    def __len__(self) -> int:
        return len(self.gaps)

    @property
    def width(self) -> int:
        return int(self.vectors.shape[1])

    @property
    def dim(self) -> int:
        return self.space.dimension(self.width)

    def points(self, rows: Any) -> Points:
        return self.space.restore(np.asarray(self.vectors[rows]), self.gaps[rows])

    def sample(self, numbers: int, seed: int = 0) -> Dataset:
        """Random rows that hold about so many numbers, without their ids and metadata."""
        count = max(numbers // self.width, 1000)
        rows: Any = slice(None)
        if count < len(self):
            rows = np.sort(np.random.default_rng(seed).choice(len(self), count, replace=False))
        gaps = self.gaps[rows]
        return Dataset(self.space, self.vectors[rows], gaps, range(len(gaps)), None)

    def batches(self) -> Iterator[slice]:
        return blocks(
            len(self), max(self.width, _BATCH_NUMBERS // _MOST_ROWS_A_BATCH), _BATCH_NUMBERS
        )

    def records(self, plan: Plan) -> Iterator[Records]:
        strategy, dim = plan.strategy, plan.layout.dim
        for rows in self.batches():
            given, gaps = np.asarray(self.vectors[rows]), self.gaps[rows]
            vectors = np.empty((len(gaps), dim), np.float32)
            shells, radii = np.empty(len(gaps), np.int64), np.empty(len(gaps))
            for part in blocks(len(given), self.width, NUMBERS_IN_CACHE):
                points = self.space.restore(given[part], gaps[part])
                vectors[part] = strategy.stored(points)
                shells[part], radii[part] = strategy.shells(points), points.radius
            if plan.index.storage == "fp16" and strategy.metric == "ip":
                _refuse_overflow(vectors, rows.start, strategy.name)
            levels = level(radii / self.space.scale, self.space)
            metadata = self.metadata and self.metadata[rows]
            yield Records(self.ids[rows], vectors, shells, gaps, levels, given, metadata)


def _refuse_overflow(vectors: Floats, first_row: int, strategy: str) -> None:
    overflowing = np.flatnonzero(np.abs(vectors).max(axis=1) > np.finfo(np.float16).max)
    if overflowing.size:
        raise InvalidInputError(
            f"row {first_row + overflowing[0]} is too far out for fp16 under {strategy}: a number "
            "of its record passes 65,504. Use float32 storage, or shells"
        )


def level(radius: Floats | float, space: Space) -> Floats:
    """A radius as a whole number, which no engine's handling of floats can disturb."""
    result: Floats = np.floor(np.clip(radius * space.scale, -1, 1000) * _LEVELS_A_UNIT)
    return result


def checked_ids(ids: Any) -> list[Id]:
    """Plain strings and ints. One id stands for a list of one."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    listed = list(ids)
    kinds = set(map(type, listed))
    if kinds == {str} or (kinds == {int} and -(2**63) <= min(listed) <= max(listed) < 2**63):
        return listed
    return [_checked_id(id_, row) for row, id_ in enumerate(listed)]


def spells_integer_id(text: str) -> bool:
    """Whether some integer id is written just so: 7 is, and 007 is not."""
    return bool(re.fullmatch("0|-?[1-9][0-9]{0,18}", text)) and -(2**63) <= int(text) < 2**63


def _checked_id(id_: Any, row: int) -> Id:
    if isinstance(id_, str):
        return str.__str__(id_)
    if isinstance(id_, numbers.Integral) and not isinstance(id_, bool):
        if -(2**63) <= int(id_) < 2**63:
            return int(id_)
        raise InvalidInputError(f"the id in row {row} does not fit int64: give it as a string")
    raise InvalidInputError(f"the id in row {row} must be a string or an integer, not {id_!r}")


def _checked_metadata(metadata: Any, rows: int) -> list[str] | None:
    if metadata is None:
        return None
    if isinstance(metadata, Mapping | str) or not isinstance(metadata, Iterable):
        raise InvalidInputError("metadata must be a list with a dict for each vector")
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode
    texts = []
    for row, given in enumerate(metadata):
        try:
            if not isinstance(given, dict | Mapping | None):
                raise TypeError(f"it is a {type(given).__name__}, not a dict")
            texts.append(encode(given or {}))
            _check_keys(given)
        except (TypeError, ValueError, RecursionError) as error:
            cause = "it holds NaN or infinity" if "Out of range" in str(error) else error
            raise InvalidInputError(f"the metadata of row {row} is not JSON: {cause}") from None
    if len(texts) != rows:
        raise InvalidInputError(f"there are {rows:,} vectors but {len(texts):,} rows of metadata")
    return texts


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUO":
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _check_keys(value: Any) -> None:
    """JSON would turn other keys into strings, and they would not come back as given."""
    if isinstance(value, dict):
        for key, member in value.items():
            if not isinstance(key, str):
                raise TypeError(f"its key {key!r} is not a string")
            if not isinstance(member, (str, int, float)):
                _check_keys(member)
    elif isinstance(value, (list, tuple)):
        for member in value:
            _check_keys(member)
