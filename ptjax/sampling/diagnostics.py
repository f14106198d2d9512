"""Rank-normalised split R-hat and bulk ESS (Vehtari and others 2021)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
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
    folded = np.abs(values - np.median(values, axis=(0, 1)))
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat, ess = split_r_hat_and_ess(_normal_scores(values))
        r_hat = np.fmax(r_hat, _variances(_split(_normal_scores(folded)))[0])
    r_hat, ess = r_hat.tolist(), ess.tolist()
    return Diagnostics(dict(zip(draws, r_hat, strict=True)), dict(zip(draws, ess, strict=True)))


def split_r_hat_and_ess(values: Any) -> tuple[Any, Any]:
    """R-hat and ESS of each quantity in `values` (chains, draws, quantities); NaN if constant.

    The values are used as they are, not ranked. Unlike NumPyro's functions, it takes JAX arrays
    under `jit` as well as NumPy's.
    """
    xp, split = values.__array_namespace__(), _split(values)
    chains, draws = split.shape[:2]
    r_hat, within, overall = _variances(split)
    size = 1 << (2 * draws - 1).bit_length()
    spectrum = xp.fft.rfft(split - split.mean(axis=1, keepdims=True), size, axis=1)
    covariances = xp.fft.irfft((abs(spectrum) ** 2).mean(axis=0), size, axis=0)[1:draws] / draws
    correlations = xp.concat(
        [xp.ones_like(within)[None], 1 - (within[None] - covariances) / overall[None]]
    )
    # Geyer's initial monotone sequence.
    pairs = correlations[:-1:2] + correlations[1::2]
    time = 2 * (pairs[0] + xp.minimum.accumulate(pairs[1:].clip(min=0), axis=0).sum(axis=0)) - 1
    # Anticorrelated draws can give a huge or negative estimate; this is the paper's cap.
    ess = chains * draws / xp.maximum(time, 1 / math.log10(chains * draws))
    constant = (split == split[:1, :1]).all(axis=(0, 1))
    return xp.where(constant, xp.nan, r_hat), xp.where(constant, xp.nan, ess)


def _split(values: Any) -> Any:
    half = values.shape[1] // 2
    return values.__array_namespace__().concat([values[:, :half], values[:, -half:]])


def _variances(values: Any) -> tuple[Any, Any, Any]:
    """R-hat, the variance within chains, and the estimate of the whole variance."""
    within = values.var(axis=1, ddof=1).mean(axis=0)
    overall = within * (1 - 1 / values.shape[1]) + values.mean(axis=1).var(axis=0, ddof=1)
    return (overall / within) ** 0.5, within, overall


def _normal_scores(values: NDArray) -> NDArray:
    """Normal quantiles of the mid-ranks. scipy.stats has ranks, but takes 0.5 s to import."""
    scores = []
    for column in values.reshape(-1, values.shape[-1]).T:
        _, which, ties = np.unique(column, return_inverse=True, return_counts=True)
        ranks = np.cumsum(ties) - (ties - 1) / 2
        scores.append(ndtri((ranks - 3 / 8) / (column.size + 1 / 4))[which])
    return np.stack(scores, axis=-1).reshape(values.shape)
