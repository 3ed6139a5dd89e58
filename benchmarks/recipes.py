"""The published recipe through each engine's bare client: an HNSW prefetch of 1,000, rescored.

Each builds its index from ball coordinates and weights, and gives a function from a batch of
queries to their ids. The weight is kept in the engine, as the recipe has it.
"""

import tempfile
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np

PREFETCH, K, LINKS, BUILD_EFFORT = 1000, 10, 16, 100


def best(ids, keys):
    nearest = np.argpartition(keys, K, axis=1)[:, :K]
    order = np.take_along_axis(keys, nearest, axis=1).argsort(axis=1)
    return np.take_along_axis(ids, np.take_along_axis(nearest, order, axis=1), axis=1).tolist()


@contextmanager
def on_faiss(uri, ball, weights):
    import faiss

    index = faiss.IndexHNSWFlat(ball.shape[1], LINKS)
    index.hnsw.efConstruction, index.hnsw.efSearch = BUILD_EFFORT, PREFETCH
    index.add(ball)
    weights = weights.astype(np.float32)

    def search(queries):
        squared, ids = index.search(queries, PREFETCH)
        return best(ids, squared * weights.take(ids))

    yield search


@contextmanager
def on_qdrant_edge(uri, ball, weights):
    import qdrant_edge as edge

    with tempfile.TemporaryDirectory() as folder:
        config = edge.EdgeConfig(
            edge.EdgeVectorParams(ball.shape[1], edge.Distance.Euclid),
            on_disk_payload=False,
            hnsw_config=edge.HnswIndexConfig(
                LINKS, BUILD_EFFORT, 10, indexing_algorithm=edge.IndexingAlgorithm.Hnsw
            ),
            optimizers=edge.EdgeOptimizersConfig(indexing_threshold=1, default_segment_number=1),
        )
        shard = edge.EdgeShard.create(folder, config)
        shard.update(edge.UpdateOperation.create_field_index("w", edge.PayloadSchemaType.Float))
        rows = enumerate(zip(ball.tolist(), weights.tolist(), strict=True))
        points = [edge.Point(id_, vector, {"w": weight}) for id_, (vector, weight) in rows]
        shard.update(edge.UpdateOperation.upsert_points(points))
        shard.optimize()
        score, expression = edge.Expression.Variable("$score"), edge.Expression
        key = edge.Formula(
            expression.Neg(expression.Mult([score, score, expression.Variable("w")]))
        )

        def search(queries):
            requests = [
                edge.QueryRequest(
                    K, query=key, prefetches=[edge.Prefetch(PREFETCH, edge.Query.Nearest(query))]
                )
                for query in queries.tolist()
            ]
            answers = shard.query_batch(edge.QueryBatchRequest(requests))
            return [[point.id for point in points] for points in answers]

        yield search
        shard.close()


@contextmanager
def on_milvus(uri, ball, weights):
    from pymilvus import DataType, MilvusClient

    client, name = MilvusClient(f"http://{urlsplit(uri).netloc}"), f"recipe_{uuid.uuid4().hex}"
    schema = client.create_schema()
    schema.add_field("id", DataType.INT64, is_primary=True)
    schema.add_field("v", DataType.FLOAT_VECTOR, dim=ball.shape[1])
    schema.add_field("w", DataType.FLOAT)
    client.create_collection(name, schema=schema, consistency_level="Session")
    for start in range(0, len(ball), 20_000):
        rows = range(start, min(start + 20_000, len(ball)))
        client.insert(name, [{"id": i, "v": ball[i], "w": weights[i]} for i in rows])
    client.flush(name)
    index = client.prepare_index_params()
    index.add_index("v", "HNSW", metric_type="L2", M=LINKS, efConstruction=BUILD_EFFORT)
    client.create_index(name, index)
    client.load_collection(name)
    parameters = {"metric_type": "L2", "params": {"ef": PREFETCH}}

    def search(queries):
        answers = client.search(
            name, list(queries), limit=PREFETCH, output_fields=["w"], search_params=parameters
        )
        ids = np.array([hits.ids for hits in answers])
        found = np.array([[hit["entity"]["w"] for hit in hits] for hits in answers])
        return best(ids, np.array([hits.distances for hits in answers]) * found)

    yield search
    client.drop_collection(name)


@contextmanager
def on_chroma(uri, ball, weights):
    import chromadb

    settings, parts = chromadb.Settings(anonymized_telemetry=False), urlsplit(uri)
    with tempfile.TemporaryDirectory() as folder:
        if parts.port:
            client = chromadb.HttpClient(parts.hostname, parts.port, settings=settings)
        else:
            client = chromadb.PersistentClient(folder, settings)
        graph = {"space": "l2", "max_neighbors": LINKS, "ef_construction": BUILD_EFFORT}
        name = f"recipe_{uuid.uuid4().hex}"
        collection = client.create_collection(
            name, configuration={"hnsw": graph}, embedding_function=None
        )
        for start in range(0, len(ball), 5000):
            rows = range(start, min(start + 5000, len(ball)))
            metadata = [{"w": weights[i]} for i in rows]
            collection.add(list(map(str, rows)), ball[start : rows.stop], metadata)

        def search(queries):
            found = []
            for start in range(0, len(queries), 25):  # more is "too many SQL variables"
                answer = collection.query(
                    queries[start : start + 25],
                    n_results=PREFETCH,
                    include=["distances", "metadatas"],
                )
                stored = [[each["w"] for each in rows] for rows in answer["metadatas"]]
                found += best(
                    np.array(answer["ids"], int), np.multiply(answer["distances"], stored)
                )
            return found

        yield search
        client.delete_collection(name)


@contextmanager
def on_pgvector(uri, ball, weights):
    import psycopg
    from pgvector import Vector
    from pgvector.psycopg import register_vector

    with psycopg.connect(uri, autocommit=True) as connection:
        register_vector(connection)
        connection.execute(f"CREATE TABLE recipe (id int, v vector({ball.shape[1]}), w float8)")
        with connection.cursor().copy("COPY recipe FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int4", "vector", "float8"])
            for row in zip(range(len(ball)), ball, weights.tolist(), strict=True):
                copy.write_row(row)
        connection.execute(f"""
            SET maintenance_work_mem = '512MB'; SET hnsw.ef_search = {PREFETCH}; SET jit = off;
            CREATE INDEX ON recipe USING hnsw (v vector_l2_ops)
                WITH (m = {LINKS}, ef_construction = {BUILD_EFFORT});
            ANALYZE recipe; SET enable_seqscan = off""")
        statement = f"""
            SELECT ARRAY(SELECT id FROM (
                SELECT id, w, v <-> q AS d FROM recipe ORDER BY v <-> q LIMIT {PREFETCH}
            ) near ORDER BY w * d * d LIMIT {K}) FROM unnest(%b::vector[]) q"""

        def search(queries):
            rows = connection.execute(
                statement, [list(map(Vector, queries))], prepare=True, binary=True
            )
            return [ids for (ids,) in rows]

        yield search
        connection.execute("DROP TABLE recipe")


RECIPES = {
    "faiss": on_faiss,
    "qdrant-edge": on_qdrant_edge,
    "milvus": on_milvus,
    "chroma": on_chroma,
    "chroma-embedded": on_chroma,
    "pgvector": on_pgvector,
}
