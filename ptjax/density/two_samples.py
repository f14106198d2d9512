"""Whether two samples come from one distribution (Holmes, Caron, Griffin and Stephens 2015)."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.special import logsumexp

from ptjax.checks import require_count
from ptjax.density.comparison import PLOTTED_LEVELS, Comparison, concentrations_around
from ptjax.density.model import MAX_DEPTH
from ptjax.density.observations import Observations, observe_exact
from ptjax.density.recursion import children
from ptjax.density.relabelling import log_relabelled_factor
from ptjax.sampling.threads import thread_map


def two_sample(
    x: ArrayLike,
    y: ArrayLike,
    *,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
    concentration: float = 1.0,
    depth: int = 8,
    shift: bool = True,
) -> Comparison:
    """The Bayes factor for two independent Pólya trees against one that both samples share.

    The trees have alpha = c · m² and split at the quantiles of the pooled values, so the test
    depends on ranks alone, and is conditional on the pooled counts. Tied values always stay in one
    cell, and add no evidence by being tied.

    Args:
        x, y: The two samples.
        x_weights, y_weights: How many times each value occurred.
        concentration: c. The result also holds the Bayes factor at other values.
        depth: The number of levels, at most 13.
        shift: Whether to average the Bayes factor over all shifts of the partition, so that a
            difference is seen wherever it falls. False gives the tree that starts at the median.

    >>> import numpy as np, ptjax
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300))
    >>> ptjax.two_sample(x, y).log_bayes_factor < 0 < ptjax.two_sample(x, 2 * y).log_bayes_factor
    True
    """
    require_count("depth", depth, 1, MAX_DEPTH)
    concentrations = concentrations_around(concentration)
    samples = (
        observe_exact("x", x, x_weights, weights_name="x_weights"),
        observe_exact("y", y, y_weights, weights_name="y_weights"),
    )
    edges = _pooled_edges(samples[0].merged(samples[1]), 2**depth)
    counts = np.stack([np.diff(np.r_[each.below(edges[:-1]), each.total]) for each in samples])
    with jax.enable_x64(True):
        results = jax.device_get(thread_map(partial(two_sample_factors, counts), concentrations))
    num_shifts = 2**depth if shift else 1
    by_shift = np.stack([totals[:num_shifts] for totals, _ in results])
    factors = results[np.searchsorted(concentrations, concentration)][1]
    return Comparison(
        ("x", "y"),
        concentration,
        concentrations,
        logsumexp(by_shift, axis=1) - np.log(num_shifts),
        _describe_splits(edges, counts, factors, shift),
        (samples[0].quantiles(PLOTTED_LEVELS), samples[1].quantiles(PLOTTED_LEVELS)),
    )


@jax.jit
def two_sample_factors(
    counts: Float[Array, "2 cells"], concentration: ArrayLike
) -> tuple[Float[Array, " cells"], Float[Array, "levels cells"]]:
    """The log Bayes factor of each shifted tree, and of the split that starts at each cell.

    A split's alphas sum to 2 c m² and divide as the pooled counts do. Let M(n) be its Bayes factor
    against those shares for counts n. With a fixed partition, samples with counts a and b would
    give M(a) M(b) / M(a + b). Here the pooled counts chose the partition, so they are conditioned
    on, and the divisor is the mean of M(a) M(b) over all relabellings of the node's values.
    """
    depth = counts.shape[-1].bit_length() - 1
    chex.assert_shape(counts, (2, 2**depth))

    def ascend(carry: tuple[Array, Array], level: Array) -> tuple[tuple[Array, Array], Array]:
        counts, below = (children(each, 2**depth >> level) for each in carry)
        first, second = zip(*counts, strict=True)
        nu = jnp.asarray(2 * concentration * level**2, below[0].dtype)
        factor = log_relabelled_factor(nu, first, second)
        return (jnp.add(*counts), factor + jnp.add(*below)), factor

    counts = counts.astype(jnp.result_type(counts, float))
    leaves = counts, jnp.zeros_like(counts[0])
    root, factors = lax.scan(ascend, leaves, jnp.arange(1, depth + 1), reverse=True)
    return root[1], factors


def _pooled_edges(pooled: Observations, num_cells: int) -> NDArray:
    """The least value in each cell or after it, and then the greatest. A cell may be empty."""
    mid_ranks = (pooled.cumulative[:-1] + pooled.cumulative[1:]) / (2 * pooled.total)
    firsts = np.searchsorted(mid_ranks, np.arange(num_cells + 1) / num_cells)
    return np.r_[pooled.values, np.nextafter(pooled.values[-1], np.inf)][firsts]


def _describe_splits(
    edges: NDArray, counts: NDArray, factors: NDArray, shift: bool
) -> dict[str, NDArray]:
    """The splits that divide some data and do not wrap round from the highest to the lowest."""
    level, start = np.indices(factors.shape).reshape(2, -1)
    width = counts.shape[1] >> level
    shown = (start + width <= counts.shape[1]) & (shift | (start % width == 0))
    ends = (start + width * np.array([[0], [1], [2]]) // 2)[:, shown]
    left, right = np.diff(
        np.insert(np.cumsum(counts, axis=1), 0, 0, axis=1)[:, ends], axis=1
    ).swapaxes(0, 1)
    with np.errstate(invalid="ignore"):
        first_below, second_below = left / (left + right)
    columns = {
        "level": level[shown] + 1,
        **dict(zip(("lower", "cut", "upper"), edges[ends], strict=True)),
        "first_below": first_below,
        "second_below": second_below,
        "log_bayes_factor": factors.ravel()[shown],
    }
    divides = left.any(axis=0) & right.any(axis=0)
    return {name: column[divides] for name, column in columns.items()}
