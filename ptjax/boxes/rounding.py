"""How each column of a table of points was rounded, and the boxes that its rows stand for."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.boxes.points import Points
from ptjax.checks import InputError
from ptjax.inexact import require_rounding
from ptjax.recording.intervals import main_intervals
from ptjax.recording.reading import Reading, read_values

_MOST_COPIES = 2**20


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
