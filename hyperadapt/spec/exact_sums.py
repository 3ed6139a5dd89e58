"""1 − c|x|² without the cancellation that ruins it near the rim."""

import numpy as np

from hyperadapt.spec.points import Floats, squared_norm

_SPLITTER = 2.0**27 + 1
_GRID = 1.5 * 2.0**27  # adding and subtracting it rounds |x| < 2 to a multiple of 2⁻²⁵
_PLAIN_SUM_SUFFICES = 0.5


def ball_gap(x: Floats, c: float) -> Floats:
    """1 − c|x|² along the last axis of float64 `x`, to a few units in the last place."""
    rows: Floats = x.reshape(-1, x.shape[-1])
    if len(rows) == 1:
        rows = rows[0]  # its sums are then scalars, which are far quicker
    gap = 1 - c * squared_norm(rows)
    near_rim = abs(gap) < _PLAIN_SUM_SUFFICES
    count = np.count_nonzero(near_rim)
    if count == near_rim.size:
        gap = _compensated_gap(rows, c)
    elif count:
        gap[near_rim] = _compensated_gap(rows[near_rim], c)
    return np.asarray(gap).reshape(x.shape[:-1])


def _compensated_gap(x: Floats, c: float) -> Floats:
    if c != 1:
        # Scaling by a power of two is exact, and brings |x| under 2.
        exponent = int(np.floor(np.log2(c) / 2))
        x, c = np.ldexp(x, exponent), float(np.ldexp(c, -2 * exponent))
    # x = high + middle + low on ever finer grids. On a grid, products and their sums are exact.
    high = (x + _GRID) - _GRID
    rest = x - high
    fine = _GRID * 2.0**-25
    middle = (rest + fine) - fine
    low = rest - middle
    head = squared_norm(high)
    cross = 2 * np.vecdot(high, middle)
    tail = squared_norm(rest) + 2 * np.vecdot(high, low)
    if c == 1:
        gap: Floats = ((1 - head) - cross) - tail
        return gap
    head, head_error = _two_product(head, c)
    cross, cross_error = _two_product(cross, c)
    result: Floats = ((1 - head) - cross) - (head_error + cross_error + c * tail)
    return result


def _two_product(a: Floats, b: float) -> tuple[Floats, Floats]:
    """The rounded product, and what the rounding lost (Dekker, 1971)."""
    a_high, b_high = a * _SPLITTER - (a * _SPLITTER - a), b * _SPLITTER - (b * _SPLITTER - b)
    a_low, b_low = a - a_high, b - b_high
    product = a * b
    return product, a_low * b_low - (product - a_high * b_high - a_low * b_high - a_high * b_low)
