"""The quantities whose R-hat and ESS say whether a run has converged."""

from typing import Any

import numpy as np

CDF_LEVELS = np.linspace(0.01, 0.99, 15)


def cdf_at_levels(masses: Any) -> Any:
    """Draws of P's CDF at the cell edges where its mean first reaches `CDF_LEVELS`.

    `masses` is (chains, draws, cells), NumPy's or JAX's, without any atom.
    """
    xp = masses.__array_namespace__()
    mean = xp.cumsum(masses.mean(axis=(0, 1)))
    edges = (mean[:-2, None] < CDF_LEVELS[None] * mean[-1]).sum(axis=0)
    return masses @ (xp.arange(len(mean))[:, None] <= edges[None]).astype(masses.dtype)
