"""From checked data and a stated tree to the table of likelihoods that the kernels take."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import NDArray

from ptjax.checks import InputError, RowError
from ptjax.empirical_bayes.model import Model
from ptjax.empirical_bayes.quadrature import cell_likelihoods
from ptjax.likelihoods import KINDS
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.padding import fine_bucket, pad
from ptjax.numerics.precision import full_precision
from ptjax.populations.cells import Cells, FixedTree
from ptjax.sampling.threads import map_chunks

if TYPE_CHECKING:
    from ptjax.tree import PolyaTree

MAX_CELLS, MAX_HMC_CELLS = 4096, 1024
MAX_LIKELIHOODS = 2**27
MAX_GIBBS_UNITS = 2**20
_ROWS_PER_CHUNK, _FEW_ROWS = 128, 16


class Choice(NamedTuple):
    """A stated tree's alphas, and its cells."""

    prior: FixedTree
    cells: Cells


def informative_rows(data: UnitData) -> Rows:
    if hasattr(data, "outcomes"):
        raise InputError(f"only shrink takes {data!r}: give one outcome, such as data.outcome(0)")
    if not isinstance(data, UnitData):
        names = ", ".join(kind.class_name for kind in KINDS.values())
        raise InputError(f"data is a {type(data).__name__}: wrap it in ptjax.{names} or CustomData")
    rows = Rows((*data.columns, *data.covariates), data.frequencies)
    used = data.informative & (data.frequencies > 0)
    if not used.any():
        raise InputError("no row says anything about its unit: all are missing or have no data")
    return rows if used.all() else rows.take(used)


def choose_tree(family: Likelihood, tree: "PolyaTree", null: float | None = None) -> Choice:
    """A user's tree as a prior for this kind of data, with an atom at `null` if that is given."""
    from ptjax.populations.stated import from_tree
    from ptjax.tree.polya_tree import require_tree

    require_tree(tree, "prior")
    if tree.layout.num_cells > MAX_CELLS:
        raise InputError(
            f"the prior has {tree.layout.num_cells:,} cells, and the limit for shrink is "
            f"{MAX_CELLS:,}: use a depth of 12 or less"
        )
    with full_precision():
        prior, cells = from_tree(tree, family.support, read_null(family, null))
        return jax.device_get(Choice(prior, cells))


def likelihoods(data: UnitData, cells: Cells, columns: Columns) -> NDArray[np.float64]:
    """The likelihood of each cell, (rows, cells), for rows that come from or stand for `data`."""
    require_room(len(columns[0]), cells.num_cells)
    ratios = scaled_likelihoods(data.family, cells, columns)[0]
    require_possible(data, columns, ratios[:, 0])
    return ratios


def require_hmc(prior: FixedTree) -> None:
    if prior.layout.num_splits > MAX_HMC_CELLS or np.min(prior.alphas) == 0:
        raise InputError(
            f"HMC needs positive alphas and at most {MAX_HMC_CELLS:,} cells: use sampler='gibbs', "
            "without covariates or by_precision"
        )


def require_room(num_rows: int, num_cells: int) -> None:
    if (size := num_rows * num_cells) > MAX_LIKELIHOODS:
        raise InputError(
            f"{num_rows:,} distinct rows and {num_cells:,} cells need {size:,} likelihoods, and "
            f"the limit is {MAX_LIKELIHOODS:,}: use a shallower tree, round the data, or let "
            "shrink choose its sampler"
        )


def scaled_likelihoods(
    family: Likelihood, cells: Cells, columns: Columns
) -> tuple[NDArray, NDArray]:
    """`cell_likelihoods` for any number of rows."""
    size = chunk_size(len(columns[0]))
    return map_chunks(lambda rows: cell_likelihoods(family, cells, rows), columns, size)


def chunk_size(num_rows: int) -> int:
    """A row costs much on a base, so padding does too."""
    return _FEW_ROWS if num_rows <= 4 * _FEW_ROWS else _ROWS_PER_CHUNK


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
    prior: FixedTree, likelihood: NDArray, weights: NDArray, dtype: DTypeLike, *, list_units: bool
) -> Model:
    """A `Model` of NumPy arrays, with its rows and units padded to few sizes."""
    size = fine_bucket(len(weights), 8)
    return Model(
        jax.tree.map(lambda x: np.asarray(x, dtype), prior),
        pad(likelihood, size, 1).T.astype(dtype, order="C"),
        pad(weights, size, 0).astype(dtype),
        unit_rows(weights, 8) if list_units else None,
    )


def unit_rows(weights: NDArray, least_size: int | None = None) -> Any:
    """The row of each unit. Given `least_size`, the list is padded with -1 to one of few sizes."""
    if weights.sum() > MAX_GIBBS_UNITS:
        raise InputError(
            f"a Gibbs sampler would visit {weights.sum():,.0f} units a sweep, and its limit is "
            f"{MAX_GIBBS_UNITS:,}: use sampler='hmc', or NUTS in NumPyro"
        )
    rows = np.repeat(np.arange(len(weights), dtype=np.int32), weights.astype(int))
    return rows if least_size is None else pad(rows, fine_bucket(len(rows), least_size), -1)


def read_null(family: Likelihood, null: float | None) -> Any:
    low, high = family.support.ends
    if null is not None and not (np.ndim(null) == 0 and np.isfinite(null) and low <= null <= high):
        raise InputError(f"null is {null}: it must be one finite value from {low:g} to {high:g}")
    return None if null is None else np.asarray(null, np.float64)
