"""What a check found, with all that is needed to repeat it. docs/conformance.md has the fields."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from hyperadapt.errors import InvalidInputError
from hyperadapt.plan import Plan
from hyperadapt.spec.spaces import AnySpace

FORMAT = 1
K = 10

type Clause = Literal[
    "distance", "ranking", "score", "recall", "count", "identity", "writes", "refusal", "index"
]
CLAUSES: tuple[Clause, ...] = get_args(Clause.__value__)
# Gravest first. Only the first two decide the exit status.
type Status = Literal["fail", "undecided", "known", "pass", "limit", "shown", "not run"]
STATUSES: tuple[Status, ...] = get_args(Status.__value__)
VERDICTS = ("holds", "does not hold", "could not be decided")


class Finding(Struct, omit_defaults=True):
    """One clause, tried once. `compared` is how many things it looked at."""

    clause: Clause
    status: Status
    detail: str
    compared: int = 0
    query: int | None = None  # its number in the corpus
    vector: list[float] | None = None
    expected: str | None = None
    got: str | None = None
    known: str | None = None  # the reason of the known deviation


class DataFile(Struct, frozen=True):
    """A user's vectors. `reading` holds the command line's options for reading a file."""

    path: str
    space: AnySpace
    queries: str | None = None
    reading: dict[str, Any] = {}


class Settings(Struct, frozen=True, kw_only=True):
    """The work that was asked for. `profiles.settings` makes one."""

    profile: str
    profile_version: int
    rows: int  # of each built-in corpus
    queries: int
    seed: int = 0
    recall: float = 0.99
    builds: int = 1  # of each index
    strategy: str | None = None
    index: str | None = None
    plan: Plan | None = None
    plan_file: str | None = None
    only: tuple[str, ...] = ()  # patterns over the names of cells
    data: DataFile | None = None


class CorpusRecord(Struct):
    name: str
    space: AnySpace
    rows: int
    width: int
    queries: int
    digest: str
    distance: Finding


class Recipe(Struct, frozen=True):
    """What a cell asks `create` for, as the command line writes it."""

    corpus: str
    strategy: str = "auto"
    index: str | None = None
    named: bool = False  # by the user

    @property
    def judged(self) -> bool:
        """Its recall counts towards the verdict."""
        return self.named or self.strategy == "auto"

    @property
    def name(self) -> str:
        parts = self.corpus, self.strategy, self.index or "auto"
        return "/".join(part.partition(":")[0] for part in parts)


class Build(Struct, omit_defaults=True):
    """One collection, searched once with every query."""

    recalls: list[float]  # of each query
    first_round_recall: float
    more_rounds: float  # the share of queries that needed them
    queries_per_second: float  # in one batch
    seconds: float = 0.0  # to create it; for the first build, planning included
    size: int | None = None  # bytes
    kept: str | None = None  # the collection's name, if it was left behind


class AdapterFigures(Struct):
    """The engine with our rounds and rescoring, over all builds."""

    recall: float
    lower: float
    upper: float
    worst_band: float
    bands: list[tuple[float, float]]  # the median radius and the recall of each tenth
    more_rounds: float
    queries_per_second: float


class EngineFigures(Struct):
    """The engine alone, on the first build."""

    verdict: Literal["pass", "fail", "cannot resolve", "no bound"]
    scores: int  # how many were compared
    score_error: float  # the largest
    share_of_bound: float | None  # the largest error ÷ bound; None for 8-bit, PQ and the like
    meaning: str | None  # the formula that the scores fit, once the backend has translated them
    note: str | None  # the backend's word on the engine's own scores
    storage: str | None  # what it does to a vector; None if it gives none back
    first_round_recall: float
    own_order_recall: float | None  # with `rescore=False`
    unresolved: float | None  # the share of queries whose neighbours k and k+1 it may confuse


class Cell(Struct):
    """One strategy and index on one corpus. It has no plan if none could be made."""

    recipe: Recipe
    findings: list[Finding] = []
    plan: Plan | None = None
    builds: list[Build] = []
    adapter: AdapterFigures | None = None
    engine: EngineFigures | None = None
    index_proof: str | None = None

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def status(self) -> Status:
        return gravest(self.findings)


class TargetReport(Struct):
    name: str
    engine: str
    embedded: bool
    version: str | None = None
    how: str | None = None
    not_run: str | None = None  # the reason
    findings: list[Finding] = []  # of the clauses on rows, which need no corpus
    cells: list[Cell] = []
    stale_deviations: list[str] = []  # known ones that no longer fail
    kept_in: str | None = None  # the engine's data folder, relative to the report
    seconds: float = 0.0

    def all_findings(self) -> Iterator[tuple[Cell | None, Finding]]:
        yield from ((None, finding) for finding in self.findings)
        yield from ((cell, finding) for cell in self.cells for finding in cell.findings)

    @property
    def exit_status(self) -> int:
        """A target on which nothing could be measured is undecided, like one that did not run."""
        status = gravest(finding for _, finding in self.all_findings())
        if status == "fail":
            return 1
        measured = any(cell.builds for cell in self.cells) if self.cells else bool(self.findings)
        return 0 if measured and status != "undecided" else 2


class Report(Struct, kw_only=True):
    format: int = FORMAT
    verdict: str = ""
    created: str
    versions: dict[str, str]
    machine: dict[str, str]
    settings: Settings
    corpora: list[CorpusRecord]
    targets: list[TargetReport]

    def __post_init__(self) -> None:
        self.verdict = VERDICTS[self.exit_status]

    @property
    def exit_status(self) -> int:
        distance = gravest(corpus.distance for corpus in self.corpora)
        statuses = {target.exit_status for target in self.targets} or {2}
        statuses.add({"fail": 1, "undecided": 2}.get(distance, 0))
        return 1 if 1 in statuses else max(statuses)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @classmethod
    def read(cls, path: Path) -> Report:
        text = path.read_bytes()
        try:
            if (found := msgspec.json.decode(text, type=_Version).format) == FORMAT:
                return msgspec.json.decode(text, type=Report)
        except msgspec.DecodeError as error:
            raise InvalidInputError(f"{path} is not a report of `check`: {error}") from None
        raise InvalidInputError(f"{path} has format {found}, and this release reads {FORMAT}")


class _Version(Struct):
    format: int


def gravest(findings: Iterable[Finding]) -> Status:
    return min((finding.status for finding in findings), key=STATUSES.index, default="not run")
