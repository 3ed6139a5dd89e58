"""How well an answer agrees with the oracle. Ties are sets."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hyperadapt.spec.points import Floats

# Two computations of one distance differ by no more than this, relatively.
TIE = 1e-13
CONFIDENCE = 0.95


def recall_per_query(found: Floats, true: Floats, tolerance: Floats | float = 0.0) -> Floats:
    """The share of each query's true neighbours that it found.

    `true` holds the oracle's ascending distances, a row a query. `found` holds the recomputed
    distances of the distinct ids returned. Infinity pads both. Anything as near as the last true
    neighbour, within `tolerance`, stands in for it, but never for a nearer one.
    """
    wanted = np.isfinite(true).sum(axis=1)
    if not true.shape[1]:
        return np.ones(len(true))
    last = np.take_along_axis(true, np.maximum(wanted - 1, 0)[:, None], axis=1)
    last = np.where(wanted[:, None] > 0, last, 0)
    slack = np.reshape(tolerance, (-1, 1)) + TIE * last
    surely_in = (true < last - slack).sum(axis=1)
    nearer = (found < last - slack).sum(axis=1)
    tied = (found <= last + slack).sum(axis=1) - nearer
    correct = np.minimum(nearer + np.minimum(tied, wanted - surely_in), wanted)
    recalls: Floats = np.where(wanted > 0, correct / np.maximum(wanted, 1), 1.0)
    return recalls


def worst_band_target(target: float) -> float:
    """What the worst tenth of the queries, by radius, must reach."""
    return 1 - 3 * (1 - target)


def radius_bands(radii: Floats, bands: int = 10) -> list[np.ndarray]:
    """Query numbers in equal bands, from the centre outwards."""
    return np.array_split(np.argsort(radii, kind="stable"), max(1, min(bands, len(radii))))


@dataclass(frozen=True)
class Estimate:
    """A mean recall, with one-sided bounds on either side of it."""

    mean: float
    lower: float
    upper: float


def estimate(recalls: Floats, k: int, confidence: float = CONFIDENCE) -> Estimate:
    """Wilson bounds. Misses cluster in queries, so the trials are counted from their variance."""
    mean, queries = float(recalls.mean()), len(recalls)
    variance = float(recalls.var(ddof=1)) if queries > 1 else 0.0
    trials = float(queries * k)
    if variance > 0:
        trials = min(trials, queries * mean * (1 - mean) / variance)
    z = NormalDist().inv_cdf(confidence)
    centre = mean + z * z / (2 * trials)
    spread = z * (mean * (1 - mean) / trials + (z / (2 * trials)) ** 2) ** 0.5
    shrink = 1 + z * z / trials
    return Estimate(mean, max((centre - spread) / shrink, 0), min((centre + spread) / shrink, 1))
