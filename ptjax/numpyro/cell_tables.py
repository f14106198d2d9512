"""The likelihood of each unit given each cell of a tree, as a sampler of its splits needs it."""

import math
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jaxtyping import Float

from ptjax.checks import require_rows
from ptjax.empirical_bayes import tables
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.indexing import distinct, sum_segments
from ptjax.numerics.programs import program
from ptjax.tree import PolyaTree, RandomMeasure, marginals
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


def own_table(tree: PolyaTree, data: UnitData) -> Table:
    """`by_quadrature` for the data's own rows, all of which must be possible."""
    partition, table = _LAST_TABLES.get(data, (None, None))
    if table is None or partition is not tree.partition:
        table = by_quadrature(tree, data, data.columns)
        tables.require_possible(data, data.columns, table.ratios[table.places, 0])
        _LAST_TABLES[data] = tree.partition, table
    return table


def by_quadrature(tree: PolyaTree, data: UnitData, columns: Columns) -> Table:
    """A table for any likelihood, made on the host in float64. Impossible rows get NaN."""
    rows, places = distinct(columns)
    tables.require_room(len(rows[0]), tree.layout.num_cells)
    with jax.core.eval_context(), jax.enable_x64(True):
        cells = tables.choose_tree(data.family, tree).cells
        return Table(*tables.scaled_likelihoods(data.family, cells, rows), places.astype(np.int32))


def require_movable(population: RandomMeasure, data: UnitData) -> None:
    """Require what `ShiftedRows` needs."""
    widths = data.family.approximate(data.columns)[1]
    rule = "a shift or a latent base would move an exact unit across the density's jumps"
    require_rows(widths != 0, "std_errors", widths, f"{rule}, so it must be positive")
    ends = population.partition.base.support
    ends = getattr(ends, "lower_bound", -np.inf), getattr(ends, "upper_bound", np.inf)
    if visible(ends):
        data.family.support.require_base_within(*map(float, ends))


class ShiftedRows:
    """The `rows` of these `columns`, integrated afresh, so that the shift and cells may be latent.

    `log_check`, if it is not None, is added to each row's log probability.
    """

    def __init__(
        self,
        population: RandomMeasure,
        family: Likelihood,
        shift: Any,
        columns: Columns,
        rows: Any,
        log_check: Any,
    ) -> None:
        known = np.isfinite(family.approximate(columns)[1])
        with jax.core.eval_context(), jax.enable_x64(True):
            columns = tuple(x[known] for x in columns)
            (curves, log_unit), centres = (
                family.curves(columns, 1.0),
                family.approximate(columns)[0],
            )
        shape = np.broadcast_shapes(population.batch_shape, np.shape(shift), np.shape(rows))
        rows = jnp.broadcast_to(rows, shape)
        index = jnp.asarray(np.cumsum(known) - 1)[rows]
        self._known = jnp.asarray(known)[rows]
        self._log_unit = jnp.asarray(log_unit, float)[index]
        self._log_unit += jnp.broadcast_to(0 if log_check is None else log_check, shape)
        curves = jax.tree.map(lambda x: jnp.asarray(x, float)[index.ravel()], curves)
        # A missing row's shift may be missing too.
        offsets = jnp.where(self._known, jnp.broadcast_to(shift, shape), 0)
        offsets = (offsets - jnp.asarray(centres, float)[index]).reshape(1, -1)

        def log_likelihood(theta: Array) -> Array:
            return curves.log_height(family.support.to_link(theta)[0] + offsets)

        log_masses = population.log_masses
        if population.batch_shape:
            log_masses = jnp.broadcast_to(log_masses, (*shape, log_masses.shape[-1]))
        grid = marginals.make_grid(population.partition)
        self._arguments = grid, log_masses.reshape(-1, log_masses.shape[-1]), log_likelihood

    def log_prob(self) -> Array:
        found = marginals.log_marginals(*self._arguments).reshape(self._known.shape)
        return jnp.where(self._known, found + self._log_unit, 0)

    def table(self) -> Table:
        _, cells, log_terms = marginals.posterior_nodes(*self._arguments)
        log_masses = self._arguments[1]
        log_total = jax.nn.logsumexp(log_terms, axis=0)
        count = partial(sum_segments, count=log_masses.shape[-1])
        shares = jax.vmap(count, 1)(jnp.exp(log_terms - log_total[None]), cells)
        ratios = jnp.where(shares > 0, shares * jnp.exp(-log_masses), 0)
        ratios = jnp.where(self._known[..., None], ratios.reshape(*self._known.shape, -1), 1)
        log_unit = log_total.reshape(self._known.shape) + self._log_unit
        return Table(ratios, jnp.where(self._known, log_unit, 0))


@program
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
