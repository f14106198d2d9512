"""Distributions given by their cell masses: a fit's posterior mean, and its draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_rows
from ptjax.density.cells import Cells

MAX_VALUES = 2**28


@dataclass(frozen=True, eq=False)
class Distributions:
    """One distribution, or a batch of them. A method of points gives shape (*batch, *points).

    Attributes:
        cells: The cells, whose ends are `cells.edges`.
        masses: The probability of each cell, (*batch, cells).
    """

    cells: Cells
    masses: NDArray

    def log_pdf(self, x: ArrayLike) -> NDArray:
        """The log density; -inf outside the support."""
        points = self._read("x", x)
        cell, inside = self.cells.locate(points)
        with np.errstate(divide="ignore"):
            value = np.log(self.masses[..., cell]) + self.cells.log_density(cell, inside)
        return np.where(np.isnan(points), np.nan, np.where(points == inside, value, -np.inf))[()]

    def pdf(self, x: ArrayLike) -> NDArray:
        """The density, in the data's own units."""
        return np.exp(self.log_pdf(x))

    def cdf(self, x: ArrayLike) -> NDArray:
        """P(X ≤ x)."""
        cell, inside = self.cells.locate(self._read("x", x))
        part = self.masses[..., cell] * self.cells.fractions(cell, inside)[0]
        return np.minimum(self._below[..., cell] + part, 1)

    def survival(self, x: ArrayLike) -> NDArray:
        """P(X > x), which keeps its precision far into the tail."""
        cell, inside = self.cells.locate(self._read("x", x))
        part = self.masses[..., cell] * self.cells.fractions(cell, inside)[1]
        return np.minimum(self._above[..., cell + 1] + part, 1)

    def hazard(self, x: ArrayLike) -> NDArray:
        """The density over the survival function; NaN where no mass is left."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.pdf(x) / self.survival(x)

    def quantile(self, q: ArrayLike) -> NDArray:
        """The point with probability `q` below it."""
        levels = self._read("q", q)
        require_rows((levels >= 0) & (levels <= 1), "q", levels, "it must be from 0 to 1")
        rows = self._below.reshape(-1, self.cells.size + 1)
        targets = levels.reshape(1, -1) * rows[:, -1:]
        searched = np.maximum(targets, np.finfo(float).tiny)
        cell = np.array(
            [row.searchsorted(each) - 1 for row, each in zip(rows, searched, strict=True)]
        )
        start, stop = (np.take_along_axis(rows, cell + step, axis=1) for step in (0, 1))
        below, above = (targets - start) / (stop - start), (stop - targets) / (stop - start)
        points = self.cells.quantile(cell, below, above)
        return points.reshape(self.masses.shape[:-1] + levels.shape)[()]

    def expectation(self, function: Callable[[NDArray], NDArray]) -> NDArray:
        """∫ function dP, for an elementwise NumPy function that is smooth inside each cell."""
        means = self.cells.means(function)
        with np.errstate(invalid="ignore"):
            return np.where(self.masses > 0, self.masses * means, 0).sum(axis=-1)

    def mean(self) -> NDArray:
        """The mean; not finite if the base has none."""
        return self.expectation(lambda x: x)

    def sd(self) -> NDArray:
        """The standard deviation."""
        centre = np.mean(self.quantile(0.5))  # Measuring from here avoids cancellation.
        first = self.expectation(lambda x: x - centre)
        second = self.expectation(lambda x: (x - centre) ** 2)
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(second), np.inf, np.sqrt(second - first**2))[()]

    @cached_property
    def _below(self) -> NDArray:
        return np.insert(np.cumsum(self.masses, axis=-1), 0, 0, axis=-1)

    @cached_property
    def _above(self) -> NDArray:
        return np.insert(np.cumsum(self.masses[..., ::-1], axis=-1), 0, 0, axis=-1)[..., ::-1]

    def _read(self, name: str, values: ArrayLike) -> NDArray:
        points = as_floats(name, values)
        size = points.size * self.masses[..., 0].size
        if size > MAX_VALUES:
            raise InputError(
                f"{name} has {points.size:,} points, which need {size:,} numbers, and the limit is "
                f"{MAX_VALUES:,}: pass them in parts"
            )
        return points
