"""Every statistical constant of the default population. They are saved with each fit."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

# The prior on the null share leans to the null: the data cannot tell it from nearby effects.
NULL_ALPHA = (10.0, 1.0)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Settings:
    """A part's *width* is its scale and its units' noise, added in squares, in the pilot fit.

    Attributes:
        most_parts: The most parts that the base may have.
        part_penalty: A part must raise the log likelihood by this, plus the log of the units
            times its room over its width.
        least_gain: And each pair of parts by this for each unit of the smaller. Slighter gains are
            left to the splits, since parts that are hardly needed trade roles, and give the
            posterior several modes.
        share_growth: The prior mean of a part's share is at most about this times the pilot's.
        depth: The levels of splits inside each part.
        reach: The cells of a part cover normal scores from -reach to reach.
        overlap: The sd of a cell's kernel, in spacings of the cells.
        exponent: A child at level m has alpha = 2 · c · m^exponent · G(child | parent).
        log_concentration: The prior mean and sd of log c.
        location_sd, scale_sd, skew_sd: The prior sds of a part's location, scale and skew, the
            first two in its widths.
        most_lean: The skew that a very wide part of rates is expected to have.
        overdispersion: The scale's density is multiplied by 1 + (lean · scale)² to this power. A
            leaning part must widen a great deal to add variance that rare events can show.
        tail_weight: A part's h is this times softplus(2·u - 2), for u ~ N(0, 1).
        tail_room: How far h may move a part's last cell on a log or logit scale.
        null_alpha: The Beta prior of the null's share.
        wide_share: The mass of a fixed, heavy-tailed component that takes in new outliers.
        most_wide_sd: The limit on that component's sds on a log or logit scale.
        trend_spike, fan_spike: A coefficient of the location (in widths) or of the log scale is
            spike · sinh(sinh_rate · u) / sinh_rate, where u ~ N(0, 1).
        sinh_rate: How heavy that makes the tails.
        spike_share: The spikes of the precision terms grow by this share of the dependence that
            the pilot fit found.
        curvature: The spike of a precision term of degree k is divided by k^curvature.
        covariate_spike: The spike for a covariate's effect on the location, in spreads of the
            estimates. It is so wide that those effects are hardly shrunk.
        null_spike: The spike for a term of the null's log odds.
        least_untraced: The share of the log precision's variance that covariates with curves must
            leave unexplained, for it to have terms of its own.
        chance_sd: The prior sd of the log ratio of the chances on two sides of a filter's step.
        pooled_scale_sd: The half-normal prior of the sd of a pooled factor's log scales.
        most_unpooled_levels: A factor with more levels than this is partly pooled.
        box_overlap: With two or three outcomes, the sd of a box's kernel, in widths of the box.
        bend_size: The prior sd, near 0, of each way in which their base may depart from a normal.
        least_box_mass: What that base gives every box besides.
    """

    most_parts: int = 8
    part_penalty: float = 3.0
    least_gain: float = 0.01
    share_growth: float = 4.0
    depth: int = 4
    reach: float = 4.0
    overlap: float = 0.7
    exponent: float = 1.0
    log_concentration: tuple[float, float] = (2.5, 0.5)
    location_sd: float = 1.5
    scale_sd: float = 2.0
    most_lean: float = 2 / 3
    overdispersion: float = 1.0
    skew_sd: float = 0.2
    tail_weight: float = 0.15
    tail_room: float = 3.0
    null_alpha: tuple[float, float] = NULL_ALPHA
    wide_share: float = 1e-7
    most_wide_sd: float = 2.0
    trend_spike: float = 0.01
    fan_spike: float = 0.02
    sinh_rate: float = 2.5
    curvature: float = 1.0
    spike_share: float = 0.15
    covariate_spike: float = 10.0
    null_spike: float = 0.05
    least_untraced: float = 0.1
    chance_sd: float = 2.5
    pooled_scale_sd: float = 0.3
    most_unpooled_levels: int = 8
    box_overlap: float = 0.6
    bend_size: float = 0.5
    least_box_mass: float = 1e-5

    def log_concentration_at(self, score: Array) -> Array:
        """The prior has nothing past 8 sds, where rounding would make false peaks."""
        return self.log_concentration[0] + self.log_concentration[1] * score.clip(-8, 8)

    def pair_penalty(self, counts: NDArray) -> float:
        """Each pair of parts pays for the smaller one's units, so halving a part saves nothing."""
        return self.least_gain * np.triu(np.minimum.outer(counts, counts), 1).sum()

    def wide_masses(self, sds: NDArray) -> NDArray:
        """Of the wide component's normals, whose mixture falls off as a fourth power."""
        return self.wide_share * sds**-3 / np.sum(sds**-3)
