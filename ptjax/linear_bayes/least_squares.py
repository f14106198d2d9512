"""Goldstein's Theorem 2.1 as a least-squares problem.

Everything that it needs is the *bordered* matrix [[D, b], [b', e]]: the second moments of the basis
functions and, last, of the target. A *root* R of that matrix has R'R equal to it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.linear_bayes.polynomials import Polynomials

# Relative to the largest, singular values below this are rounding in a root of a float64 matrix.
RESOLUTION = 3e-8


class Problem(NamedTuple):
    """What a source of prior moments hands to `bayes_polynomial`.

    Attributes:
        polynomials: The q of the basis functions U_λ.
        offset: What was subtracted from the target to centre it.
        matrices: The bordered matrix and then, if it was simulated, its jackknife replicates.
        resolution: As for `solve`.
    """

    polynomials: Polynomials
    offset: float
    matrices: NDArray
    resolution: float = RESOLUTION


def bordered(gram: NDArray, cross: NDArray, square: NDArray | float) -> NDArray:
    """[[D, b], [b', e]], over any leading axes."""
    last = np.concatenate([cross, np.asarray(square)[..., None]], axis=-1)
    return np.concatenate([np.concatenate([gram, cross[..., None]], -1), last[..., None, :]], -2)


def square_root(matrix: NDArray) -> NDArray:
    """A root of a matrix that is positive semidefinite but for rounding."""
    size = diagonal_scale(matrix)
    values, vectors = np.linalg.eigh(matrix / np.outer(size, size))
    values[values < np.finfo(float).eps * values[-1]] = 0
    return np.sqrt(values)[:, None] * vectors.T * np.where(np.diag(matrix) > 0, size, 0)


def solve(root: NDArray, count: int, resolution: float = RESOLUTION) -> tuple[NDArray, float]:
    """λ = D⁻¹b on the first `count` basis functions, and the risk e - b'D⁻¹b.

    Where D is singular at this `resolution`, many λ give the best rule. This is the smallest, with
    each function scaled to unit size.
    """
    size = np.linalg.norm(root[:, :count], axis=0)
    size[size == 0] = np.inf
    coefficients = np.zeros(root.shape[1] - 1)
    coefficients[:count] = (
        np.linalg.lstsq(root[:, :count] / size, root[:, -1], resolution)[0] / size
    )
    return coefficients, float(np.sum((root[:, :-1] @ coefficients - root[:, -1]) ** 2))


def require_semidefinite(matrix: NDArray, rounding: NDArray, size: NDArray, fault: str) -> None:
    """Refuse second moments that no change within `rounding` would make possible."""
    units = np.outer(size, size)
    slack = np.sum(rounding / units, axis=1) + 1e-13 * len(matrix)
    if np.linalg.eigvalsh(matrix / units + np.diag(slack))[0] < 0:
        raise InputError(f"no prior has the stated moments: {fault}. Check the numbers")


def diagonal_scale(matrix: NDArray) -> NDArray:
    """The size of each variable whose second moments these are, or 1 where it has none."""
    size = np.sqrt(np.abs(np.diag(matrix)))
    return np.where(size > 0, size, 1)


def jackknife_error(estimates: NDArray) -> NDArray:
    """The standard error of `estimates[0]` from its replicates `estimates[1:]`; 0 with none."""
    if len(estimates) == 1:
        return np.zeros_like(estimates[0])
    return np.sqrt(len(estimates) - 2) * np.std(estimates[1:], axis=0)
