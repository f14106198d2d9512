"""From checked data and a choice of prior to the arrays that the kernels take."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import NDArray

from ptjax.checks import InputError, RowError
from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.compression import Rows, merge
from ptjax.empirical_bayes.data import UnitData
from ptjax.empirical_bayes.default_prior import Survey, choose_depth, default_prior, survey
from ptjax.empirical_bayes.families import Columns, Family
from ptjax.empirical_bayes.model import Model, weight_dtype
from ptjax.empirical_bayes.priors import Prior
from ptjax.empirical_bayes.quadrature import cell_likelihoods
from ptjax.numerics.padding import bucket
from ptjax.numerics.precision import full_precision
from ptjax.sampling.threads import map_chunks

if TYPE_CHECKING:
    from ptjax.tree import PolyaTree

MAX_CELLS = 4096
MAX_LIKELIHOODS = 2**27
MAX_GIBBS_UNITS = 2**24
_ROWS_PER_CHUNK, _FEW_ROWS = 128, 16


class Choice(NamedTuple):
    """A prior, its cells and, for the default prior, the survey of the data that placed them."""

    prior: Prior
    cells: Cells
    survey: Survey | None


def make_model(
    data: UnitData, prior: "PolyaTree | None" = None, null: float | None = None
) -> Model:
    """The `Model` that the kernels take, in JAX's current default precision.

    Repeated rows are merged and rows that say nothing are left out. To `vmap` a kernel over data
    sets, give their likelihoods a common shape, padded with rows of weight 0, and stack them.

    >>> import numpyro.distributions as dist, ptjax
    >>> tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=3)
    >>> ptjax.make_model(ptjax.BinomialData([0, 0, 5], 5), tree).likelihood.shape
    (8, 2)
    """
    dtype = jnp.result_type(float)
    with full_precision():
        rows = merge(informative_rows(data))
        choice = choose_prior(data.family, rows, prior, null)
        likelihood = likelihoods(data, choice.cells, rows.columns)
    model = assemble(
        choice.prior, likelihood, rows.weights, dtype, list_units=True, least_size=None
    )
    return jax.tree.map(jnp.asarray, model)


def informative_rows(data: UnitData) -> Rows:
    if not isinstance(data, UnitData):
        raise InputError(
            f"data is a {type(data).__name__}: wrap it in ptjax.NormalData, BinomialData, "
            "PoissonData, StudentTData or CustomData"
        )
    rows, used = Rows(data.columns, data.frequencies), data.informative & (data.frequencies > 0)
    if not used.any():
        raise InputError("no row says anything about its unit: all are missing or have no data")
    return rows if used.all() else rows.take(used)


def choose_prior(
    family: Family, rows: Rows, tree: "PolyaTree | None", null: float | None
) -> Choice:
    """The user's tree or the default, with an atom at `null` if that is given."""
    if tree is not None:
        return choose_tree(family, tree, null)
    atom, size = _atom(family, null), bucket(len(rows.weights), 1024)
    columns = tuple(_pad(x, size, np.nan) for x in rows.columns)
    found = jax.device_get(survey(family, columns, _pad(rows.weights, size, 0)))
    prior, cells = default_prior(found, family.support, int(choose_depth(found)), atom)
    return jax.device_get(Choice(prior, cells, found))


def choose_tree(family: Family, tree: "PolyaTree", null: float | None = None) -> Choice:
    """A user's tree as a prior for this kind of data, with an atom at `null` if that is given."""
    from ptjax.empirical_bayes.tree_cells import from_tree
    from ptjax.tree import PolyaTree

    if not isinstance(tree, PolyaTree):
        raise InputError(f"prior is a {type(tree).__name__}: it must be a ptjax.PolyaTree, or None")
    if tree.layout.num_cells > MAX_CELLS:
        raise InputError(
            f"the prior has {tree.layout.num_cells:,} cells, and the limit for shrink is "
            f"{MAX_CELLS:,}: use a depth of 12 or less"
        )
    with full_precision():
        prior, cells = from_tree(tree, family.support, _atom(family, null))
        return jax.device_get(Choice(prior, cells, None))


def likelihoods(data: UnitData, cells: Cells, columns: Columns) -> NDArray[np.float64]:
    """The likelihood of each cell, (rows, cells), for rows that come from or stand for `data`."""
    size = len(columns[0]) * cells.num_cells
    if size > MAX_LIKELIHOODS:
        raise InputError(
            f"{len(columns[0]):,} distinct rows and {cells.num_cells:,} cells need {size:,} "
            f"likelihoods, and the limit is {MAX_LIKELIHOODS:,}: use sampler='auto', a shallower "
            "tree, or round the data"
        )
    ratios = scaled_likelihoods(data.family, cells, columns)[0]
    require_possible(data, columns, ratios[:, 0])
    return ratios


def scaled_likelihoods(family: Family, cells: Cells, columns: Columns) -> tuple[NDArray, NDArray]:
    """`cell_likelihoods` for any number of rows."""
    size = chunk_size(cells, len(columns[0]))
    return map_chunks(lambda rows: cell_likelihoods(family, cells, rows), columns, size)


def chunk_size(cells: Cells, num_rows: int) -> int:
    """One size serves the default prior. A row costs far more on a base, so padding does too."""
    return _FEW_ROWS if cells.base is not None and num_rows <= 4 * _FEW_ROWS else _ROWS_PER_CHUNK


def require_possible(data: UnitData, columns: Columns, results: NDArray) -> None:
    """Name the first row of `data` that is like a row of `columns` whose result is NaN."""
    if np.isnan(results).any():
        bad = np.argmax(np.isnan(results))
        gaps = sum(
            np.abs(own - other[bad]) for own, other in zip(data.columns, columns, strict=True)
        )
        row = int(np.nanargmin(gaps))
        rule = (
            "this unit is impossible under the prior, or its likelihood is NaN. "
            "Use a prior that gives mass to values that could produce it"
        )
        raise RowError("the observation", row, f"{data.columns[0][row]:g}", rule)


def assemble(
    prior: Prior,
    likelihood: NDArray,
    weights: NDArray,
    dtype: DTypeLike,
    *,
    list_units: bool,
    least_size: int | None,
) -> Model:
    """A `Model` of NumPy arrays. Given `least_size`, rows and units are padded to few sizes."""

    def padded(array: NDArray, filler: float) -> Any:
        return (
            array
            if least_size is None
            else _pad(array, _fine_bucket(len(array), least_size), filler)
        )

    unit_rows = None
    if list_units:
        if weights.sum() > MAX_GIBBS_UNITS:
            raise InputError(
                f"a Gibbs sampler would visit {weights.sum():,.0f} units a sweep, and its limit is "
                f"{MAX_GIBBS_UNITS:,}: use sampler='hmc'"
            )
        unit_rows = padded(
            np.repeat(np.arange(len(weights), dtype=np.int32), weights.astype(int)), -1
        )
    return Model(
        jax.tree.map(lambda x: np.asarray(x, dtype), prior),
        padded(likelihood, 1).T.astype(dtype, order="C"),
        padded(weights, 0).astype(weight_dtype(weights.sum(), dtype)),
        unit_rows,
    )


def _atom(family: Family, null: float | None) -> Any:
    low, high = family.support.value
    if null is not None and not (np.ndim(null) == 0 and np.isfinite(null) and low <= null <= high):
        raise InputError(f"null is {null}: it must be one finite value from {low:g} to {high:g}")
    return None if null is None else np.asarray(null, np.float64)


def _fine_bucket(size: int, least: int) -> int:
    """Padding costs time at every step, so large sizes get buckets between the powers of two."""
    coarse = bucket(size, least)
    return coarse * 3 // 4 if coarse > max(least, 256) and size <= coarse * 3 // 4 else coarse


def _pad(array: NDArray, size: int, filler: float) -> NDArray:
    widths = [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array, widths, constant_values=filler)
