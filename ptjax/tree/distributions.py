"""Distributions given by their cell masses: a fit's posterior mean, and its draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_rows
from ptjax.tree.cells import Cells

MAX_VALUES = 2**28


@dataclass(frozen=True, eq=False)
class Distributions:
    """One distribution, or a batch of them. A method of points gives shape (*batch, *points).

    Attributes:
        cells: The cells, whose ends are `cells.edges`.
        masses: The probability of each cell, (*batch, cells), without the atoms.
        atoms, atom_masses: The values that truly repeat, and their probabilities, (*batch, atoms).
    """

    cells: Cells
    masses: NDArray
    atoms: NDArray = field(default_factory=lambda: np.zeros(0), kw_only=True)
    atom_masses: NDArray = field(default_factory=lambda: np.zeros(0), kw_only=True)

    def log_pdf(self, x: ArrayLike) -> NDArray:
        """The log density; -inf outside the support."""
        points = self._read("x", x)
        cell, inside = self.cells.locate(points)
        with np.errstate(divide="ignore"):
            value = np.log(self.masses[..., cell]) + self.cells.log_density(cell, inside)
        return np.where(np.isnan(points), np.nan, np.where(points == inside, value, -np.inf))[()]

    def pdf(self, x: ArrayLike) -> NDArray:
        """The density, in the data's own units. It integrates to 1 less the atoms' mass."""
        return np.exp(self.log_pdf(x))

    def cdf(self, x: ArrayLike) -> NDArray:
        """P(X ≤ x)."""
        points = self._read("x", x)
        cell, inside = self.cells.locate(points)
        part = self.masses[..., cell] * self.cells.fractions(cell, inside)[0]
        on_atoms = _from_left(self.atom_masses)[..., self.atoms.searchsorted(points, "right")]
        return np.minimum(self._below[..., cell] + part + on_atoms, 1)

    def survival(self, x: ArrayLike) -> NDArray:
        """P(X > x), which keeps its precision far into the tail."""
        points = self._read("x", x)
        cell, inside = self.cells.locate(points)
        part = self.masses[..., cell] * self.cells.fractions(cell, inside)[1]
        on_atoms = _from_right(self.atom_masses)[..., self.atoms.searchsorted(points, "right")]
        return np.minimum(self._above[..., cell + 1] + part + on_atoms, 1)

    def hazard(self, x: ArrayLike) -> NDArray:
        """The density over the survival function; NaN where no mass is left."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.pdf(x) / self.survival(x)

    def quantile(self, q: ArrayLike) -> NDArray:
        """The point with probability `q` below it."""
        levels = self._read("q", q)
        require_rows((levels >= 0) & (levels <= 1), "q", levels, "it must be from 0 to 1")
        rows = self._below.reshape(-1, self.cells.size + 1)
        jumps = self.atom_masses.reshape(len(rows), self.atoms.size)
        targets = wanted = levels.reshape(1, -1) * (rows[:, -1:] + jumps.sum(axis=1, keepdims=True))
        # The CDF jumps at each atom: take out as much of the jump as each level has climbed.
        feet = self.cdf(self.atoms).reshape(jumps.shape) - jumps
        lowest, highest = np.array(-np.inf), np.array(np.inf)
        for atom, foot, jump in zip(self.atoms, feet.T[..., None], jumps.T[..., None], strict=True):
            targets = targets - np.clip(wanted - foot, 0, jump)
            lowest = np.where(wanted > foot, atom, lowest)
            highest = np.where(wanted <= foot + jump, np.minimum(atom, highest), highest)
        targets = np.where(levels.reshape(1, -1) == 1, rows[:, -1:], targets.clip(0, rows[:, -1:]))
        searched = np.maximum(targets, np.finfo(float).tiny)
        cell = np.array(
            [row.searchsorted(each) - 1 for row, each in zip(rows, searched, strict=True)]
        )
        start, stop = (np.take_along_axis(rows, cell + step, axis=1) for step in (0, 1))
        below, above = (targets - start) / (stop - start), (stop - targets) / (stop - start)
        points = np.clip(self.cells.quantile(cell, below, above), lowest, highest)
        return points.reshape(self.masses.shape[:-1] + levels.shape)[()]

    def expectation(self, function: Callable[[NDArray], NDArray]) -> NDArray:
        """∫ function dP, for an elementwise NumPy function that is smooth inside each cell."""
        means = self.cells.means(function)
        with np.errstate(invalid="ignore"):
            in_cells = np.where(self.masses > 0, self.masses * means, 0).sum(axis=-1)
        return in_cells + self.atom_masses @ function(self.atoms) if self.atoms.size else in_cells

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
        return _from_left(self.masses)

    @cached_property
    def _above(self) -> NDArray:
        return _from_right(self.masses)

    def _read(self, name: str, values: ArrayLike) -> NDArray:
        points = as_floats(name, values)
        size = points.size * self.masses[..., 0].size
        if size > MAX_VALUES:
            raise InputError(
                f"{name} has {points.size:,} points, which need {size:,} numbers, and the limit is "
                f"{MAX_VALUES:,}: pass them in parts"
            )
        return points


def _from_left(masses: NDArray) -> NDArray:
    """The sum of the masses before each position on the last axis, and then of all."""
    return np.cumulative_sum(masses, axis=-1, include_initial=True)


def _from_right(masses: NDArray) -> NDArray:
    return _from_left(masses[..., ::-1])[..., ::-1]
