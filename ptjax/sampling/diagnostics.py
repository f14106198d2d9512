"""Rank-normalised split R-hat and bulk ESS (Vehtari and others 2021), on the host."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

TARGET_R_HAT = 1.01
TARGET_ESS = 400


@dataclass(frozen=True)
class Diagnostics:
    """How well the chains agree.

    Attributes:
        r_hat: For each monitored quantity, the larger of the bulk and the folded split R-hat.
        ess: For each, the bulk effective sample size. Both are NaN for a constant quantity.
    """

    r_hat: dict[str, float]
    ess: dict[str, float]

    @property
    def max_r_hat(self) -> float:
        return float(np.fmax.reduce(list(self.r_hat.values()), initial=1.0))

    @property
    def min_ess(self) -> float:
        return float(np.fmin.reduce(list(self.ess.values()), initial=np.inf))

    @property
    def converged(self) -> bool:
        """Whether every R-hat is under 1.01 and every ESS at least 400."""
        return self.max_r_hat < TARGET_R_HAT and self.min_ess >= TARGET_ESS

    def __str__(self) -> str:
        figures = f"largest R-hat {self.max_r_hat:.3f}, smallest ESS {self.min_ess:,.0f}"
        if self.converged:
            return f"The chains converged: {figures}."
        worst = next(name for name, ess in self.ess.items() if ess == self.min_ess)
        return (
            f"The chains have NOT converged: {figures} (for {worst}). Good results need R-hat "
            f"under {TARGET_R_HAT} and ESS of {TARGET_ESS}: ask for more draws with num_samples."
        )


def diagnose(draws: Mapping[str, NDArray]) -> Diagnostics:
    """Diagnostics for named quantities, each (chains, draws) with at least 4 draws."""
    values = np.stack(list(draws.values()), axis=-1).astype(np.float64)
    if np.isnan(values).any():
        raise FloatingPointError("the sampler returned NaN, so its results cannot be used")
    half = values.shape[1] // 2
    split = np.concatenate([values[:, :half], values[:, -half:]])
    bulk = _normal_scores(split)
    folded = _normal_scores(np.abs(split - np.median(split, axis=(0, 1))))
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = np.fmax(gelman_rubin(bulk), gelman_rubin(folded))
        ess = effective_sample_size(bulk)
    # Anticorrelated draws can give a huge or negative estimate; this is the paper's cap.
    count = split.shape[0] * half
    ess = count / np.maximum(count / ess, 1 / np.log10(count))
    constant = (split == split[:1, :1]).all(axis=(0, 1))
    r_hat, ess = (np.where(constant, np.nan, each).tolist() for each in (r_hat, ess))
    return Diagnostics(dict(zip(draws, r_hat, strict=True)), dict(zip(draws, ess, strict=True)))


def _normal_scores(values: NDArray) -> NDArray:
    """Normal quantiles of the mid-ranks. scipy.stats has ranks, but takes 0.5 s to import."""
    scores = []
    for column in values.reshape(-1, values.shape[-1]).T:
        _, which, ties = np.unique(column, return_inverse=True, return_counts=True)
        ranks = np.cumsum(ties) - (ties - 1) / 2
        scores.append(ndtri((ranks - 3 / 8) / (column.size + 1 / 4))[which])
    return np.stack(scores, axis=-1).reshape(values.shape)
