"""Units whose likelihood is normal on the link scale: a mixture of normals stays one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from ptjax.empirical_bayes.queries import Posterior, Queries
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.support import Support
from ptjax.numerics.programs import program
from ptjax.populations.mixtures import Normals

ROWS_PER_CHUNK = 128
_BLOCK, _MOST_STEPS, _NEWTON_STEPS, _TOLERANCE = 8, 60, 6, 2e-5


class _Given(NamedTuple):
    """Posteriors: an atom, and normals (normals, rows) in `width`s from each `centre`."""

    centre: Array
    width: Array
    normals: tuple[Array, ...]
    rest: Array
    atom: Array


@program
def summarise(
    family: Likelihood,
    null: Array | None,
    rows: Columns,
    priors: Normals,
    probabilities: Queries,
    thresholds: Queries,
) -> Posterior:
    """Summarise posteriors ∝ likelihood · prior, for rows none of which is exact."""
    support, (centre, width) = family.support, family.approximate(rows)
    null_value = jnp.ones(()) if null is None else null
    # Lengths are measured from the row's estimate, in its standard errors.
    gaps, sds = (priors.means.T - centre[None]) / width[None], priors.sds.T / width[None]
    at_null, noise_share = (support.to_link(null_value)[0] - centre) / width, 1 / (1 + sds**2)
    exponents = jnp.where(priors.weights.T > 0, -(gaps**2) * noise_share / 2, -jnp.inf)
    null_exponent = jnp.where(priors.atom > 0, -(at_null**2) / 2, -jnp.inf)
    largest = jnp.maximum(exponents.max(axis=0), null_exponent)
    weights = priors.weights.T * jnp.sqrt(noise_share) * jnp.exp(exponents - largest[None])
    atom = priors.atom * jnp.exp(null_exponent - largest)
    rest = _total(lambda w: w, weights)
    atom, rest, weights = atom / (atom + rest), rest / (atom + rest), weights / rest[None]
    # The atom may leave the normals no weight that a float can hold.
    weights = jnp.where(rest[None] > 0, weights, 1 / len(weights))
    normals = lax.optimization_barrier((weights, gaps * noise_share, sds * jnp.sqrt(noise_share)))
    given = _Given(centre, width, normals, rest, atom)
    return _describe(support, null, given, probabilities, thresholds)


@program
def summarise_normals(normals: tuple[Array, Array, Array], *queries: Queries) -> Posterior:
    """Summarise mixtures with these weights, means and sds, (normals, rows)."""
    zero = 0 * normals[0][0]
    given = _Given(zero, 1 + zero, normals, 1 + zero, zero)
    return _describe(Support.REAL, None, given, *queries)


def _describe(
    support: Support, null: Array | None, given: _Given, probabilities: Queries, thresholds: Queries
) -> Posterior:
    centre, width, normals, rest, atom = given
    null_value = jnp.ones(()) if null is None else null
    at_null = (support.to_link(null_value)[0] - centre) / width
    middle, spread = _moments(lambda m, s: (m, s**2), *normals)
    mean, sd = centre + width * middle, width * spread
    if support == Support.POSITIVE:
        origin = jnp.exp(mean)
        growth, sd = _moments(lambda m, s: _log_normal(m - middle[None], s, width[None]), *normals)
        mean, sd = origin * (1 + growth), origin * sd

    def tails(x: Array) -> tuple[Array, Array]:
        def sides(weight: Array, mean: Array, sd: Array) -> tuple[Array, ...]:
            z = (x[None] - mean) / sd
            # float32 keeps a tail's relative precision, and is much faster.
            outer = lax.erfc((jnp.abs(z) * 0.5**0.5).astype(jnp.float32)).astype(z.dtype) / 2
            return tuple(weight * jnp.where(z * side < 0, outer, 1 - outer) for side in (1, -1))

        return jax.tree.map(lambda x: rest * x, _total(sides, *normals))

    def on_sides(threshold: Array) -> tuple[Array, Array]:
        below, above = tails((support.to_link(threshold)[0] - centre) / width)
        return below + atom * (null_value < threshold), above + atom * (null_value > threshold)

    below_null = jnp.zeros_like(atom) if null is None else tails(at_null)[0]
    standard: Any = (
        normals[0],
        (normals[1] - middle[None]) / spread[None],
        normals[2] / spread[None],
    )
    standard = tuple(x.astype(jnp.float32) for x in standard)

    def quantile(level: Array) -> Array:
        on_atom = (level >= below_null) & (level < below_null + atom)
        target = jnp.where(on_atom, 0.5, (level - jnp.where(level > below_null, atom, 0)) / rest)
        x = centre + width * (middle + spread * _invert(target.clip(1e-15, 1 - 1e-15), *standard))
        return jnp.where(on_atom, null_value, support.from_link(x))

    variance = rest * sd**2 + rest * atom * (mean - null_value) ** 2
    return Posterior(
        jnp.where(atom > 0, null_value + rest * (mean - null_value), mean),
        jnp.sqrt(variance),
        probabilities.answer(quantile, mean),
        *thresholds.answer(on_sides, (mean, mean)),
    )


def _total(function: Callable[..., Any], *normals: Array) -> Any:
    """The sum of `function` over the normals, (normals, rows). XLA vectorises only such a loop."""
    blocks = [x.reshape(-1, _BLOCK, x.shape[-1]) for x in normals]
    zeros = jax.tree.map(jnp.zeros_like, function(*(x[0] for x in blocks)))
    sums = lax.scan(lambda old, x: (jax.tree.map(jnp.add, old, function(*x)), None), zeros, blocks)
    return jax.tree.map(lambda x: x.sum(axis=0), sums[0])


def _moments(of_one: Callable[..., tuple[Array, Array]], *normals: Array) -> tuple[Array, Array]:
    """The mixture's mean and sd, from a function that gives each normal's mean and variance."""

    def weighted(term: Callable[[Array, Array], Array]) -> Array:
        return _total(lambda w, *own: jnp.where(w > 0, w * term(*of_one(*own)), 0), *normals)

    mean = weighted(lambda mean, _: mean)
    return mean, jnp.sqrt(weighted(lambda own, variance: (own - mean[None]) ** 2 + variance))


def _log_normal(mean: Array, sd: Array, unit: Array) -> tuple[Array, Array]:
    """The mean less 1, and the variance, of the exponential of `unit` times a normal."""
    growth = jnp.expm1(unit * mean + (unit * sd) ** 2 / 2)
    return growth, (1 + growth) ** 2 * jnp.expm1((unit * sd) ** 2)


def _invert(levels: Array, weights: Array, means: Array, sds: Array) -> Array:
    """Quantiles of mixtures of mean 0 and sd 1, by Newton's method inside Cantelli's bounds."""
    side = jnp.where(levels > 0.5, -1, 1).astype(weights.dtype)
    tail = jnp.minimum(levels, 1 - levels).astype(weights.dtype)
    normals = weights, means * side[None], 0.5**0.5 / sds

    def refine(carry: tuple) -> tuple:
        count, x, low, high, _ = carry

        def curves(weight: Array, mean: Array, rate: Array) -> tuple[Array, Array]:
            z = (x[None] - mean) * rate
            return weight * lax.erfc(-z) / 2, weight * rate * jnp.exp(-z * z) / math.sqrt(math.pi)

        below, density = _total(curves, *normals)
        low, high = jnp.where(below < tail, x, low), jnp.where(below < tail, high, x)
        newton = x - jnp.log(below / tail) * below / density
        inside = (newton >= low) & (newton <= high)
        done = ~(jnp.abs(below - tail) > _TOLERANCE * tail) | (high - low < 1e-6 * (1 + abs(x)))
        # Between two humps Newton's steps may circle, so later ones alternate with bisection.
        trusted = inside & ((count < _NEWTON_STEPS) | (count % 2 == 0))
        moved = jnp.where(trusted, newton, (low + high) / 2)
        return count + 1, jnp.where(done, x, moved), low, high, jnp.all(done)

    reach = jnp.sqrt((1 - tail) / tail)
    start = 0, ndtri(tail), -1.001 * reach, 1.001 / reach, False
    return side * lax.while_loop(lambda c: (c[0] < _MOST_STEPS) & ~c[-1], refine, start)[1]
