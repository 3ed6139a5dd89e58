"""The JSON of Qdrant's REST API, as the objects that Qdrant Edge takes."""

from typing import Any

import numpy as np
import qdrant_edge

from hyperadapt.backends.qdrant.driver import Json
from hyperadapt.backends.qdrant.schema import ALGORITHM

edge: Any = qdrant_edge  # its stubs do not describe its constructors truly

_PAYLOAD_INDEXES = {
    "keyword": edge.KeywordIndexParams,
    "integer": edge.IntegerIndexParams,
    "float": edge.FloatIndexParams,
}


class Translator:
    """For one batch, whose requests share a few filters and parameters: each is built once."""

    def __init__(self) -> None:
        self._built: dict[int, Any] = {id(None): None}

    def request(self, request: Json) -> Any:
        return edge.QueryRequest(
            offset=request.get("offset"),
            with_payload=request.get("with_payload"),
            with_vector=request.get("with_vector"),
            **self._search(request),
        )

    def _search(self, search: Json) -> Json:
        query, where, params = search["query"], search.get("filter"), search.get("params")
        built = self._built
        if id(where) not in built:
            built[id(where)] = condition(where)
        if params and id(params) not in built:
            built[id(params)] = _params(**params)
        return {
            "query": edge.Query.Nearest(query, search.get("using"))
            if isinstance(query, list)
            else edge.Formula(_expression(query["formula"])),
            "prefetches": [edge.Prefetch(**self._search(p)) for p in search.get("prefetch", ())],
            "limit": search["limit"],
            "filter": built[id(where)],
            "params": built[id(params)],
        }


def condition(where: Json | None) -> Any:
    match where:
        case None:
            return None
        case {"key": key, "match": {"value": value}}:
            # Edge would read Python's True as the integer 1.
            value = np.bool_(value) if isinstance(value, bool) else value
            return edge.FieldCondition(key, match=edge.MatchValue(value))
        case {"key": key, "match": {"any": values}}:
            return edge.FieldCondition(key, match=edge.MatchAny(values))
        case {"key": key, "range": bounds}:
            return edge.FieldCondition(key, range=edge.RangeFloat(**bounds))
        case {"key": key, "values_count": bounds}:
            return edge.FieldCondition(key, values_count=edge.ValuesCount(**bounds))
        case {"is_empty": {"key": key}}:
            return edge.IsEmptyCondition(key)
        case {"has_id": keys}:
            return edge.HasIdCondition(set(keys))
    return edge.Filter(**{clause: list(map(condition, parts)) for clause, parts in where.items()})


def operation(write: Json) -> Any:
    match write:
        case {"upsert": points}:
            return edge.UpdateOperation.upsert_points(list(map(_point, points)))
        case {"delete": keys}:
            return edge.UpdateOperation.delete_points(list(keys))
    return edge.UpdateOperation.delete_points_by_filter(condition(write["delete_where"]))


def _point(point: Json) -> Any:
    # Edge reads a buffer three times as fast as an array, or a list made from one.
    return edge.Point(point["id"], np.asarray(point["vector"], np.float32).data, point["payload"])


def payload_index(index: Json) -> Any:
    return _PAYLOAD_INDEXES[index["type"]](**{k: v for k, v in index.items() if k != "type"})


def supported(hnsw: Json) -> Json:
    return {k: v for k, v in hnsw.items() if k != ALGORITHM or hasattr(edge, "IndexingAlgorithm")}


def hnsw_config(hnsw: Json) -> Any:
    if ALGORITHM in hnsw:
        hnsw = hnsw | {ALGORITHM: getattr(edge.IndexingAlgorithm, hnsw[ALGORITHM].title())}
    return edge.HnswIndexConfig(**hnsw)


def vector_params(config: Json) -> Any:
    quantization = None
    match config["quantization_config"]:
        case {"scalar": {"always_ram": in_ram}}:
            quantization = edge.ScalarQuantizationConfig(edge.ScalarType.Int8, always_ram=in_ram)
        case {"product": {"compression": ratio, "always_ram": in_ram}}:
            compression = getattr(edge.CompressionRatio, ratio.upper())
            quantization = edge.ProductQuantizationConfig(compression, always_ram=in_ram)
    return edge.EdgeVectorParams(
        config["size"],
        getattr(edge.Distance, config["distance"]),
        datatype=getattr(edge.VectorStorageDatatype, config["datatype"].title()),
        quantization_config=quantization,
    )


def _params(acorn: Json | None = None, quantization: Json | None = None, **plain: Any) -> Any:
    return edge.SearchParams(
        acorn=acorn and edge.AcornSearchParams(**acorn),
        quantization=quantization and edge.QuantizationSearchParams(**quantization),
        **plain,
    )


def _expression(formula: Any) -> Any:
    if isinstance(formula, str):
        return edge.Expression.Variable(formula)
    if not isinstance(formula, dict):
        return edge.Expression.Constant(formula)
    ((name, operand),) = formula.items()
    build = getattr(edge.Expression, name.title())
    if name == "div":
        return build(_expression(operand["left"]), _expression(operand["right"]), None)
    if name == "pow":
        return build(_expression(operand["base"]), _expression(operand["exponent"]))
    if isinstance(operand, list):
        return build(list(map(_expression, operand)))
    return build(_expression(operand))
