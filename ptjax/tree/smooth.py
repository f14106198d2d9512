"""A continuous density from a tree's cell masses, for samplers that follow gradients.

The work is done on the base's probability scale u = G(x), where a cell is as wide as its base mass
and the ratio p / g is a density on (0, 1).
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution

from ptjax.checks import require_rows
from ptjax.numerics.streams import uniform_pair
from ptjax.tree import bases
from ptjax.tree.arguments import visible
from ptjax.tree.dense import DENSE_SIZE
from ptjax.tree.measure import CellMeasure, require_shared_cells, take
from ptjax.tree.partition import Partition

# Keeps EM's second step from leaping as a point enters an empty cell.
_POINTS_PER_EMPTY_CELL = 0.3
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class InvertedMeasure(CellMeasure):
    """A measure whose quantiles come from `invert`, and so are continuous in its masses."""

    @jax.jit
    def icdf(self, q: ArrayLike) -> Array:
        """The quantile at probability `q`; NaN outside [0, 1]."""
        require_shared_cells(self.partition)
        q = jnp.asarray(q, jnp.result_type(q, self.log_masses))
        return self.tail_quantile(jnp.where(q > 0.5, 1 - q, q), q > 0.5)

    def tail_quantile(self, tail: Array, upper: Array) -> Array:
        """The point with mass `tail` above it where `upper`, and otherwise below it."""
        return invert(self.partition.base, *self._pieces(), tail, upper)

    def _pieces(self) -> tuple[Array, Array, Array | None]:
        """The widths, masses and tilts for `invert`. Unless overridden, each cell is flat."""
        return self.partition.base_masses, jnp.exp(self.log_masses), None


class SmoothMeasure(InvertedMeasure):
    """A batch of distributions with density p(x) = h(G(x)) · g(x), where h is continuous.

    At the middle of cell B, h is P(B) / G(B), as for a `RandomMeasure`. Where two cells meet it is
    the same ratio for their union. It is linear in between, and flat in the two outer half cells.
    So p integrates to exactly 1, its CDF equals the step density's at the middle of every cell,
    and, being linear in the masses, a tree's draws stay centred on the base.

    Args:
        partition: The cells, none of them empty, and the base G with density g.
        log_masses: log P(B) for each cell, before smoothing, (..., cells).

    >>> import jax.numpy as jnp, numpyro.distributions as dist, ptjax
    >>> halves = ptjax.PolyaTree(dist.Uniform(0, 1), depth=1).partition
    >>> measure = SmoothMeasure(halves, jnp.log(jnp.array([0.25, 0.75])))
    >>> print(*(f"{jnp.exp(measure.log_prob(x)):.2f}" for x in (0.1, 0.5, 0.9)))
    0.50 1.00 1.50
    """

    pytree_aux_fields = ("_equal_cells",)

    def __init__(self, partition: Partition, log_masses: Float[Array, "*batch cells"]) -> None:
        self._equal_cells = False
        if visible(partition.base_masses):
            widths = np.asarray(partition.base_masses)
            rule = "a smooth density cannot cross an empty cell, so remove the repeated cut point"
            require_rows(widths > 0, "the base's mass of a cell", widths, rule)
            self._equal_cells = bool(np.all(widths == widths[0]))
        super().__init__(partition, log_masses)

    @jax.jit
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density; -inf outside the support."""
        x = jnp.asarray(value, jnp.result_type(value, self.log_masses))
        if self._equal_cells and not self.batch_shape:
            # The usual case in a sampler, where h is straight from one middle to the next.
            left, fraction = self._between_middles(x)
            heights = jnp.exp(self.log_masses) * self.log_masses.size
            height = _between(*_neighbours(heights, left), fraction)
        else:
            half, fraction = self._locate(bases.tails(self.partition.base, x)[0])
            starts, stops = self._heights()
            height = _between(take(starts, half), take(stops, half), fraction)
        log_base = bases.log_density(self.partition.base, x)
        return jnp.log(height) + jnp.broadcast_to(log_base, height.shape)

    @jax.jit
    def cdf(self, value: ArrayLike) -> Array:
        """P(X ≤ value)."""
        x = jnp.asarray(value, jnp.result_type(value, self.log_masses))
        half, fraction = self._locate(bases.tails(self.partition.base, x)[0])
        masses, tilts = self._masses_and_tilts()
        running = mass_before(masses)
        total = running[..., -1:] + masses[..., -1:]
        before, mass, tilt = (take(t, half) for t in (running / total, masses / total, tilts))
        half, fraction = (jnp.broadcast_to(each, before.shape) for each in (half, fraction))
        inside = before + mass * fraction * (1 - tilt + tilt * fraction)
        at_top = (half == masses.shape[-1] - 1) & (fraction >= 1)
        return jnp.where((inside > 1) | at_top, 1, inside)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws, (*sample_shape, *batch_shape), differentiable in the parameters."""
        return _sample(self, key, (*sample_shape, *self.batch_shape))

    def expectation(self, function: Callable[[Array], Array]) -> Float[Array, "*batch"]:
        """∫ function dP, for an elementwise function that is smooth inside each cell."""
        cells, widths = self.partition, self._widths()
        middles = cells.quantile(jnp.arange(cells.base_masses.size), jnp.asarray(0.5, widths.dtype))
        edges = jnp.append(_interleave(cells.edges[:-1], middles), cells.edges[-1])
        halves = Partition(edges, cells.base, widths)

        def weighted(x: Array) -> Array:
            fraction = halves.fraction_below(jnp.arange(widths.size)[:, None], x)
            return function(x)[None] * jnp.stack([1 - fraction, fraction])

        starts, stops = self._heights()
        from_start, from_stop = halves.cell_means(weighted) * widths[None]
        return _dot(starts, from_start) + _dot(stops, from_stop)

    @property
    @jax.jit
    def mean(self) -> Float[Array, "*batch"]:
        return self.expectation(lambda x: x)

    @property
    @jax.jit
    def variance(self) -> Float[Array, "*batch"]:
        # Measured from a central edge, so that it does not cancel far from zero.
        origin = self.partition.edges[self.partition.edges.size // 2]
        shift = self.expectation(lambda x: x - origin)
        return self.expectation(lambda x: (x - origin) ** 2) - shift**2

    def _between_middles(self, x: Array) -> tuple[Array, Array]:
        """The last cell whose middle is below each point, and how far it is to the next middle."""
        base, widths = self.partition.base, self.partition.base_masses
        if self._equal_cells:
            place = bases.rough_cdf(base, x) * widths.size - 0.5
        else:
            half, fraction = self._locate(bases.tails(base, x)[0])
            place = (half + fraction - 1) / 2
        left = jnp.clip(place.astype(jnp.int32), 0, widths.size - 2)
        return left, jnp.where(place < 0, 0, jnp.where(place > left + 1, 1, place - left))

    def _pieces(self) -> tuple[Array, Array, Array]:
        return self._widths(), *self._masses_and_tilts()

    def _widths(self) -> Float[Array, " halves"]:
        require_shared_cells(self.partition)
        return jnp.repeat(self.partition.base_masses / 2, 2)

    def _heights(self) -> tuple[Float[Array, "*batch halves"], Float[Array, "*batch halves"]]:
        """h at the start and at the stop of each half cell."""
        masses = jnp.exp(self.log_masses)
        widths = lax.broadcast_to_rank(self.partition.base_masses, masses.ndim)
        middles, joints = masses / widths, _neighbour_sums(masses) / _neighbour_sums(widths)
        return _interleave(joints[..., :-1], middles), _interleave(middles, joints[..., 1:])

    def _masses_and_tilts(self) -> tuple[Array, Array]:
        starts, stops = self._heights()
        sums = starts + stops
        masses = sums * lax.broadcast_to_rank(self._widths() / 2, sums.ndim)
        return masses, (stops - starts) / jnp.where(sums > 0, sums, 1)

    def _locate(self, u: Array) -> tuple[Array, Array]:
        """The half cell that holds each point u = G(x), and how far across it the point lies."""
        widths = self._widths()
        if self._equal_cells:
            half = jnp.clip((u * widths.size).astype(jnp.int32), 0, widths.size - 1)
            return half, u * widths.size - half
        starts = mass_before(widths)
        half = _last_at_most(starts, u, 0, widths.size)
        return half, jnp.clip((u - starts[half]) / widths[half], 0, 1)


@jax.jit
def expected_counts(measure: SmoothMeasure, x: Array) -> Float[Array, " cells"]:
    """Roughly how many of the points each cell accounts for: two steps of EM from the base.

    A point is shared between the cells whose middles it lies between, so this is continuous.
    """
    widths = measure.partition.base_masses
    left, fraction = measure._between_middles(x.ravel())

    def count(share: Array) -> Array:
        pairs = jnp.zeros((widths.size - 1, 2), share.dtype)
        pairs = pairs.at[left].add(jnp.stack([1 - share, share], axis=-1), **_IN_BOUNDS)
        return jnp.pad(pairs[:, 0], (0, 1)) + jnp.pad(pairs[:, 1], (1, 0))

    heights = count(fraction) / (widths * widths.size) + _POINTS_PER_EMPTY_CELL
    start, stop = _neighbours(heights, left)
    return count(fraction * stop / _between(start, stop, fraction))


def _neighbours(heights: Float[Array, " cells"], left: Array) -> tuple[Array, Array]:
    pairs = jnp.stack([heights[:-1], heights[1:]], axis=-1).at[left].get(**_IN_BOUNDS)
    return pairs[..., 0], pairs[..., 1]


def invert(
    base: Distribution,
    widths: Float[Array, " pieces"],
    masses: Float[Array, "*batch pieces"],
    tilts: Float[Array, "*batch pieces"] | None,
    tail: Array,
    upper: Array,
) -> Array:
    """The point with mass `tail` beyond it, when p / g is linear on each of consecutive pieces.

    A piece has base mass `widths`, and at a fraction t across it p / g ∝ 1 + tilt · (2t - 1); None
    means flat. Where `upper` is true, mass is counted from the right, so both tails keep their
    digits. The result is continuous in `tail`, the masses and the base's parameters.
    """
    shape = jnp.broadcast_shapes(tail.shape, masses.shape[:-1])
    tail, upper = jnp.broadcast_to(tail, shape), jnp.broadcast_to(upper, shape)
    # The pieces in order from the left, and then again from the right.
    size, masses = widths.size, jnp.concatenate([masses, masses[..., ::-1]], axis=-1)
    beyond = lax.collapse(mass_before(masses.reshape(*masses.shape[:-1], 2, size)), -2)
    piece = _last_at_most(beyond, tail, upper * size, size)
    mass = take(masses, piece)
    fraction = (tail - take(beyond, piece)) / jnp.where(mass > 0, mass, 1)
    fraction = jnp.where(fraction > 1, 1, fraction)
    if tilts is not None:
        tilt = take(jnp.concatenate([tilts, -tilts[..., ::-1]], axis=-1), piece)
        square = jnp.maximum((1 - tilt) ** 2 + 4 * tilt * fraction, jnp.finfo(tail.dtype).tiny)
        fraction = 2 * fraction / (1 - tilt + jnp.sqrt(square))
    widths = jnp.stack([widths, widths[::-1]])
    base_tail = take(mass_before(widths).ravel(), piece) + fraction * take(widths.ravel(), piece)
    return bases.tail_quantile(base, jnp.where(tail >= 0, base_tail, jnp.nan), upper)


@jax.jit(static_argnums=2)
def _sample(measure: SmoothMeasure, key: Array, shape: tuple[int, ...]) -> Array:
    size, side = uniform_pair(key, 0, shape, measure.log_masses.dtype)
    return measure.tail_quantile(size / 2, side > 0.5)


def _last_at_most(table: Array, x: Array, first: Array | int, size: int) -> Array:
    """The last of `size` ascending entries, from index `first`, that is at most x; else `first`."""
    table, x = lax.stop_gradient((table, x))
    index = jnp.zeros(x.shape, jnp.int32)
    for power in reversed(range((size - 1).bit_length())):
        further = jnp.minimum(index + 2**power, size - 1)
        index = jnp.where(take(table, first + further) <= x, further, index)
    return first + index


def mass_before(masses: Array) -> Array:
    """The sum of the entries before each, along the last axis."""
    size = masses.shape[-1]
    if size <= DENSE_SIZE:
        return _dot(masses, np.tri(size, k=-1, dtype=masses.dtype).T)
    return jnp.cumulative_sum(masses[..., :-1], axis=-1, include_initial=True)


def _dot(left: Array, right: ArrayLike) -> Array:
    return jnp.dot(left, right, precision="highest")


def _between(start: Array, stop: Array, fraction: Array) -> Array:
    fraction = jnp.broadcast_to(fraction, start.shape)
    return (1 - fraction) * start + fraction * stop


def _neighbour_sums(cells: Array) -> Array:
    """The sum of the cells on the two sides of each edge, (..., cells + 1)."""
    others = [(0, 0)] * (cells.ndim - 1)
    return jnp.pad(cells, [*others, (1, 0)]) + jnp.pad(cells, [*others, (0, 1)])


def _interleave(first: Array, second: Array) -> Array:
    return lax.collapse(jnp.stack([first, second], axis=-1), -2)
