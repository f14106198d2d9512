"""The masses of a fit's parts, which are its tree and then each atom: Dirichlet, a priori."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from numpy.typing import NDArray

from ptjax.numerics.programs import program

_ALPHA = 0.5  # Jeffreys' prior.


def prior_and_counts(cell_counts: NDArray, atom_counts: NDArray) -> tuple[NDArray, NDArray]:
    """Each part's Dirichlet parameter and its count."""
    return np.full(1 + atom_counts.size, _ALPHA), np.r_[cell_counts.sum(), atom_counts]


@program
def log_dirichlet_evidence(alpha: Array, counts: Array) -> Array:
    """log E[∏ w^counts] for w ~ Dirichlet(alpha). A part whose alpha is 0 is padding."""
    real = jnp.where(alpha > 0, alpha, 1)
    total = gammaln(alpha.sum() + counts.sum()) - gammaln(alpha.sum())
    return (gammaln(real + counts) - gammaln(real)).sum() - total
