"""One draw's bounds as a plain linear programme: the baseline, and the tests' oracle.

The unknowns are the weights of uniform distributions between the mode and each point of a grid.
It shares no code with ptjax, and takes the exact antiderivative of the function.
"""

import numpy as np
from scipy.optimize import linprog, minimize_scalar

TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def programme(edges, antiderivative, mode, points_per_cell, breaks=()):
    """The costs, and the matrix from weights to cell masses."""
    knots = np.unique([*edges, mode, *(x for x in breaks if edges[0] < x < edges[-1])])
    steps = (1 - np.cos(np.linspace(0, np.pi, points_per_cell + 1))) / 2
    grid = (knots[:-1, None] + np.diff(knots)[:, None] * steps).ravel()
    nearby = mode + np.array([-1e-8, 1e-8]) * (edges[-1] - edges[0])  # These stand for atoms.
    grid = np.unique(np.clip([*grid, *nearby], edges[0], edges[-1]))
    grid = grid[np.abs(grid - mode) > 1e-9 * (edges[-1] - edges[0])]
    start, stop = np.minimum(grid, mode), np.maximum(grid, mode)
    overlap = np.minimum(stop, edges[1:, None]) - np.maximum(start, edges[:-1, None])
    costs = (antiderivative(stop) - antiderivative(start)) / (stop - start)
    return costs, np.maximum(overlap, 0) / (stop - start)


def least(costs, matrix, masses, options=None):
    """The minimum, or +inf if the masses are infeasible."""
    result = linprog(costs, A_eq=matrix, b_eq=masses, method="highs", options=options)
    return result.fun if result.status == 0 else np.inf


def bounds_at(edges, masses, antiderivative, mode, points_per_cell=600, breaks=()):
    """The lower and upper bound for a known mode."""
    costs, matrix = programme(edges, antiderivative, mode, points_per_cell, breaks)
    return least(costs, matrix, masses, TIGHT), -least(-costs, matrix, masses, TIGHT)


def bounds_over_modes(edges, masses, antiderivative, breaks=(), modes_per_cell=8):
    """The bounds for an unknown mode: a scan over modes, then a search around the best."""
    peak = np.argmax(masses / np.diff(edges))
    near = edges[max(peak - 1, 0) : peak + 3]
    modes = np.linspace(near[:-1], near[1:], modes_per_cell + 1).ravel()
    modes = np.unique([*modes, *(x for x in breaks if near[0] < x < near[-1])])
    found = []
    for sign in (1, -1):

        def at(mode, points=60, sign=sign):
            costs, matrix = programme(edges, antiderivative, mode, points, breaks)
            return min(least(sign * costs, matrix, masses, TIGHT), 1e6)

        best = np.argmin([at(mode) for mode in modes])
        around = modes[max(best - 1, 0)], modes[min(best + 1, len(modes) - 1)]
        search = minimize_scalar(at, bounds=around, options={"xatol": 1e-4, "maxiter": 12})
        found.append(sign * min(at(modes[best], 600), at(search.x, 600)))
    return tuple(found)


def random_masses(generator, edges, mode):
    """The cell masses of a random mixture of uniforms from the mode."""
    matrix = programme(edges, np.zeros_like, mode, 1)[1]
    return matrix @ generator.dirichlet(np.full(matrix.shape[1], 0.7))


def random_function(generator):
    """A wave plus a jump and a corner on [0, 4]: the function, its antiderivative, its breaks."""
    speed, phase = generator.uniform(0.5, 6, 2)
    (jump, corner), sizes = generator.uniform(0, 4, 2), generator.normal(size=2)

    def function(x):
        return np.sin(speed * x + phase) + sizes[0] * (x > jump) + sizes[1] * np.abs(x - corner)

    def antiderivative(x):
        rough = sizes[0] * np.maximum(x, jump) + sizes[1] * (x - corner) * np.abs(x - corner) / 2
        return rough - np.cos(speed * x + phase) / speed

    return function, antiderivative, (jump, corner)
