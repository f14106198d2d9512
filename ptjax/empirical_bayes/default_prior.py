"""Chooses the default prior's cells from the data, with pure kernels of fixed shape.

Cell density on the link scale is Σⱼ 1 / √(bⱼ² + (θ - qⱼ)²), where the qⱼ are quantiles of the
estimates and bⱼ is their local spacing. Cells are fine in every cluster, a far outlier costs only
the logarithm of its distance, and neighbouring cells have similar widths.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from numpy.typing import NDArray

from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.families import Columns, Family, Support
from ptjax.empirical_bayes.priors import LearnedTree, WithAtom
from ptjax.numerics.bisection import bisect
from ptjax.tree.beta import branch_sum
from ptjax.tree.layout import Balanced

_NUM_CENTRES = 16
_NORMAL_QUANTILES = np.array([0.6745, 1.2816])  # Of |Z|, at 50% and 80%.
_TAIL_STEPS = 3.0 ** np.arange(16)
_HIGHEST_LOGIT = 33.0
_TIE_BREAK = 1e-10
_FADE, _FADE_UNITS = 0.015, 1000
_BULK_SPREADS = 1.5
_LEAST_SCALE, _NOISY_SPREAD = 0.6, 1.4
_LEEWAY, _LEEWAY_FOR_COUNTS, _LEEWAY_GAIN = 0.1, 0.25, 1.75
_WIDE_LOGIT, _WIDE_LOGIT_DROP = -3.25, 5.0


class Survey(NamedTuple):
    """Where the units are. Other lengths are in units of `spread`.

    Attributes:
        noise: The standard error that 80% of the units are within.
    """

    centre: Float[Array, ""]
    spread: Float[Array, ""]
    noise: Float[Array, ""]
    ends: Float[Array, "2"]
    quantiles: Float[Array, " centres"]
    spacings: Float[Array, " centres"]
    span: Float[Array, ""]
    num_units: Float[Array, ""]

    def stretch(self, x: Float[Array, " points"]) -> Float[Array, " points"]:
        """The scale on which all cells are equally wide. `span` is its length."""
        return jnp.mean(
            jnp.arcsinh((x[:, None] - self.quantiles[None]) / self.spacings[None]), axis=1
        )


@jax.jit
def survey(family: Family, rows: Columns, weights: Float[Array, " rows"]) -> Survey:
    """Robust estimates of where the population lies. Rows of weight 0 are padding."""
    x, error = family.locate_population(rows, weights)
    used = (weights > 0) & jnp.isfinite(error)
    first = jnp.argmax(used)
    x, error = jnp.where(used, x, x[first]), jnp.where(used, error, error[first])
    weights = jnp.where(used, weights, 0)
    count = jnp.sum(weights)
    centre, spread, weights = _centre_and_spread(x, error, weights)
    x, error = (x - centre) / spread, error / spread
    noise = error[_quantile_rows(error, weights, jnp.array(0.8))]

    # A noisy estimate that agrees with the bulk says nothing about where cells are needed.
    pull = jnp.where(jnp.abs(x) > 4 * error, 1, 1 / jnp.maximum(error, 1))
    x, error = pull * x, pull * error
    margin = 0.5 + 3 / jnp.sqrt(count)
    ends = jnp.array([jnp.min(x - 4 * error) - margin, jnp.max(x + 4 * error) + margin])
    if family.support is Support.UNIT:
        ends = jnp.minimum(ends, (_HIGHEST_LOGIT - centre) / spread)

    levels, window = (jnp.arange(_NUM_CENTRES) + 0.5) / _NUM_CENTRES, jnp.maximum(1 / 8, 4 / count)
    levels = jnp.stack([levels - window, levels, levels + window])
    at = _quantile_rows(x, weights, levels)
    gaps = jnp.where(jnp.abs(levels[::2] - 0.5) < 0.5, jnp.diff(x[at], axis=0), jnp.inf)
    resolution = 1e-6 + 1e-11 * jnp.abs(centre / spread + x[at[1]])
    spacings = jnp.hypot(2 * jnp.min(gaps, axis=0).clip(max=1), error[at[1]].clip(resolution, 1))
    found = Survey(centre, spread, noise, ends, x[at[1]], spacings, jnp.zeros(()), count)
    return found._replace(span=jnp.diff(found.stretch(ends))[0])


def choose_depth(found: Survey) -> Int[Array, ""]:
    """Depth 7, or more where outliers or far clusters would leave the cells coarse."""
    return 7 + (found.span > 12) + (found.span > 36)


@jax.jit(static_argnums=(1, 2))
def default_prior(
    found: Survey, support: Support, depth: int, null: Array | None = None
) -> tuple[LearnedTree, Cells]:
    """The prior on the cell masses, and the cells."""
    (start, stop), (low, high) = found.stretch(found.ends), jnp.arcsinh(found.ends)
    targets = jnp.linspace(start, stop, 2**depth + 1)
    edges = jnp.sinh(bisect(lambda u: found.stretch(jnp.sinh(u)), targets, low, high, 56))
    tree, midpoints = Balanced(depth), (edges[1:] + edges[:-1]) / 2
    remote = 1 - 1 / (1 + (midpoints / _BULK_SPREADS) ** 8)
    remoteness = branch_sum(tree.branch_totals(remote)) / 2.0 ** (depth + 1 - tree.levels)
    # Many units outweigh the alphas' floor by themselves, and without Gibbs sweeps need it to mix.
    fade = _FADE * jnp.clip(2 - found.num_units / _FADE_UNITS, 0, 1)
    # The base may be narrow only if noise, give or take chance, could explain the spread.
    chance = 2 / jnp.sqrt(found.num_units)
    unexplained = jnp.maximum(1 - ((_NOISY_SPREAD + chance) * found.noise) ** 2, 0)
    least_scale = _LEAST_SCALE * jnp.sqrt(unexplained)
    # The median of small counts is a biased guide to the population's.
    leeway = (_LEEWAY if support is Support.REAL else _LEEWAY_FOR_COUNTS) + _LEEWAY_GAIN * chance
    # Few units cannot rule out a wide part, and would then be shrunk too little.
    wide_logit = _WIDE_LOGIT - _WIDE_LOGIT_DROP * chance
    layout = tree if null is None else WithAtom(tree)
    prior = LearnedTree(
        layout, midpoints, jnp.diff(edges), remoteness, fade, least_scale, leeway, wide_logit
    )
    return prior, _reach_the_ends(
        support.from_link(found.centre + found.spread * edges), support, null
    )


def name_hyperparameters(found: Survey, prior: LearnedTree, hyper: NDArray) -> dict[str, NDArray]:
    """Draws (..., hyper) as a fit reports them, with lengths on the link scale."""
    log_concentration, location, log_scale, wide_shift = np.moveaxis(hyper.astype(float), -1, 0)
    return {
        "concentration": np.exp(log_concentration),
        "location": float(found.centre) + float(found.spread) * location,
        "scale": float(found.spread) * np.hypot(np.exp(log_scale), prior.least_scale),
        "wide_share": 1 / (1 + np.exp(-float(prior.wide_logit) - wide_shift)),
    }


def _centre_and_spread(x: Array, error: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The median and spread of the estimates, and weights that discount those far noisier."""
    count = jnp.sum(weights)
    # A few precise units must not set the scale for all.
    least = error[_quantile_rows(error, weights, jnp.minimum(10 / count, 0.6))]
    size, extent = jnp.max(jnp.abs(x)), jnp.ptp(x)
    fallback = jnp.where(extent > 0, extent, jnp.where(size > 0, size, 1))

    def refine(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        precise = carry[2]
        centre = jnp.mean(x[_quantile_rows(x, precise, 0.5 + jnp.array([0, 2 * _TIE_BREAK]))])
        distance = jnp.abs(x - centre)
        spreads = distance[_quantile_rows(distance, precise, jnp.array([0.5, 0.8]))]
        spread = jnp.maximum(jnp.max(spreads / _NORMAL_QUANTILES), least)
        spread = jnp.maximum(jnp.where(spread > 0, spread, fallback), 1e-11 * jnp.abs(centre))
        return centre, spread, weights / (1 + (error / spread) ** 2)

    return lax.fori_loop(0, 8, refine, (size, fallback, weights))


def _quantile_rows(values: Array, weights: Array, levels: Array) -> Array:
    """The rows that hold the weighted quantiles."""
    order = jnp.argsort(values)
    running = jnp.cumsum(weights[order])
    # Equal weights put a level right on a step, where rounding would otherwise pick the side.
    targets = (levels - _TIE_BREAK).clip(1e-12, 1 - 1e-12) * running[-1]
    return order[jnp.searchsorted(running, targets, method="compare_all")]


def _reach_the_ends(edges: Array, support: Support, null: Array | None) -> Cells:
    """Stretch the outer cells over the support. An unbounded one falls off as a fourth power."""
    tail_shares = _TAIL_STEPS**-3 / np.sum(_TAIL_STEPS**-3)
    bulk = edges[3 * edges.size // 4] - edges[edges.size // 4]

    def outer(end: float, inner: Array, nominal: Array) -> tuple[Array, np.ndarray]:
        if np.isfinite(end):
            return jnp.array([end]), np.ones(1)
        step = jnp.maximum(jnp.abs(nominal - inner), bulk / 4)
        return inner + np.sign(end) * step * np.cumsum(_TAIL_STEPS), tail_shares

    lower, lower_shares = outer(support.value[0], edges[1], edges[0])
    upper, upper_shares = outer(support.value[1], edges[-2], edges[-1])
    inner = np.ones(edges.size - 3, int)
    return Cells.flat(
        jnp.concatenate([lower[::-1], edges[1:-1], upper]),
        np.repeat(np.arange(edges.size - 1), [lower.size, *inner, upper.size]),
        jnp.asarray(np.concatenate([lower_shares[::-1], inner, upper_shares])),
        null,
    )
