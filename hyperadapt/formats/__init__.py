"""Reads embedding files. No reader changes a number, and none runs code from a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hyperadapt.errors import HyperadaptError, InvalidInputError
from hyperadapt.formats.embeddings import Embeddings, Layout

__all__ = ["Embeddings", "read"]


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    array: str | None = None,
    id_column: str | int | Literal[False] | None = None,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_rows: int = 0,
    encoding: str = "utf-8-sig",
) -> Embeddings:
    """Read `.vectors`, and `.ids`, `.metadata` and `.queries` where the file has them.

    format: npy, npz, safetensors, torch, word2vec, word2vec-binary, csv, tsv, table, parquet or
        jsonl. By default, what the first bytes prove, or else what the extension says.
    array: the array of vectors, in a file that has several.
    id_column: the column or array of ids, by name or by position from 1. False: there is none.
    columns: the coordinates: names, positions from 1, ranges ("x0:x9") or patterns ("dim_*").
    header, delimiter, decimal, skip_rows, encoding: for text that does not show them itself.
    """
    from hyperadapt.formats.detect import READERS, format_of

    file = Path(path).expanduser()
    if not file.is_file():
        raise InvalidInputError(f"{file}: {'not a' if file.exists() else 'no such'} file")
    if format is not None and format not in READERS:
        raise InvalidInputError(f"unknown format {format!r}: use one of {', '.join(READERS)}")
    if not file.stat().st_size:
        raise InvalidInputError(f"{file}: the file is empty")
    layout = Layout(array, id_column, columns, header, delimiter, decimal, skip_rows, encoding)
    name = format or format_of(file)
    try:
        found = READERS[name](file, layout)
    except InvalidInputError as error:
        raise InvalidInputError(f"{file}, read as {name}: {error}") from None
    except UnicodeError as error:
        raise InvalidInputError(
            f"{file} is not {encoding.removesuffix('-sig')} text ({error}). Name its encoding "
            "with --encoding (Windows writes cp1252 or utf-16) or, if it is not text, its --format"
        ) from None
    except HyperadaptError, PermissionError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InvalidInputError(
            f"{file} cannot be read as {name}: {error}. If it is something else, say so with "
            f"--format: {', '.join(READERS)}"
        ) from error
    if not found.vectors.size:
        raise InvalidInputError(f"{file}, read as {name}: it holds no vectors")
    return found
