"""Steers HMC by a weighted subsample of a large table. The test of each move reads every row.

The log likelihood is a quadratic around an anchor, which is summed over all the rows, plus each
row's small departure from its own quadratic. The subsample estimates the departures alone, so its
size does not grow with the table's (the difference estimator of Quiroz and others 2019).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.precision import AnyArray
from ptjax.numerics.programs import program
from ptjax.regression.learning import Guess
from ptjax.regression.linear import Linear
from ptjax.regression.model import take_rows
from ptjax.regression.posterior import Draw, Posterior
from ptjax.sampling.threads import thread_map

# For a rough estimate of the error in the log density, which measures about 8 times this.
# An error lowers the acceptance, but biases nothing.
_TOLERANCE = 0.05
_PROBES = 16
_FEWEST_ROWS, _LARGEST_SHARE = 2048, 1 / 4


class Subsampled(NamedTuple):
    """A target for `delayed_transition`, with the same density as `whole`.

    Its *parameters* are the regression's coordinates and then the hyperparameters.

    Attributes:
        weights: One over the chance that each of the sample's rows had to be drawn.
        sds: Rough posterior sds of the parameters.
        gradient, hessian: What the sample lacks of the whole's, at the `anchor`.
    """

    whole: Posterior
    sample: Posterior
    weights: Float[AnyArray, " rows"]
    sds: Float[AnyArray, " parameters"]
    anchor: Float[AnyArray, " parameters"]
    gradient: Float[AnyArray, " parameters"]
    hessian: Float[AnyArray, "parameters parameters"]

    def smooth_log_density(self, point: Array) -> Array:
        free, hyper, log_prior = self.sample.constrain(point)
        log_prior += self.sample.log_prior(free, hyper)
        return log_prior + self._log_likelihood(free, hyper)

    def log_remainder(self, point: Array, positions: Array | None) -> tuple[Array, Array]:
        free, hyper, _ = self.whole.constrain(point)
        exact, counts = self.whole.log_likelihood(free, hyper, positions)
        return exact - self._log_likelihood(free, hyper), counts

    def refresh(
        self, key: Array, point: Array, positions: Array | None, counts: Array
    ) -> tuple[Array | None, Draw]:
        return self.whole.refresh(key, point, positions, counts)

    def anchored_at(self, point: NDArray) -> "Subsampled":
        """The Hessian is from differences of gradients that are one sd apart."""
        anchor = np.asarray(_parameters(self.sample, point))
        gradient, *moved = thread_map(
            lambda x: np.asarray(_lacking_gradient(self.whole, self.sample, self.weights, x)),
            [anchor, *(anchor + step for step in np.diag(self.sds))],
        )
        hessian = (np.stack(moved) - gradient) / self.sds[:, None]
        return self._replace(anchor=anchor, gradient=gradient, hessian=hessian)

    def _log_likelihood(self, free: Array, hyper: Array) -> Array:
        change = jnp.append(free, hyper) - self.anchor
        lacking = change @ (self.gradient + self.hessian @ change / 2)
        return self.weights @ self.sample.log_base_likelihoods(free, hyper) + lacking


def subsample(whole: Posterior, guess: Guess, rng: np.random.Generator) -> Subsampled | None:
    """Rows drawn in proportion to their departures near the guess, or None if too many are needed.

    So the rows of a rare category or a small component, which depart most, are all kept.
    """
    most = _LARGEST_SHARE * whole.num_rows
    if most <= _FEWEST_ROWS:
        return None
    centre, dtype = guess.centre, guess.centre.dtype
    points = centre + guess.sds * rng.standard_normal((_PROBES, len(centre)), dtype)
    on_device = jax.device_put(whole)
    anchor, *probes = (np.asarray(_parameters(on_device, x)) for x in (centre, *points))
    squares = thread_map(lambda x: np.asarray(_squared_bends(on_device, anchor, x)), probes)
    # Third-order terms are about the second-order ones to the power 3 / 2.
    sizes = np.mean(squares, axis=0, dtype=float) ** (3 / 4)
    count, error = _FEWEST_ROWS, np.inf
    while not error <= _TOLERANCE:
        if count > most:
            return None
        # A row that bends little at these few points may bend more at others.
        chosen, weights = priority_sample(rng, sizes + sizes.mean() / 4, count)
        count, error = 2 * count, np.sqrt(weights * (weights - 1) @ sizes[chosen] ** 2)
    assert isinstance(whole.regression, Linear)
    linear = whole.regression._replace(columns=whole.regression.columns[:, chosen])
    rows, features = take_rows((whole.rows, whole.features), chosen)
    sample = whole._replace(regression=linear, rows=rows, features=features)
    # A slope that its prior holds near 0 may still move as far as a coefficient does.
    sds = np.maximum(np.std(probes, axis=0), guess.sds[0])
    blank = np.zeros(0)
    parts = on_device, sample, weights.astype(dtype), sds, blank, blank, blank
    return Subsampled(*parts).anchored_at(centre)


def priority_sample(
    rng: np.random.Generator, sizes: NDArray, count: int
) -> tuple[NDArray[np.intp], NDArray]:
    """`count` places, and weights that make their sums unbiased (Duffield and others 2007)."""
    priorities = sizes / (1 - rng.random(len(sizes)))
    order = np.argpartition(-priorities, count)
    chosen = np.sort(order[:count])
    return chosen, np.maximum(1, priorities[order[count]] / sizes[chosen])


def _log_likelihoods(posterior: Posterior, parameters: Array) -> Float[Array, " rows"]:
    assert isinstance(posterior.regression, Linear)
    return posterior.log_base_likelihoods(*jnp.split(parameters, [len(posterior.regression.basis)]))


@program
def _parameters(posterior: Posterior, point: Array) -> Array:
    return jnp.append(*posterior.constrain(point)[:2])


@program
def _squared_bends(posterior: Posterior, anchor: Array, probe: Array) -> Float[Array, " rows"]:
    """The square of the second-order term in each row's log likelihood."""
    line = jnp.stack([2 * anchor - probe, anchor, probe])
    before, at, after = lax.map(lambda x: _log_likelihoods(posterior, x), line)
    return ((before + after) / 2 - at) ** 2


@program
def _lacking_gradient(whole: Posterior, sample: Posterior, weights: Array, at: Array) -> Array:
    return jax.grad(
        lambda x: jnp.sum(_log_likelihoods(whole, x)) - weights @ _log_likelihoods(sample, x)
    )(at)
