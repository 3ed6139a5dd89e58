"""The formats by name, and which one a file is in."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from hyperadapt.formats import arrays, delimited, old_checkpoints, records, word2vec
from hyperadapt.formats.embeddings import Embeddings, Layout


def _read_tsv(path: Path, layout: Layout) -> Embeddings:
    return delimited.read(path, replace(layout, delimiter=layout.delimiter or "\t"))


READERS: dict[str, Callable[[Path, Layout], Embeddings]] = {
    "npy": arrays.read_npy,
    "npz": arrays.read_npz,
    "safetensors": arrays.read_safetensors,
    "torch": arrays.read_torch,
    "word2vec": word2vec.read_text,
    "word2vec-binary": word2vec.read_binary,
    "table": delimited.read,
    "csv": delimited.read,
    "tsv": _read_tsv,
    "parquet": records.read_parquet,
    "jsonl": records.read_json_lines,
}
_SIGNATURES = {b"\x93NUMPY": "npy", b"PAR1\x15": "parquet", old_checkpoints.SIGNATURE: "torch"}
_EXTENSIONS = {
    ".npy": "npy", ".npz": "npz", ".safetensors": "safetensors", ".parquet": "parquet",
    ".pt": "torch", ".pth": "torch", ".ckpt": "torch", ".bin": "word2vec-binary",
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl",
}  # fmt: skip


def format_of(path: Path) -> str:
    """Extensions mislead, so the first bytes are asked first."""
    with path.open("rb") as file:
        head = file.read(1 << 20)
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if head.startswith(b"PK\x03\x04") and is_zipfile(path):
        with ZipFile(path) as archive:
            return "torch" if any(n.endswith("/data.pkl") for n in archive.namelist()) else "npz"
    return word2vec.format_of(head) or _EXTENSIONS.get(path.suffix.lower(), "table")
