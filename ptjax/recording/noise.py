"""Values that differ only by floating-point error, as `after - before` or float32 gives."""

import numpy as np
from numpy.typing import NDArray

_ISOLATION = 50  # Noise is this many times narrower than the gaps on either side of it.
_DOUBLE_NOISE, _WIDEST_NOISE = 1e-11, 1e-3  # As shares of the data's spread.
_ULPS, _SHORT = 4, 5  # Errors in the last place, and significant digits.
_LEAST_RUNS, _LONGEST_RUN = 3, 64


def merge_noise(values: NDArray, counts: NDArray, unit: float | None) -> tuple[NDArray, NDArray]:
    """The values that sorted, distinct ones stand for, and the position of each among those.

    `unit` is what they were rounded to, if that is known.
    """
    gaps = np.diff(values)
    if gaps.size == 0:
        return values, np.arange(values.size)
    linked = gaps <= unit / _ISOLATION if unit else _noise_gaps(values, counts, gaps)
    if not linked.any():
        return values, np.arange(values.size)
    first, last = _runs(linked)
    return _roundest(values[first], values[last]), np.r_[0, np.cumsum(~linked)]


def _noise_gaps(values: NDArray, counts: NDArray, gaps: NDArray) -> NDArray:
    spread = np.ptp(np.interp([0.1, 0.9], np.linspace(0, 1, values.size), values))
    last_digits = _ULPS * np.spacing(abs(values[1:]))
    widest = np.maximum(_WIDEST_NOISE * spread, last_digits)
    with np.errstate(over="ignore", invalid="ignore"):
        single = values.astype(np.float32)
        one_is_single = np.diff(single == values)
        linked = one_is_single & (gaps <= np.spacing(abs(single[1:])))
    # Noise is small beside the value itself, unless the value is 0 and the noise surrounds it.
    least = _DOUBLE_NOISE * spread
    tiny = values[abs(values) <= least]
    at_zero = (abs(values[1:]) <= least) & (tiny.min(initial=1) <= 0 <= tiny.max(initial=-1))
    linked |= (gaps <= least) & (at_zero | (gaps <= _WIDEST_NOISE * abs(values[1:])))
    linked |= gaps <= last_digits
    if counts.max() > 1:
        linked |= _below_a_jump(gaps, _WIDEST_NOISE * spread)
    linked &= gaps <= widest
    # Beside far outliers any gap looks small, but noise never parts two short decimals.
    pairs = np.flatnonzero(linked)
    linked[pairs] = ~(_is_short(values[pairs]) & _is_short(values[pairs + 1]))
    first, last = _runs(linked)
    outer = np.r_[np.inf, gaps, np.inf]
    isolated = _ISOLATION * (values[last] - values[first]) <= np.minimum(
        outer[first], outer[last + 1]
    )
    return linked & np.repeat(isolated, last - first + 1)[1:]


def _below_a_jump(gaps: NDArray, widest: float) -> NDArray:
    """The gaps that are far smaller than all the rest, if they part many values into a few each.

    A difference keeps the error of its operands, whose size nothing else shows.
    """
    ordered = np.sort(gaps)
    jumps = (ordered[1:] > _ISOLATION * ordered[:-1]) & (ordered[:-1] <= widest)
    linked = gaps <= ordered[:-1][jumps].max(initial=0)
    first, last = _runs(linked)
    return linked & ((last > first).sum() >= _LEAST_RUNS) & ((last - first).max() < _LONGEST_RUN)


def _is_short(values: NDArray) -> NDArray:
    return np.array([float(f"{each:.{_SHORT}g}") == each for each in values.tolist()], bool)


def _runs(linked: NDArray) -> tuple[NDArray, NDArray]:
    """The first and last position of each run of values that `linked` gaps join."""
    breaks = np.flatnonzero(~linked)
    return np.r_[0, breaks + 1], np.r_[breaks, linked.size]


def _roundest(low: NDArray, high: NDArray) -> NDArray:
    """The shortest decimal within each run's own error, so that 0.3 comes back as 0.3."""
    chosen, runs = low.copy(), np.flatnonzero(high > low)
    for run, start, stop in zip(runs, low[runs].tolist(), high[runs].tolist(), strict=True):
        width = stop - start
        rounded = round(start + width / 2, -int(np.floor(np.log10(4 * width))) - 1)
        chosen[run] = rounded + 0.0 if start - width <= rounded <= stop + width else start
    return chosen
