"""Our indexes in Milvus's words, and its scores in ours."""

import hashlib
import json
import math
from typing import Any

import msgspec
import numpy as np

from hyperadapt.backends.milvus.connection import Connection, pairs, unpair
from hyperadapt.indexes import HNSW, IVF, AnyIndex, EngineIndex
from hyperadapt.probes import Metric, Probe
from hyperadapt.spec.points import Floats

MAX_EFFORT = 32_768
_USUAL_EFFORT = {"ef": 64, "nprobe": 16}
_IVF = {"float32": "IVF_FLAT", "fp16": "IVF_FLAT", "sq8": "IVF_SQ8", "pq": "IVF_PQ"}


class NativeIndex(msgspec.Struct, frozen=True):
    kind: str
    build: dict[str, Any] = {}
    search: dict[str, Any] = {}

    @classmethod
    def of(cls, index: AnyIndex, dim: int, rows: int) -> NativeIndex:
        """`rows` is the size of a typical shell: Milvus indexes each segment by itself."""
        if isinstance(index, HNSW):
            return cls("HNSW", {"M": index.m, "efConstruction": index.ef_construction})
        if isinstance(index, IVF):
            # Segments start at 1,024 rows, and a power of two lets the index outlast some growth.
            lists = index.lists(max(rows, 1024))
            build = {"nlist": lists if index.nlist else 2 ** round(math.log2(lists))}
            if index.storage == "pq":
                part = next(size for size in (4, 3, 2, 1) if dim % size == 0)
                build |= {"m": dim // part, "nbits": 8}
            return cls(_IVF[index.storage], build)
        if isinstance(index, EngineIndex):
            return cls(index.name, index.build, index.search)
        return cls("FLAT")

    @classmethod
    def described(cls, description: Any) -> NativeIndex:
        given = unpair(description.params)
        build = json.loads(given.get("params", "{}"))
        if "nlist" in given:  # beside `params` or within it, as the client chose
            build["nlist"] = int(given["nlist"])
        return cls(given.get("index_type", "AUTOINDEX"), build)

    @property
    def name(self) -> str:
        """Tells one build from another, also where the server substitutes an index of its own."""
        digest = hashlib.sha256(json.dumps(self.build, sort_keys=True).encode()).hexdigest()
        return f"{self.kind.lower()}_{digest[:8]}"

    @property
    def scans(self) -> bool:
        return self.kind in ("FLAT", "BRUTE_FORCE")

    @property
    def clustered(self) -> bool:
        return "IVF" in self.kind or self.kind == "SCANN"

    def build_parameters(self, metric: Metric, lite: bool) -> list[Any]:
        """Milvus Lite reads only `params`. A server reads it too, and flattens it."""
        named = {"index_type": self.kind, "metric_type": metric.upper()}
        return pairs(named | ({"params": json.dumps(self.build)} if self.build or lite else {}))

    def search_parameters(self, probe: Probe, share: float, lite: bool) -> dict[str, Any]:
        """`share` is the part of the shell that passes the filter."""
        if self.clustered:
            knob, least, most = "nprobe", 1, int(self.build.get("nlist", MAX_EFFORT))
        elif self.kind.startswith("HNSW") or (lite and self.kind == "AUTOINDEX"):
            knob, least, most = "ef", probe.limit, MAX_EFFORT
        else:
            return self.search
        effort = max(self.search.get(knob) or probe.effort or _USUAL_EFFORT[knob], least)
        return self.search | {knob: min(math.ceil(effort / share), most)}


class Scores:
    """Turns an engine's scores into "lower is nearer"."""

    def __init__(self, connection: Connection, metric: Metric) -> None:
        self._metric = metric
        self._early = connection.lite and connection.release < (3, 1)

    @property
    def note(self) -> str:
        if self._metric == "l2":
            return "L2 is not squared" if self._early else "L2 is squared"
        if self._metric == "cosine":
            return "cosine is a distance" if self._early else "cosine is a similarity"
        return "inner product is the product"

    def __call__(self, raw: list[float]) -> Floats:
        scores: Floats = np.array(raw, np.float64)
        if self._metric == "l2":
            return scores**2 if self._early else scores
        return scores - 1 if self._early and self._metric == "cosine" else -scores
