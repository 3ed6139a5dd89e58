"""Arrays that grow at their end."""

import os
import tempfile
import weakref
from typing import IO, Any

import numpy as np

from hyperadapt.spec.arrays import blocks

_MOST_IN_MEMORY = 1 << 27  # bytes


class Column:
    """It widens its dtype when it must."""

    def __init__(self, dtype: Any, *width: int) -> None:
        self.values = self._room = np.empty((0, *width), dtype)

    def reserve(self, rows: int) -> None:
        """While it is empty. Growing by a copy would need twice the memory for a moment."""
        self._room = np.empty((rows, *self._room.shape[1:]), self._room.dtype)

    def extend(self, more: np.ndarray) -> None:
        size, dtype = len(self.values), np.promote_types(self._room.dtype, more.dtype)
        if size + len(more) > len(self._room) or dtype != self._room.dtype:
            # Untouched pages cost nothing, so spare room is cheaper than copying again.
            self._room = np.empty((2 * size + len(more), *self._room.shape[1:]), dtype)
            self._room[:size] = self.values
        self._room[size : size + len(more)] = more
        self.values = self._room[: size + len(more)]


class SpillingColumn(Column):
    """For rows that are seldom read. Once large, it maps a temporary file that has no name."""

    def __init__(self, dtype: Any, width: int) -> None:
        super().__init__(dtype, width)
        self._file: IO[bytes] | None = None
        self._writer = 0  # a forked process shares the file, and must not write to it
        self._spills = True

    def extend(self, more: np.ndarray) -> None:
        if self._spills and self.values.nbytes + more.nbytes > _MOST_IN_MEMORY:
            try:
                return self._extend_file(more)
            except OSError:  # no disk, or a full one: the write must not be lost for that
                self._spills, self._room = False, np.empty_like(self.values[:0])
        return super().extend(more)

    def _extend_file(self, more: np.ndarray) -> None:
        old, dtype = self.values, np.promote_types(self.values.dtype, more.dtype)
        size, width = len(old) + len(more), old.shape[1]
        moves = self._file is None or self._writer != os.getpid() or dtype != old.dtype
        if moves:
            self._file, self._writer = tempfile.TemporaryFile(), os.getpid()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        assert self._file is not None
        for rows in (old, more) if moves else (more,):
            for part in blocks(len(rows), width):
                self._file.write(np.ascontiguousarray(rows[part], dtype).data)
        self._file.flush()
        if moves or size > len(self._room):
            end = self._file.tell()
            self._file.truncate(2 * end)
            self._room = np.asarray(np.memmap(self._file, dtype, "r", shape=(2 * size, width)))
            self._file.seek(end)
        self.values = self._room[:size]
