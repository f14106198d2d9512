"""Quadrature rules."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(5)
# Five-point Gauss–Legendre on (0, 1).
NODES, WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2
# Four-point Gauss–Lobatto on [0, 1], which includes both ends.
LOBATTO_NODES = (1 + np.array([-1, -(5**-0.5), 5**-0.5, 1])) / 2
LOBATTO_WEIGHTS = np.array([1, 5, 5, 1]) / 12


@cache
def hermite_rule(size: int) -> tuple[list[float], list[float]]:
    """The nodes and weights for an expectation under N(0, 1)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes.tolist(), (weights / weights.sum()).tolist()


def tanh_sinh_rule(reach: float, size: int) -> tuple[NDArray, NDArray, NDArray]:
    """Nodes u and 1 - u, and weights, of a rule on (0, 1) that copes with singular ends."""
    t = np.linspace(-reach, reach, size)
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    weights = np.cosh(t) * nodes * nodes[::-1]
    return nodes, nodes[::-1], weights / weights.sum()


def tanh_sinh_sum(terms: Any, unbounded: Any) -> Any:
    """The sum of that rule's terms (..., intervals, nodes), or ±inf for a tail that diverges.

    A convergent integral gets nothing from the outermost nodes.
    """
    xp, outermost = terms.__array_namespace__(), terms[..., 0] + terms[..., -1]
    diverges = abs(outermost) > 1e-3 * abs(terms).sum(axis=-1)
    diverges &= xp.broadcast_to(unbounded, diverges.shape)
    return xp.where(diverges, xp.where(outermost > 0, xp.inf, -xp.inf), terms.sum(axis=-1))


def log_gamma_rule(shape: NDArray, size: int) -> tuple[NDArray, NDArray]:
    """Nodes and weights (size, ...) for the log of a gamma variable of mean 1.

    It is the trapezoid rule from -6 to 3 rough sds, with steps that lengthen into the long tail.
    """
    scores, spreading = np.linspace(-6.0, 3.0, size).reshape(-1, *(1,) * shape.ndim), 0.2
    log_slope = -spreading * scores / np.sqrt(np.maximum(shape, 0.5))
    nodes = -np.expm1(log_slope) / spreading
    weights = np.exp(shape * (nodes - np.expm1(nodes)) + log_slope)
    return nodes, weights / weights.sum(axis=0)


def gauss_rule(points: NDArray, masses: NDArray, size: int) -> tuple[NDArray, NDArray]:
    """Nodes and weights (rows, size) with the first moments of distributions (points, rows).

    Lanczos steps give the Jacobi matrix, whose eigenvalues are the nodes (Golub and Welsch).
    A row with a missing value gets NaN.
    """
    mean = np.einsum("pr,pr->r", masses, points)
    points, vector = points - mean, np.sqrt(masses)
    jacobi, before = np.zeros((len(mean), size + 1, size)), 0 * vector
    for k in range(size):
        moved = points * vector
        jacobi[:, k, k] = diagonal = np.einsum("pr,pr->r", moved, vector)
        moved -= diagonal * vector + before
        jacobi[:, k + 1, k] = length = np.sqrt(np.einsum("pr,pr->r", moved, moved))
        before, vector = length * vector, moved / length
    nodes, vectors = np.linalg.eigh(np.nan_to_num(jacobi[:, :size]))
    return mean[:, None] + nodes, vectors[:, 0] ** 2
