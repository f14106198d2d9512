"""The limiting distributions behind one draw's sharp bounds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_rows
from ptjax.numerics.programs import program
from ptjax.robust.cells import NEGLIGIBLE, Cells, read_cells
from ptjax.robust.kernels import Sharp
from ptjax.robust.per_draw import pose
from ptjax.robust.pieces import cell_of_piece
from ptjax.robust.quantities import read_quantity
from ptjax.robust.tables import Problem, stack
from ptjax.tree import PolyaTree

# Mass that lies this many spans away stands for mass that escapes to infinity.
_ESCAPED = 1e6


@dataclass(frozen=True, eq=False)
class ExtremeDistribution:
    """Atoms plus a step density: a limit of densities that have the shape and the cell masses.

    Attributes:
        value: The bound.
        atoms, atom_masses: Where the atoms are, and their masses. An atom on a cut point is the
            limit from one side. One at infinity is mass that spreads out without limit.
        edges, heights: The density is `heights[i]` from `edges[i]` to `edges[i + 1]`.
        mode: The mode, or None with no shape.
    """

    value: float
    atoms: NDArray
    atom_masses: NDArray
    edges: NDArray
    heights: NDArray
    mode: float | None

    def cdf(self, x: ArrayLike) -> NDArray:
        """P(X ≤ x)."""
        x = as_floats("x", x)
        smooth = np.append(0, np.cumsum(self.heights * np.diff(self.edges)))
        return np.interp(x, self.edges, smooth) + (x[..., None] >= self.atoms) @ self.atom_masses


class Extremes(NamedTuple):
    """The distributions that reach the lower and the upper bound of `quantity`."""

    lower: ExtremeDistribution
    upper: ExtremeDistribution
    quantity: str

    def plot(self, ax: Any = None) -> Any:
        """Draw both, and return the matplotlib figure."""
        from ptjax.robust.plots import plot_extremes

        return plot_extremes(*self, ax)


def extreme_distributions(
    tree: PolyaTree,
    quantity: Any,
    masses: ArrayLike,
    shape: str | None = None,
    *,
    mode: float | None = None,
) -> Extremes:
    """For one draw of the cell masses, the distributions that reach the sharp bounds.

    Args:
        masses: One for each of the tree's cells, such as a row of `sample_masses`. The other
            arguments are those of `robust_bounds`.

    >>> import ptjax
    >>> tree = ptjax.PolyaTree.from_splits((0, 2), {"": (1, 3, 1)})
    >>> lower = ptjax.extreme_distributions(tree, ptjax.Mean(), [0.75, 0.25], "nonincreasing").lower
    >>> print(f"{lower.value:.3f}", lower.atoms, lower.atom_masses.round(3), lower.heights.round(3))
    0.500 [0.] [0.5] [0.25]
    """
    cells, quantity = read_cells(tree, shape, mode), read_quantity(quantity)
    masses = _read_masses(masses, cells)
    solve = _unshaped if cells.shape == "none" else _shaped
    (lower,), (upper,) = pose(cells, [quantity])
    return Extremes(solve(lower, masses, 1), solve(upper, masses, -1), str(quantity))


def _read_masses(masses: ArrayLike, cells: Cells) -> NDArray:
    values = as_floats("masses", masses)
    if values.shape != cells.kept.shape:
        raise InputError(f"masses has shape {values.shape}: the tree has {len(cells.kept)} cells")
    require_rows(values >= 0, "masses", values, "it must be at least 0")
    require_rows(cells.kept | (values == 0), "masses", values, "the tree leaves that cell empty")
    if not abs(values.sum() - 1) < 1e-4:
        raise InputError(f"masses sum to {values.sum():g}: they must sum to 1")
    return values[cells.kept]


def _unshaped(problem: Problem, masses: NDArray, sign: int) -> ExtremeDistribution:
    cells, pieces, held = problem.cells, problem.pieces, np.flatnonzero(masses)
    best = np.lexsort((pieces.least, cell_of_piece(pieces.firsts)))[pieces.firsts[held]]
    atoms = (pieces.points[best] + pieces.points[best + 1]) / 2
    margin = NEGLIGIBLE * cells.lengths[held]
    for ends in (cells.edges[held], cells.edges[held + 1]):
        atoms = np.where(np.abs(atoms - ends) < margin, ends, atoms)
    value = sign * float(masses[held] @ pieces.least[best])
    return ExtremeDistribution(
        value, _or_infinity(atoms, cells), masses[held], cells.cuts[[0, -1]], np.zeros(1), None
    )


def _shaped(problem: Problem, masses: NDArray, sign: int) -> ExtremeDistribution:
    with jax.enable_x64(True):
        values = np.asarray(_by_mode(stack([problem], "sharp"), masses))
    if values.min() == np.inf:
        raise InputError(
            f"no {problem.cells.shape} density has these masses: take them from sample_masses"
        )
    index = problem.modes()[values.argmin()]
    cells, mode = problem.cells, float(problem.pieces.points[index])
    ends, weights = _mixture(problem, masses, index)
    ends = _or_infinity(ends, cells)
    own_width = cells.lengths[cells.around(mode)[0]]
    ends[np.abs(ends - mode) < NEGLIGIBLE * own_width] = mode
    is_atom = (ends == mode) | np.isinf(ends)
    atoms, which = np.unique(ends[is_atom], return_inverse=True)
    edges = np.union1d(ends[~is_atom], [mode])
    start, stop = np.minimum(ends[~is_atom], mode), np.maximum(ends[~is_atom], mode)
    covers = (edges[:-1, None] >= start) & (edges[1:, None] <= stop)
    heights = covers @ (weights[~is_atom] / (stop - start))
    value = sign * float(problem.centre + problem.scale * values.min())
    atom_masses = np.bincount(which, weights[is_atom], len(atoms)).astype(float)
    return ExtremeDistribution(value, atoms, atom_masses, edges, heights, mode)


@program
def _by_mode(tables: Sharp, masses: jax.Array) -> jax.Array:
    return jax.tree.map(lambda x: x[0], tables).by_mode(masses[:, None])[:, 0]


def _mixture(problem: Problem, masses: NDArray, index: int) -> tuple[NDArray, NDArray]:
    """The far ends and weights of the best mixture of uniforms from the mode `points[index]`.

    The constraints are on the histogram's drops, since a uniform adds to only two of those.
    """
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    cells, points = problem.cells, problem.pieces.points
    own, *lengths = cells.around(points[index])
    widths, cell_of = cells.widths / cells.span, cell_of_piece(problem.pieces.firsts)
    heights = np.pad(masses / widths, 1)
    outward = np.sign(np.arange(len(cells)) - own)
    drops = heights[1:-1] - heights[np.arange(len(cells)) + 1 + outward]
    drops = np.where(problem.bounded, drops, masses)
    drops[own] = masses[own] - heights[[own, own + 2]] @ lengths / cells.span

    # Each piece gives the uniform from the mode to its outer end; the unknowns are their masses.
    is_right = np.arange(len(cell_of)) >= index
    ends = np.where(is_right, points[1:], points[:-1])
    left, right = problem.averages_from(index, 0, len(cell_of))
    distance, cost = (np.append(a[::-1], b) for a, b in zip(left, right, strict=True))
    inner_edge = np.where(is_right, cells.edges[cell_of], cells.edges[cell_of + 1])
    outside, bounded = cell_of != own, problem.bounded[cell_of]
    reach = np.where(outside, np.abs(ends - inner_edge) / cells.span, 0)
    share = reach / widths[cell_of]
    on_own = np.where(outside, np.where(bounded, share, reach) / distance, 1)
    neighbour = cell_of - outward[cell_of]
    on_neighbour = outside * (1 - share) / distance
    on_neighbour *= np.where(neighbour == own, np.take(lengths, is_right) / cells.span, 1)
    rows, columns = np.append(cell_of, neighbour), np.tile(np.arange(len(ends)), 2)
    matrix = coo_array((np.append(on_own, on_neighbour), (rows, columns)))
    solution = linprog(np.clip(cost, -1e9, 1e9), A_eq=matrix, b_eq=np.maximum(drops, 0))
    if not solution.success:
        raise FloatingPointError(f"no extreme distribution was found: {solution.message}")
    used = np.flatnonzero(solution.x > 1e-12)
    # A step that belongs between two grid points comes out shared between them: join it up.
    joins = (np.diff(used) == 1) & (np.diff(cell_of[used]) == 0) & (used[1:] != index)
    step = np.cumsum(np.append(0, ~joins | problem.pieces.is_step))
    weights = np.bincount(step, solution.x[used])
    drop = solution.x[used] / distance[used]
    return np.bincount(step, drop * ends[used]) / np.bincount(step, drop), weights


def _or_infinity(points: NDArray, cells: Cells) -> NDArray:
    beyond = points - np.clip(points, *cells.cuts[[0, -1]])
    return np.where(np.abs(beyond) > _ESCAPED * cells.span, np.copysign(np.inf, beyond), points)
