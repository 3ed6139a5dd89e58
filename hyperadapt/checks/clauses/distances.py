"""The distance clause: the spec against the textbook formula, in long decimal arithmetic."""

from decimal import Decimal, localcontext

import numpy as np

from hyperadapt.checks.clauses.base import Compared, ViolationError, clause
from hyperadapt.checks.reference import Reference
from hyperadapt.spec.points import Floats
from hyperadapt.spec.spaces import Lorentz, Poincare, Polar, Space

# The product of two heights cancels up to 70 digits, and 60 must be left.
_DIGITS = 130
_QUERIES = 20


@clause("distance")
def distance(reference: Reference, space: Space | None = None) -> Compared:
    """Queries from all radii, each against its nearest row, a far row and itself."""
    space, corpus = space or reference.space, reference.corpus
    by_radius = np.argsort(reference.x.radius)
    chosen = np.unique(by_radius[np.linspace(0, len(by_radius) - 1, _QUERIES).astype(int)])
    for query in chosen.tolist():
        x = corpus.queries[query]
        if (to_itself := float(space.distance(x, x))) != 0:
            raise ViolationError("a point is not at distance 0 from itself", 0, to_itself, query)
        for row in reference.rows[query, 0], query % len(reference):
            y = corpus.vectors[row]
            expected, got = long_distance(space, x, y), float(space.distance(x, y))
            if not abs(got - expected) <= (tolerance := float(space.tolerance(x, y))):
                detail = f"the distance to row {row} is off by more than {tolerance:.1e}"
                raise ViolationError(detail, expected, got, query)
    return 3 * len(chosen), f"{3 * len(chosen)} distances agree with 60-digit arithmetic"


def long_distance(space: Space, x: Floats, y: Floats) -> float:
    """arcosh(−c⟨x,y⟩)/√c, taking the numbers as exact."""
    with localcontext(prec=_DIGITS):
        scale = Decimal(-space.curvature).sqrt()
        left, right = _on_unit_sheet(space, x, scale), _on_unit_sheet(space, y, scale)
        heights = ((1 + _dot(left, left)) * (1 + _dot(right, right))).sqrt()
        cosh = heights - _dot(left, right)
        if cosh - 1 < heights.scaleb(10 - _DIGITS):
            return 0.0
        return float((cosh + (cosh * cosh - 1).sqrt()).ln() / scale)


def _on_unit_sheet(space: Space, vector: Floats, scale: Decimal) -> list[Decimal]:
    """The spatial part of the point, on the hyperboloid of curvature −1."""
    given = [Decimal(number) for number in vector.tolist()]
    scaled = [number * scale for number in given]
    if isinstance(space, Lorentz):
        return {"first": scaled[1:], "last": scaled[:-1], "omitted": scaled}[space.time]
    if isinstance(space, Polar):
        return [_sinh(scaled[0]) * part for part in _cosine_and_sine(given[1])]
    squared = _dot(scaled, scaled)
    if isinstance(space, Poincare):
        stretch = 2 / (1 - squared)
    else:
        stretch = _sinh(squared.sqrt()) / squared.sqrt() if squared else Decimal(1)
    return [number * stretch for number in scaled]


def _dot(left: list[Decimal], right: list[Decimal]) -> Decimal:
    return sum((a * b for a, b in zip(left, right, strict=True)), Decimal(0))


def _sinh(value: Decimal) -> Decimal:
    return (value.exp() - (-value).exp()) / 2


def _cosine_and_sine(angle: Decimal) -> tuple[Decimal, Decimal]:
    """A short series for a tiny part of the angle, which is then doubled back."""
    halvings = 16 + int(abs(angle)).bit_length()
    small, terms = angle / 2**halvings, [Decimal(1)]
    for power in range(1, 32):
        terms.append(terms[-1] * small / power * (1 if power % 2 else -1))
    cosine, sine = sum(terms[::2], Decimal(0)), sum(terms[1::2], Decimal(0))
    for _ in range(halvings):
        cosine, sine = cosine * cosine - sine * sine, 2 * sine * cosine
    return cosine, sine
