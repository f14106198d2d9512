"""HMC's warm-up, for chains run from the host and on the device alike.

It goes in stages. After each, the chains pool what they saw into one step size and, except after
the last, one whitening.
"""

from typing import Any

import jax
import numpy as np

from ptjax.empirical_bayes.hmc import HMCState
from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.whitening import Whitening, whiten

DEFAULT_STEPS = 200
FIRST_STEP_SIZE = 0.25
# How fast the step size adapts in each stage.
ADAPTATION = np.array([0.5, 0.5, 0.5, 0.5, 0.15])
UNITS_THAT_NEED_A_MODE, MODE_ROUNDS = 2048, 3

_SHARES = np.array([0.08, 0.12, 0.2, 0.4, 0.2])
_POOLED_DRAWS, _DRAWS_PER_PROBE = 256, 16


def stage_lengths(num_steps: int) -> np.ndarray:
    return np.ceil(num_steps * _SHARES).astype(int)


def pool(visited: HMCState, length: Any) -> HMCState:
    """Evenly spaced states from the last three quarters of a stage; `visited` is (chains, steps).

    The step size is their geometric mean.
    """
    skip = length // 4
    places = np.arange(_POOLED_DRAWS) * len(visited.step_size) * (length - skip) // _POOLED_DRAWS
    chain, step = divmod(places, length - skip)
    population, step_sizes = jax.tree.map(lambda x: x[chain, skip + step], visited)
    xp = step_sizes.__array_namespace__()
    return HMCState(population, xp.exp(xp.mean(xp.log(step_sizes))))


def whiten_pooled(model: Model, pooled: State) -> Whitening:
    return whiten(model._replace(unit_rows=None), pooled, pooled.logits[::_DRAWS_PER_PROBE])


def whiten_at(model: Model, point: State) -> Whitening:
    return whiten_pooled(model, repeat(point, _POOLED_DRAWS))


def repeat(tree: Any, count: int) -> Any:
    """A new first axis on each array, NumPy's or JAX's."""
    return jax.tree.map(lambda x: x[None].repeat(count, axis=0), tree)
