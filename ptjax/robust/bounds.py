"""Robust bounds on expectations and on the predictive CDF (Lavine 1994, section 3)."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from ptjax.checks import InputError, as_floats, require_count, require_rows
from ptjax.numerics.padding import bucket
from ptjax.robust.averaging import Averager, Effort
from ptjax.robust.cells import NEGLIGIBLE, Cells, read_cells
from ptjax.robust.kernels import Unshaped
from ptjax.robust.per_draw import evaluate, pose, require_method
from ptjax.robust.pieces import tabulate
from ptjax.robust.quantities import Probability, Quantity, read_quantity
from ptjax.robust.rejection import Draws
from ptjax.robust.results import Bounds, Envelope
from ptjax.robust.tables import stack
from ptjax.tree import PolyaTree

MAX_GRID_POINTS, MAX_KEPT_MASSES = 4096, 2**27
_DEFAULT_DRAWS, _DEFAULT_ENVELOPE_DRAWS, _CELLS_AT_FULL_DRAWS = 100_000, 20_000, 32
_FIGURES = ("lower", "upper", "lower_se", "upper_se")
_GRID_STRETCHES, _GRID_POINTS, _NUMBERS_PER_BLOCK = 32, 160, 2**16


def robust_bounds(
    tree: PolyaTree,
    quantity: Any,
    shape: str | None = None,
    *,
    mode: float | None = None,
    method: str = "sharp",
    num_samples: int | None = None,
    target_error: float | None = None,
    sampler: str = "auto",
    seed: int = 0,
) -> Bounds:
    """The range of an expectation over every prior that agrees with a tree and a shape.

    The tree fixes the law of the cell masses T. Inside the cells the density p may be anything
    that has the shape, and T is conditioned on such a density existing. The lower bound is

        E[ inf { ∫ g p : p has the shape and the masses T } | some p does ],

    and the upper bound has sup. The tree's base plays no part. For an updated tree the bounds
    hold given the cell counts, not given the points' exact values.

    Args:
        tree: Any `PolyaTree`; at most 256 cells under a shape.
        quantity: `Mean`, `Moment`, `Probability`, `Expectation`, or a function g of an array.
        shape: "none" (the default), "nonincreasing", "nondecreasing" or "unimodal". With none the
            bounds are exact, which meets any `num_samples` or `target_error` without a draw.
        mode: A unimodal density's mode. If it is left out, each draw takes its most extreme mode.
        method: "sharp", or for monotone shapes "relaxed": O'Hagan and Berger's wider bounds, from
            two steps in each cell that need not join up to a monotone density.
        num_samples: The number of draws, rejected ones included. The default is 100,000, or fewer
            above 32 cells or if the draws need annealing.
        target_error: In place of `num_samples`, the standard error that both bounds must reach.
        sampler: "rejection"; "importance", whose draws all have the shape; or "auto", which
            rejects if a tenth of draws would be kept.
        seed: The same seed gives the same result.

    >>> import ptjax
    >>> tree = ptjax.PolyaTree.from_splits((0, 4), {"": (1, 30, 10), "1": (2, 6, 4)})
    >>> bounds = ptjax.robust_bounds(tree, ptjax.Mean())
    >>> print(f"{bounds.lower:.2f} {bounds.upper:.2f}")
    0.35 1.45
    """
    quantity, effort = read_quantity(quantity), Effort(num_samples, target_error, sampler, seed)
    cells = _read_class(tree, shape, mode, method, effort)
    if cells.shape == "none":
        pieces, held = tabulate(quantity, cells), cells.log_means > -np.inf
        masses = softmax(cells.log_means)[held] + np.finfo(float).tiny  # So that 0 · inf is inf.
        exact = masses @ pieces.cell_least()[held], -masses @ (-pieces).cell_least()[held]
        figures, about = _exact(*exact)
    else:
        figures, about = _estimate(cells, [quantity], method, effort, _DEFAULT_DRAWS)
    numbers = dict(zip(_FIGURES, figures.ravel().tolist(), strict=True))
    return Bounds(**numbers, **about, quantity=str(quantity))


def cdf_envelope(
    tree: PolyaTree,
    shape: str | None = None,
    *,
    grid: ArrayLike | None = None,
    mode: float | None = None,
    method: str = "sharp",
    num_samples: int | None = None,
    target_error: float | None = None,
    sampler: str = "auto",
    seed: int = 0,
) -> Envelope:
    """The range of the predictive CDF at each point of a grid, from one set of draws.

    The result's `quantile` method inverts it. The other arguments are those of `robust_bounds`,
    but the default is 20,000 draws.

    Args:
        grid: Increasing points, at most 4,096. The default has about 200: the cut points, points
            between them, and points on both sides of each place where a bound can jump.

    >>> import ptjax
    >>> tree = ptjax.PolyaTree.from_splits((0, 4), {"": (1, 30, 10), "1": (2, 6, 4)})
    >>> bounds = ptjax.cdf_envelope(tree).quantile(0.8)
    >>> print(f"{bounds.lower:.3f} {bounds.upper:.3f}")
    1.000 2.000
    """
    effort = Effort(num_samples, target_error, sampler, seed)
    cells = _read_class(tree, shape, mode, method, effort)
    points = _default_grid(cells) if grid is None else _read_grid(grid)
    if cells.shape == "none":
        below, at = np.append(0, np.cumsum(softmax(cells.log_means))), cells.snap(points)
        below /= below[-1]
        passed = np.searchsorted(cells.edges[1:], at, "right")
        figures, about = _exact(below[passed], below[np.searchsorted(cells.edges[:-1], at)])
    else:
        quantities = [Probability(high=point) for point in points]
        figures, about = _estimate(cells, quantities, method, effort, _DEFAULT_ENVELOPE_DRAWS)
    support = float(cells.edges[0]), float(cells.edges[-1])
    return Envelope(
        **dict(zip(_FIGURES, figures, strict=True)), **about, grid=points, support=support
    )


def sample_masses(
    tree: PolyaTree,
    shape: str,
    *,
    mode: float | None = None,
    num_samples: int = 1000,
    seed: int = 0,
) -> NDArray:
    """Draws of the cell masses given that they allow the shape, (num_samples, cells).

    Where rejection would be slow they are resampled from weighted draws, so some repeat.
    """
    cells = read_cells(tree, shape, mode)
    if cells.shape == "none":
        raise InputError("shape is 'none': draw from the tree itself, with tree.sample_measures")
    require_count("num_samples", num_samples, 1, MAX_KEPT_MASSES // len(cells.kept))
    averager = Averager(cells, Effort(None, None, "auto", seed))
    jobs: list[Draws] = []
    kept = 0
    while kept < num_samples:
        jobs.append(averager.draw(1 + len(jobs), averager.sampler.job_size))
        kept += len(jobs[-1].log_weights)
    chosen = np.arange(num_samples)
    if averager.sampler.name == "importance":
        weights = softmax(np.concatenate([job.log_weights for job in jobs]))
        chosen = np.random.default_rng(seed).choice(kept, num_samples, p=weights)
    masses = np.zeros((num_samples, len(cells.kept)))
    masses[:, cells.kept] = np.hstack([job.masses for job in jobs]).T[chosen]
    return masses / masses.sum(axis=1, keepdims=True)


def _read_class(tree: Any, shape: str | None, mode: Any, method: str, effort: Effort) -> Cells:
    cells = read_cells(tree, shape, mode)
    require_method(method, cells)
    if cells.shape == "none" and effort.sampler != "auto":
        raise InputError(f"sampler is {effort.sampler!r}, but with no shape nothing is drawn")
    return cells


def _exact(lower: Any, upper: Any) -> tuple[NDArray, dict[str, Any]]:
    about = {"log_shape_probability": 0.0, "log_shape_probability_se": 0.0, "shape": "none"}
    about |= {"mode": None, "method": "sharp", "sampler": "exact"}
    figures = np.stack([lower, upper, np.zeros_like(lower), np.zeros_like(upper)])
    return figures, about | {"num_samples": 0, "effective_samples": np.inf}


def _estimate(
    cells: Cells, quantities: Sequence[Quantity], method: str, effort: Effort, default_draws: int
) -> tuple[NDArray, dict[str, Any]]:
    """The lower and upper bounds and their errors, (4, quantities), and how they were found."""
    lower, upper = pose(cells, quantities)
    infinite = np.array([problem.is_infinite() for problem in lower + upper])
    centres, scales = np.tile([(problem.centre, problem.scale) for problem in lower], (2, 1)).T
    # An infinite bound needs no draws, so the cheapest tables stand in for its own.
    trivial = Unshaped._make([np.zeros((len(lower), len(cells)))])
    tables = [
        trivial if skip.all() else stack(problems, method)
        for problems, skip in zip((lower, upper), np.split(infinite, 2), strict=True)
    ]

    def for_draws(masses: NDArray) -> NDArray:
        return np.concatenate(evaluate(on_device, masses))

    averager = Averager(cells, effort)
    with jax.enable_x64(averager.x64):
        on_device = jax.device_put(tables)
    block_size = max(_NUMBERS_PER_BLOCK // bucket(len(cells) * len(quantities), 4), 512)
    default_draws //= -(-len(cells) // _CELLS_AT_FULL_DRAWS)
    tally = averager.average(for_draws, scales, block_size, default_draws)
    means, errors = tally.means()
    means = np.where(infinite, np.repeat([-np.inf, np.inf], len(lower)), centres + scales * means)
    # Rounding must not take a bound past the function's own range.
    ranges = [(problem.pieces.least.min(), problem.pieces.most.max()) for problem in lower]
    means = np.clip(means, *np.tile(ranges, (2, 1)).T)
    log_probability, log_error = tally.log_mean_weight()
    return np.append(means, scales * errors).reshape(4, -1), {
        "log_shape_probability": min(log_probability, 0.0),
        "log_shape_probability_se": log_error,
        "shape": cells.shape,
        "mode": cells.mode if cells.shape == "unimodal" else None,
        "method": method,
        "sampler": averager.sampler.name,
        "num_samples": tally.num_draws,
        "effective_samples": tally.effective_draws,
    }


def _read_grid(grid: ArrayLike) -> NDArray:
    points = np.atleast_1d(as_floats("grid", grid))
    if points.ndim != 1:
        raise InputError(f"grid has shape {points.shape}: it must be a list of points")
    require_count("the number of grid points", len(points), 1, MAX_GRID_POINTS)
    require_rows(np.isfinite(points), "grid", points, "it must be finite")
    rising = np.diff(points, prepend=-np.inf) > 0
    require_rows(rising, "grid", points, "it must be above the point before")
    return points


def _default_grid(cells: Cells) -> NDArray:
    cuts = cells.cuts
    count = len(cuts) if cells.shape == "none" else min(len(cuts), _GRID_STRETCHES + 1)
    knots = cuts[np.linspace(0, len(cuts) - 1, count).round().astype(int)]
    # A bound jumps where an atom can sit: at the mode, or at any cut point if there is none.
    jumps = knots if cells.mode is None else np.array([cells.mode])
    knots = np.union1d(knots, jumps)
    if np.isinf(cells.edges[0]):
        knots = np.append(knots[0] - cells.span * np.array([4, 1, 0.25]), knots)
    if np.isinf(cells.edges[-1]):
        knots = np.append(knots, knots[-1] + cells.span * np.array([0.25, 1, 4]))
    steps, at = np.diff(knots), np.searchsorted(knots, jumps)
    shares = np.linspace(0, 1, -(-_GRID_POINTS // len(steps)), endpoint=False)
    margins = np.pad(2 * NEGLIGIBLE * steps, 1)
    between = (knots[:-1, None] + steps[:, None] * shares).ravel()
    return np.unique(np.concatenate([knots, between, jumps - margins[at], jumps + margins[at + 1]]))
