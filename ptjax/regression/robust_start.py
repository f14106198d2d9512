"""A first fit of a linear model, which neither wild responses nor wild covariates can capture."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.streams import uniform_pair
from ptjax.regression.rows import Rows

_STEPS = 25
_MOST_RIVALS, _WORK_FOR_RIVALS = 16, 2**22
_LEAST_WEIGHT = 1e-6


def robust_start(
    design: Float[Array, "rows terms"], rows: Rows, leverage_weights: Float[Array, " rows"]
) -> tuple[Array, Array]:
    """Coefficients, and the typical size of their residuals.

    Huber's fit follows rows of high leverage. So it competes with S-estimates that start from the
    rows with high `leverage_weights` and from a few rows at random. One wins if its residuals
    are more likely under their own density, by more than it could gain by chance.
    """
    (num_rows, num_terms), points = design.shape, rows.points
    bounded = rows.present & jnp.isfinite(rows.widths)
    counted = jnp.where(jnp.sum(bounded) > num_terms + 2, bounded, rows.present)
    reach, count = jnp.where(bounded, rows.widths / 2, 0), jnp.sum(counted)

    def typical_size(residuals: Array) -> Array:
        # A robust fit can pass through as many points as it has terms, so those are not counted.
        sizes = jnp.sort(jnp.where(counted, jnp.abs(residuals) + reach, jnp.inf))
        middle, outer = (
            sizes[(count + num_terms) // 2],
            sizes[count - 1 - (count - num_terms) // 10],
        )
        least = jnp.maximum(1e-3 * outer, jnp.finfo(sizes.dtype).eps * sizes[count - 1])
        return jnp.maximum(1.5 * middle, least)

    num_rivals = min(max(_WORK_FOR_RIVALS // (num_rows * num_terms**2), 1), _MOST_RIVALS)
    # The chains do not depend on these draws, so a fixed key serves.
    uniforms, jitter = uniform_pair(jax.random.key(0), 0, (num_rivals + 1, num_rows), design.dtype)
    few = uniforms ** (count / (1.5 * num_terms))
    first_weights = (
        few.at[:2].set(jnp.stack([0 * leverage_weights + 1, leverage_weights])) + _LEAST_WEIGHT**2
    )
    powers = jnp.full(num_rivals + 1, 2, design.dtype).at[0].set(0.5)

    def reweighted_fit(weights: Array, power: Array) -> Array:
        def reweight(step: Array, last: tuple) -> tuple:
            coefficients, weights, variance = last
            weights = jnp.where(counted, weights, _LEAST_WEIGHT**2 * rows.present)
            coefficients += weighted_step(
                design, weights, weights * (points - design @ coefficients)
            )
            squares = (points - design @ coefficients) ** 2 + reach**2 + jnp.finfo(reach.dtype).tiny
            geometric = jnp.exp(jnp.mean(jnp.log(squares), where=counted))
            variance = jnp.where(step == 0, geometric, variance)
            loss = jnp.sum(squares / (squares + variance), where=counted)
            variance *= jnp.clip(2 * loss / (count - num_terms), 0.01, 4) ** 2
            return (
                coefficients,
                (1 + squares / (4 * variance)) ** -power + _LEAST_WEIGHT**2,
                variance,
            )

        zero = jnp.zeros(num_terms, design.dtype)
        return lax.fori_loop(0, _STEPS, reweight, (zero, weights, zero[0]))[0]

    fits = jax.vmap(reweighted_fit)(first_weights, powers)
    # Rounded values are spread over their intervals, or a flat line would win by their ties.
    residuals = (points + reach * (2 * jitter[0] - 1))[None] - fits @ design.T
    scores = jax.vmap(_log_likelihood, (0, None))(residuals, counted)
    chance = num_terms + jnp.log(count * num_rivals)
    best = fits[jnp.argmax(jnp.nan_to_num(scores, nan=-jnp.inf).at[0].add(chance))]
    return best, typical_size(points - design @ best)


def weighted_step(design: Array, weights: Array, pulls: Array) -> Array:
    """A Newton step of weighted least squares."""
    information = design.T @ (weights[:, None] * design)
    ridge = 10 * jnp.finfo(design.dtype).eps * jnp.trace(information)
    identity = jnp.eye(len(information), dtype=design.dtype)
    return jnp.linalg.solve(information + ridge * identity, design.T @ pulls)


def _log_likelihood(residuals: Array, counted: Array) -> Array:
    """Up to a constant, under a density read from the spacings of the residuals (Vasicek 1976)."""
    ordered, count = jnp.sort(jnp.where(counted, residuals, jnp.inf)), jnp.sum(counted)
    ranks, reach = jnp.arange(len(ordered)), jnp.ceil(jnp.sqrt(count)).astype(int)
    # The narrower side counts, so that a wild row widens no window but its own.
    firsts = jnp.clip(jnp.stack([ranks - reach, ranks]), 0, jnp.maximum(count - 1 - reach, 0))
    spacings = jnp.min(ordered[jnp.minimum(firsts + reach, count - 1)] - ordered[firsts], axis=0)
    return -jnp.sum(jnp.log(spacings), where=ranks < count)
