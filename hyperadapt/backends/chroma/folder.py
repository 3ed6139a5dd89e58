"""Keeps an embedded Chroma's folder from two dangers: a second process, and a kill.

About every 1,000 rows, Chroma saves a graph over its old files, and then forgets its log. Killed
in between, it can never read that collection again, though the old files and the log would have
been enough. So a spare copy of each saved graph is kept while the folder is being written.
"""

import filecmp
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import filelock

from hyperadapt.errors import BackendError

_ID_MAP = "index_metadata.pickle"  # the last file of a graph to be saved
_END_OF_ID_MAP = b"u."

_folders: WeakValueDictionary[Path, Folder] = WeakValueDictionary()
_folders_lock = threading.Lock()


class Folder:
    """The connections of a process share one of these, and each enters it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spares = path / "hyperadapt-spares"
        self._owner = filelock.FileLock(
            path / "hyperadapt.lock", blocking=False, thread_local=False
        )
        self._turn = threading.Lock()
        self.writes = 0
        self._failed = False  # a full disk tears a graph as a kill does

    @staticmethod
    def at(path: Path) -> Folder:
        path.mkdir(parents=True, exist_ok=True)
        with _folders_lock:
            return _folders.setdefault(path.resolve(), Folder(path.resolve()))

    @property
    def connections(self) -> int:
        return self._owner.lock_counter

    def __enter__(self) -> None:
        with self._turn:
            try:
                self._owner.acquire()
            except filelock.Timeout:
                raise BackendError(
                    f"{self.path} is in use by another process. To share it, serve it with "
                    "`chroma run` and connect to chroma://host:port"
                ) from None
            if self.connections == 1 and self._spares.exists():
                with ExitStack() as on_error:
                    on_error.callback(self._owner.release)
                    self._mend()
                    self._copy_graphs()  # Chroma may save again as it replays its log
                    on_error.pop_all()

    def __exit__(self, *error: object) -> None:
        with self._turn:
            if self.connections == 1 and not self._failed:
                shutil.rmtree(self._spares, ignore_errors=True)
            self._owner.release()

    @contextmanager
    def writing(self, precious: bool) -> Iterator[None]:
        """Held over each call that may save a graph. A draft is not worth a copy."""
        with self._turn:
            if precious:
                self._copy_graphs()
            try:
                yield
            except BaseException:
                self._failed = True
                raise
            finally:
                self.writes += 1

    def _graphs(self) -> list[Path]:
        return [id_map.parent for id_map in self.path.glob(f"*/{_ID_MAP}")]

    def _copy_graphs(self) -> None:
        self._spares.mkdir(exist_ok=True)
        for graph in self._graphs():
            if not self._is_copied(graph) and _is_whole(graph):
                spare = self._spares / graph.name
                spare.mkdir(exist_ok=True)
                for file in [*graph.glob("*.bin"), graph / _ID_MAP]:
                    shutil.copy2(file, spare)

    def _mend(self) -> None:
        for graph in self._graphs():
            # An id map that has not changed may lie beside files that were half saved.
            if self._is_copied(graph) or not _is_whole(graph):
                spare = self._spares / graph.name
                if spare.exists():
                    shutil.copytree(spare, graph, dirs_exist_ok=True)
                else:
                    (graph / _ID_MAP).unlink()  # its first save: the log has every row

    def _is_copied(self, graph: Path) -> bool:
        spare = self._spares / graph.name / _ID_MAP
        return spare.exists() and filecmp.cmp(graph / _ID_MAP, spare)


def _is_whole(graph: Path) -> bool:
    with (graph / _ID_MAP).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_END_OF_ID_MAP)))
        return file.read() == _END_OF_ID_MAP
