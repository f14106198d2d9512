"""One unit's posterior when its prior is a mixture of normals on the link scale."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.empirical_bayes.quadrature import Pieces, likelihood_knots, nodes
from ptjax.empirical_bayes.queries import Posterior, Queries
from ptjax.empirical_bayes.unit_posterior import summarise_pieces
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.curves import across
from ptjax.likelihoods.support import Support
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import WEIGHTS
from ptjax.numerics.streams import subkey, to_normal, uniform_pair
from ptjax.populations.location_scale import Frame, Mixture, Observations, null_odds
from ptjax.populations.mixtures import Normals

# A value is drawn from this many steps, evenly spaced in asinh of its rough z-score.
_STEPS, _REACH = 40, 3.6
_BLOCK, ROWS_PER_CHUNK, _DRAWS_IN_CACHE = 8, 32, 4


@jax.tree_util.register_static
@dataclass(frozen=True)
class Flat(Likelihood):
    """For a unit with no data, which needs no likelihood of the user's."""

    support: Support

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return jnp.zeros_like(theta)

    def approximate(self, rows: Columns) -> tuple[Array, Array]:
        return rows[0], rows[0] + np.inf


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

    count = jnp.max(jnp.where(priors.weights > 0, jnp.arange(priors.weights.shape[1])[None], 0)) + 1

    def one_row(row: Columns, prior: Normals) -> Posterior:
        own = likelihood_knots(family, row)
        breaks = jnp.sort(jnp.append(jnp.where(jnp.isnan(own), prior.knots[0], own), prior.knots))
        starts, widths = breaks[:-1], jnp.diff(breaks)
        points = nodes(starts, widths)
        heights = _density(prior, count, points.ravel())
        log_masses = family.log_prob_at_link(points, row)
        log_masses += jnp.log(heights.reshape(points.shape)) + jnp.log(widths)[None]
        log_atom = jnp.array(-jnp.inf)
        if null is not None:
            log_atom = family.log_prob(null, row) + jnp.log(prior.atom)
        log_unit = jnp.maximum(jnp.max(log_masses), log_atom)
        masses, atom = (
            jnp.exp(log_masses - log_unit) * WEIGHTS[:, None],
            jnp.exp(log_atom - log_unit),
        )
        pieces = Pieces(starts, widths, jnp.zeros(widths.shape, int), masses, atom, log_unit)
        return summarise_pieces(pieces, family.support, null, probabilities, thresholds)

    return jax.vmap(one_row)(rows, priors)


def _density(prior: Normals, count: Array, x: Float[Array, " points"]) -> Float[Array, " points"]:
    """Of the first `count` normals. Blocks are written out, so that XLA stores no large array."""
    normals = prior.weights / prior.sds / np.sqrt(2 * np.pi), prior.means, 0.5**0.5 / prior.sds
    blocks = [jnp.pad(y, (0, -y.size % _BLOCK)).reshape(-1, _BLOCK) for y in normals]

    def add(index: Array, total: Array) -> Array:
        for peak, mean, rate in zip(*(each[index] for each in blocks), strict=True):
            # Once the difference is taken, float32 is enough and much faster.
            total += peak * jnp.exp(-(((x - mean) * rate).astype(jnp.float32) ** 2))
        return total

    return jax.lax.fori_loop(0, -(-count // _BLOCK), add, jnp.full_like(x, 1e-300))


@program
def draw_units(
    key: Array,
    family: Likelihood,
    frame: Frame,
    mixtures: Mixture,
    columns: Columns,
    rows: Observations,
    linear: Float[Array, "rows draws roles"],
    labels: Array,
) -> Float[Array, "rows draws"]:
    """Draw each row's unit given each draw of the population: a kernel, then a value from it.

    Args:
        linear: Each row's linear predictors.
        labels: Rows with different integers get independent random numbers.
    """
    uninformative = ~jnp.isfinite(rows.widths)

    def one_draw(mixture: Mixture, linear: Array, uniforms: Array) -> Array:
        means, sds = (x[:, None] * jnp.exp(linear[None, :, 1]) for x in mixture[1:3])
        wide = jnp.broadcast_to(frame.wide_sds[:, None], (len(frame.wide_sds), len(linear)))
        weights = jnp.append(mixture.masses, frame.wide_masses)
        means, sds = (
            jnp.vstack([mixture.intercept + means + linear[None, :, 0], 0 * wide]),
            jnp.vstack([sds, wide]),
        )
        table = rows.curves.average(means - across(rows.centres, means), sds**2)
        table = jnp.where(uninformative[None], 1, jnp.vstack([table, rows.atom]))
        table = table.at[-1].multiply(null_odds(linear.T))
        table *= jnp.append(weights, mixture.atom)[:, None]
        # On a CPU, `cumsum` takes several times as long.
        running = jax.lax.scan(lambda total, x: (total + x,) * 2, 0 * table[0], table)[1]
        chosen = jnp.sum(running < (uniforms[:, 0] * running[-1])[None], axis=0)
        mean, sd = (jnp.take_along_axis(x, chosen[None], 0, mode="clip")[0] for x in (means, sds))
        mean, sd = frame.origin + frame.unit * mean, frame.unit * sd
        values = jax.vmap(_draw_value, (None, 0, 0, 0, 0))(
            family, columns, mean, sd, uniforms[:, 1]
        )
        return values if frame.null is None else jnp.where(chosen == len(means), frame.null, values)

    def row_uniforms(label: Array) -> Array:
        return jnp.stack(uniform_pair(subkey(key, label), 0, mixtures.atom.shape, float), axis=-1)

    # A few draws at a time, whose tables fit in the cache.
    by_draw = mixtures, linear.swapaxes(0, 1), jax.vmap(row_uniforms, out_axes=1)(labels)
    return jax.lax.map(lambda own: one_draw(*own), by_draw, batch_size=_DRAWS_IN_CACHE).T


def _draw_value(family: Likelihood, row: Columns, mean: Array, sd: Array, uniform: Array) -> Array:
    """Invert the CDF of likelihood × N(mean, sd²), on a grid that a first pass has centred."""
    centre, width = family.approximate(row)
    uninformative, step = ~jnp.isfinite(width), 2 * _REACH / _STEPS
    grid = -_REACH + step * (np.arange(_STEPS) + 0.5)

    def weigh(middle: Array, spread: Array) -> Array:
        x = middle + spread * np.sinh(grid)
        log_heights = jnp.where(uninformative, 0, family.log_prob_at_link(x, row))
        return jax.nn.softmax(log_heights - ((x - mean) / sd) ** 2 / 2 + np.log(np.cosh(grid)))

    reliability = jnp.where(uninformative, 0, sd**2 / (sd**2 + width**2))
    middle = mean + reliability * jnp.where(uninformative, 0, centre - mean)
    spread = jnp.where(uninformative, sd, sd * width / jnp.hypot(sd, width))
    if family.normal_on_link:
        value = middle + spread * to_normal(uniform)
        return family.support.from_link(jnp.where(width == 0, centre, value))
    weights = weigh(middle, spread)
    shift = weights @ np.sinh(grid)
    middle, spread = (
        middle + spread * shift,
        spread * jnp.sqrt(weights @ (np.sinh(grid) - shift) ** 2).clip(0.1),
    )
    running = jnp.cumsum(weights := weigh(middle, spread))
    index = jnp.sum(running[:-1] < uniform)
    place = -_REACH + step * (index + 1 - (running[index] - uniform) / weights[index])
    return family.support.from_link(
        jnp.where(width == 0, centre, middle + spread * jnp.sinh(place))
    )
