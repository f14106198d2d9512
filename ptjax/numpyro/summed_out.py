"""The empirical Bayes likelihood as a distribution: the units summed out."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ptjax.checks import InputError
from ptjax.empirical_bayes import tables
from ptjax.likelihoods.custom import Custom
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.normal import Normal
from ptjax.numpyro import cell_tables
from ptjax.numpyro.cell_tables import Table
from ptjax.numpyro.jumps import refuse_gradient
from ptjax.numpyro.population import StepMeasure
from ptjax.tree.arguments import visible

_NEEDS_NORMAL = (
    "a shift, or outcomes that depend on latent values, need NormalData with positive standard "
    "errors and a Normal base. For other models, use sample_effects"
)


class SummedOut(Distribution):
    """Each row's outcome with its unit's value integrated out: p(y) = ∫ p(y | θ) dP(θ).

    There is no latent variable for each unit, and the density is smooth in the splits, so NUTS
    mixes well. `log_prob` counts a row as often as its frequency, and gives 0 for a missing row.

    For `NormalData` on a Normal base the integral has a closed form, and the base, the outcomes and
    `shift` may all be latent. Otherwise it is done once, in float64, on a tree built outside the
    model; a traced outcome that differs from the data's own then gives NaN.

    Args:
        population: What `polya_tree` returned, without `smooth`.
        data: The units. The outcome is the first column: successes, counts or estimates.
        shift: Added to each row's θ, such as the effect of a moderator.

    >>> import numpyro, numpyro.distributions as dist, ptjax
    >>> from ptjax.numpyro import polya_tree
    >>> tree, studies = ptjax.PolyaTree(dist.Normal(), depth=4), ptjax.NormalData([0.3, 2.0], 0.5)
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     population = polya_tree("P", tree)
    >>> SummedOut(population, studies).batch_shape
    (2,)
    """

    pytree_data_fields = ("population", "shift", "_own_table")
    pytree_aux_fields = ("data",)
    has_rsample = False

    def __init__(
        self, population: StepMeasure, data: UnitData, shift: ArrayLike | None = None
    ) -> None:
        if not isinstance(population, StepMeasure):
            raise InputError(
                f"population is a {type(population).__name__}: it must be what polya_tree returns "
                "without smooth=True, which summed-out units do not need"
            )
        tables.informative_rows(data)
        self.population, self.data, self._own_table = population, data, None
        self.shift = 0.0 if shift is None else shift
        if not (
            type(data.family) is Normal
            and type(population.partition.base) is dist.Normal
            and not np.any(data.columns[1] == 0)
        ):
            if shift is not None:
                raise InputError(_NEEDS_NORMAL)
            self._own_table = cell_tables.own_table(population, data)
        shapes = (population.batch_shape, jnp.shape(self.shift), (len(data),))
        try:
            super().__init__(batch_shape=np.broadcast_shapes(*shapes), validate_args=False)
        except ValueError:
            raise InputError(
                "the population, shift and data have shapes {}, {} and {}: they must broadcast, "
                "with the rows last".format(*shapes)
            ) from None

    @constraints.dependent_property(event_dim=0)
    def support(self) -> constraints.Constraint:
        ends = self.data.family.outcome_range(self.data.columns)
        return constraints.real if ends is None else constraints.integer_interval(*ends)

    def log_prob(self, value: ArrayLike) -> Array:
        """The log probability of each row's outcome, times its frequency."""
        table, masses = self.table(value), self.population.masses
        if masses.ndim > 1:
            table = table.expanded()
        log_prob = _log_mixture(table, masses)
        return log_prob * jnp.broadcast_to(self.data.frequencies, log_prob.shape)

    def table(self, value: ArrayLike) -> Table:
        """The likelihood of the outcomes `value`, given each cell."""
        rows, own = (len(self.data),), self.data.columns[0]
        if np.shape(value)[-1:] not in ((), (1,), rows):
            raise InputError(f"the outcomes have shape {np.shape(value)}, but data has {rows} rows")
        shape = np.broadcast_shapes(np.shape(value), rows)
        if self._own_table is None:
            return self._normal_table(jnp.asarray(value, float))
        if not visible(value):
            ratios, log_unit, _ = self._own_table.expanded()
            value, own = jnp.broadcast_to(value, shape), np.broadcast_to(own, shape)
            log_unit = jnp.where(
                (value == own) | np.isnan(own), jnp.broadcast_to(log_unit, shape), jnp.nan
            )
            return Table(ratios, refuse_gradient(_NEEDS_NORMAL, log_unit, value))
        value = np.broadcast_to(value, shape)
        rounded = own.astype(value.dtype) if value.dtype.kind == "f" else own
        if shape == rows and np.all((value == rounded) | np.isnan(own)):
            return self._own_table
        return self._other_table(value.astype(np.float64))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """New outcomes for new units with the rows' designs; NaN where a design is missing."""
        for_units, for_outcomes = jax.random.split(key)
        theta = self.population.expand(self.batch_shape).sample(for_units, sample_shape)
        theta = theta + jnp.broadcast_to(self.shift, theta.shape)
        rows = tuple(jnp.broadcast_to(x, theta.shape) for x in self.data.columns)
        return self.data.family.sample(for_outcomes, theta, rows)

    def _normal_table(self, value: Array) -> Table:
        known = self.data.informative
        value, shift, errors, used = jnp.broadcast_arrays(
            value, self.shift, np.where(known, self.data.columns[1], 1), known
        )
        estimates = jnp.where(used, value - shift, 0)
        table = cell_tables.for_normal_base(self.population.partition, estimates, errors)
        return Table(
            jnp.where(used[..., None], table.ratios, 1), jnp.where(used, table.log_unit, 0)
        )

    def _other_table(self, value: np.ndarray) -> Table:
        family = self.data.family
        if isinstance(family, Custom):
            raise InputError("CustomData can be scored only at its own rows: observe its estimates")
        own, *design = (
            np.broadcast_to(x, value.shape) for x in family.to_arguments(self.data.columns)
        )
        with jax.core.eval_context(), jax.numpy_rank_promotion("allow"), np.errstate(all="ignore"):
            inside = np.asarray(self.support(value))
        outcome = np.where(inside & ~np.isnan(own), value, own)
        columns = tuple(column.ravel() for column in family.to_columns(outcome, *design))
        table = cell_tables.by_quadrature(self.population, self.data, columns)
        ratios, log_unit, _ = table._replace(places=table.places.reshape(value.shape)).expanded()
        possible = (inside | np.isnan(own)) & ~np.isnan(log_unit)
        return Table(
            np.where(possible[..., None], ratios, 1), np.where(possible, log_unit, -np.inf)
        )


@jax.jit
def _log_mixture(table: Table, masses: Array) -> Array:
    mixed = jnp.einsum("...k,...k->...", table.ratios, masses, precision="highest")
    log_prob = sum(jnp.broadcast_arrays(jnp.log(mixed), table.log_unit))
    return jnp.asarray(log_prob) if table.places is None else jnp.asarray(log_prob)[table.places]
