"""Distributions that rescale a base cell by cell: a tree's draws, and its predictive."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution, constraints

from ptjax.checks import InputError
from ptjax.numerics.indexing import gather
from ptjax.numerics.streams import uniform_pair
from ptjax.tree.partition import Partition


class CellMeasure(Distribution):
    """A batch of distributions on one partition, each set by its cells' masses."""

    pytree_data_fields = ("partition", "log_masses")

    def __init__(self, partition: Partition, log_masses: Float[Array, "*batch cells"]) -> None:
        self.partition, self.log_masses = partition, log_masses
        super().__init__(batch_shape=jnp.shape(log_masses)[:-1], validate_args=False)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        # Read from the array, so that it stays right when vmap adds an axis.
        return jnp.shape(self.log_masses)[:-1]

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return self.partition.base.support


class RandomMeasure(CellMeasure):
    """A batch of distributions with density p(x) = P(B) · g(x) / G(B), where cell B holds x.

    It is a NumPyro distribution, so arguments broadcast against the batch shape: for a batch
    (draws,), ``cdf(grid[:, None])`` has shape (len(grid), draws).

    Args:
        partition: The cells, and the base G with density g.
        log_masses: log P(B) for each cell, (..., cells).

    >>> import jax, numpyro.distributions as dist, ptjax
    >>> tree = ptjax.PolyaTree(dist.Normal(), depth=6)
    >>> measures = tree.sample_measures(jax.random.key(0), (100,))
    >>> measures.mean.shape, measures.cdf(0.0).shape
    ((100,), (100,))
    """

    # A draw picks its cell first, so no gradient reaches the masses. `icdf` has one.
    has_rsample = False

    @property
    def masses(self) -> Float[Array, "*batch cells"]:
        """P(B) for each cell."""
        return jnp.exp(self.log_masses)

    @jax.jit
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density; -inf outside the support."""
        x = self._as_points(value)
        cell = self.partition.locate(x)
        log_mass = take(self.log_masses, cell)
        return log_mass + jnp.broadcast_to(self.partition.log_density(cell, x), log_mass.shape)

    @jax.jit
    def cdf(self, value: ArrayLike) -> Array:
        """P(X ≤ value)."""
        x = self._as_points(value)
        cell = self.partition.locate(x)
        cumulative = self._cumulative()
        start, stop = take(cumulative, cell), take(cumulative, cell + 1)
        fraction = jnp.broadcast_to(self.partition.fraction_below(cell, x), start.shape)
        return start + fraction * (stop - start)

    @jax.jit
    def icdf(self, q: ArrayLike) -> Array:
        """The quantile at probability `q`; NaN outside [0, 1]."""
        cell, fraction = self._invert(self._as_points(q))
        return self.partition.quantile(cell, fraction)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws from each distribution, (*sample_shape, *batch_shape)."""
        return _sample(self, key, (*sample_shape, *self.batch_shape))

    def expectation(self, function: Callable[[Array], Array]) -> Float[Array, "*batch"]:
        """∫ function dP, for an elementwise function that is smooth inside each cell."""
        return self._average(self.partition.cell_means(function))

    def moment(self, order: int) -> Float[Array, "*batch"]:
        """∫ x^order dP. It is not finite if the base lacks that moment."""
        return _moment(self, order)

    @property
    def mean(self) -> Float[Array, "*batch"]:
        return self.moment(1)

    @property
    @jax.jit
    def variance(self) -> Float[Array, "*batch"]:
        # Within cells plus between cells, which does not cancel far from zero.
        centres = self.partition.cell_means(lambda x: x)
        within = self.partition.cell_means(lambda x: (x - centres[:, None]) ** 2)
        gaps = jnp.broadcast_to(centres, self.log_masses.shape) - self._average(centres)[..., None]
        return self._average(within) + self._average(gaps**2)

    def _as_points(self, value: ArrayLike) -> Array:
        require_shared_cells(self.partition)
        return jnp.asarray(value, jnp.result_type(value, self.partition.edges))

    def _average(self, by_cell: Array) -> Array:
        by_cell = jnp.broadcast_to(by_cell, self.log_masses.shape)
        return jnp.sum(self.masses * jnp.where(self.log_masses > -jnp.inf, by_cell, 0), axis=-1)

    def _cumulative(self) -> Float[Array, "*batch cells+1"]:
        running = jnp.cumulative_sum(self.masses, axis=-1, include_initial=True)
        return running / running[..., -1:]

    def _invert(self, q: Array) -> tuple[Array, Array]:
        """The cell that holds the quantile `q`, and the fraction of that cell's mass below it."""
        cumulative = self._cumulative()
        num_cells = self.log_masses.shape[-1]
        q = jnp.broadcast_to(q, jnp.broadcast_shapes(q.shape, self.batch_shape))
        cell = jnp.zeros(q.shape, jnp.int32)
        for power in reversed(range((num_cells - 1).bit_length())):
            further = jnp.minimum(cell + 2**power, num_cells - 1)
            start = take(cumulative, further)
            cell = jnp.where((start < q) | (start == 0), further, cell)
        start, stop = take(cumulative, cell), take(cumulative, cell + 1)
        return cell, jnp.where((q >= 0) & (q <= 1), (q - start) / (stop - start), jnp.nan)


@jax.jit(static_argnums=2)
def _sample(measure: RandomMeasure, key: Array, shape: tuple[int, ...]) -> Array:
    for_cell, within = uniform_pair(key, 0, shape, measure.log_masses.dtype)
    return measure.partition.quantile(measure._invert(for_cell)[0], within)


@jax.jit(static_argnums=1)
def _moment(measure: RandomMeasure, order: int) -> Array:
    return measure.expectation(lambda x: x**order)


def require_shared_cells(partition: Partition) -> None:
    """Stacking measures leaf by leaf gives their cells a batch axis, which only `vmap` can read."""
    if jnp.ndim(partition.edges) != 1:
        raise InputError(
            "this distribution's cells have a batch axis, as after NumPyro's scan or leaving vmap: "
            "collect the values, and observe them outside the scan or inside the vmap"
        )


def take(table: Array, index: Array) -> Array:
    """table[..., index], where the batch axes of `table` broadcast against `index`."""
    if table.ndim == 1:
        return gather(table, index)
    rank = max(table.ndim, index.ndim + 1)
    table, index = (
        jax.lax.broadcast_to_rank(table, rank),
        jax.lax.broadcast_to_rank(index, rank - 1),
    )
    return jnp.take_along_axis(table, index[..., None], axis=-1)[..., 0]
