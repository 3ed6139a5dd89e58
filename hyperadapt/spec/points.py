"""The canonical form of a point, and the pure formulas on it.

Everything here is in the unit ball at curvature −1.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]


@dataclass(slots=True)
class Points:
    """Unit-ball coordinates y and the gap 1−|y|², both float64.

    The gap is kept apart because near the rim it cannot be recovered from y.
    """

    ball: Floats
    gap: Floats

    def __len__(self) -> int:
        return len(self.gap)

    def __getitem__(self, rows: Any) -> Points:
        return Points(self.ball[rows], self.gap[rows])

    def take(self, rows: Ints) -> Points:
        """As indexing by row numbers, and several times as fast."""
        return Points(self.ball.take(rows, axis=0), self.gap.take(rows))

    @property
    def dim(self) -> int:
        return int(self.ball.shape[-1])

    @property
    def norm(self) -> Floats:
        return np.sqrt(squared_norm(self.ball))

    @property
    def radius(self) -> Floats:
        return 2 * np.arcsinh(np.sqrt(squared_norm(self.ball) / self.gap))

    @property
    def direction(self) -> Floats:
        """Unit vectors. The origin has no direction, and gets the first axis."""
        norm = self.norm[..., None]
        return np.where(norm > 0, self.ball / np.where(norm > 0, norm, 1), np.eye(1, self.dim)[0])


def concatenate(parts: list[Points]) -> Points:
    return Points(np.concatenate([p.ball for p in parts]), np.concatenate([p.gap for p in parts]))


def from_polar(radius: Floats, direction: Floats) -> Points:
    return Points(np.tanh(radius / 2)[..., None] * direction, np.cosh(radius / 2) ** -2.0)


def squared_norm(x: Floats) -> Floats:
    result: Floats = np.vecdot(x, x)
    return result


def key(x: Points, y: Points) -> Floats:
    """|x−y|²/(1−|y|²), which ranks every y as the distance from x does."""
    return squared_norm(x.ball - y.ball) / y.gap


def key_to_distance(keys: Floats, query_gap: Floats) -> Floats:
    return 2 * np.arcsinh(np.sqrt(keys / query_gap))


def distance_to_key(distances: Floats | float, query_gap: Floats) -> Floats:
    result: Floats = query_gap * np.sinh(distances / 2) ** 2
    return result


def distance(x: Points, y: Points) -> Floats:
    return 2 * np.arcsinh(np.sqrt(squared_norm(x.ball - y.ball) / (x.gap * y.gap)))


def lift(y: Points) -> Floats:
    """Vectors whose inner product with `lift_probe(x)` is −key(x, y)."""
    lifted = np.empty((len(y), y.dim + 2))
    lifted[:, 0] = 1
    lifted[:, 1:-1] = y.ball
    lifted[:, -1] = squared_norm(y.ball)
    lifted /= y.gap[:, None]
    return lifted


def lift_probe(x: Points, margin: float = 0.0) -> Floats:
    """With a margin, the score falls short of the key by margin·(|x|²+|y|²)/(1−|y|²)."""
    probe = np.empty((len(x), x.dim + 2))
    probe[:, 0] = (margin - 1) * squared_norm(x.ball)
    probe[:, 1:-1] = 2 * x.ball
    probe[:, -1] = margin - 1
    return probe
