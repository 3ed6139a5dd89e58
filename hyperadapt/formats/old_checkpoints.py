"""Checkpoints as PyTorch wrote them before 1.6, which it now loads only by running their code.

Such a file has three pickles of header, one of the checkpoint, one that lists its storages, and
then each storage's length and bytes. Nothing that a pickle names is imported here.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np

SIGNATURE = b"\x80\x02\x8a\nl\xfc"

_BFLOAT16 = "<u2"  # the upper half of a float32
_STORAGES = {
    "DoubleStorage": "<f8", "FloatStorage": "<f4", "HalfStorage": "<f2",
    "BFloat16Storage": _BFLOAT16, "LongStorage": "<i8", "IntStorage": "<i4",
    "ShortStorage": "<i2", "CharStorage": "i1", "ByteStorage": "u1", "BoolStorage": "?",
}  # fmt: skip


def load(file: IO[bytes], size: int) -> Any:
    """The checkpoint in a file of `size` bytes, with an array for each tensor."""
    dtypes: dict[str, str] = {}
    storages: dict[str, np.ndarray] = {}

    def unpickle() -> Any:
        return _Unpickler(file, dtypes, storages).load()

    for _ in range(3):
        unpickle()
    start = file.tell()
    unpickle()  # only the checkpoint says what type of number each storage holds
    for key in unpickle():
        dtype = dtypes[key]
        length = int.from_bytes(file.read(8), "little") * np.dtype(dtype).itemsize
        if length > size - file.tell():
            raise ValueError("a storage claims more numbers than the file holds")
        numbers = np.frombuffer(file.read(length), dtype)
        storages[key] = (numbers.astype("<u4") << 16).view("<f4") if dtype == _BFLOAT16 else numbers
    if dtypes.keys() - storages.keys():
        raise ValueError("the numbers of a tensor are missing")
    file.seek(start)
    return unpickle()


# The one in C would allocate whatever an index in the file asks for.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: IO[bytes], dtypes: dict[str, str], storages: dict[str, np.ndarray]):
        super().__init__(file, encoding="utf-8")
        self._dtypes, self._storages = dtypes, storages

    def persistent_load(self, pid: Any) -> np.ndarray | None:
        _, dtype, key, _, _, view = pid
        if view is not None or dtype not in _STORAGES.values():
            raise pickle.UnpicklingError("not a plain storage")
        self._dtypes[key] = dtype
        return self._storages.get(key)

    def find_class(self, module: str, name: str) -> Any:
        """New functions each time, since a pickle can set attributes on what it is given."""
        match module, name:
            case "torch" | "torch.cuda", _ if name in _STORAGES:
                return _STORAGES[name]
            case "collections", "OrderedDict":
                return lambda pairs=(): OrderedDict(pairs)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *parts: _tensor(*parts[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a plain tensor")


def _tensor(
    storage: np.ndarray | None, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray | None:
    if storage is None:
        return None
    # NumPy refuses a view that reaches outside its buffer.
    steps = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps)
