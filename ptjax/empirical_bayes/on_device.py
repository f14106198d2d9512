"""`shrink` on a stated tree by blocked Gibbs, as one pure function to map over data sets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.checks import InputError, interval_probabilities
from ptjax.empirical_bayes.inference import Run, blocked_sweep, starting_states
from ptjax.empirical_bayes.model import Model
from ptjax.empirical_bayes.monitoring import cdf_at_levels
from ptjax.empirical_bayes.quadrature import cell_likelihoods
from ptjax.empirical_bayes.tables import Choice
from ptjax.empirical_bayes.unit_posterior import own_weights, summarise
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.sampling.chains import advance
from ptjax.sampling.diagnostics import worst_figures


class Estimates(NamedTuple):
    """Each unit's posterior summary, and how well the chains mixed.

    Attributes:
        null_probability: The local false discovery rate; 0 without a null value.
        max_r_hat, min_ess: As in the diagnostics of `shrink`.
    """

    mean: Float[Array, " units"]
    sd: Float[Array, " units"]
    lower: Float[Array, " units"]
    upper: Float[Array, " units"]
    null_probability: Float[Array, " units"]
    max_r_hat: Float[Array, ""]
    min_ess: Float[Array, ""]


def shrink_kernel(
    key: Array,
    family: Likelihood,
    columns: Columns,
    choice: Choice,
    *,
    level: float = 0.9,
    num_chains: int = 4,
    num_warmup: int = Run.num_warmup,
    num_samples: int = 250,
) -> Estimates:
    """The sweeps, diagnostics and summaries of `shrink`, for a fixed number of steps.

    Call it under ``jax.enable_x64(True)``: it integrates in float64 and samples in float32. Only
    `key` and `columns`, each (units,), may be traced. No row is merged, so a sweep costs
    units × cells.

    Args:
        choice: A tree and its null value, from `tables.choose_tree`.

    >>> import numpyro.distributions as dist, ptjax
    >>> from ptjax.empirical_bayes.tables import choose_tree
    >>> family = ptjax.NormalData(0, 1).family
    >>> choice = choose_tree(family, ptjax.PolyaTree(dist.Normal(0.0, 2.0), depth=2))
    >>> def fit(key, estimates):
    ...     return shrink_kernel(key, family, (estimates, jnp.ones(20)), choice)
    >>> with jax.enable_x64(True):
    ...     keys = jax.random.split(jax.random.key(0), 8)
    ...     jax.eval_shape(jax.vmap(fit), keys, jnp.zeros((8, 20))).mean.shape
    (8, 20)
    """
    if not jax.enable_x64.value:
        raise InputError("shrink_kernel integrates in float64: call it under jax.enable_x64(True)")
    (prior, cells), columns = choice, tuple(jnp.asarray(x, float) for x in columns)
    likelihood = cell_likelihoods(family, cells, columns)[0].astype(jnp.float32)
    weights = jnp.isfinite(family.approximate(columns)[1])
    model = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), Model(prior, likelihood.T, weights))
    with jax.default_matmul_precision("highest"):
        states = starting_states("gibbs", num_chains, key, model)
        size = num_warmup + num_samples
        draws = advance(blocked_sweep, size, model, key, states, (0, 0, size, 1))[1]
        masses, atoms = draws.masses[:, num_warmup:], int(cells.null is not None)
        # A draw may have underflowed to 0 in the only cells that suit some row.
        reweighting = own_weights(likelihood, masses.reshape(-1, cells.num_cells) + 1e-30)
        monitored = jnp.concatenate([cdf_at_levels(masses[..., atoms:]), masses[..., :atoms]], -1)

    probabilities = jnp.array(interval_probabilities(level))
    units = summarise(
        family, cells, columns, reweighting.astype(float), probabilities, jnp.empty(0)
    )
    on_null = atoms * (likelihood * reweighting)[:, 0]
    return Estimates(units.mean, units.sd, *units.quantiles.T, on_null, *worst_figures(monitored))  # type: ignore[call-arg]
