"""Posterior ranks of the units, where 1 is the smallest value and ties share their mean rank."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.scoring import Scorer

UNITS_RANKED_JOINTLY = 2000
_LEVELS = (np.arange(32) + 0.5) / 32


def joint_ranks(draws: NDArray, probabilities: tuple[float, float]) -> NDArray:
    """The mean rank and its quantiles, (units, 3), from joint draws (draws, units)."""
    from scipy.stats import rankdata

    ranks = rankdata(draws, axis=1)
    ends = np.quantile(ranks, probabilities, axis=0, method="inverted_cdf")
    return np.column_stack([ranks.mean(axis=0), *ends])


def ensemble_ranks(
    scorer: Scorer, frequencies: NDArray, probabilities: tuple[float, float]
) -> NDArray:
    """The same for many units, where a value's rank is close to the expected count below it."""
    quantiles = scorer.posterior([*probabilities, *_LEVELS], []).quantiles
    # A bounded sample of the pooled posteriors: each row lends some of its quantiles in turn.
    per_row = int(np.clip(2**21 // len(quantiles), 1, len(_LEVELS)))
    rows = np.arange(len(quantiles))[:, None]
    pooled = quantiles[rows, 2 + (rows * per_row + np.arange(per_row)) % len(_LEVELS)].ravel()
    order = np.argsort(pooled)
    pooled = pooled[order]
    counts = np.concatenate([[0], np.cumsum(frequencies[order // per_row] / per_row)])

    def rank(values: NDArray) -> NDArray:
        below, at_most = (
            counts[np.searchsorted(pooled, values, side)] for side in ("left", "right")
        )
        return np.clip(0.5 + (below + at_most) / 2, 1, counts[-1])

    mean: Any = sum(rank(column) for column in quantiles[:, 2:].T) / len(_LEVELS)
    return np.column_stack([mean, np.floor(rank(quantiles[:, 0])), np.ceil(rank(quantiles[:, 1]))])
