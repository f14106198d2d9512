"""The likelihood of each unit given each cell of a population."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jaxtyping import Float

from ptjax.checks import InputError
from ptjax.empirical_bayes import tables
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.compression import distinct
from ptjax.likelihoods.data import UnitData
from ptjax.numpyro.population import StepMeasure
from ptjax.tree.arguments import visible
from ptjax.tree.bases import normal_quantile
from ptjax.tree.partition import Partition
from ptjax.tree.smooth import mass_before


class Table(NamedTuple):
    """E[p(row | θ) | θ in cell] = ratios[..., cell] · exp(log_unit), in NumPy's or JAX's arrays.

    If there are `places`, equal rows share an entry, and row i is at places[i].
    """

    ratios: Any
    log_unit: Any
    places: Any = None

    def expanded(self) -> "Table":
        """The same with an entry for every row."""
        if self.places is None:
            return self
        return Table(self.ratios[self.places], self.log_unit[self.places])


# A model is traced several times in a run, and each trace asks for the same table.
_LAST_TABLES: WeakKeyDictionary[UnitData, tuple[Partition, Table]] = WeakKeyDictionary()


def own_table(population: StepMeasure, data: UnitData) -> Table:
    """`by_quadrature` for the data's own rows, all of which must be possible."""
    partition, table = _LAST_TABLES.get(data, (None, None))
    if table is None or partition is not population.partition:
        table = by_quadrature(population, data, data.columns)
        tables.require_possible(data, data.columns, table.ratios[table.places, 0])
        _LAST_TABLES[data] = population.partition, table
    return table


def by_quadrature(population: StepMeasure, data: UnitData, columns: Columns) -> Table:
    """A table for any likelihood, made on the host in float64. Impossible rows get NaN."""
    if not visible(population.partition):
        raise InputError(
            "SummedOut integrates these units over the cells once, so the cells must be known "
            "before sampling: build the tree outside the model, and pass a latent concentration "
            "as polya_tree(..., concentration=c). For a latent base, use sample_effects"
        )
    rows, places = distinct(columns)
    tables.require_room(len(rows[0]), population.origin.layout.num_cells)
    with jax.core.eval_context(), jax.enable_x64(True):
        cells = tables.choose_tree(data.family, population.cells).cells
        return Table(*tables.scaled_likelihoods(data.family, cells, rows), places.astype(np.int32))


@jax.jit
def for_normal_base(
    partition: Partition, estimates: Float[Array, "*rows"], std_errors: Float[Array, "*rows"]
) -> Table:
    """The table for normal estimates on a normal base, in closed form, so all of it may be latent.

    Under the base a unit's posterior is normal. The ratios are its cell masses over the base's.
    """
    base, widths = partition.base, partition.base_masses
    below, above = mass_before(widths)[1:], mass_before(widths[::-1])[:0:-1]
    edges = jnp.where(below < above, 1, -1) * normal_quantile(jnp.minimum(below, above))
    spread, gap = jnp.sqrt(base.scale**2 + std_errors**2), estimates - base.loc
    log_unit = -0.5 * (gap / spread) ** 2 - jnp.log(spread * math.sqrt(2 * math.pi))

    # The inner edges in posterior sds, and the posterior's CDF there as 0 or 1 plus a small part.
    edges = jax.lax.broadcast_to_rank(edges, gap.ndim + 1)
    z = (edges * spread[..., None] - (gap * base.scale / spread)[..., None]) / std_errors[..., None]
    sign = jnp.where(z > 0, -1.0, 1.0)
    small = sign * special.erfc(-sign * z / math.sqrt(2)) / 2
    masses = jnp.diff((1 - sign) / 2, prepend=0, append=1) + jnp.diff(small, prepend=0, append=0)
    widths = jnp.broadcast_to(jnp.where(widths > 0, widths, 1), masses.shape)
    return Table(masses / widths, log_unit)
