"""What a strategy asks of a database, and what comes back. Neither side knows the other."""

from dataclasses import dataclass
from typing import Literal

from hyperadapt.spec.points import Floats, Ints

# Scores always mean "lower is nearer": −product, squared L2, −cosine, or the geodesic distance
# in the unit ball for an engine that has it.
type Metric = Literal["ip", "l2", "cosine", "poincare"]


@dataclass(slots=True)
class Probe:
    """For each of `vectors`, the `limit` nearest rows of one shell."""

    shell: int
    queries: Ints  # which query each vector belongs to, ascending
    vectors: Floats  # float32, contiguous
    limit: int
    effort: int = 0  # `ef` or `nprobe`. The backend raises `ef` to the limit
    exact: bool = False  # scan, whatever index there is


@dataclass(slots=True)
class Shortlist:
    """An offer: the server may order all it found by weight × L2², and return the first `keep`."""

    vectors: Floats  # what to measure L2 from, indexed by query
    keep: int


@dataclass(slots=True)
class Found:
    """Rows for some queries. Padding is −1 among the positions, and infinity among the scores."""

    queries: Ints
    positions: Ints
    scores: Floats | None  # ascending; None for a shortlist


@dataclass(slots=True)
class Answer:
    """The answer to a round: a `Found` for each probe, or one for a shortlist.

    `frontiers` has, for each probe and each of its vectors, the score of the last row that the
    engine found, or infinity if the shell has fewer matching rows than the limit. It is needed
    only with a shortlist, whose scores do not show it.
    """

    found: list[Found]
    frontiers: list[Floats] | None = None
