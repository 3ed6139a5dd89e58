"""How a collection of ours is configured, and how a row becomes a point."""

import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache

from hyperadapt.backends.base import Layout
from hyperadapt.backends.qdrant.driver import Json
from hyperadapt.backends.records import Records
from hyperadapt.indexes import HNSW

ENTRY, ORIGINAL, SHELL, WEIGHT = "entry", "original", "shell", "weight"
TAGS, NUMBERS = "tags", "numbers"
ALGORITHM = "indexing_algorithm"  # drivers leave it out for versions that have only one
DISTANCES = {"l2": "Euclid", "ip": "Dot", "cosine": "Cosine"}
INDEXES = frozenset({"flat", "flat-fp16", "hnsw", "hnsw-fp16", "hnsw-sq8", "hnsw-pq"})
LINKS = 32  # with 16, a shell's graph falls into pieces on tight clusters
CALL_BYTES = 8 << 20  # a server takes 32 MiB
DIGIT_MAX = 0xFFFF

_SCANNED_ROWS = 512  # fewer are scanned faster than a graph is searched
_LEAST_THRESHOLD = 10  # a server refuses less
_QUANTIZATION = {
    "sq8": {"scalar": {"type": "int8", "always_ram": True}},
    "pq": {"product": {"compression": "x16", "always_ram": True}},
}


def collection_config(layout: Layout) -> Json:
    storage = layout.index.storage
    return {
        "size": layout.dim,
        "distance": DISTANCES[layout.metric],
        "datatype": "float16" if storage == "fp16" else "float32",
        "quantization_config": _QUANTIZATION.get(storage),
    }


def payload_indexes(layout: Layout) -> Json:
    """Every field that a filter or formula names has one: Qdrant Cloud refuses the others."""
    plain = {"enable_hnsw": False}
    indexes: Json = {
        TAGS: {"type": "keyword", **plain},
        NUMBERS: {"type": "integer", "lookup": False, "range": True, **plain},
    }
    if layout.metric == "l2":
        indexes[WEIGHT] = {"type": "float", **plain}
    if layout.shells > 1:
        indexes[SHELL] = {"type": "keyword", "is_tenant": True}
    return indexes


def hnsw_config(layout: Layout, index: HNSW) -> Json:
    """With shells, each has links of its own, since a shared graph loses rows to a filter. The
    shared one stays, for its upper layers: without them, some clusters are never reached."""
    return {
        "m": index.m if layout.shells == 1 else max(index.m // 2, 2),
        "payload_m": 0 if layout.shells == 1 else index.m,
        "ef_construct": max(index.ef_construction, 4),
        # The default from 1.21, PiPNN, loses a third of the neighbours on a tree of tight clusters.
        ALGORITHM: "hnsw",
        "full_scan_threshold": max(_SCANNED_ROWS * vector_bytes(layout) >> 10, _LEAST_THRESHOLD),
    }


def vector_bytes(layout: Layout) -> int:
    return layout.dim * (2 if layout.index.storage == "fp16" else 4)


@lru_cache(maxsize=1 << 10)
def slot(field: str) -> int:
    """Where the digits of one named number lie among the integers of `NUMBERS`."""
    return zlib.crc32(field.encode()) << 18


def digits(field: str, value: float) -> list[int]:
    """A float64 as four integers that compare as it does, most significant first.

    Payload floats drift, and an index for each key would run into the limit of 100. So all
    numbers share one integer index: 32 bits of slot, 2 of place and 16 of the value. Fifty bits
    pass unchanged through the floats in which a range gives its bounds.
    """
    (bits,) = struct.unpack(">Q", struct.pack(">d", value + 0.0))
    bits = ~bits if bits >> 63 else bits | 1 << 63
    base = slot(field)
    return [base | place << 16 | bits >> (48 - 16 * place) & DIGIT_MAX for place in range(4)]


def point_sizes(records: Records) -> list[int]:
    """About the most bytes of JSON that each row takes."""
    fixed = 200 + 25 * records.vectors.shape[1] + 2 * records.originals[:1].nbytes
    return [
        fixed + len(entry) + entry.count('"') + entry.count("\\") + 29 * len(tags) + 98 * len(named)
        for entry, (tags, named) in zip(records.entries, records.copies, strict=True)
    ]


def points(records: Records, rows: slice) -> Iterator[Json]:
    """Each vector is left as an array, for the driver to convert."""
    for key, vector, shell, weight, entry, original, (tags, numbers) in zip(
        records.keys[rows],
        records.vectors[rows],
        records.shells[rows].tolist(),
        (1 / records.gaps[rows]).tolist(),
        records.entries[rows],
        records.packed_originals[rows],
        records.copies[rows],
        strict=True,
    ):
        payload = {
            ENTRY: entry,
            ORIGINAL: original,
            SHELL: str(shell),
            WEIGHT: weight,
            # A number's name is a tag too, which tells apart two names that share a slot.
            TAGS: [*tags, *numbers],
            NUMBERS: [digit for named in numbers.items() for digit in digits(*named)],
        }
        yield {"id": key, "vector": vector, "payload": payload}
