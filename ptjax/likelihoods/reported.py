"""Standard errors from what reports give in their place: confidence limits, or p-values."""

from decimal import Decimal
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ptjax.checks import interval_probabilities, require_rows

_MOST_DECIMALS = 12
_SLACK = 0.02  # Of an interval's width, for limits that were computed in low precision.
_ABOVE_0 = "a ratio must be above 0, with enough digits to take its log"


def errors_from_limits(
    estimates: NDArray, lower: NDArray, upper: NDArray, level: float, log: bool, asymmetric: bool
) -> NDArray:
    """(upper - lower) / 2z, of the logs if `log`."""
    z, values = (
        scipy.special.ndtri(interval_probabilities(level)[1]),
        np.stack([lower, estimates, upper]),
    )
    require_rows(~(lower > estimates), "lower", lower, "it is above the estimate")
    require_rows(~(upper < estimates), "upper", upper, "it is below the estimate")
    rule = "it equals the upper limit, which fixes no standard error: give more digits"
    require_rows(lower != upper, "lower", lower, rule)
    if log:
        require_rows(~(lower <= 0) | np.isinf(upper), "lower", lower, _ABOVE_0)
    if not asymmetric and not (symmetric := _are_symmetric(values, log)).all():
        rule = (
            f"its limits are not symmetric about it{' on the log scale' * log}, beyond rounding. "
        )
        if _are_symmetric(values, not log).mean() > max(symmetric.mean(), 0.5):
            rule += "They are differences: leave out" if log else "They are ratios: pass"
            rule += " log=True (--ratios)"
        else:
            rule += "Correct the row, or pass asymmetric=True (--asymmetric) to use their width"
        require_rows(symmetric, "estimates", estimates, rule)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (np.log(upper / lower) if log else upper - lower) / (2 * z)


def errors_from_p_values(estimates: NDArray, p: NDArray, written: Any, log: bool) -> NDArray:
    """|estimate| / z, for two-sided p-values. Those too small for a float are read as `written`."""
    require_rows(~((p < 0) | (p > 1)), "p_values", p, "it must be from 0 to 1")
    if log:
        require_rows(~(estimates <= 0), "estimates", estimates, _ABOVE_0)
    with np.errstate(divide="ignore"):
        log_p, distances = np.log(p), np.abs(np.log(estimates) if log else estimates)
    if (tiny := p < np.finfo(float).tiny).any():
        cells = np.broadcast_to(np.asarray(written, object), p.shape)[tiny]
        log_p[tiny] = [Decimal(str(cell)).ln() for cell in cells]
    rule = "that fixes no standard error: give more digits, or leave it missing"
    require_rows((log_p != 0) & (log_p != -np.inf), "p_values", p, rule)
    require_rows((distances != 0) | np.isnan(p), "estimates", estimates, rule)
    return distances / -scipy.special.ndtri_exp(log_p - np.log(2))


def _are_symmetric(values: NDArray, log: bool) -> NDArray:
    """For (lower, estimate, upper), whether some values that round to them are evenly spaced."""
    half_unit = np.zeros_like(values)
    for decimals in range(_MOST_DECIMALS, -1, -1):
        on_grid = np.isclose(values.round(decimals), values, rtol=2e-7, atol=0)
        half_unit[on_grid] = 10.0**-decimals / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        least, most = (
            np.log(x.clip(0)) if log else x for x in (values - half_unit, values + half_unit)
        )
        slack = _SLACK * (least[2] - most[0]).clip(0)
        skewed = (least[0] + least[2] - 2 * most[1] > slack) | (
            2 * least[1] - most[0] - most[2] > slack
        )
    return ~(skewed | (log & (values[0] < 0))) | ~np.isfinite(values).all(axis=0)
