"""The quantities whose R-hat and ESS say whether a run has converged."""

from typing import Any

import numpy as np

_LEVELS = np.linspace(0.01, 0.99, 15)


def cdf_at_levels(masses: Any) -> Any:
    """Draws of P's CDF at the cell edges where its mean first reaches 1%, 8%, ..., 99%.

    `masses` is (chains, draws, cells), NumPy's or JAX's, without any atom.
    """
    xp = masses.__array_namespace__()
    mean = xp.cumsum(masses.mean(axis=(0, 1)))
    edges = (mean[:-2, None] < _LEVELS[None] * mean[-1]).sum(axis=0)
    return masses @ (xp.arange(len(mean))[:, None] <= edges[None]).astype(masses.dtype)


def named_cdf(masses: Any) -> dict[str, Any]:
    """`cdf_at_levels`, with the names that diagnostics give them."""
    cdf = cdf_at_levels(masses)
    return {f"the CDF at its {level:.0%} point": cdf[..., k] for k, level in enumerate(_LEVELS)}
