"""What a collection remembers about how it is searched."""

import json
import math
from dataclasses import dataclass

import msgspec
import numpy as np

from hyperadapt.backends.base import Capabilities, Layout
from hyperadapt.errors import UnsupportedError
from hyperadapt.indexes import AnyIndex
from hyperadapt.spec.points import Points
from hyperadapt.spec.spaces import AnySpace
from hyperadapt.strategies import AnyStrategy
from hyperadapt.strategies.base import STEEPNESS, Budget, scaled_effort

FORMAT = 1
PLANNING_K = 10


class Tuning(msgspec.Struct, frozen=True):
    """Search settings at k = 10. Stale ones cost speed or recall, never a wrong distance."""

    shortlist: int = 16
    effort: int = 32  # `ef` or `nprobe`
    steepness: float = STEEPNESS  # the effort rises as this power of k
    scanned: tuple[int, ...] = ()  # shells too small to be worth the index
    wide: tuple[int, ...] = ()  # shells whose first list is twice as long
    lead: float = 1.0  # the first round aims at this many times the expected key
    suspect: float | None = None  # an answer past this many times that key is checked by a scan
    # The logarithm of the tenth neighbour's key, at ascending logarithms of a query's gap.
    log_gaps: tuple[float, ...] = ()
    log_keys: tuple[float, ...] = ()


class Measured(msgspec.Struct, frozen=True):
    """Recall@10 on the real engine."""

    recall: float
    lower: float  # at 95% confidence
    worst_band: float  # the worst tenth of the queries, by radius
    queries: int
    source: str


class Asked(msgspec.Struct, frozen=True):
    """What the user fixed. The rest may be chosen again as the collection changes."""

    recall: float = 0.99
    strategy: bool = False
    index: bool = False
    least_effort: int = 0  # what the user's own queries needed; they are not kept


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """The encoding (`strategy`, `width`) and the tuning (the rest) of a collection."""

    format: int = FORMAT
    strategy: AnyStrategy
    width: int  # of the user's vectors
    index: AnyIndex
    tuning: Tuning = Tuning()
    asked: Asked = Asked()
    rows: int = 0  # when it was last tuned
    reason: str = ""
    measured: Measured | None = None

    @property
    def space(self) -> AnySpace:
        return self.strategy.fitted_space

    @property
    def layout(self) -> Layout:
        origin = Points(np.zeros((1, self.space.dimension(self.width))), np.ones(1))
        dim = self.strategy.stored(origin).shape[1]
        return Layout(dim, self.width, self.strategy.metrics, self.index)

    @property
    def certified(self) -> bool:
        """Each answer is proved exact, as far as the engine's longest list reaches."""
        return self.strategy.certified and self.index.label == "flat"

    @property
    def recall(self) -> float | None:
        """As measured; 1 for a certified scan that needed no sample; else None."""
        return self.measured.recall if self.measured else 1.0 if self.certified else None

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        try:
            version = msgspec.json.decode(text, type=_Version).format
            if version <= FORMAT:
                return msgspec.json.decode(text, type=Plan)
        except msgspec.DecodeError as error:
            raise UnsupportedError(f"the plan stored with it is damaged: {error}") from None
        raise UnsupportedError(
            f"the collection has format version {version}, and this release reads up to {FORMAT}: "
            "it was written by a newer hyperadapt. Upgrade to open it"
        )

    def __str__(self) -> str:
        shells = len(self.strategy.metrics)
        settings = [f"{shells} shells"] if shells > 1 else []
        settings.append(f"shortlist {self.strategy.limit or self.tuning.shortlist}")
        if self.index.kind != "flat":
            knob = "nprobe" if self.index.kind == "ivf" else "ef"
            settings.append(f"{knob} {self.index.effort or self.tuning.effort}")
        if self.tuning.suspect:
            settings.append("far answers scanned")
        lines = [f"{self.strategy.name} on {self.index.label} ({', '.join(settings)})", self.reason]
        if found := self.measured:
            lines.append(
                f"recall@10 {found.recall:.4f} (at least {found.lower:.4f} at 95%; worst tenth by "
                f"radius {found.worst_band:.4f}; target {self.asked.recall:g}) on "
                f"{found.queries:,} queries: {found.source}"
            )
        elif self.certified:
            lines.append("recall 1: the scan certifies each answer, so no sample is needed")
        return "\n".join(filter(None, lines))


class _Version(msgspec.Struct):
    format: int


@dataclass
class Budgets:
    """Turns a plan into the budget of each search, within an engine's limits."""

    plan: Plan
    engine: Capabilities

    def __post_init__(self) -> None:
        tuning = self.plan.tuning
        self._log_gaps = np.array(tuning.log_gaps)
        self._log_keys = np.array(tuning.log_keys) + math.log(tuning.lead)

    def of(self, x: Points, k: int, rescore: bool) -> Budget:
        plan, most = self.plan, self.engine.max_limit
        if k > most:
            raise UnsupportedError(f"this engine returns at most {most:,} rows a query, not {k:,}")
        # Planning asks for one more, to leave a row itself out. That must get no more effort.
        growth = max(1, k / (PLANNING_K + 1))
        limit = plan.strategy.limit or k + math.ceil((plan.tuning.shortlist - PLANNING_K) * growth)
        if plan.strategy.ordered and not (rescore or plan.strategy.certified):
            limit = k
        fixed, most_effort = plan.index.effort, self.engine.max_effort
        scaled = scaled_effort(plan.tuning.effort, growth, plan.tuning.steepness)
        effort = fixed or min(scaled, most_effort)
        expected = suspect = None
        if len(self._log_gaps):
            expected = np.exp(np.interp(np.log(x.gap), self._log_gaps, self._log_keys))
            if plan.tuning.suspect:
                suspect = expected * (plan.tuning.suspect / plan.tuning.lead)
        limit, exact = min(max(limit, k), most), plan.index.kind == "flat"
        shells = plan.tuning.scanned, plan.tuning.wide, ()
        return Budget(
            k, limit, most, effort, fixed or most_effort, exact, expected, *shells, suspect
        )
