"""The risk of the full Bayes rule for a tree: the expected posterior variance of ∫ f dF."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ptjax.linear_bayes.levels import Levels

# The exact recursion costs splits · n². Past this, the posterior variance is averaged over samples.
MAX_EXACT_WORK = 2**32
_BLOCK = 256
_SIMULATED_COUNTS = 2**22


def full_bayes_risk(
    levels: Levels, alpha: NDArray, cells: NDArray, sample_size: int
) -> tuple[float, float]:
    """The risk and its standard error, given alphas (2, splits) and the mean of f in each cell."""
    if levels.num_splits * sample_size**2 > MAX_EXACT_WORK:
        return simulated_risk(levels, alpha, cells, sample_size)
    before = _variance(levels, alpha, cells)
    return float(before - _variance_explained(levels, alpha, cells, sample_size)), 0.0


def simulated_risk(
    levels: Levels, alpha: NDArray, cells: NDArray, sample_size: int
) -> tuple[float, float]:
    """The same by Monte Carlo. Counts are drawn split by split, so n does not add to the cost."""
    rng = np.random.default_rng(0)
    num_draws = int(np.clip(_SIMULATED_COUNTS // levels.num_splits, 16, 100_000))
    positive = np.maximum(alpha, np.finfo(float).tiny)

    def divide(splits: slice, counts: NDArray) -> tuple[NDArray, NDArray]:
        a, b = positive[:, splits]
        left = rng.binomial(counts, rng.beta(a, b, counts.shape))
        return left, counts - left

    counts = levels.down(np.full(num_draws, sample_size), divide)
    posterior = alpha[:, None] + counts[:, levels.children].swapaxes(0, 1)
    variances = _variance(levels, posterior, cells)
    return float(variances.mean()), float(variances.std(ddof=1) / np.sqrt(num_draws))


def _variance(levels: Levels, alpha: NDArray, cells: NDArray) -> NDArray:
    """The variance of ∫ f dF, for alphas (2, ..., splits)."""

    def join(splits: slice, left: NDArray, right: NDArray) -> NDArray:
        p, q, spread = _beta_summary(alpha[..., splits])
        within = (p**2 + spread) * left[1] + (q**2 + spread) * right[1]
        return np.array([p * left[0] + q * right[0], within + spread * (left[0] - right[0]) ** 2])

    states = np.zeros((2, *alpha.shape[1:-1], len(cells)))
    states[0] = cells
    return levels.up(states, join, states[..., 0].size)[1]


def _variance_explained(levels: Levels, alpha: NDArray, cells: NDArray, size: int) -> float:
    """The variance V(n) of the posterior mean.

    At a split that k of n points pass on the left, with posterior mean shares p̂ and q̂,
    V(n) = δ² Var p̂ + E[p̂² V_left(k) + q̂² V_right(n - k)], where k is beta-binomial.
    """
    n = np.arange(size + 1)[:, None]

    def join(splits: slice, left: NDArray, right: NDArray) -> NDArray:
        a, b = alpha[:, splits]
        p, q, spread = _beta_summary(alpha[:, splits])
        explained = (left[0] - right[0]) ** 2 * spread * n / (a + b + n)
        for own, other, child in ((a, b, left[1:]), (b, a, right[1:])):
            if child.any():
                inherited = _beta_binomial_means(own, other, (own + n) ** 2 * child)
                explained += inherited / (a + b + n) ** 2
        return np.vstack([p * left[0] + q * right[0], explained])

    states = np.zeros((size + 2, len(cells)))
    states[0] = cells
    return levels.up(states, join, 8 * len(states))[-1]


def _beta_summary(alpha: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """E Y, E(1 - Y) and Var Y."""
    total = alpha.sum(axis=0)
    p, q = alpha / total
    return p, q, p * q / (total + 1)


def _beta_binomial_means(a: NDArray, b: NDArray, values: NDArray) -> NDArray:
    """Row n is E values[k] for k ~ BetaBinomial(n, a, b), with a column for each split.

    k is one of two negative binomials, given their sum n, so this is a convolution. Their common
    odds are free, and are chosen anew for each block of n so that nothing underflows.
    """
    means = np.empty_like(values)
    for start in range(0, len(values), _BLOCK):
        stop = min(start + _BLOCK, len(values))
        k, middle = np.arange(stop - 1), (start + stop) / 2
        odds = middle / (a + b + middle)
        with np.errstate(divide="ignore"):
            ratios = np.log((np.array([a, b, a + b])[..., None] + k) * odds[:, None] / (k + 1))
        logs = np.cumsum(np.insert(ratios, 0, 0, axis=-1), axis=-1)
        peaks = logs[:2].max(axis=-1, keepdims=True)
        own, other = np.exp(logs[:2] - peaks)
        padded = np.pad(other[:, ::-1], ((0, 0), (0, stop - start - 1)))
        windows = sliding_window_view(padded, stop, axis=1)[:, ::-1]
        sums = np.vecdot(windows, (own * values[:stop].T)[:, None])
        means[start:stop] = (sums / np.exp(logs[2, :, start:] - peaks.sum(axis=0))).T
    return means
