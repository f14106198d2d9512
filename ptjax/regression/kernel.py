"""The whole of a default linear fit as one pure function, for use under `jit` and `vmap`."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from ptjax.numerics.streams import subkey
from ptjax.regression import moves, warmup
from ptjax.regression.linear import linear_posterior
from ptjax.regression.rows import Rows


class RegressionDraws(NamedTuple):
    """Posterior draws from `regression_kernel`.

    Attributes:
        coefficients: One for each column of the design.
        scale, concentration: Of the errors' base, and of their tree.
        ok: False if warm-up did not reach the posterior or a draw is not finite, as happens with
            missing values, collinear columns or an exact fit. It says nothing of R-hat or ESS.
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

    It has no host step and follows its inputs' dtype. Each draw costs 8 evaluations of the
    posterior, and warm-up a few thousand.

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
    warm_key, chain_key = subkey(key, 0), subkey(key, 1)

    with jax.default_matmul_precision("highest"):
        posterior, start = linear_posterior(design.astype(dtype), rows)
        size = design.shape[1] + posterior.errors.num_hyperparameters
        cloud = lax.while_loop(
            lambda cloud: cloud.unfinished & jnp.isfinite(cloud.temperature + posterior.offset),
            lambda cloud: warmup.advance(warm_key, posterior, start, cloud),
            warmup.scatter(warm_key, posterior, start, *warmup.effort(size, rough=False)),
        )

        def chain(index: Array, first: moves.State) -> Array:
            def draw(state: moves.State, number: Array) -> tuple[moves.State, Array]:
                step_key = subkey(subkey(chain_key, index), number)
                state, _ = moves.step(step_key, state, (posterior, cloud.proposal))
                return state, state.point

            return lax.scan(draw, first, jnp.arange(num_samples))[1]

        points = jax.vmap(chain)(jnp.arange(num_chains), warmup.starting_states(cloud, num_chains))
        free, hyper = posterior.split(points)
        coefficients = jax.vmap(jax.vmap(posterior.regression.beta))(free)
    ok = (cloud.temperature == 1) & jnp.all(jnp.isfinite(coefficients))
    _, scale, concentration = posterior.errors.in_own_units(hyper)
    return RegressionDraws(coefficients, scale, concentration, ok)
