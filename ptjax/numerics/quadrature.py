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
