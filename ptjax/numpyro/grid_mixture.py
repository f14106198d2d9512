"""Effects summed out of any likelihood, on a grid that refines itself."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ptjax.checks import InputError, require_count
from ptjax.numpyro.groups import each_at_its_own
from ptjax.numpyro.population import StepMeasure
from ptjax.tree import marginals
from ptjax.tree.arguments import visible

MAX_POINTS = 4096


class GridMixture(Distribution):
    """A group's outcomes with its effect summed out: p(y) = ∫ p(y | θ) dP(θ).

    The integral starts on a grid over the cells. A group whose likelihood is too narrow for that,
    or lies far in the base's tail, gets points of its own, until `log_prob` is right to about
    0.001. Where that fails it raises `InputError`, or gives NaN if it is traced, which NUTS reports
    as a divergence. With no latent variable for each group, NUTS mixes even when the population
    has separate modes.

    Args:
        population: What `polya_tree` returned, outside any plate and without `smooth`.
        likelihood: Maps one scalar effect to the distribution of the outcomes, with the groups as
            its batch and each group's outcomes as its event. It may use any latent value. If it
            also broadcasts over an array of effects, time is linear in the groups, not quadratic.
        points_per_cell: At least so many to start with. By default, enough for 128 in all.

    Attributes:
        points: The starting grid, (points,).

    >>> import numpyro, numpyro.distributions as dist, ptjax
    >>> from ptjax.numpyro import polya_tree
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     population = polya_tree("P", ptjax.PolyaTree(dist.Normal(), depth=4))
    >>> x = jnp.zeros((10, 3))
    >>> groups = GridMixture(population, lambda a: dist.Bernoulli(logits=a + x).to_event(1))
    >>> groups.batch_shape, groups.event_shape
    ((10,), (3,))
    """

    pytree_data_fields = ("population", "_grid")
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
        if points_per_cell is not None:
            require_count("points_per_cell", points_per_cell, 1, max(MAX_POINTS // num_cells, 1))
        self.population, self.likelihood = population, likelihood
        self._grid = marginals.make_grid(population.partition, points_per_cell)
        one = self._typical()
        if not isinstance(one, Distribution):
            raise InputError(
                f"likelihood returned a {type(one).__name__}: it must return the NumPyro "
                "distribution of the outcomes given one effect"
            )
        super().__init__(one.batch_shape, one.event_shape, validate_args=False)

    @property
    def points(self) -> Array:
        return self._grid.points

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return self._typical().support

    def log_prob(self, value: ArrayLike) -> Array:
        """The log probability of each group's outcomes."""
        groups, found = self._integrate(marginals.log_marginals, value)
        return _require_resolved(found).reshape(groups)

    def effect_posterior(self, value: ArrayLike) -> tuple[Array, Array]:
        """Each group's own points, and their probabilities given its outcomes, (*groups, nodes)."""
        groups, (points, _, log_terms) = self._integrate(marginals.posterior_nodes, value)
        _require_resolved(log_terms[0])
        probabilities = jax.nn.softmax(log_terms, axis=0)
        return points.T.reshape(*groups, -1), probabilities.T.reshape(*groups, -1)

    @jax.numpy_rank_promotion("allow")
    def effect_probabilities(self, value: ArrayLike) -> Array:
        """`effect_posterior` on the shared `points`, (*groups, points).

        A point between two of those is shared between them. That keeps each group's mean, but
        widens a posterior that is narrower than their gap.
        """
        (own, probabilities), points = self.effect_posterior(value), self.points
        place = jnp.interp(own, points, jnp.arange(points.size, dtype=own.dtype))
        left = jnp.minimum(place.astype(int), points.size - 2)
        count = jnp.vectorize(
            lambda index, weights: jnp.bincount(index, weights, length=points.size),
            signature="(n),(n)->(m)",
        )
        moved = probabilities * (place - left)
        return count(left, probabilities - moved) + count(left + 1, moved)

    @jax.numpy_rank_promotion("allow")  # NumPyro's distributions rely on it.
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Outcomes for new groups, each with an effect of its own."""

        def one_table(key: Array) -> Array:
            for_effects, for_outcomes = jax.random.split(key)
            effects = self.population.sample(for_effects, (math.prod(self.batch_shape),))
            return each_at_its_own(
                self.likelihood, self._typical(), self.batch_shape, lambda d: d.sample(for_outcomes)
            )(effects)

        keys = jax.random.split(key, math.prod(sample_shape))
        return jax.vmap(one_table)(keys).reshape(self.shape(sample_shape))

    def _typical(self) -> Distribution:
        return self.likelihood(self._grid.place(jnp.zeros_like(self._grid.centre))[0])

    @jax.numpy_rank_promotion("allow")
    def _integrate[Result](
        self, integral: Callable[..., Result], value: ArrayLike
    ) -> tuple[tuple[int, ...], Result]:
        shape = np.broadcast_shapes(jnp.shape(value), self.shape())
        groups = shape[: len(shape) - self.event_dim]

        def shared(effect: Array) -> Array:
            return self.likelihood(effect[0]).log_prob(value).ravel()

        def alike(effects: Array) -> Array:
            outcomes = jnp.broadcast_to(value, shape).reshape(-1, *self.event_shape)
            return jax.vmap(lambda a, y: self.likelihood(a).log_prob(y))(effects, outcomes)

        own: Callable[[Array], Array] = alike
        if self.batch_shape:
            own = each_at_its_own(
                self.likelihood, self._typical(), groups, lambda d: d.log_prob(value)
            )

        def log_likelihood(effects: Array) -> Array:
            return jax.vmap(shared if effects.shape[1] == 1 else own)(effects)

        return groups, integral(self._grid, self.population.log_masses[None], log_likelihood)


def _require_resolved(results: Any) -> Array:
    if visible(results) and np.isnan(results).any():
        raise InputError(
            f"cannot integrate the likelihood of group {np.isnan(results).argmax()}: it is 0 or "
            "NaN at every point, has many peaks, or is too narrow for this precision. Check its "
            "outcomes, raise points_per_cell, or use float64"
        )
    return results
