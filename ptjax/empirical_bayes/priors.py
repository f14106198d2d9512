"""Priors on the population's cell masses, as the samplers see them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ptjax.tree.beta import shares
from ptjax.tree.layout import Balanced, Combine, Layout, signed

ALPHA_FLOOR = 4.0
LEAST_ALPHA = 0.125
STRAY_SHARE = 0.005
BASE_DF = 8
LOG_CONCENTRATION_MEAN, LOG_CONCENTRATION_SD = -1.0, 2.0
RAYLEIGH_SCALE = 0.5
WIDE_SCALE, WIDE_LOGIT_SD = 1.2, 2.0
# The prior on the null share leans to the null: the data cannot tell it from nearby effects.
NULL_ALPHA = (10.0, 1.0)


class Prior(ABC):
    """A Pólya tree whose alphas may depend on real hyperparameters."""

    layout: Layout

    @abstractmethod
    def alpha(self, hyper: Float[Array, " hyper"]) -> Float[Array, "splits 2"]: ...

    def log_density(self, hyper: Float[Array, " hyper"]) -> Float[Array, ""]:
        """The hyperprior, up to a constant."""
        return jnp.zeros((), hyper.dtype)

    def typical_hyper(self) -> np.ndarray:
        return np.zeros(0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FixedTree(Prior):
    """A tree with known alphas."""

    layout: Layout
    alphas: Float[Array, "splits 2"]

    def alpha(self, hyper: Float[Array, " hyper"]) -> Float[Array, "splits 2"]:
        return self.alphas


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LearnedTree(Prior):
    """The default: a mixture of trees over the concentration c and the base G.

    A child at level m has alpha = τ · ((4 + 2·c·m²) · G(child | parent) + 1/8) + 1/8. The 4 is a
    floor that keeps the population from turning discrete, and the eighths give each logit light
    enough tails for HMC. τ is 1 in the bulk of the data. Far from it, τ = c² / (c² + fade²), so
    that a tiny c can make an outlying cluster sharp.

    G mixes a Student t on the link scale with a wider one at the same location. With one t alone,
    a spike and the slab around it would each give the posterior a mode. A small share is spread
    evenly over the cells, which takes in outliers. The hyperparameters are log c, the location, the
    log of the scale's free part, and the wide share's logit less its prior mean, `wide_logit`.

    Attributes:
        midpoints, widths: The cells on the link scale. All lengths are in the data's spreads.
        remoteness: For each split, from 0 in the bulk of the data to 1 far outside it.
        least_scale, leeway: The scale's lower limit, and the location's prior sd at scale 0. They
            keep G off any single one of several clusters, where it would make a mode.
    """

    layout: Layout
    midpoints: Float[Array, " cells"]
    widths: Float[Array, " cells"]
    remoteness: Float[Array, " splits"]
    fade: Float[Array, ""]
    least_scale: Float[Array, ""]
    leeway: Float[Array, ""]
    wide_logit: Float[Array, ""]

    @jax.jit
    def alpha(self, hyper: Float[Array, " hyper"]) -> Float[Array, "splits 2"]:
        log_concentration, location, log_scale, wide_shift = hyper
        variances = (
            jnp.exp(2 * log_scale)
            + self.least_scale**2
            + jnp.array([[0], [WIDE_SCALE**2]], hyper.dtype)
        )
        # Widened by half a cell, so that the density at a midpoint can stand for the whole cell.
        precision = 1 / (variances + self.widths[None] ** 2 / 4)
        root = lax.rsqrt(1 + (self.midpoints[None] - location) ** 2 * precision / BASE_DF)
        parts = self.widths[None] * jnp.sqrt(precision) * root ** (BASE_DF + 1)
        weights = jax.nn.sigmoid(signed(-self.wide_logit - wide_shift)) / jnp.sum(parts, axis=1)
        masses = weights[0] * parts[0] + weights[1] * parts[1]
        masses = (1 - STRAY_SHARE) * masses + STRAY_SHARE / masses.size
        tree = Balanced(masses.size.bit_length() - 1)
        levels = tree.levels.astype(hyper.dtype)[:, None]
        c = jnp.exp(log_concentration)
        fading = self.fade**2 / (self.fade**2 + c**2)
        firm = (ALPHA_FLOOR + 2 * c * levels**2) * shares(tree.branch_totals(masses)) + LEAST_ALPHA
        alpha = (1 - self.remoteness[:, None] * fading) * firm + LEAST_ALPHA
        return alpha if self.layout == tree else alpha_with_atom(alpha)

    def log_density(self, hyper: Float[Array, " hyper"]) -> Float[Array, ""]:
        log_concentration, location, log_scale, wide_shift = hyper
        scale_squared = jnp.exp(2 * log_scale)
        location_variance = scale_squared + self.leeway**2
        squares = (
            ((log_concentration - LOG_CONCENTRATION_MEAN) / LOG_CONCENTRATION_SD) ** 2
            + location**2 / location_variance
            + scale_squared / RAYLEIGH_SCALE**2
            + (wide_shift / WIDE_LOGIT_SD) ** 2
        )
        return 2 * log_scale - (squares + jnp.log(location_variance)) / 2

    def typical_hyper(self) -> np.ndarray:
        return np.array([LOG_CONCENTRATION_MEAN, 0.0, math.log(RAYLEIGH_SCALE), 0.0])


def alpha_with_atom(alpha: Float[Array, "splits 2"]) -> Float[Array, "splits+1 2"]:
    return jnp.concatenate([jnp.array([NULL_ALPHA], alpha.dtype), alpha])


@jax.tree_util.register_static
@dataclass(frozen=True)
class WithAtom(Layout):
    """A new root, whose left child is an atom and whose right child is the tree `rest`."""

    rest: Layout

    @property
    def num_splits(self) -> int:
        return self.rest.num_splits + 1

    @property
    def levels(self) -> np.ndarray:
        return np.concatenate([[1], self.rest.levels + 1])

    def split_index(self, path: str) -> int | None:
        if not path:
            return 0
        index = self.rest.split_index(path[1:]) if path[0] == "1" else None
        return None if index is None else index + 1

    def branch_totals(self, cells: Array) -> Array:
        below = self.rest.branch_totals(cells[..., 1:])
        root = jnp.stack([cells[..., 0], below[..., 0, 0] + below[..., 0, 1]], axis=-1)
        return jnp.concatenate([root[..., None, :], below], axis=-2)

    def along_paths(self, branches: Array, combine: Combine = jnp.add) -> Array:
        rest = combine(branches[..., 0, 1:], self.rest.along_paths(branches[..., 1:, :], combine))
        return jnp.concatenate([branches[..., 0, :1], rest], axis=-1)
