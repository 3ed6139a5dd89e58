"""Centered vectors, written through each engine's bare client, with no index.

With `originals`, a row also keeps the user's numbers, in the tightest form that the engine has.
"""

import base64
import tempfile
from urllib.parse import urlsplit

import numpy as np

BATCH = 4000


def batches(vectors, size=BATCH):
    height = vectors[:BATCH, 0].mean()
    for start in range(0, len(vectors), size):
        given = np.asarray(vectors[start : start + size])
        centered = given.copy()
        centered[:, 0] -= height
        yield range(start, start + len(given)), centered, given


def as_text(given):
    return [base64.b64encode(row).decode() for row in given]


def on_faiss(uri, vectors, originals):
    import faiss

    index, kept = faiss.IndexFlatIP(vectors.shape[1]), []
    index.codes.resize(vectors.nbytes)  # reserves the room, which spares copying as it grows
    index.codes.resize(0)
    for _, centered, given in batches(vectors):
        index.add(centered)
        if originals:
            kept.append(given.copy())


def on_pgvector(uri, vectors, originals):
    import psycopg
    from pgvector.psycopg import register_vector

    with psycopg.connect(uri, autocommit=True) as connection:
        register_vector(connection)
        connection.execute(f"""
            CREATE TABLE bare (id int PRIMARY KEY, v vector({vectors.shape[1]}), original bytea);
            ALTER TABLE bare ALTER v SET STORAGE MAIN, ALTER original SET STORAGE EXTERNAL""")
        with connection.cursor().copy("COPY bare FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int4", "vector", "bytea"])
            for batch in batches(vectors):
                for id_, centered, given in zip(*batch, strict=True):
                    copy.write_row((id_, centered, given.tobytes() if originals else None))


def on_milvus(uri, vectors, originals):
    from pymilvus import DataType, MilvusClient

    client = MilvusClient(f"http://{urlsplit(uri).netloc}")
    schema = client.create_schema()
    schema.add_field("id", DataType.INT64, is_primary=True)
    schema.add_field("v", DataType.FLOAT_VECTOR, dim=vectors.shape[1])
    schema.add_field("original", DataType.VARCHAR, max_length=65_535)
    client.create_collection("bare", schema=schema)
    for ids, centered, given in batches(vectors):
        rows = zip(ids, centered, as_text(given) if originals else [""] * len(ids), strict=True)
        client.insert("bare", [{"id": id_, "v": v, "original": text} for id_, v, text in rows])
    client.flush("bare")
    index = client.prepare_index_params()
    index.add_index("v", "FLAT", metric_type="IP")
    client.create_index("bare", index)
    client.load_collection("bare")


def on_qdrant_edge(uri, vectors, originals):
    import qdrant_edge as edge

    with tempfile.TemporaryDirectory() as folder:
        config = edge.EdgeConfig(edge.EdgeVectorParams(vectors.shape[1], edge.Distance.Dot))
        shard = edge.EdgeShard.create(folder, config)
        for ids, centered, given in batches(vectors):
            payloads = [{"o": text} for text in as_text(given)] if originals else [None] * len(ids)
            points = list(map(edge.Point, ids, map(memoryview, centered), payloads, strict=True))
            shard.update(edge.UpdateOperation.upsert_points(points))
        shard.flush()
        shard.close()


def on_chroma(uri, vectors, originals):
    """Chroma always builds a graph."""
    import chromadb

    parts, settings = urlsplit(uri), chromadb.Settings(anonymized_telemetry=False)
    client = chromadb.HttpClient(parts.hostname, parts.port, settings=settings)
    graph = {"space": "ip", "max_neighbors": 16, "ef_construction": 100}
    bare = client.create_collection("bare", configuration={"hnsw": graph}, embedding_function=None)
    for ids, centered, given in batches(vectors):
        bare.add(list(map(str, ids)), centered, uris=as_text(given) if originals else None)


def on_lancedb(uri, vectors, originals):
    import lancedb
    import pyarrow as pa

    with tempfile.TemporaryDirectory() as folder:
        db, table, width = lancedb.connect(folder), None, vectors.shape[1]
        for ids, centered, given in batches(vectors):
            arrays = {"v": centered, "original": given} if originals else {"v": centered}
            lists = {
                k: pa.FixedSizeListArray.from_arrays(a.ravel(), width) for k, a in arrays.items()
            }
            rows = pa.table({"id": np.array(ids), **lists})
            table = db.create_table("bare", schema=rows.schema) if table is None else table
            table.add(rows)


FILLERS = {
    "faiss": on_faiss,
    "pgvector": on_pgvector,
    "milvus": on_milvus,
    "qdrant-edge": on_qdrant_edge,
    "chroma": on_chroma,
    "lancedb": on_lancedb,
}
