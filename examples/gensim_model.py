"""Train a Poincaré model with gensim, and property-test it. It needs gensim: see install-gensim.

python examples/gensim_model.py
"""

import numpy as np
from gensim.models.poincare import PoincareKeyedVectors, PoincareModel

import hyperadapt as ha
from hyperadapt.testing import check_model


def taxonomy(branches: int = 4, depth: int = 3) -> list[tuple[str, str]]:
    """Every (ancestor, descendant) pair of a tree whose nodes are named by their paths."""
    level, nodes = ["root"], []
    for _ in range(depth):
        level = [f"{parent}/{child}" for parent in level for child in range(branches)]
        nodes += level
    return [(node[:at], node) for node in nodes for at, mark in enumerate(node) if mark == "/"]


def train(pairs: list[tuple[str, str]]) -> PoincareKeyedVectors:
    model = PoincareModel([(specific, general) for general, specific in pairs], size=5, seed=0)
    model.train(epochs=100)
    return model.kv


def distance(x: np.ndarray, y: np.ndarray) -> list[float]:
    return [PoincareKeyedVectors.vector_distance(a, b) for a, b in zip(x, y, strict=True)]


if __name__ == "__main__":
    pairs = taxonomy()
    vectors = train(pairs)
    findings = check_model(
        lambda names: vectors[names],
        ha.Poincare(),
        inputs=vectors.index_to_key,
        distance=distance,
        hierarchy=pairs,
    )
    print(findings)
