"""The caller's numbers as a NumPy array, without changing any of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hyperadapt.errors import InvalidInputError
from hyperadapt.spec.limits import MAX_DIMENSION
from hyperadapt.spec.points import Floats

NUMBERS_IN_CACHE = 1 << 16
_BLOCK_NUMBERS = 1 << 20


def as_floats(values: Any) -> Floats:
    """A float16, float32 or float64 array. It may be the caller's own, so never write to it."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [_from_torch(row) for row in values]
    elif hasattr(values, "detach"):
        values = _from_torch(values)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InvalidInputError(_why_not_rectangular(values) or str(error)) from None
    if array.dtype.kind not in "fiu":
        raise InvalidInputError(f"vectors must hold real numbers, not {array.dtype}")
    if array.ndim == 0:
        raise InvalidInputError("expected a vector or an array of vectors, not a single number")
    if array.shape[-1] > MAX_DIMENSION:
        raise InvalidInputError(
            f"vectors have {array.shape[-1]:,} numbers; the limit on dimension is {MAX_DIMENSION:,}"
        )
    if array.dtype.kind != "f" or array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_rows(values: Any, width: int | None = None, what: str = "vectors") -> tuple[Floats, bool]:
    """A 2-d array, and whether the caller gave a single vector."""
    array = as_floats(values)
    if array.shape == (0,):
        return array.reshape(0, width or 0), False
    if array.ndim > 2:
        raise InvalidInputError(f"{what} must be a vector or a 2-d array, not shape {array.shape}")
    if width is not None and array.shape[-1] != width:
        raise InvalidInputError(
            f"row 0 has the wrong width: {what} have {array.shape[-1]} numbers, expected {width}"
        )
    return (array[None], True) if array.ndim == 1 else (array, False)


def blocks(rows: int, width: int, numbers: int = _BLOCK_NUMBERS) -> Iterator[slice]:
    """Slices of rows that each hold a bounded count of numbers."""
    step = max(1, numbers // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def _from_torch(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    # NumPy has no bfloat16; float32 holds every such number.
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()


def _why_not_rectangular(values: Any) -> str | None:
    widths = [len(row) if hasattr(row, "__len__") else 1 for row in values]
    for row, width in enumerate(widths):
        if width != widths[0]:
            return f"row {row} has the wrong width: {width} numbers, where row 0 has {widths[0]}"
    return None
