"""Whether two samples come from one distribution (Holmes, Caron, Griffin and Stephens 2015)."""

from functools import partial
from typing import TYPE_CHECKING

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.special import logsumexp

from ptjax.checks import column_or_points, require_count
from ptjax.density.comparison import PLOTTED_LEVELS, Comparison, concentrations_around
from ptjax.density.model import MAX_DEPTH
from ptjax.density.observations import Observations, observe_exact
from ptjax.density.quantiles import RankedSample
from ptjax.density.recursion import children
from ptjax.density.relabelling import log_relabelled_factor
from ptjax.density.simple_differences import with_simple_differences
from ptjax.numerics.programs import program
from ptjax.recording.intervals import coarsest_intervals
from ptjax.recording.noise import merge_noise
from ptjax.sampling.threads import thread_map

if TYPE_CHECKING:
    from ptjax.boxes import PointComparison

_SLACK = 0.002  # Of an interval's width.
_COUNT_DECIMALS = 9


def two_sample(
    x: ArrayLike,
    y: ArrayLike,
    *,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
    rounding: float | None = None,
    concentration: float = 1.0,
    depth: int = 8,
    shift: bool = True,
) -> "Comparison | PointComparison":
    """Whether two samples come from one distribution, and where and by how much they differ.

    Half of the prior for "different" is on two independent Pólya trees, with alpha = c · m² and
    splits at the pooled quantiles. The rest is on a plain shift, change of scale or local excess.
    The Bayes factor depends on ranks alone, and ties add no evidence by being tied. Where values
    were recorded to different precision, both samples are counted at the coarser.

    Points in 2 to 5 dimensions give a `PointComparison`, which describes their model.

    Args:
        x, y: The two samples: values, (n,), or points, (n, dimensions).
        x_weights, y_weights: How many times each value occurred.
        rounding: As for `fit_density`. With 0, a difference in precision counts as a difference.
        concentration: c. The result also holds the Bayes factor at other values.
        depth: The number of levels, at most 13.
        shift: Whether to average the Bayes factor over all shifts of the partition, so that a
            difference is seen wherever it falls. False gives one tree alone, cut at the median.

    >>> import numpy as np, ptjax
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300))
    >>> ptjax.two_sample(x, y).log_bayes_factor < 0 < ptjax.two_sample(x, 2 * y).log_bayes_factor
    True
    """
    require_count("depth", depth, 1, MAX_DEPTH)
    concentrations = concentrations_around(concentration)
    (x, x_has_columns), (y, y_has_columns) = column_or_points("x", x), column_or_points("y", y)
    if x_has_columns or y_has_columns:
        from ptjax.boxes.two_samples import compare_points

        return compare_points(x, y, x_weights, y_weights, rounding, concentration, depth, shift)
    samples = (
        observe_exact("x", x, x_weights, rounding, "x_weights"),
        observe_exact("y", y, y_weights, rounding, "y_weights"),
    )
    edges, counts = _in_cells(*_common_scale(*samples), 2**depth)
    with jax.enable_x64(True):
        results = jax.device_get(thread_map(partial(two_sample_factors, counts), concentrations))
    num_shifts = 2**depth if shift else 1
    log_factors = logsumexp([totals[:num_shifts] for totals, _ in results], 1) - np.log(num_shifts)
    factors = results[np.searchsorted(concentrations, concentration)][1]
    return Comparison(
        ("x", "y"),
        concentration,
        concentrations,
        with_simple_differences(log_factors, counts) if shift else log_factors,
        _describe_splits(edges, counts, factors, shift),
        (samples[0].quantiles(PLOTTED_LEVELS), samples[1].quantiles(PLOTTED_LEVELS)),
        (RankedSample.of(samples[0]), RankedSample.of(samples[1])),
    )


@program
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


def _common_scale(first: Observations, second: Observations) -> tuple[NDArray, NDArray]:
    """The points at which both samples can be cut, then the end; and the weight below (2, cuts)."""
    readings = first.reading, second.reading
    values = np.union1d(*(each.values for each in readings))
    below = np.stack(
        [
            np.cumulative_sum(each.counts, include_initial=True)[each.values.searchsorted(values)]
            for each in readings
        ]
    )
    if first.rounding != 0 and max(each.counts.max() for each in readings) > 1:
        merged, which = merge_noise(values, np.full(values.size, 2), None)
        values, below = merged, below[:, np.r_[True, np.diff(which) > 0]]

    # A rounding interval that other values fall in, or on the end of, becomes one indivisible bin.
    starts, stops = coarsest_intervals(readings, only_certain=True)
    slack = _SLACK * (stops - starts)
    inside = values.searchsorted([starts - slack, stops + slack])
    shared = inside[1] - inside[0] > 1
    if shared.any():
        cuts, position = np.union1d(starts[shared], stops[shared]), np.arange(values.size)
        opened, closed = (each[shared].searchsorted(position, "right") for each in inside)
        spread = np.stack([first.below(cuts), second.below(cuts)]).round(_COUNT_DECIMALS)
        values, below = (
            np.r_[values[opened == closed], cuts],
            np.c_[below[:, opened == closed], spread],
        )
        order = np.argsort(values)
        values, below = values[order], np.maximum.accumulate(below[:, order], axis=1)
        below[:, 0] = 0
    totals = np.array([[first.total], [second.total]])
    return np.r_[values, np.nextafter(values[-1], np.inf)], np.c_[np.minimum(below, totals), totals]


def _in_cells(cuts: NDArray, below: NDArray, num_cells: int) -> tuple[NDArray, NDArray]:
    """The edges of cells of nearly equal pooled count, and each sample's counts. Some are empty."""
    pooled = below.sum(axis=0)
    mid_ranks = (pooled[:-1] + pooled[1:]) / (2 * pooled[-1])
    firsts = np.r_[mid_ranks.searchsorted(np.arange(num_cells) / num_cells), mid_ranks.size]
    return cuts[firsts], np.diff(below[:, firsts])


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
