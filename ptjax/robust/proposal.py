"""Fits a proposal to the tree given its shape, on the host.

The coordinates are the gaps between neighbouring cells' log densities, signed so that the shape
says "every gap is positive". The map from the splits' logits to the gaps preserves volume, so
their density is Π Y^a (1 - Y)^b / B(a, b) over the splits. Expectation propagation (EP) fits a
Gaussian to that density cut off at the walls, with one Gaussian *site* standing in for each wall.
The proposal then draws the gaps in turn, each from its EP conditional with the site swapped back
for the true wall. So every draw has the shape, and each gap leaves room for those to come.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx, expit

from ptjax.robust.cells import Cells

#: How many standard deviations from a wall a truncated normal's centre may lie.
FURTHEST = 25.0
_MOST_EXPANSIONS, _UPDATES_PER_EXPANSION, _SETTLED = 60, 4, 0.05


class Parameterisation(NamedTuple):
    """The map from gaps (cells - 1) to log densities (cells), up to a constant.

    Attributes:
        matrix: Its linear part, (cells, gaps).
        truncated: Which gaps must be positive. The one beside an unbounded cell is free.
        cell, log_shares: For a mode inside an inner cell, one gap is that cell's height above the
            mixture of its two neighbours, which have these shares. Otherwise the shares are
            (0, 1) and `mixed` is 0.
    """

    matrix: Any
    truncated: Any
    cell: Any
    log_shares: Any
    mixed: Any

    def heights(self, gaps: Any, xp: Any) -> Any:
        """Log densities (cells, draws) for gaps (gaps, draws), with `xp` NumPy or jax.numpy."""
        linear = self.matrix @ gaps
        sides = (linear[(self.cell + way) % len(linear)] for way in (-1, 1))
        mixture = xp.logaddexp(
            *(x + share for x, share in zip(sides, self.log_shares, strict=True))
        )
        return linear + self.mixed[:, None] * mixture[None]


class Proposal(NamedTuple):
    """Gap j has density ∝ exp(b x - precision x² / 2), with b = linear - coupling @ earlier."""

    coordinates: Parameterisation
    precision: Any
    linear: Any
    coupling: Any


def log_widths(cells: Cells) -> NDArray:
    """Log widths in spans, where an unbounded cell counts as one span."""
    return np.log(cells.lengths / cells.span)


def around_peak(cells: Cells, peak: int) -> Parameterisation:
    """For histograms that rise to the cell `peak` and then fall."""
    gap, bounded = np.arange(len(cells) - 1), np.isfinite(cells.widths)
    matrix = np.tri(len(cells), len(gap), -1) * np.where(gap < peak, 1, -1)
    no_mixture = np.array([-np.inf, 0]), np.zeros(len(cells))
    return Parameterisation(matrix, bounded[:-1] & bounded[1:], np.int32(peak), *no_mixture)


def around_mode(cells: Cells, mode: float) -> Parameterisation:
    """For histograms that a density with this mode can have."""
    cell, *lengths = cells.around(mode)
    coordinates = around_peak(cells, cell)
    neighbours = np.clip([cell - 1, cell + 1], 0, len(cells) - 1)
    shares = np.array(lengths) / cells.lengths[cell]
    shares[np.isinf(cells.widths[neighbours])] = 0
    matrix, truncated, mixed = coordinates.matrix, coordinates.truncated, coordinates.mixed
    if 0 < cell < len(cells) - 1:
        # One free gap joins the two neighbours directly, and the other lifts the mode's cell.
        matrix[:, cell], truncated[cell - 1] = 0, False
    own = min(cell, len(cells) - 2)
    matrix[cell] = 0
    if cell == 0:
        matrix[:, 0] = 0
    matrix[cell, own], truncated[own], mixed[cell] = 1, shares.any(), shares.any()
    with np.errstate(divide="ignore"):
        return coordinates._replace(log_shares=np.log(shares)) if shares.any() else coordinates


class Fitter:
    """Fits proposals for one tree."""

    def __init__(self, cells: Cells) -> None:
        self._log_widths, self._start = log_widths(cells), cells.log_means - log_widths(cells)
        self._members = cells.members
        # The density is a product of powers of the nodes' masses.
        self._powers = np.append(np.zeros(len(cells)), -cells.alpha.sum(axis=1))
        self._powers[cells.children.ravel()] += cells.alpha.ravel()

    def fit(self, coordinates: Parameterisation) -> Proposal:
        gaps = self._starting_gaps(coordinates)
        sd = np.abs(np.diag(self._expand(coordinates, gaps)[1]) + 1) ** -0.5
        gaps = np.where(coordinates.truncated, np.maximum(gaps, sd / len(gaps)), gaps)
        sites = np.zeros((2, len(gaps)))
        for _ in range(_MOST_EXPANSIONS):
            gradient, curvature, heights = self._expand(coordinates, gaps)
            # Just enough curvature to be a Gaussian, where the density is flat or convex.
            values, vectors = np.linalg.eigh(curvature * np.outer(sd, sd))
            precision = (vectors * np.maximum(values, FURTHEST**-2)) @ vectors.T / np.outer(sd, sd)
            linear = gradient + precision @ gaps
            for _ in range(_UPDATES_PER_EXPANSION):
                mean, variance = _marginals(precision, linear, sites)
                sites += 0.6 * (
                    coordinates.truncated * _matched_sites(mean, variance, sites) - sites
                )
            mean, variance = _marginals(precision, linear, sites)
            step = np.where(coordinates.truncated, np.maximum(mean, gaps / 10), mean) - gaps
            change = np.sqrt(variance) / sd
            if max(np.abs(step / sd).max(), np.abs(change - 1).max()) < _SETTLED:
                break
            # The expansion holds while no cell that has much mass moves far.
            moved = coordinates.heights((gaps + step)[:, None], np)[:, 0] - heights
            moved -= moved[np.argmax(heights + self._log_widths)]
            relative_change = np.max(np.abs(moved) / (1 + (heights.max() - heights) / 2))
            gaps, sd = gaps + step / max(relative_change, 1), sd * np.minimum(change, 2)
        return _in_turn(coordinates, precision, linear, sites)

    def _starting_gaps(self, coordinates: Parameterisation) -> NDArray:
        columns = np.column_stack([coordinates.matrix, 1 - coordinates.mixed])
        target = self._start - coordinates.mixed * self._start.max()
        gaps = np.linalg.solve(columns, target)[:-1]
        return np.where(coordinates.truncated, np.maximum(gaps, 0), gaps)

    def _expand(
        self, coordinates: Parameterisation, gaps: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """The log density's gradient and minus its Hessian, and the heights."""
        heights = coordinates.heights(gaps[:, None], np)[:, 0]
        within = np.where(self._members, heights + self._log_widths, -np.inf)
        within = np.exp(within - within.max(axis=1, keepdims=True))
        within /= within.sum(axis=1, keepdims=True)
        gradient = self._powers @ within
        curvature = (within.T * self._powers) @ within - np.diag(gradient)
        left, right = (coordinates.cell + np.array([-1, 1])) % len(heights)
        share = expit(heights[left] - heights[right] - np.diff(coordinates.log_shares)[0])
        mixture = share * coordinates.matrix[left] + (1 - share) * coordinates.matrix[right]
        jacobian = coordinates.matrix + np.outer(coordinates.mixed, mixture)
        return gradient @ jacobian, jacobian.T @ curvature @ jacobian, heights


def floored_precision(precision: Any, linear: Any, xp: Any) -> Any:
    """A precision high enough to keep the centre within `FURTHEST` of the wall.

    Further out the law is exponential to within 1 / FURTHEST², and its normaliser underflows.
    """
    return xp.maximum(precision, (xp.minimum(linear, 0) / FURTHEST) ** 2)


def _marginals(precision: NDArray, linear: NDArray, sites: NDArray) -> tuple[NDArray, NDArray]:
    covariance = np.linalg.inv(precision + np.diag(sites[0]))
    return covariance @ (linear + sites[1]), np.diag(covariance)


def _matched_sites(mean: NDArray, variance: NDArray, sites: NDArray) -> NDArray:
    """The sites (precision, linear) that give each marginal the moments that its wall would."""
    linear = mean / variance - sites[1]
    precision = floored_precision(np.maximum(1 / variance - sites[0], 1e-9 / variance), linear, np)
    wall = -linear / np.sqrt(precision)
    hazard = np.sqrt(2 / np.pi) / erfcx(np.maximum(wall, -FURTHEST) / np.sqrt(2))
    matched = precision / (1 - hazard * (hazard - wall))
    return np.stack([matched - precision, matched * (hazard - wall) / np.sqrt(precision) - linear])


def _in_turn(
    coordinates: Parameterisation, precision: NDArray, linear: NDArray, sites: NDArray
) -> Proposal:
    """Integrate out the gaps from the last to the first."""
    precision, linear = precision + np.diag(sites[0]), linear + sites[1]
    for j in reversed(range(1, len(linear))):
        ratio = precision[j, :j] / precision[j, j]
        precision[:j, :j] -= np.outer(ratio, precision[j, :j])
        linear[:j] -= ratio * linear[j]
    own = np.maximum(np.diag(precision) - sites[0], 1e-9 * np.diag(precision))
    return Proposal(coordinates, own, linear - sites[1], np.tril(precision, -1))
