"""What is asked of each unit's posterior, padded so that any number of questions is one program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.numerics.padding import pad

_AT_ONCE = 64


class Posterior(NamedTuple):
    """Each row's mean, sd, quantiles, and mass strictly below and above each threshold.

    The arrays, JAX's or NumPy's, are (rows,), (rows, probabilities) and (rows, thresholds).
    """

    mean: Any
    sd: Any
    quantiles: Any
    below: Any
    above: Any


class Queries(NamedTuple):
    """Probabilities or thresholds, of which the first `count` are real."""

    values: Any
    count: Any

    def answer(self, function: Callable[[Array], Any], like: Any) -> Any:
        """`function`, which returns arrays `like` these, on each. They gain a last axis."""

        def add(index: Array, found: Any) -> Any:
            answers = function(jnp.asarray(self.values)[index])
            return jax.tree.map(lambda old, new: old.at[..., index].set(new), found, answers)

        blank = jax.tree.map(lambda x: jnp.zeros((*x.shape, len(self.values)), x.dtype), like)
        return lax.fori_loop(0, self.count, add, blank) if len(self.values) else blank


def ask(
    summarise: Callable[[Queries, Queries], Posterior], probabilities: NDArray, thresholds: NDArray
) -> Posterior:
    """Call `summarise` as often as these need, and join its answers, on the host."""
    found = []
    for start in range(0, max(len(probabilities), len(thresholds), 1), _AT_ONCE):
        asked = [x[start : start + _AT_ONCE] for x in (probabilities, thresholds)]
        padded = (Queries(pad(x, _AT_ONCE, 0), np.int32(len(x))) for x in asked)
        found.append(jax.device_get(summarise(*padded)))
    quantiles, below, above = (np.hstack(x) for x in list(zip(*found, strict=True))[2:])
    below, above = (x[:, : len(thresholds)] for x in (below, above))
    return found[0]._replace(quantiles=quantiles[:, : len(probabilities)], below=below, above=above)


def point_masses(values: NDArray, probabilities: NDArray, thresholds: NDArray) -> Posterior:
    """The posteriors of exact observations."""
    quantiles, column = np.repeat(values[:, None], len(probabilities), axis=1), values[:, None]
    return Posterior(
        values, 0 * values, quantiles, 1.0 * (column < thresholds), 1.0 * (column > thresholds)
    )
