"""Bayes factors for a plain shift, change of scale or local excess, from two samples' ranks.

A tree spreads its prior over every kind of difference, and so pays heavily for a simple one. Each
function takes the samples' counts (2, cells) in cells of nearly equal pooled count.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

# Given a difference, the chances of two trees, a shift, a change of scale and an excess.
_PRIOR = np.array([0.5, 0.25, 0.05, 0.2])
_SHIFT_MODE, _LOG_SCALE_MODE = 0.5, 0.35
_WINDOW_SHARES = np.array([1 / 8, 1 / 16])
_LOG_ODDS_RATIO = np.log(3)


def with_simple_differences(log_tree_factors: NDArray, counts: NDArray) -> NDArray:
    """The log Bayes factors of the mixture of all four kinds, given those of the trees."""
    pooled = counts.sum(axis=0)
    held = counts[:, pooled > 0]
    mid_ranks = (np.cumsum(pooled) - pooled / 2)[pooled > 0] / pooled.sum()
    scores = ndtri(mid_ranks.clip(1e-15, 1 - 1e-15))
    shift = _log_score_factor(held, scores, _SHIFT_MODE)
    scale = _log_score_factor(held, scores**2, _LOG_SCALE_MODE)
    log_simple = logsumexp([shift, scale, _log_excess_factor(counts)], b=_PRIOR[1:])
    return np.logaddexp(log_tree_factors + np.log(_PRIOR[0]), log_simple)


def _log_score_factor(counts: NDArray, scores: NDArray, mode: float) -> float:
    """For an effect δ whose rank log likelihood is δ S - δ² V / 2, with S the sum of scores.

    The prior ∝ δ² N(δ; 0, mode² / 2) is Johnson and Rossell's (2010). It vanishes at 0, so that
    evidence for no difference grows quickly too.
    """
    pooled, sizes = counts.sum(axis=0), counts.sum(axis=1)
    centred = scores - pooled @ scores / sizes.sum()
    variance = sizes.prod() / sizes.sum() ** 2 * (pooled @ centred**2)
    gain = 1 + mode**2 / 2 * variance
    fit = mode**2 / 2 * (counts[1] @ centred) ** 2 / gain
    return float(fit / 2 + np.log1p(fit) - 1.5 * np.log(gain))


def _log_excess_factor(counts: NDArray) -> float:
    """For either sample's odds being multiplied in one window of cells, averaged over windows."""
    below, sizes = np.cumulative_sum(counts, axis=1, include_initial=True), counts.sum(axis=1)
    log_gain = np.log1p(sizes / sizes.sum() * np.expm1(_LOG_ODDS_RATIO))[:, None]
    by_width = []
    for width in np.ceil(_WINDOW_SHARES * counts.shape[1]).astype(int):
        inside = below[:, width:] - below[:, :-width]
        # Ties leave windows empty or fill them with everything, and neither says anything.
        pooled = inside.sum(axis=0)
        useful = (pooled > 0) & (pooled < sizes.sum())
        terms = (_LOG_ODDS_RATIO * inside - log_gain * pooled)[:, useful]
        by_width.append(logsumexp(terms) - np.log(terms.size) if terms.size else 0)
    return float(logsumexp(by_width) - np.log(len(by_width)))
