"""The four models of hyperbolic space. Each maps its own coordinates to and from `Points`."""

import math
import numbers
from typing import Any, Literal

import msgspec
import numpy as np

from hyperadapt.errors import InvalidInputError
from hyperadapt.spec import points as formulas
from hyperadapt.spec import sheet
from hyperadapt.spec.arrays import NUMBERS_IN_CACHE, as_floats, blocks
from hyperadapt.spec.exact_sums import ball_gap
from hyperadapt.spec.limits import MAX_DIMENSION, MAX_RADIUS
from hyperadapt.spec.points import Floats, Mask, Points, squared_norm
from hyperadapt.spec.tolerances import distance_tolerance

_LEAST_GAP = math.cosh(MAX_RADIUS / 2) ** -2


class Space(msgspec.Struct, frozen=True, tag_field="model", tag=str.lower):
    """A model of hyperbolic space at one (negative) curvature."""

    curvature: float = -1.0

    def __post_init__(self) -> None:
        given: Any = self.curvature
        given = given.item() if hasattr(given, "item") else given
        if not isinstance(given, numbers.Real) or not math.isfinite(given) or given == 0:
            raise InvalidInputError(f"curvature must be a negative number, not {given!r}")
        value = float(given)
        if value > 0:
            raise InvalidInputError(
                f"curvature is the real, negative one: for c = {value:g}, pass {-value:g}. "
                f"If your library's number is 1/c (geoopt's Lorentz k), pass {-1 / value:g}"
            )
        msgspec.structs.force_setattr(self, "curvature", value)

    @property
    def scale(self) -> float:
        """√c. A distance in this space, times the scale, is one at curvature −1."""
        return math.sqrt(-self.curvature)

    def distance(self, x: Any, y: Any) -> Floats:
        """The geodesic distance, in float64, broadcasting over all axes but the last."""
        return formulas.distance(*self._pair(x, y)) / self.scale

    def tolerance(self, x: Any, y: Any) -> Floats:
        """How far `distance(x, y)` can be from the exact value."""
        return self.tolerance_between(*self._pair(x, y))

    def radius(self, x: Any) -> Floats:
        """The geodesic distance from the origin."""
        return self.points(x).radius / self.scale

    def convert(self, x: Any, to: Space) -> Floats:
        """The same points in the coordinates of another model of the same curvature."""
        if not math.isclose(checked_space(to).curvature, self.curvature, rel_tol=1e-12):
            raise InvalidInputError(
                f"cannot convert from curvature {self.curvature:g} to {to.curvature:g}: "
                "distances would change. Give both spaces the same curvature"
            )
        converted = to.coordinates(self.points(x))
        if (lost := np.flatnonzero(to.faulty(converted))).size:
            raise InvalidInputError(f"row {lost[0]} is too far out for float64 in {to!r}")
        return converted

    def points(self, x: Any) -> Points:
        """Check the vectors, and put them in canonical form."""
        given = as_floats(x)
        return self.restore(given, self.gaps(given))

    def gaps(self, x: Floats) -> Floats:
        """Check the vectors, in bounded memory, and give the gap of each."""
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        gaps = np.empty(len(rows))
        for block in blocks(*rows.shape, NUMBERS_IN_CACHE):
            gaps[block], sound = self._examine(rows[block])
            if np.count_nonzero(sound) < len(sound):
                row = block.start + int(np.argmin(sound))
                raise InvalidInputError(f"row {row} {self._cause(rows, row)}")
        return gaps.reshape(x.shape[:-1])

    def faulty(self, x: Floats) -> Mask:
        """Which vectors `points` would refuse."""
        return ~self._examine(x)[1]

    def restore(self, x: Floats, gap: Floats) -> Points:
        """The canonical form of vectors that were checked before, given their gaps."""
        raise NotImplementedError

    def coordinates(self, points: Points) -> Floats:
        """The inverse of `points`."""
        raise NotImplementedError

    def dimension(self, width: int) -> int:
        """The dimension of the manifold whose vectors have `width` numbers."""
        if width < 1:
            raise InvalidInputError("vectors have the wrong width: they hold no numbers")
        if width > MAX_DIMENSION:
            raise InvalidInputError(f"the limit on dimension is {MAX_DIMENSION:,}, not {width:,}")
        return width

    def tolerance_between(self, x: Points, y: Points) -> Floats:
        exact_ball = isinstance(self, Poincare) and math.frexp(self.scale)[0] == 0.5
        return distance_tolerance(x, y, exact_ball=exact_ball) / self.scale

    def _pair(self, x: Any, y: Any) -> tuple[Points, Points]:
        left, right = as_floats(x), as_floats(y)
        try:
            np.broadcast_shapes(left.shape[:-1], right.shape[:-1])
            if left.shape[-1] != right.shape[-1]:
                raise ValueError
        except ValueError:
            raise InvalidInputError(
                f"shapes {left.shape} and {right.shape} differ in width or do not broadcast"
            ) from None
        return self.points(left), self.points(right)

    def _examine(self, x: Floats) -> tuple[Floats, Mask]:
        self.dimension(x.shape[-1])
        with np.errstate(all="ignore"):
            gap = self._gap(x.astype(np.float64, copy=False))
            return gap, gap >= _LEAST_GAP

    def _gap(self, x: Floats) -> Floats:
        """NaN, or a number that is not positive, for a vector that is not a point."""
        raise NotImplementedError

    def _cause(self, rows: Floats, row: int) -> str:
        if np.isnan(rows[row]).any():
            return "contains NaN"
        if np.isinf(rows[row]).any():
            return "contains an infinite value"
        with np.errstate(all="ignore"):
            return self._why_off(rows, row) or (
                f"is too far out: the limit on radius is {MAX_RADIUS / self.scale:g}"
            )

    def _why_off(self, rows: Floats, row: int) -> str | None:
        return None


class Poincare(Space, frozen=True):
    """The ball of radius 1/√−curvature."""

    def restore(self, x: Floats, gap: Floats) -> Points:
        wide = x.astype(np.float64, copy=False)
        return Points(wide if self.curvature == -1 else wide * self.scale, gap)

    def coordinates(self, points: Points) -> Floats:
        return points.ball / self.scale

    def _gap(self, x: Floats) -> Floats:
        return ball_gap(x, -self.curvature)

    def _why_off(self, rows: Floats, row: int) -> str | None:
        if sheet.is_normalised(rows):
            return f"is off the manifold: {sheet.NORMALISED}"
        norm = np.linalg.norm(rows[row].astype(np.float64))
        return (
            f"is off the manifold: its norm {norm:.9g} is outside the ball of radius "
            f"{1 / self.scale:.9g}. {sheet.what_fits(rows) or 'Check the space and its curvature'}"
        )


class Lorentz(Space, frozen=True):
    """The hyperboloid. `time` says where the height is: "first", "last" or "omitted"."""

    time: Literal["first", "last", "omitted"] = "first"

    def __post_init__(self) -> None:
        Space.__post_init__(self)
        if self.time not in ("first", "last", "omitted"):
            raise InvalidInputError(f'time must be "first", "last" or "omitted", not {self.time!r}')

    def dimension(self, width: int) -> int:
        if self.time != "omitted" and width < 2:
            raise InvalidInputError("Lorentz vectors have the wrong width: they need 2 numbers")
        return Space.dimension(self, width) - (self.time != "omitted")

    def restore(self, x: Floats, gap: Floats) -> Points:
        return Points(sheet.spatial(x, self.time) * (gap * (self.scale / 2))[..., None], gap)

    def coordinates(self, points: Points) -> Floats:
        spatial = points.ball * (2 / self.scale / points.gap)[..., None]
        height = ((2 / points.gap - 1) / self.scale)[..., None]
        parts = {"first": [height, spatial], "last": [spatial, height], "omitted": [spatial]}
        return np.concatenate(parts[self.time], axis=-1)

    def _gap(self, x: Floats) -> Floats:
        height = sheet.true_height(x, self.time, -self.curvature)
        gap = 2 / (1 + height * self.scale)
        if self.time == "omitted":
            return gap
        return np.where(sheet.height_agrees(x, self.time, height), gap, np.nan)

    def _why_off(self, rows: Floats, row: int) -> str | None:
        x = rows[row].astype(np.float64)
        height = sheet.true_height(x, self.time, -self.curvature)
        if self.time == "omitted" or sheet.height_agrees(x, self.time, height):
            return None
        if sheet.is_normalised(rows):
            return f"is off the manifold: {sheet.NORMALISED}"
        advice = sheet.what_fits(rows) or sheet.why_nothing_fits(rows, self.time, -self.curvature)
        return (
            f"is off the manifold: its height is {sheet.given_height(x, self.time):.9g}, but at "
            f"curvature {self.curvature:g} its other numbers need {height:.9g}. {advice}"
        )


class Tangent(Space, frozen=True):
    """The tangent space at the origin. The length of a vector is its geodesic radius."""

    def restore(self, x: Floats, gap: Floats) -> Points:
        wide = x.astype(np.float64, copy=False)
        length = np.sqrt(squared_norm(wide))
        shrink = np.tanh(length * (self.scale / 2)) / np.where(length > 0, length, 1)
        return Points(wide * shrink[..., None], gap)

    def coordinates(self, points: Points) -> Floats:
        return points.direction * (points.radius / self.scale)[..., None]

    def _gap(self, x: Floats) -> Floats:
        return np.cosh(np.sqrt(squared_norm(x)) * (self.scale / 2)) ** -2.0


class Polar(Space, frozen=True):
    """The hyperbolic plane, as (geodesic radius, angle in radians)."""

    def dimension(self, width: int) -> int:
        if width != 2:
            raise InvalidInputError(
                f"polar vectors are (radius, angle); the width {width} is wrong"
            )
        return 2

    def restore(self, x: Floats, gap: Floats) -> Points:
        wide = x.astype(np.float64, copy=False)
        direction = np.stack([np.cos(wide[..., 1]), np.sin(wide[..., 1])], axis=-1)
        return Points(np.tanh(wide[..., :1] * (self.scale / 2)) * direction, gap)

    def coordinates(self, points: Points) -> Floats:
        self.dimension(points.dim)
        angle = np.arctan2(points.ball[..., 1], points.ball[..., 0]) % (2 * np.pi)
        return np.stack([points.radius / self.scale, angle], axis=-1)

    def _gap(self, x: Floats) -> Floats:
        gap = np.cosh(x[..., 0] * (self.scale / 2)) ** -2.0
        return np.where((x[..., 0] >= 0) & np.isfinite(x[..., 1]), gap, np.nan)

    def _why_off(self, rows: Floats, row: int) -> str | None:
        if rows[row, 0] >= 0:
            return None
        return f"is off the manifold: its radius is {rows[row, 0]:g}. The order is (radius, angle)"


type AnySpace = Poincare | Lorentz | Tangent | Polar


def checked_space(space: object) -> AnySpace:
    if not isinstance(space, Poincare | Lorentz | Tangent | Polar):
        raise InvalidInputError(
            "space must be ha.Poincare(), ha.Lorentz(), ha.Tangent() or ha.Polar(), "
            f"not {space!r}. It is never guessed"
        )
    return space
