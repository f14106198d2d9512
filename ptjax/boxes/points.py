"""A table of points: checked and tabulated."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, as_column, as_floats, require_finite, require_weights
from ptjax.numerics.indexing import distinct
from ptjax.results.records import plain

MAX_DIMENSIONS = 5
_SHOWN_POINTS = 2000

Label = str | int | float


class Points(NamedTuple):
    """Distinct rows in order, (rows, dimensions), how often each occurred, and the columns' names.

    The columns of an array are named 0, 1, ...
    """

    rows: NDArray
    weights: NDArray
    columns: tuple[Label, ...]


def column_names(table: Any) -> tuple[Label, ...] | None:
    """Those of a data frame, or None for an array."""
    return tuple(map(plain, table.columns)) if hasattr(table, "columns") else None


def column_title(label: Label) -> str:
    return label if isinstance(label, str) else f"column {label}"


def require_dimensions(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name} has shape {shape}: it must be (points, dimensions)")
    if shape[1] > MAX_DIMENSIONS:
        remedy = "transpose it" if shape[0] <= MAX_DIMENSIONS else "choose fewer columns"
        raise InputError(
            f"{name} has shape {shape}, which is {shape[1]:,} dimensions, and the limit is "
            f"{MAX_DIMENSIONS}: {remedy}. The shape must be (points, dimensions)"
        )


def in_order(name: str, table: Any, columns: tuple[Label, ...]) -> NDArray:
    """A table as floats. A data frame's columns are matched by name, if these have names."""
    own = column_names(table)
    if own is None or columns == tuple(range(len(columns))):
        return as_floats(name, table)
    if not set(columns) <= set(own):
        raise InputError(f"{name} has the columns {list(own)}: it needs {list(columns)}")
    return np.column_stack(
        [as_floats(name, table[table.columns[own.index(each)]]) for each in columns]
    )


def read_points(
    name: str,
    table: Any,
    weights: Any,
    weights_name: str = "weights",
    columns: tuple[Label, ...] | None = None,
) -> Points:
    """Check a table, whose columns are put in the order of `columns` if they have names."""
    require_dimensions(name, np.shape(table))
    columns = columns or column_names(table) or tuple(range(np.shape(table)[1]))
    if len(set(columns)) < len(columns):
        raise InputError(f"{name} has the columns {list(columns)}: name each only once")
    rows = in_order(name, table, columns)
    weights = as_column(weights_name, 1 if weights is None else weights, len(rows))
    require_weights(weights_name, weights)
    if not weights.any():
        raise InputError(f"{name} has no points{' with any weight' * bool(len(rows))}")
    for label, values in zip(columns, rows.T, strict=True):
        title = label if isinstance(label, str) else f"{name}[:, {label}]"
        require_finite(title, values, exempt=weights == 0)
    rows, which = distinct_rows(rows[weights > 0])
    return Points(rows, np.bincount(which, weights[weights > 0]), columns)


def distinct_rows(rows: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct rows in order, and the position of each row among them."""
    columns, places = distinct(tuple(rows.T))
    return np.column_stack(columns), places


def shown_rows(weights: NDArray, rng: np.random.Generator) -> NDArray:
    """The positions of as many rows as a scatter plot can show, chosen by weight."""
    return np.argsort(np.log(rng.exponential(size=len(weights))) - np.log(weights))[:_SHOWN_POINTS]


def find_columns(labels: list[Any], columns: tuple[Label, ...]) -> list[int]:
    """The position of each label. A whole number that is no label is itself a position."""
    found = []
    for label in labels:
        if label in columns:
            found.append(columns.index(label))
        elif isinstance(label, int | np.integer) and -len(columns) <= label < len(columns):
            found.append(int(label) % len(columns))
        else:
            raise InputError(f"there is no column {label!r}: the columns are {list(columns)}")
    if not found or len(set(found)) < len(found):
        raise InputError(f"the columns chosen are {labels}: name at least one, and each only once")
    return found
