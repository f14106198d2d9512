"""The empirical Bayes likelihood as a distribution: the units summed out."""

import copy
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ptjax.checks import InputError
from ptjax.empirical_bayes import tables
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.custom import Custom
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.normal import Normal
from ptjax.numpyro import cell_tables
from ptjax.numpyro.cell_tables import ShiftedRows, Table
from ptjax.numpyro.frequencies import weigh_sites_by_scale
from ptjax.numpyro.jumps import refuse_gradient
from ptjax.numpyro.population import StepMeasure
from ptjax.tree.arguments import visible

_NEEDS_NORMAL = (
    "outcomes that depend on latent values need NormalData with positive standard errors and a "
    "Normal base. For other models, pass the latent part as shift"
)


class SummedOut(Distribution):
    """Each row's outcome with its unit's value integrated out: p(y) = ∫ p(y | θ) dP(θ).

    There is no latent variable for each unit, and the density is smooth in the splits, so NUTS
    mixes well. A missing row has a `log_prob` of 0. `log_prob` and a model's joint density count a
    row as often as its frequency, and NumPyro's `log_likelihood` gives the value for one of its
    units. Made inside a subsampled plate over the rows, it covers the plate's current rows.

    For `NormalData` on a Normal base the integral has a closed form, and the outcomes may be
    latent. For other data a traced outcome that differs from the data's own gives NaN. They are
    integrated once, in float64, unless there is a `shift` or the tree is built inside the model.

    Args:
        population: What `polya_tree` returned, without `smooth`.
        data: The units. The outcome is the first column: successes, counts or estimates.
        shift: Added to each row's θ, such as the effect of a moderator. For proportions it is
            added to logit θ, and for rates to log θ.

    >>> import numpyro, numpyro.distributions as dist, ptjax
    >>> from ptjax.numpyro import polya_tree
    >>> tree, studies = ptjax.PolyaTree(dist.Normal(), depth=4), ptjax.NormalData([0.3, 2.0], 0.5)
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     population = polya_tree("P", tree)
    >>> SummedOut(population, studies).batch_shape
    (2,)
    """

    pytree_data_fields = ("population", "shift", "_own_table", "_rows")
    pytree_aux_fields = ("data", "_closed_form", "_weighted")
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
        self._rows, self._weighted = _subsample(len(data)), bool(np.any(data.frequencies != 1))
        self.shift: Any = 0.0 if shift is None else shift
        if jnp.shape(self.shift)[-1:] == (len(data),):
            self.shift = self._pick(self.shift)
        self._closed_form = (
            type(data.family) is Normal
            and type(population.partition.base) is dist.Normal
            and not np.any(data.columns[1] == 0)
        )
        if not self._closed_form:
            if shift is None and visible(population.partition):
                self._own_table = cell_tables.own_table(population.cells, data)
            else:
                cell_tables.require_movable(population, data)
        size = len(data if self._rows is None else self._rows)
        shapes = (population.batch_shape, jnp.shape(self.shift), (size,))
        try:
            super().__init__(batch_shape=np.broadcast_shapes(*shapes), validate_args=False)
        except ValueError:
            raise InputError(
                "the population, shift and data have shapes {}, {} and {}: they must broadcast, "
                "with the rows last".format(*shapes)
            ) from None
        if self._weighted:
            weigh_sites_by_scale()

    @constraints.dependent_property(event_dim=0)
    def support(self) -> constraints.Constraint:
        ends = self.data.family.outcome_range(self.data.columns)
        if ends is None:
            return constraints.real
        return constraints.integer_interval(*(self._pick(x) if np.ndim(x) else x for x in ends))

    def log_prob(self, value: ArrayLike) -> Array:
        """The log probability of each row's outcome, times its frequency."""
        if self._closed_form or self._own_table is not None:
            table, masses = self.table(value), self.population.masses
            log_prob = _log_mixture(table.expanded() if masses.ndim > 1 else table, masses)
        else:
            log_prob = self._shifted_rows(value).log_prob()
        if not self._weighted:
            return log_prob
        return log_prob * jnp.broadcast_to(self._pick(self.data.frequencies), log_prob.shape)

    def table(self, value: ArrayLike) -> Table:
        """The likelihood of the outcomes `value`, given each cell."""
        if self._closed_form:
            return self._normal_table(value)
        if self._own_table is None:
            return self._shifted_rows(value).table()
        columns, rows, log_check = self._read(value)
        table = self._own_table
        if columns is not self.data.columns:
            table = cell_tables.by_quadrature(self.population.cells, self.data, columns)
            possible = ~np.isnan(table.log_unit)
            ratios = np.where(possible[:, None], table.ratios, 1)
            table = Table(ratios, np.where(possible, table.log_unit, -np.inf), table.places)
        elif log_check is None:
            return table
        places = jnp.asarray(table.places)[rows]
        log_unit = jnp.asarray(table.log_unit, float)[places]
        return Table(jnp.asarray(table.ratios, float)[places], log_unit + log_check)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """New outcomes for new units with the rows' designs; NaN where a design is missing."""
        for_units, for_outcomes = jax.random.split(key)
        theta = self.population.expand(self.batch_shape).sample(for_units, sample_shape)
        theta = self.data.family.support.shifted(theta, jnp.broadcast_to(self.shift, theta.shape))
        rows = tuple(jnp.broadcast_to(self._pick(x), theta.shape) for x in self.data.columns)
        return self.data.family.sample(for_outcomes, theta, rows)

    def _per_unit(self) -> tuple["SummedOut", Any] | None:
        """This without its frequencies, and those; None if it has none."""
        if not self._weighted:
            return None
        unweighted = copy.copy(self)
        unweighted._weighted = False
        return unweighted, self._pick(self.data.frequencies)

    def _pick(self, column: Any) -> Any:
        """The current rows of a column."""
        return column if self._rows is None else jnp.asarray(column)[..., self._rows]

    def _shape_with(self, value: ArrayLike) -> tuple[int, ...]:
        rows = self.batch_shape[-1:]
        if np.shape(value)[-1:] not in ((), (1,), rows):
            raise InputError(f"the outcomes have shape {np.shape(value)}, but data has {rows} rows")
        return np.broadcast_shapes(np.shape(value), rows)

    def _read(self, value: Any) -> tuple[Columns, Any, Any]:
        """Columns that have these outcomes, the row of each, and what to add to its log density.

        The last is None for the data's own outcomes, -inf for an impossible one, and NaN for a
        traced one that is not the data's own.
        """
        shape, data = self._shape_with(value), self.data
        rows, own = self._pick(np.arange(len(data), dtype=np.int32)), data.columns[0]
        if not visible(value) or self._rows is not None:
            value, own, rows = jnp.broadcast_arrays(value, self._pick(own), rows)
            log_check = jnp.where((value == own) | jnp.isnan(own), 0, jnp.nan)
            return data.columns, rows, refuse_gradient(_NEEDS_NORMAL, log_check, value)
        value = np.broadcast_to(value, shape)
        rounded = own.astype(value.dtype) if value.dtype.kind == "f" else own
        if shape == own.shape and np.all((value == rounded) | np.isnan(own)):
            return data.columns, rows, None
        if isinstance(data.family, Custom):
            raise InputError("CustomData can be scored only at its own rows: observe its estimates")
        own, *design = (np.broadcast_to(x, shape) for x in data.family.to_arguments(data.columns))
        with jax.core.eval_context(), jax.numpy_rank_promotion("allow"), np.errstate(all="ignore"):
            inside = np.asarray(self.support(value.astype(np.float64)))
        outcome = np.where(inside & ~np.isnan(own), value, own)
        columns = tuple(column.ravel() for column in data.family.to_columns(outcome, *design))
        rows = np.arange(outcome.size, dtype=np.int32).reshape(shape)
        return columns, rows, np.where(inside | np.isnan(own), 0, -np.inf)

    def _shifted_rows(self, value: ArrayLike) -> ShiftedRows:
        return ShiftedRows(self.population, self.data.family, self.shift, *self._read(value))

    def _normal_table(self, value: Any) -> Table:
        self._shape_with(value)
        known = self.data.informative
        stated = np.where(known, self.data.columns[1], 1)
        value, shift, errors, used = jnp.broadcast_arrays(
            jnp.asarray(value, float), self.shift, self._pick(stated), self._pick(known)
        )
        estimates = jnp.where(used, value - shift, 0)
        table = cell_tables.for_normal_base(self.population.partition, estimates, errors)
        return Table(
            jnp.where(used[..., None], table.ratios, 1), jnp.where(used, table.log_unit, 0)
        )


def _subsample(size: int) -> Any:
    """The rows that an enclosing plate of this size has chosen, or None for all."""
    with suppress(ValueError):  # From a plate of another size, which is not over these rows.
        if len(rows := numpyro.subsample(np.arange(size), event_dim=0)) < size:
            return rows
    return None


@jax.jit
def _log_mixture(table: Table, masses: Array) -> Array:
    mixed = jnp.einsum("...k,...k->...", table.ratios, masses, precision="highest")
    log_prob = sum(jnp.broadcast_arrays(jnp.log(mixed), table.log_unit))
    return jnp.asarray(log_prob) if table.places is None else jnp.asarray(log_prob)[table.places]
