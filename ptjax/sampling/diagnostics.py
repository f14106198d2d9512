"""Rank-normalised split R-hat, and bulk and tail ESS (Vehtari and others 2021)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.numerics import normal

TARGET_R_HAT = 1.01
TARGET_ESS = 400


@dataclass(frozen=True)
class Diagnostics:
    """How well the chains agree. The figures are NaN for a quantity that never changes.

    Attributes:
        r_hat: For each monitored quantity, the larger of the bulk and the folded split R-hat.
        ess: For each, the bulk effective sample size.
        tail_ess: For each, the smaller effective sample size of its 5% and 95% points.
        divergences: How many of the draws came from an HMC trajectory that flew off.
    """

    r_hat: dict[str, float]
    ess: dict[str, float]
    tail_ess: dict[str, float] = field(default_factory=dict)
    divergences: int = 0

    @property
    def frozen(self) -> bool:
        """Whether nothing that is monitored ever changed."""
        return bool(self.ess) and bool(np.isnan(list(self.ess.values())).all())

    @property
    def max_r_hat(self) -> float:
        return math.inf if self.frozen else float(np.fmax.reduce([1.0, *self.r_hat.values()]))

    @property
    def min_ess(self) -> float:
        """The smallest of the bulk and the tail figures."""
        figures = [math.inf, *self.ess.values(), *self.tail_ess.values()]
        return 1.0 if self.frozen else float(np.fmin.reduce(figures))

    @property
    def converged(self) -> bool:
        """Whether every R-hat is under 1.01, and every bulk and tail ESS at least 400."""
        return self.max_r_hat < TARGET_R_HAT and self.min_ess >= TARGET_ESS

    def joined(self, other: "Diagnostics", prefix: str) -> "Diagnostics":
        """With those of another run too, whose names get this prefix."""
        pairs = (self.r_hat, other.r_hat), (self.ess, other.ess), (self.tail_ess, other.tail_ess)
        r_hat, ess, tail_ess = (
            own | {prefix + k: x for k, x in more.items()} for own, more in pairs
        )
        return Diagnostics(r_hat, ess, tail_ess, self.divergences + other.divergences)

    def __str__(self) -> str:
        if self.frozen:
            return "The chains have NOT converged: they never moved from where they started."
        figures = f"largest R-hat {self.max_r_hat:.3f}, smallest ESS {self.min_ess:,.0f}"
        divergent = f" Divergent trajectories: {self.divergences:,}." * bool(self.divergences)
        if self.converged:
            return f"The chains converged: {figures}.{divergent}"
        pairs = (*self.ess.items(), *self.tail_ess.items())
        worst = next(name for name, ess in pairs if ess == self.min_ess)
        return (
            f"The chains have NOT converged: {figures} (for {worst}). Good results need R-hat "
            f"under {TARGET_R_HAT} and ESS of {TARGET_ESS}: ask for more draws with num_samples."
            f"{divergent}"
        )


def diagnose(draws: Mapping[str, NDArray]) -> Diagnostics:
    """Diagnostics for named quantities, each (chains, draws) with at least 4 draws."""
    values = np.stack(list(draws.values()), axis=-1).astype(np.float64)
    if np.isnan(values).any():
        raise FloatingPointError("the sampler returned NaN, so its results cannot be used")
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat, ess, tail_ess = (
            dict(zip(draws, each.tolist(), strict=True)) for each in ranked_figures(values)
        )
    return Diagnostics(r_hat, ess, tail_ess)


def ranked_figures(values: Any) -> tuple[Any, Any, Any]:
    """R-hat, bulk ESS and tail ESS of each quantity in `values` (chains, draws, quantities).

    It takes JAX arrays under `jit` as well as NumPy's.
    """
    xp = values.__array_namespace__()
    scores, medians = _scores_and_medians(values)
    r_hat, ess = split_r_hat_and_ess(scores)
    folded = _scores_and_medians(abs(values - medians[None, None]))[0]
    tails = xp.concat(
        [scores < normal.quantile(0.05), scores > normal.quantile(0.95)], axis=-1
    ).astype(scores.dtype)
    tail_ess = xp.fmin(*split_r_hat_and_ess(tails)[1].reshape(2, -1))
    return xp.fmax(r_hat, _variances(_split(folded))[0]), ess, tail_ess


def worst_figures(values: Any) -> tuple[Any, Any]:
    """`max_r_hat` and `min_ess`, as `Diagnostics` has them, under `jit`."""
    xp, (r_hat, *sizes) = values.__array_namespace__(), ranked_figures(values)
    frozen = xp.isnan(sizes[0]).all()
    return xp.where(frozen, xp.inf, xp.nanmax(r_hat)), xp.where(
        frozen, 1, xp.nanmin(xp.stack(sizes))
    )


def split_r_hat_and_ess(values: Any) -> tuple[Any, Any]:
    """R-hat and ESS of each quantity in `values` (chains, draws, quantities); NaN if constant.

    The values are used as they are, not ranked.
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
    # Geyer's initial monotone sequence, with Stan's term from the first pair that is left out.
    even = correlations[:-1:2]
    pairs = xp.minimum.accumulate((even + correlations[1::2]).clip(min=0), axis=0)
    ends = (pairs[:-1] > 0) & (pairs[1:] == 0)
    time = 2 * pairs.sum(axis=0) - 1 + xp.where(ends, even[1:].clip(min=0), 0).sum(axis=0)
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


@lru_cache(maxsize=1)
def _scores_by_rank(count: int) -> NDArray:
    """A rank is a whole or a half number, so twice the rank indexes this table."""
    return normal.quantile((np.arange(2 * count) / 2 + 1 / 2 - 3 / 8) / (count + 1 / 4))


def _scores_and_medians(values: Any) -> tuple[Any, Any]:
    """Normal quantiles of the mid-ranks, and each quantity's median, from one sort.

    scipy.stats has ranks, but takes 0.5 s to import.
    """
    xp, count = values.__array_namespace__(), values[..., 0].size
    columns, places = values.reshape(count, -1).T, xp.arange(count)

    def rank(column: Any) -> tuple[Any, Any]:
        order = xp.argsort(column, stable=False)
        ordered = column[order]
        median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
        # A run of ties has twice its mid-rank in the sum of its start and its stop.
        is_first = xp.concat([xp.ones(1, bool), ordered[1:] != ordered[:-1]])
        starts = xp.maximum.accumulate(xp.where(is_first, places, 0))
        stops = xp.where(xp.roll(is_first, -1), places + 1, count)
        doubled = starts + xp.minimum.accumulate(stops[::-1])[::-1]
        if xp is not np:
            return doubled.at[order].set(doubled), median
        doubled[order] = doubled.copy()
        return doubled, median

    ranks, medians = (
        map(np.array, zip(*map(rank, columns), strict=True))
        if xp is np
        else jax.vmap(rank)(columns)
    )
    return xp.asarray(_scores_by_rank(count))[ranks].T.reshape(values.shape), medians
