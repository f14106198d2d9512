"""The whole of a default linear fit as one pure function, for use under `jit` and `vmap`."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.regression.linear import linear_posterior
from ptjax.regression.rows import Rows
from ptjax.sampling import hmc
from ptjax.sampling.adaptation import SCHEDULE, delayed_transition, sample_on_device


class RegressionDraws(NamedTuple):
    """Posterior draws from `regression_kernel`.

    Attributes:
        coefficients: One for each column of the design.
        scale, concentration: Of the errors' base, and of their tree.
        ok: False if the chains are stuck or a draw is not finite, as happens with missing values,
            collinear columns or an exact fit. It says nothing of R-hat or ESS.
    """

    coefficients: Float[Array, "chains draws terms"]
    scale: Float[Array, "chains draws"]
    concentration: Float[Array, "chains draws"]
    ok: Bool[Array, ""]


@jax.jit(static_argnames=("num_chains", "num_samples"))
def regression_kernel(
    key: Array,
    design: Float[Array, "rows terms"],
    response: Float[Array, " rows"],
    upper: Float[Array, " rows"] | None = None,
    *,
    num_chains: int = 4,
    num_samples: int = 250,
) -> RegressionDraws:
    """Sample response = design · β + ε under the model and sampler of `regress`.

    It has no host step and follows its inputs' dtype. Warm-up takes 150 steps a chain.

    Args:
        design: The model matrix, with a column of ones if there is to be an intercept.
        response: Exact values, or lower ends if `upper` is given. Ties are not read as rounding.
        upper: The upper end of each response: equal to it if exact, or inf if right-censored.
        num_samples: Draws that each chain keeps.

    For many responses (replicates, rows) to one design::

        draws = jax.vmap(ptjax.regression_kernel, (0, None, 0))(keys, design, responses)
    """
    chex.assert_rank(design, 2)
    chex.assert_shape([response] if upper is None else [response, upper], design.shape[:1])
    chex.assert_axis_dimension_gt(design, 0, design.shape[1])
    dtype = jnp.result_type(design, response, float)
    upper = None if upper is None else upper.astype(dtype)
    rows = Rows(response.astype(dtype), upper, jnp.ones(len(design), bool))

    with jax.default_matmul_precision("highest"):
        posterior, (centre, sds) = linear_posterior(design.astype(dtype), rows)
        offsets = 2 * uniform_pair(key, 0, (num_chains, len(centre)), dtype)[0] - 1
        starts = hmc.State(
            centre[None] + SCHEDULE.dispersion * sds[None] * offsets,
            jnp.full(num_chains, SCHEDULE.first_step_size, dtype),
            jax.vmap(lambda i: posterior.first_latent(subkey(key, i)))(-1 - jnp.arange(num_chains)),
        )
        draws = sample_on_device(key, delayed_transition, posterior, starts, sds, num_samples)
        coefficients = jax.vmap(jax.vmap(posterior.regression.beta))(draws.free)
    moved = jnp.any(draws.free != draws.free[:, :1]) | (num_samples == 1)
    _, scale, concentration = posterior.errors.in_own_units(draws.hyper)
    ok = moved & jnp.all(jnp.isfinite(coefficients))
    return RegressionDraws(coefficients, scale, concentration, ok)
