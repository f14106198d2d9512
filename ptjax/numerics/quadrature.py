"""Gauss rules."""

from functools import cache

import numpy as np

_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(5)
# Five-point Gauss–Legendre on (0, 1).
NODES, WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2


@cache
def hermite_rule(size: int) -> tuple[list[float], list[float]]:
    """The nodes and weights for an expectation under N(0, 1)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes.tolist(), (weights / weights.sum()).tolist()
