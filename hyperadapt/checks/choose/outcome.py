"""What `choose` measured, and what follows from it. docs/choose-a-backend.md has the fields."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from hyperadapt.checks.report import DataFile

FORMAT = 1
type Kind = Literal["embedded", "server"]
KINDS: tuple[Kind, ...] = ("embedded", "server")
_CLEAR_LEAD = 1.1


class Setting(Struct, frozen=True):
    """Arguments of `create`."""

    strategy: str
    index: str | None
    recall: float

    def __str__(self) -> str:
        return f"{self.strategy} on {self.index}" if self.index else f"auto, recall={self.recall:g}"


class Speed(Struct, frozen=True):
    """Queries a second: the median and the quartiles of repeated timings."""

    median: float
    low: float
    high: float
    timings: int

    def clearly_above(self, other: Speed) -> bool:
        return self.low > other.high and self.median > _CLEAR_LEAD * other.median


class Point(Struct):
    """One setting on one target."""

    target: str
    setting: Setting
    plan: str
    queries: int
    recall: float
    lower: float  # at 95% confidence
    worst_band: float
    reaches: bool  # the recall that was asked for
    speed: Speed
    build_seconds: float  # planning included
    size: int | None  # bytes
    frontier: bool = False  # nothing else in the target's sweep is as good in recall and speed


class Swept(Struct):
    """One target."""

    name: str
    engine: str
    kind: Kind
    version: str | None = None
    how: str | None = None
    not_run: str | None = None  # the reason
    remembers: bool = False  # it answers a query differently once it has searched harder for it
    points: list[Point] = []
    finalists: list[Point] = []  # built again, and judged on queries that the sweep never saw
    refused: list[str] = []
    errors: list[str] = []


class Recommendation(Struct):
    kind: Kind
    choice: Point
    too_close: list[Point]  # others that the timings cannot tell from the fastest
    python: str


class Outcome(Struct, kw_only=True):
    format: int = FORMAT
    created: str
    versions: dict[str, str]
    machine: dict[str, str]
    data: DataFile
    rows: int
    width: int
    queries: int
    held_out: bool
    recall: float
    seed: int
    batch: int
    targets: list[Swept]
    recommendations: list[Recommendation]

    @property
    def exit_status(self) -> int:
        if any(target.errors or not target.points for target in self.targets):
            return 2
        return 0 if self.recommendations else 1

    def to_json(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def fastest_first(points: Iterable[Point]) -> list[Point]:
    return sorted(points, key=lambda point: (-point.speed.median, -point.recall))


def mark_frontier(points: list[Point]) -> None:
    best = -1.0
    for point in fastest_first(points):
        point.frontier, best = point.recall > best, max(best, point.recall)


def contenders(points: list[Point], recall: float) -> list[Setting]:
    """One setting for each plan that reaches the recall: the fastest, `auto`, then the rest.

    `auto` at a lower recall is left out: it would plan again for that, as the rows change.
    """
    ranked = fastest_first(p for p in points if p.reaches and p.setting.recall >= recall)
    autos = [point for point in ranked if point.setting.strategy == "auto"]
    of_plan = {point.plan: point.setting for point in ranked + autos[::-1]}
    return list(dict.fromkeys(of_plan[point.plan] for point in ranked[:1] + autos[:1] + ranked))


def pick(finalists: list[Point]) -> tuple[Point, list[Point]]:
    """The fastest, and those too close to it to call.

    Among them `auto` wins, since it plans again as a collection changes; then the higher recall.
    """
    ranked = fastest_first(finalists)
    close = [point for point in ranked if not ranked[0].speed.clearly_above(point.speed)]
    choice = max(close, key=lambda point: (point.setting.strategy == "auto", point.recall))
    return choice, [point for point in close if point is not choice]
