"""Checks on a regression's responses, covariates and stated errors."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, RowError, as_floats, require_rows
from ptjax.inexact import CensoredData, recorded_intervals
from ptjax.regression.errors import StatedErrors
from ptjax.regression.limits import MAX_CELLS
from ptjax.regression.piles import Piles
from ptjax.regression.rows import Responses, Rows
from ptjax.tree import PolyaTree
from ptjax.tree.arguments import branch_totals
from ptjax.tree.base_records import in_float64

if TYPE_CHECKING:
    from ptjax.populations.formulas import Design

Ends = tuple[NDArray[np.float64], NDArray[np.float64]]

_COLLINEAR, _EXACT_FIT = 1e-11, 1e-13


def read_ends(name: str, y: Any) -> Ends:
    """The lower and upper end of each response, from numbers or `CensoredData`."""
    if isinstance(y, CensoredData):
        return y.lower, y.upper
    values = as_floats(name, y)
    if values.ndim != 1:
        raise InputError(f"{name} has shape {values.shape}: it must be one number for each row")
    if (missing := np.isnan(values)).any():
        rule = "a regression needs a number there, so drop that row or fill it in"
        raise RowError(name, int(missing.argmax()), "missing or undefined", rule)
    require_rows(np.isfinite(values), name, values, "it must be a finite number")
    return values, values


def table_ends(design: "Design", frame: Any, event: str | None, upper: str | None) -> Ends:
    """The ends of a formula's responses, censored by the column `event` or `upper`."""
    name = design.response_name
    if event is None and upper is None:
        return read_ends(name, design.response(frame))
    if event is not None and upper is not None:
        raise InputError("event and upper are two ways to state censoring: give one of them")
    other, column = event or upper, design.response_column()
    if other not in frame:
        listed = ", ".join(map(repr, frame.columns))
        raise InputError(f"the table has no column named {other!r}. Its columns are {listed}")
    values = as_floats(str(other), frame[other])
    try:
        if event is not None:
            data = CensoredData.from_events(read_ends(name, design.response(frame))[0], values)
        else:
            lower = np.where(frame[column].isna(), -np.inf, design.response(frame))
            uppers = design.response(frame.assign(**{column: values}))
            data = CensoredData(lower, np.where(np.isnan(values), np.inf, uppers))
    except RowError as error:
        source = other if error.name in ("observed", "upper") else name
        raise RowError(str(source), error.row, error.value, error.rule) from None
    return data.lower, data.upper


def read_responses(name: str, ends: Ends, rounding: float | None, stated: bool) -> Responses:
    """Make each recorded value what it stands for: itself, an interval, or one of a pile."""
    lower, upper = (end.copy() for end in ends)
    rule = "its other end is open too, so it says nothing: drop that row"
    require_rows(np.isfinite(lower) | np.isfinite(upper), "the response", lower, rule)
    if np.isinf(lower).all() or np.isinf(upper).all():
        raise InputError("every response is censored on the same side, so nothing bounds the fit")
    # A stated tree gets the ties as they are: under a Dirichlet process they are the point.
    rounding = 0 if rounding is None and stated else rounding
    seen, piled = lower == upper, np.zeros(len(lower), bool)
    lower[seen], upper[seen], piled[seen] = recorded_intervals(lower[seen], rounding)
    piled &= not stated
    piles = Piles.of(np.asarray(Rows(lower, upper, seen).points), piled)  # type: ignore[arg-type]
    return Responses(name, lower, upper, seen & (lower < upper), piled, piles)


def require_identified(matrix: NDArray, terms: list[str], ends: Ends) -> None:
    """Refuse too few rows, collinear terms, and responses that leave no errors to learn from."""
    if len(matrix) <= len(terms):
        raise InputError(
            f"the {len(terms)} terms ({', '.join(terms)}) need at least {len(terms) + 1} rows, "
            f"and there are {len(matrix)}: use fewer terms"
        )
    if 0 < (count := min(np.isfinite(end).sum() for end in ends)) <= len(terms):
        raise InputError(
            f"only {count} responses are not censored on one side, and the {len(terms)} terms "
            f"({', '.join(terms)}) need at least {len(terms) + 1}: use fewer terms"
        )
    sizes = np.abs(matrix).max(axis=0)
    q, r = np.linalg.qr(matrix / np.where(sizes > 0, sizes, 1))
    for index in np.flatnonzero(np.abs(np.diag(r)) <= _COLLINEAR * np.linalg.norm(r, axis=0))[:1]:
        weights = np.linalg.solve(r[:index, :index], r[:index, index])
        others = ", ".join(terms[k] for k in np.flatnonzero(np.abs(weights) > 1e-7))
        constant = np.ptp(matrix[:, index]) == 0
        problem = "is constant" if constant else f"is collinear with {others}"
        raise InputError(f"the term {terms[index]} {problem}, so it cannot be estimated: drop it")
    y = ends[0]
    if np.array_equal(*ends) and np.abs(y - q @ (q.T @ y)).max() <= _EXACT_FIT * np.abs(y).max():
        raise InputError(
            f"the terms ({', '.join(terms)}) fit the response exactly, so there are no errors to "
            "learn from. Is the response constant, or among the terms?"
        )


def require_identified_off_piles(matrix: NDArray, terms: list[str], responses: Responses) -> None:
    if not responses.piled.any():
        return
    lower, upper, present = jax.tree.map(np.asarray, responses.rows)
    ends = lower[present], (lower if upper is None else upper)[present]
    try:
        require_identified(matrix[present], terms, ends)
    except InputError as error:
        raise InputError(f"{responses.piles} Among those, {error}") from None


def read_covariates(x: Any) -> Any:
    """An array or a dict of arrays, with a row on the first axis. Integers stay integers."""
    x = x.to_pandas() if hasattr(x, "to_pandas") else x
    if isinstance(x, Mapping) or hasattr(x, "columns"):
        columns = {name: _read_array(str(name), x[name]) for name in getattr(x, "columns", x)}
        if len({len(column) for column in columns.values()}) != 1:
            raise InputError("x must have one or more columns, all of the same length")
        return columns
    return _read_array("x", x)


def _read_array(name: str, values: Any) -> NDArray:
    floats = as_floats(name, values)
    if floats.ndim == 0 or floats.size == 0:
        raise InputError(f"{name} has shape {floats.shape}: it must have a row for each response")
    for column in floats.reshape(len(floats), -1).T:
        require_rows(np.isfinite(column), name, column, "it must be a finite number")
    array = np.array(values)
    return array if array.dtype.kind in "biu" else floats


def read_errors(errors: Any, median_zero: bool, beta: Any) -> StatedErrors | None:
    """Check a tree, or a function from β to a tree, which is tried at `beta`."""
    if errors is None:
        if not median_zero:
            raise InputError(
                "median_zero=False needs a tree in errors=: the default errors learn their own "
                "shape, so only their median can fix the intercept"
            )
        return None
    fixed = isinstance(errors, PolyaTree)
    tree = in_float64(errors) if fixed else errors(beta) if callable(errors) else None
    if not isinstance(tree, PolyaTree):
        raise InputError(
            f"errors is {errors!r}: it must be a PolyaTree, or a function of β that returns one"
        )
    if tree.layout.num_cells > MAX_CELLS:
        raise InputError(
            f"errors has {tree.layout.num_cells:,} cells, and the limit is {MAX_CELLS:,}: "
            "lower its depth"
        )
    if median_zero:
        _require_cut_at_zero(tree)
    if not fixed:
        return StatedErrors(None, errors, median_zero)
    # Without its schedule, so that trees of one shape share their compiled code.
    bare = PolyaTree.from_parts(tree.alpha, tree.partition, tree.layout)
    return StatedErrors(bare, None, median_zero)


def _require_cut_at_zero(tree: PolyaTree) -> None:
    edges = np.asarray(tree.edges)
    index = int(np.asarray(branch_totals(tree.layout, np.ones(len(edges) - 1)))[0, 0])
    neighbours = np.abs(edges[[index - 1, index + 1]] - edges[index])
    if abs(edges[index]) > 1e-4 * np.min(neighbours[np.isfinite(neighbours)], initial=1e4):
        raise InputError(
            f"the first cut of the tree in errors is at {edges[index]:g}: for errors with median "
            "zero it must be at 0. Centre its base, or pass median_zero=False"
        )
