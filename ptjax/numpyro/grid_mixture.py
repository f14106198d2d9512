"""Effects summed out of any likelihood, by putting the population on a grid."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ptjax.checks import InputError, require_count
from ptjax.numpyro.population import StepMeasure
from ptjax.tree.bases import tail_quantile
from ptjax.tree.partition import Partition
from ptjax.tree.smooth import mass_before

DEFAULT_POINTS, MAX_POINTS = 128, 4096


class GridMixture(Distribution):
    """A group's outcomes with its effect summed out: p(y) = Σⱼ P(θⱼ) · p(y | θⱼ).

    Each cell's mass is shared equally among `points_per_cell` of the base's quantiles inside it.
    The sum is exact for that discrete population, and stands for the continuous one when every
    group's likelihood is wider than the gaps between `points` and lies within their range. With no
    latent variable for each group, NUTS mixes even when the population has separate modes.

    Args:
        population: What `polya_tree` returned, outside any plate and without `smooth`.
        likelihood: Maps one scalar effect to the distribution of the outcomes, with the groups as
            its batch and each group's outcomes as its event. It may use any latent value.
        points_per_cell: By default, enough for 128 points in all. Time grows in proportion.

    Attributes:
        points: The values that an effect can take, (points,).

    >>> import numpyro, numpyro.distributions as dist, ptjax
    >>> from ptjax.numpyro import polya_tree
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     population = polya_tree("P", ptjax.PolyaTree(dist.Normal(), depth=4))
    >>> x = jnp.zeros((10, 3))
    >>> groups = GridMixture(population, lambda a: dist.Bernoulli(logits=a + x).to_event(1))
    >>> groups.batch_shape, groups.event_shape
    ((10,), (3,))
    """

    pytree_data_fields = ("points", "log_weights")
    pytree_aux_fields = ("likelihood",)
    has_rsample = False

    def __init__(
        self,
        population: StepMeasure,
        likelihood: Callable[[Array], Distribution],
        points_per_cell: int | None = None,
    ) -> None:
        if not isinstance(population, StepMeasure) or population.batch_shape:
            raise InputError(
                f"population is a {type(population).__name__}: it must be what polya_tree returns "
                "outside any plate and without smooth=True, which summed-out effects do not need"
            )
        num_cells = population.log_masses.size
        if points_per_cell is None:
            points_per_cell = -(-DEFAULT_POINTS // num_cells)
        require_count("points_per_cell", points_per_cell, 1, max(MAX_POINTS // num_cells, 1))
        self.points = _grid(population.partition, points_per_cell)
        self.log_weights = jnp.repeat(population.log_masses, points_per_cell)
        self.log_weights -= jnp.log(points_per_cell)
        self.likelihood, one = likelihood, likelihood(self.points[0])
        if not isinstance(one, Distribution):
            raise InputError(
                f"likelihood returned a {type(one).__name__}: it must return the NumPyro "
                "distribution of the outcomes given one effect"
            )
        super().__init__(one.batch_shape, one.event_shape, validate_args=False)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return self.likelihood(self.points[0]).support

    def log_prob(self, value: ArrayLike) -> Array:
        """The log probability of each group's outcomes."""
        return jax.nn.logsumexp(self._log_joint(value), axis=0)

    def effect_probabilities(self, value: ArrayLike) -> Array:
        """The probability of each of `points` given each group's outcomes, (*groups, points)."""
        return jnp.moveaxis(jax.nn.softmax(self._log_joint(value), axis=0), 0, -1)

    @jax.numpy_rank_promotion("allow")  # NumPyro's distributions rely on it.
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Outcomes for new groups, each with an effect of its own."""
        for_effects, for_outcomes = jax.random.split(key)
        shape = (*sample_shape, *self.batch_shape)
        chosen = jax.random.categorical(for_effects, self.log_weights, shape=shape)
        outcomes = jax.vmap(
            lambda point: self.likelihood(point).sample(for_outcomes, sample_shape)
        )(self.points)
        index = chosen.reshape(1, *shape, *(1,) * self.event_dim)
        return jnp.take_along_axis(outcomes, index, axis=0)[0]

    @jax.numpy_rank_promotion("allow")
    def _log_joint(self, value: ArrayLike) -> Array:
        return jax.vmap(lambda point, weight: self.likelihood(point).log_prob(value) + weight)(
            self.points, self.log_weights
        )


@jax.jit(static_argnums=1)
def _grid(partition: Partition, points_per_cell: int) -> Array:
    """The base's quantiles at the middles of equal parts of each cell."""
    widths = jnp.repeat(partition.base_masses / points_per_cell, points_per_cell)
    below, above = (mass_before(each) + each / 2 for each in (widths, widths[::-1]))
    return tail_quantile(partition.base, jnp.minimum(below, above[::-1]), below > above[::-1])
