"""Finds out whether standard errors were computed from the estimates themselves.

If se² = V(estimate) / size, as Wald's formulas have it, the error carries the estimate's own noise,
and a population that followed it would take that noise for signal. Only the size is by design.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# The variance functions of textbook standard errors.
VARIANCES: dict[str, Callable[[NDArray], NDArray]] = {
    "proportions": lambda y: y * (1 - y),
    "percentages": lambda y: y * (100 - y),
    "rates": lambda y: y,
    "log rates": lambda y: np.exp(-y),
    "log odds": lambda y: 2 + 2 * np.cosh(y),
    "correlations": lambda y: np.where(np.abs(y) < 1, (1 - y**2) ** 2, 0),
    "standardised differences": lambda y: 4 + y**2 / 2,
}
# Where the estimate is a count over a size, that count is (estimate / se)² times this.
_COUNT_FACTORS: dict[str, Callable[[NDArray], NDArray]] = {
    "proportions": lambda y: 1 - y,
    "percentages": lambda y: 1 - y / 100,
    "rates": np.ones_like,
}
UNKNOWN = "some other formula"
_MOST_ROWS, _LEAST_ROWS, _LEAST_SIZE = 4000, 5, 15
_WHOLE_EVIDENCE = 7.0  # The log Bayes factor that whole counts must reach.
# Real tables follow no model. So a formula that leaves some dependence, or is not listed, must win
# by this much, and by so much for each row.
_HANDICAP, _MISFIT = 10.0, 0.02
_RESOLUTION = 0.01


def find_formula(estimates: NDArray, errors: NDArray) -> str | None:
    """The key in `VARIANCES` that made these distinct rows, `UNKNOWN`, or None if none did.

    A formula is accepted if it gives back whole counts. Failing that, it must halve the trend,
    and give the pairs (size, estimate) a higher likelihood than the errors as they stand do.
    """
    step = -(-len(estimates) // _MOST_ROWS)
    with np.errstate(all="ignore"):
        usable = [name for name, f in VARIANCES.items() if np.isfinite(np.log(f(estimates))).all()]
    y, log_error = estimates[::step], np.log(errors[::step])
    if len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return None
    whole = {
        name: _evidence_of_whole_numbers((y / errors[::step]) ** 2 * factor(y))
        for name, factor in _COUNT_FACTORS.items()
        if name in usable
    }
    if max(whole.values(), default=0) > _WHOLE_EVIDENCE:
        return max(whole, key=whole.__getitem__)

    designs = {name: log_error - np.log(VARIANCES[name](y)) / 2 for name in usable}
    # Where the size is a number of cases, it must be enough for anyone to have used the formula.
    too_few = [
        x for x in usable if "rates" not in x and -2 * np.median(designs[x]) < np.log(_LEAST_SIZE)
    ]
    designs = {name: design for name, design in designs.items() if name not in too_few}
    designs[UNKNOWN] = _regress(log_error, y)[0]
    plain, plain_dependence = _log_likelihood(y, log_error, log_error)
    gains: dict[str | None, tuple[bool, float]] = {None: (False, 0.0)}
    for name, design in designs.items():
        height, dependence = _log_likelihood(y, design, log_error)
        slope, plain_slope = (abs(np.cov(y, x)[0, 1]) for x in (design, log_error))
        if dependence < plain_dependence and slope < plain_slope / 2:
            doubtful = name == UNKNOWN or dependence > 0
            gain = height - plain - doubtful * (_HANDICAP + _MISFIT * len(y))
            # A formula that explains the whole trend comes before any that is in doubt.
            gains[name] = gain > 0 and not doubtful, gain
    return max(gains, key=gains.__getitem__)


def _evidence_of_whole_numbers(counts: NDArray) -> float:
    """The log Bayes factor for most of them being whole, up to the rounding of a printed table."""
    # Squares are left out, since any estimate and error with few digits may give one.
    counts = counts[(counts > 0.5) & (counts < 1e9) & (np.sqrt(np.abs(np.rint(counts))) % 1 > 0)]
    tolerances = np.clip(np.geomspace(1e-6, 1e-2, 5)[:, None] * counts, 1e-3, 0.4)
    near = np.exp(-0.5 * ((counts - np.rint(counts)) / tolerances) ** 2) / tolerances
    return float(np.log(0.1 + 0.9 * near / np.sqrt(2 * np.pi)).sum(axis=1).max())


def _log_likelihood(y: NDArray, design: NDArray, log_error: NDArray) -> tuple[float, float]:
    """log p(design) + log p(y | design), and how far y's trend exceeds the BIC's penalty."""
    residuals, explained = _regress(y, design)
    dependence = max(-len(y) * np.log1p(-explained) / 2 - np.log(len(y)), 0)
    if dependence == 0:
        residuals = y - np.median(y)
    sizes = np.log(np.abs(residuals) + 0.3 * np.abs(residuals).mean() + 1e-300)
    log_scale = sizes - _regress(sizes, design)[0]
    # Given what the design fixes, an estimate must vary at least as much as its noise.
    noise = log_error.mean() + np.log(2 * np.pi * np.e) / 2
    entropy = max(_entropy(residuals / np.exp(log_scale)) + log_scale.mean(), noise)
    entropy += _entropy(design)
    return -len(y) * entropy - np.log(len(y)) * (dependence > 0), dependence


def _regress(y: NDArray, x: NDArray) -> tuple[NDArray, float]:
    """The residuals from a quadratic, and its R², with the extremes of both held in."""
    held, x = (np.clip(each, *np.quantile(each, [0.005, 0.995])) for each in (y, x))
    basis = np.vander((x - x.mean()) / np.hypot(x.std(), 1e-9 * np.abs(x).max() + 1e-300), 3)
    fitted = basis @ np.linalg.lstsq(basis, held, rcond=1e-3)[0]
    return y - fitted, min(fitted.var() / (held.var() + 1e-300), 1 - 1e-12)


def _entropy(values: NDArray) -> float:
    """Vasicek's estimate, from the spacings of the ordered values."""
    ordered, places = np.sort(values), np.arange(len(values))
    window = round(len(values) ** 0.5)
    low, high = np.maximum(places - window, 0), np.minimum(places + window, len(values) - 1)
    spacings = np.maximum(ordered[high] - ordered[low], _RESOLUTION)
    return float(np.log(spacings * len(values) / (high - low)).mean())
