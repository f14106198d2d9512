"""Integrates a peaked function of a few parameters, on a grid that moves to fit it."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from ptjax.checks import InputError

NODES_PER_AXIS = 23
_STEPS = np.linspace(-3.3, 3.3, NODES_PER_AXIS)  # Their sinh reaches 13 standard deviations.
_MOST_ROUNDS = 60


class Integral(NamedTuple):
    """A log integral, with the mean and a Cholesky factor of the normalised integrand."""

    log_value: float
    mean: NDArray
    root: NDArray


def integrate(log_function: Callable[[NDArray], NDArray], mean: NDArray, root: NDArray) -> Integral:
    """∫ exp(log_function), starting from a guess at its moments (Naylor and Smith's iteration).

    `log_function` maps points (nodes, parameters) to values (nodes,).
    """
    if mean.size == 0:
        return Integral(float(log_function(mean[None])[0]), mean, root)
    steps = np.array(list(product(_STEPS, repeat=mean.size)))
    spacing = _STEPS[1] - _STEPS[0]
    nodes, log_weights = np.sinh(steps), np.log(np.cosh(steps) * spacing).sum(axis=1)
    for _ in range(_MOST_ROUNDS):
        terms = np.nan_to_num(log_function(mean + nodes @ root.T), nan=-np.inf, neginf=-np.inf)
        terms = terms + log_weights
        if not np.isfinite(terms.max()):
            break
        weights = np.exp(terms - logsumexp(terms))
        log_value = logsumexp(terms) + np.linalg.slogdet(root)[1]
        centre = weights @ nodes
        # A peak between nodes looks like a point, so the grid shrinks only as far as it can see.
        spread = (weights * (nodes - centre).T) @ (nodes - centre)
        unseen = (spacing / 2) ** 2 * (1 + centre @ centre) * np.eye(mean.size)
        change = np.linalg.cholesky(spread + unseen)
        mean, root = mean + root @ centre, root @ change
        if abs(centre).max() < 0.5 and abs(np.log(np.linalg.svdvals(change))).max() < 0.35:
            return Integral(float(log_value), mean, root)
    raise InputError(
        "the data do not pin down the family's parameters: give more distinct values, or for a "
        "family of your own a start near the data's"
    )
