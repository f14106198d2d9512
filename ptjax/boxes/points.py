"""A table of points: checked, tabulated, and read for rounding column by column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, as_column, as_floats
from ptjax.density.observations import require_finite, require_weights
from ptjax.inexact import require_rounding
from ptjax.recording.intervals import main_intervals
from ptjax.recording.reading import Reading, read_values
from ptjax.results.records import plain

MAX_DIMENSIONS = 5
_MOST_COPIES = 2**20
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
    order = np.argsort(rows[:, 0])
    if (np.diff(rows[order, 0]) == 0).any():
        order = np.lexsort(rows.T[::-1])
    rows, which = rows[order], np.empty(len(rows), int)
    first = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
    which[order] = np.cumsum(first) - 1
    return rows[first], which


def shown_rows(weights: NDArray, rng: np.random.Generator) -> NDArray:
    """The positions of as many rows as a scatter plot can show, chosen by weight."""
    return np.argsort(np.log(rng.exponential(size=len(weights))) - np.log(weights))[:_SHOWN_POINTS]


def read_columns(points: Points, rounding: Any) -> list[Reading]:
    """How each column was recorded. `rounding` is one unit or None, or one for each column."""
    units = [rounding] * len(points.columns) if np.ndim(rounding) == 0 else list(rounding)
    if len(units) != len(points.columns):
        raise InputError(
            f"rounding has {len(units)} units: give one, or one for each of the "
            f"{len(points.columns)} columns"
        )
    readings = []
    for column, unit in zip(points.rows.T, units, strict=True):
        require_rounding(unit)
        values, which = np.unique(column, return_inverse=True)
        readings.append(read_values(values, np.bincount(which, points.weights), unit))
    return readings


class RoundingBoxes(NamedTuple):
    """Recorded rows, each with the box that was rounded to it, which is flat where it is exact."""

    rows: NDArray
    weights: NDArray
    corners: NDArray
    sides: NDArray

    @classmethod
    def of(cls, points: Points, readings: list[Reading]) -> "RoundingBoxes":
        """A repeated row is divided into copies, so that each can move on its own."""
        corners, sides = points.rows.copy(), np.zeros_like(points.rows)
        for axis, reading in enumerate(readings):
            # Ties that come from whole rows repeating, as under weights, are no sign of rounding.
            is_coarse = 2 * reading.values.size <= len(points.rows)
            if layers := tuple(each for each in reading.layers if each.certain or is_coarse):
                values = reading.values
                which = (values[:-1] / 2 + values[1:] / 2).searchsorted(points.rows[:, axis])
                lower, upper = main_intervals(reading._replace(layers=layers))
                corners[:, axis], sides[:, axis] = lower[which], (upper - lower)[which]
        wanted = np.ceil(points.weights * min(1, _MOST_COPIES / points.weights.sum()))
        copies = np.where(sides.any(axis=1), wanted, 1).astype(int)
        parts = points.rows, points.weights / copies, corners, sides
        return cls(*(np.repeat(each, copies, axis=0) for each in parts))

    def scatter(self, rng: np.random.Generator) -> NDArray:
        """A uniform point in each box."""
        if not self.sides.any():
            return self.corners
        return self.corners + self.sides * rng.random(self.sides.shape)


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
