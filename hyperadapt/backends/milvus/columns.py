"""The schema of our collections, and records as its columns."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pymilvus.grpc_gen import schema_pb2

from hyperadapt.backends.base import Layout
from hyperadapt.backends.milvus.connection import pairs
from hyperadapt.backends.records import Records
from hyperadapt.errors import InvalidInputError
from hyperadapt.filters import LEVEL
from hyperadapt.spec.points import Floats

KEY, VECTOR, SHELL, ENTRY, ORIGINAL, COPIES = (
    "key",
    "vector",
    "shell",
    "entry",
    "original",
    "copies",
)
TAGS = "tags"  # within COPIES
MAX_FIELD_BYTES = 65_535
_WRITE_BYTES = 16 << 20


def text_field(name: str, longest: int | None, primary: bool = False) -> Any:
    return schema_pb2.FieldSchema(
        name=name,
        data_type=schema_pb2.VarChar,
        is_primary_key=primary,
        type_params=pairs({"max_length": str(longest)} if longest else {}),
    )


def vector_field(dim: int, half: bool = False) -> Any:
    kind = schema_pb2.Float16Vector if half else schema_pb2.FloatVector
    return schema_pb2.FieldSchema(name=VECTOR, data_type=kind, type_params=pairs({"dim": str(dim)}))


def schema(collection: str, layout: Layout, partition_key: bool) -> bytes:
    field = schema_pb2.FieldSchema
    fields = [
        text_field(KEY, 32, primary=True),
        vector_field(layout.dim, layout.index.storage == "fp16"),
        field(name=SHELL, data_type=schema_pb2.Int64, is_partition_key=partition_key),
        field(name=LEVEL, data_type=schema_pb2.Double),
        text_field(ENTRY, MAX_FIELD_BYTES),
        text_field(ORIGINAL, MAX_FIELD_BYTES),
        field(name=COPIES, data_type=schema_pb2.JSON),
    ]
    return bytes(schema_pb2.CollectionSchema(name=collection, fields=fields).SerializeToString())


def _copies(records: Records) -> list[bytes]:
    return [
        json.dumps({**numbers, TAGS: tags}, separators=(",", ":")).encode()
        for tags, numbers in records.copies
    ]


def check(records: Records, half: bool) -> None:
    sizes = {
        "id and metadata": map(len, records.entries),
        "filterable metadata": map(len, _copies(records)),
        "original vector": map(len, records.take(slice(1)).packed_originals),
    }
    for part, lengths in sizes.items():
        for id_, length in zip(records.ids, lengths, strict=False):
            if length > MAX_FIELD_BYTES:
                raise InvalidInputError(
                    f"row with id {id_!r:.60}: its {part} would take {length:,} bytes, and a "
                    f"Milvus field has a limit of {MAX_FIELD_BYTES:,}"
                )
    if half and (far := np.abs(records.vectors).max(axis=1) > np.finfo(np.float16).max).any():
        raise InvalidInputError(f"row with id {records.ids[int(far.argmax())]!r} overflows fp16")


def scalar_column(name: str, kind: int, holder: str, values: Sequence[Any]) -> Any:
    column = schema_pb2.FieldData(field_name=name, type=kind)
    getattr(column.scalars, holder).data.extend(values)
    return column


def text_column(name: str, values: Sequence[str]) -> Any:
    return scalar_column(name, schema_pb2.VarChar, "string_data", values)


def vector_column(vectors: Floats, half: bool = False) -> Any:
    column = schema_pb2.FieldData(
        field_name=VECTOR, type=schema_pb2.Float16Vector if half else schema_pb2.FloatVector
    )
    column.vectors.dim = vectors.shape[1]
    if half:
        column.vectors.float16_vector = vectors.astype("<f2").tobytes()
    else:
        # Packed floats have the wire form of bytes, which saves a Python float for each number.
        packed = schema_pb2.BytesArray(data=[vectors.astype("<f4").tobytes()])
        column.vectors.float_vector.ParseFromString(packed.SerializeToString())
    return column


def vectors_of(column: Any) -> Floats:
    vectors = column.vectors
    if column.type == schema_pb2.Float16Vector:
        numbers = np.frombuffer(vectors.float16_vector, "<f2").astype(np.float32)
    else:
        wire = vectors.float_vector.SerializeToString()
        numbers = np.frombuffer(b"".join(schema_pb2.BytesArray.FromString(wire).data), "<f4")
    return numbers.reshape(-1, vectors.dim)


def batches(records: Records, labels: Sequence[int], half: bool) -> Iterator[dict[str, Any]]:
    """The rows as fields of write requests, each within the server's size limit."""
    copies = _copies(records)
    texts = zip(records.entries, records.packed_originals, copies, strict=True)
    sizes = np.array([sum(map(len, row)) for row in texts]) + 4 * records.vectors.shape[1] + 64
    starts = np.unique(sizes.cumsum() // _WRITE_BYTES, return_index=True)[1].tolist()
    for start, stop in zip(starts, [*starts[1:], len(records)], strict=False):
        rows = slice(start, stop)
        shells = np.take(labels, records.shells[rows]).tolist()
        fields = [
            text_column(KEY, records.keys[rows]),
            vector_column(records.vectors[rows], half),
            scalar_column(SHELL, schema_pb2.Int64, "long_data", shells),
            scalar_column(LEVEL, schema_pb2.Double, "double_data", records.levels[rows].tolist()),
            text_column(ENTRY, records.entries[rows]),
            text_column(ORIGINAL, records.packed_originals[rows]),
            scalar_column(COPIES, schema_pb2.JSON, "json_data", copies[rows]),
        ]
        yield {"fields_data": fields, "num_rows": stop - start}
