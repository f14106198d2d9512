"""One split's two-sample Bayes factor, given how many of the pooled values go each way.

The counts are a 2 × 2 table of sample by side. Relabelling the values moves the table along a line
that keeps its margins, and the Bayes factor needs a sum along that line. A short line is summed in
full. A long one keeps the terms at its ends, where small alphas pile the mass, and integrates the
rest, so that the work does not grow with the counts.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp
from jaxtyping import Float

from ptjax.tree.beta import stirling_remainder
from ptjax.tree.gamma_ratios import Pair, gamma_ratio, rising_base

_END_TERMS, _GAUSS_NODES = 6, 20
_TERMS = 2 * _END_TERMS + _GAUSS_NODES
# The midpoint rule's corrections at the start of the integral, as weights on the last end terms.
_END_WEIGHTS = np.r_[np.ones(_END_TERMS - 3), 1 + np.array([1, -3, 2]) / 24]
_REACH, _WIDEST = 2.7, 4.0  # The integral covers sinh(2.7) = 7.4 scales, each of 2 sd in logits.


def log_relabelled_factor(
    concentration: Float[Array, ""], first: Pair, second: Pair
) -> Float[Array, " splits"]:
    """log[M(a) M(b) / E M(a′) M(b′)], for the (left, right) counts a and b of two samples.

    M is the evidence of a Beta split whose alphas sum to `concentration` and divide as the pooled
    counts do, and the mean is over random relabellings (a′, b′) of the pooled values.
    """
    # A step along the line adds 1 to the two counts of the first row, and takes 1 from the second.
    table = jnp.array([[first[0], second[1]], [first[1], second[0]]])
    moves = table.min(axis=1).sum(axis=0) > 0
    table = jnp.where(moves[None, None], table, 1)
    sizes, sides = table[0] + table[1], table[0] + table[1, ::-1]
    total = sizes.sum(axis=0, keepdims=True)
    shares = jnp.stack([sides / total, sides[::-1] / total])
    centre = sizes[None] * shares
    observed, expected = table.min(axis=1, keepdims=True), centre.min(axis=1, keepdims=True)

    # The variance is that of one of two independent beta-binomial counts, given their sum.
    precision = ((concentration + 1) / (concentration + sizes) / sizes).sum(axis=0, keepdims=True)
    length, variance = observed.sum(axis=0), shares[0, :1] * shares[0, 1:] / precision
    short = jnp.round(length) < _TERMS
    points = jnp.where(
        short[None], _every_step(length), _ends_and_integral(length, expected[0], variance)
    )
    steps, weights = jnp.concatenate([observed, points[:2]], axis=1), points[2]
    # Measured from the end that is nearer to the centre, where it has the most digits.
    gap = jnp.where(expected[0] < expected[1], steps[0] - expected[0], expected[1] - steps[1])
    counts = (table - observed)[:, :, None] + steps[:, None]
    offsets = jnp.stack([concentration * shares, jnp.ones_like(shares)])
    log_evidences, log_orderings = _log_gammas(counts, centre, gap, offsets)

    # Vandermonde's identity sums the chances. Summing a short line serves fractional counts too.
    excess = _excess(jnp.concatenate([*centre, total, sizes, sides]))
    log_mean, log_chance = logsumexp(
        jnp.stack([log_evidences - log_orderings, -log_orderings])[:, 1:], axis=1, b=weights[None]
    )
    log_mean -= jnp.where(short[0], log_chance, excess[:5].sum(axis=0) - excess[5:].sum(axis=0))
    return jnp.where(moves, log_evidences[0] - log_mean, 0)


def _log_gammas(
    counts: Float[Array, "2 2 points splits"],
    centre: Float[Array, "2 2 splits"],
    gap: Float[Array, "points splits"],
    offsets: Float[Array, "sets 2 2 splits"],
) -> Float[Array, "sets points splits"]:
    """Σ log[Γ(count + offset) / Γ(centre + offset)] over tables `gap` steps from the centre."""
    bottom = (centre[None] + offsets)[..., None, :]
    gaps = jnp.stack([gap, -gap])[None, :, None]
    terms, divisors = gamma_ratio(counts[None] + offsets[..., None, :], bottom, gaps)
    bases = rising_base(bottom)
    slope = jnp.log((bases[:, 0] / bases[:, 1]).prod(axis=1))
    return terms.sum(axis=(1, 2)) + gap[None] * slope - jnp.log(divisors.prod(axis=(1, 2)))


def _every_step(length: Array) -> Float[Array, "3 points splits"]:
    """Each point's steps from the two ends, and its weight. A fractional length stretches them."""
    index, last = jnp.arange(_TERMS, dtype=length.dtype)[:, None], jnp.round(length).clip(min=1)
    taken = jnp.minimum(index, last)
    step = length / last
    return jnp.stack([taken * step, (last - taken) * step, (index <= last).astype(length.dtype)])


def _ends_and_integral(
    length: Array, mean: Array, variance: Array
) -> Float[Array, "3 points splits"]:
    """The same for a long line: Gauss–Legendre in t, where logit(step) = centre + scale sinh t."""
    nodes, node_weights = (
        each.astype(length.dtype)[:, None] for each in np.polynomial.legendre.leggauss(_GAUSS_NODES)
    )
    length, start = length.clip(min=_TERMS - 1), _END_TERMS - 0.5
    mean = mean.clip(start, length - start)
    rest = (length - mean).clip(min=start)
    centre, limit = jnp.log(mean / rest), jnp.log((length - start) / start)
    scale = (2 * jnp.sqrt(variance + 1) * (1 / mean + 1 / rest)).clip(max=_WIDEST)
    low, high = (
        jnp.arcsinh((end - centre) / scale).clip(-_REACH, _REACH) for end in (-limit, limit)
    )
    growth = jnp.exp((high + low) / 2 + (high - low) / 2 * nodes)
    odds = mean / rest * jnp.exp(scale * (growth - 1 / growth) / 2)
    after, before = length * odds / (1 + odds), length / (1 + odds)
    weights = node_weights * (high - low) * scale * (growth + 1 / growth) / 4 * after / (1 + odds)
    near, end_weights = (
        jnp.broadcast_to(each.astype(length.dtype)[:, None], (_END_TERMS, length.size))
        for each in (np.arange(_END_TERMS), _END_WEIGHTS)
    )
    far = length - near
    parts = ([near, after, far], [far, before, near], [end_weights, weights, end_weights])
    return jnp.stack([jnp.concatenate(each) for each in parts])


def _excess(n: Array) -> Array:
    """log n! - n log n + n."""
    return jnp.log(2 * math.pi * n) / 2 + stirling_remainder(n)
