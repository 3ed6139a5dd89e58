"""Files of named arrays: NumPy's, safetensors and PyTorch checkpoints."""

import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from hyperadapt.errors import InvalidInputError, UnsupportedError
from hyperadapt.formats import old_checkpoints
from hyperadapt.formats.embeddings import Embeddings, Layout, listed
from hyperadapt.formats.values import as_ids, as_metadata
from hyperadapt.spec.arrays import as_floats, as_rows

_VECTORS = ("vectors", "embeddings")
_IDS = ("ids", "objects")
_DEFLATE_RATIO = 1032  # the most that deflate can shrink anything


def read_npy(path: Path, layout: Layout) -> Embeddings:
    with path.open("rb") as file:
        _checked_shape(file, path.stat().st_size, "the array")
    return Embeddings(as_rows(np.load(path, mmap_mode="r", allow_pickle=False))[0])


def read_npz(path: Path, layout: Layout) -> Embeddings:
    with ZipFile(path) as archive:
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        if not members:
            raise InvalidInputError("this archive has no arrays. Save a spreadsheet as CSV first")
        shapes = {}
        for name, member in members.items():
            with archive.open(member) as file:
                shapes[name] = _header(file)[0]

        def load(name: str) -> Any:
            member = members[name]
            packed = min(member.compress_size, path.stat().st_size)
            most = packed * (_DEFLATE_RATIO if member.compress_type else 1)
            with archive.open(member) as file:
                _checked_shape(file, min(member.file_size, most), f"array {name!r}")
                file.seek(0)
                return npy.read_array(file, allow_pickle=False)

        return _choose(shapes, load, layout)


def read_safetensors(path: Path, layout: Layout) -> Embeddings:
    import safetensors

    with safetensors.safe_open(path, framework="numpy") as file:

        def load(name: str) -> Any:
            if file.get_slice(name).get_dtype() != "BF16":
                return file.get_tensor(name)
            # NumPy has no bfloat16, which is the upper half of a float32.
            tensor = dict(safetensors.deserialize(path.read_bytes()))[name]
            bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
            return bits.view(np.float32).reshape(tensor["shape"])

        names = file.keys()
        return _choose({n: tuple(file.get_slice(n).get_shape()) for n in names}, load, layout)


def read_torch(path: Path, layout: Layout) -> Embeddings:
    try:
        checkpoint = _checkpoint(path)
    except pickle.UnpicklingError:
        raise InvalidInputError(
            "it is not a checkpoint of plain tensors, lists and dicts, and nothing else is ever "
            "unpickled. Save only those, or name another --format"
        ) from None
    found = dict(_leaves(checkpoint, ""))

    def load(name: str) -> Any:
        value = found[name]
        if isinstance(value, list | tuple):
            return value
        # An old file's bfloat16 has been widened to twice its size.
        if value.nbytes > 2 * path.stat().st_size:
            raise InvalidInputError(f"tensor {name!r} claims more numbers than the file holds")
        return as_floats(value) if value.ndim == 2 else value.tolist()

    shapes = {name: tuple(getattr(v, "shape", None) or np.shape(v)) for name, v in found.items()}
    return _choose(shapes, load, layout)


def _checkpoint(path: Path) -> Any:
    with path.open("rb") as file:
        if file.peek().startswith(old_checkpoints.SIGNATURE):
            return old_checkpoints.load(file, path.stat().st_size)
    try:
        import torch
    except ImportError:
        raise UnsupportedError(
            f"{path} is a PyTorch checkpoint: pip install 'hyperadapt[torch]' to read it"
        ) from None
    return torch.load(path, map_location="cpu", weights_only=True)


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Tensors and flat lists, named by their path through the dicts."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, f"{name}.{key}" if name else str(key))
    elif hasattr(value, "nbytes") or (
        isinstance(value, list | tuple) and all(isinstance(v, str | int | float) for v in value)
    ):
        yield name or "vectors", value


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    return shape, dtype


def _checked_shape(file: IO[bytes], size: int, what: str) -> None:
    shape, dtype = _header(file)
    if dtype.hasobject:
        raise InvalidInputError(
            f"{what} holds pickled Python objects, which are never loaded. "
            "Save it as numbers, or as text with np.array(names, dtype=str)"
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > size - file.tell():
        raise InvalidInputError(
            f"the header of {what} claims shape {shape}, more than the file holds"
        )


def _choose(
    shapes: dict[str, tuple[int, ...]], load: Callable[[str], Any], layout: Layout
) -> Embeddings:
    def named(name: str) -> Any:
        if name not in shapes:
            raise InvalidInputError(f"there is no array {name!r}, only {listed(list(shapes))}")
        return load(name)

    tables = [name for name, shape in shapes.items() if len(shape) == 2]
    likely = [name for name in _VECTORS if name in shapes][:1]
    likely = likely or [name for name in tables if name != "queries"] or tables
    if layout.array is None and len(likely) != 1:
        raise InvalidInputError(
            f"name the array of vectors with --array: {listed(tables or list(shapes))}"
        )
    chosen = likely[0] if layout.array is None else layout.array
    vectors = as_rows(named(chosen))[0]
    beside = [name for name, shape in shapes.items() if shape == (len(vectors),) and name != chosen]

    id_name = None if layout.id_column in (None, False) else str(layout.id_column)
    if layout.id_column is None and chosen != "queries":
        # The ids of another array are not these rows' ids, unless they fit.
        id_name = next((n for n in _IDS if n in (shapes if chosen in likely[:1] else beside)), None)
    ids = None
    if id_name is not None:
        values = named(id_name)
        if id_name not in beside:
            raise InvalidInputError(
                f"{id_name!r} has shape {shapes[id_name]}, but there are {len(vectors):,} vectors"
            )
        ids = as_ids(_plain(values), id_name)
    others = {name: _plain(load(name)) for name in beside if name not in (id_name, "queries")}
    queries = None
    if "queries" in tables and chosen != "queries":
        queries = as_rows(load("queries"), vectors.shape[1], "queries")[0]
    return Embeddings(vectors, ids, as_metadata(others), queries)


def _plain(values: Any) -> list[Any]:
    if isinstance(values, np.ndarray):
        values = (np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values).tolist()
    return list(values)
