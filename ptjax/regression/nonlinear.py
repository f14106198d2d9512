"""The posterior for any function r(X, β), in coordinates that free β from its prior's bounds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpyro.distributions import biject_to

from ptjax.numerics.streams import subkey, to_normal, uniform_pair
from ptjax.regression.errors import LearnedErrors
from ptjax.regression.linear import START_WIDTH, landmarks, orthonormalise
from ptjax.regression.mixture import StudentMixture
from ptjax.regression.model import Model, StatedPrior, split_into
from ptjax.regression.pilot import component_counts, fit_pilot
from ptjax.regression.rows import Rows

_SCOUT_PRECISION = 0.25  # The log scale then has a prior sd of 4.
_RIGID = 1e9


class Unconstrained(NamedTuple):
    """A `Regression` on all of ℝᵈ, by NumPyro's bijection to each prior's support."""

    model: Model

    @property
    def parts(self) -> list[tuple[Any, Any]]:
        """Each distribution in the prior, and its bijection."""
        assert isinstance(self.model.prior, StatedPrior)
        return [(part, biject_to(part.support)) for part in self.model.prior.parts]

    def constrain(self, free: Array) -> tuple[Float[Array, " terms"], Array]:
        """The coefficients, and the log Jacobian."""
        shapes = [bijection.inverse_shape(part.shape()) for part, bijection in self.parts]
        values, log_jacobian = [], jnp.zeros((), free.dtype)
        with jax.numpy_rank_promotion("allow"):
            for (_, bijection), piece in zip(self.parts, split_into(free, shapes), strict=True):
                values.append(bijection(piece))
                log_jacobian += jnp.sum(bijection.log_abs_det_jacobian(piece, values[-1]))
        return jnp.concatenate([value.ravel() for value in values]), log_jacobian

    def beta(self, free: Array) -> Any:
        return self.model.beta(self.constrain(free)[0])

    def fitted(self, free: Array) -> Array:
        return self.model.fitted(self.constrain(free)[0])

    def level(self, free: Array) -> Array:
        return self.model.level(self.constrain(free)[0])

    def log_prior(self, free: Array) -> Array:
        coefficients, log_jacobian = self.constrain(free)
        return self.model.log_prior(coefficients) + log_jacobian


class PriorStart(NamedTuple):
    """β from its prior, and each hyperparameter from a normal."""

    regression: Unconstrained
    hyper_sds: Float[Array, " hyperparameters"]

    def log_density(self, point: Array) -> Array:
        free, hyper = jnp.split(point, [len(point) - len(self.hyper_sds)])
        return self.regression.log_prior(free) - jnp.sum((hyper / self.hyper_sds) ** 2) / 2

    def draw(self, key: Array, count: int) -> Array:
        with jax.numpy_rank_promotion("allow"):
            free = [
                bijection.inv(part.sample(subkey(key, index), (count,))).reshape(count, -1)
                for index, (part, bijection) in enumerate(self.regression.parts)
            ]
        uniforms = uniform_pair(key, 0, (count, len(self.hyper_sds)), self.hyper_sds.dtype)[0]
        return jnp.concatenate([*free, to_normal(uniforms) * self.hyper_sds[None]], axis=1)


def scout_errors(rows: Rows) -> tuple[LearnedErrors, np.ndarray]:
    """Plain t errors of unknown scale, for a first search over β; and their starting sds.

    They are the default errors with a rigid tree, so the search shares the fit's compiled code.
    """
    points = np.asarray(rows.points)
    gaps = np.abs(points - np.median(points))
    scale = np.median(gaps) or gaps.max() or 1.0
    first = np.eye(component_counts(len(points))[-1])[0]
    base = StudentMixture(first, 0 * first, np.full_like(first, scale))  # type: ignore[arg-type]
    settings = map(np.asarray, (0.0, _SCOUT_PRECISION, _RIGID, 0.0, 0.0))
    return LearnedErrors(base, *settings), np.array([2, 4, 0.5])  # type: ignore[arg-type]


@jax.jit
def learn_errors(
    regression: Unconstrained, rows: Rows, free: Array
) -> tuple[LearnedErrors, Float[Array, " 3"]]:
    """The default errors, from a pilot on the model linearised at `free`; and starting sds."""
    fitted, slopes = regression.fitted(free), jax.jacfwd(regression.fitted)(free)
    directions = orthonormalise(jnp.where(jnp.isfinite(slopes), slopes, 0), rows)[0]
    change, base, _ = fit_pilot(directions, rows.standardised(fitted))
    median, spread, median_error = landmarks(base, rows.num_present)
    level = jnp.mean(fitted + directions @ change) + median
    base = base._replace(locations=base.locations - median)
    error = 1 / jnp.sqrt(rows.num_present)
    sds = START_WIDTH * jnp.stack([median_error / spread + error, error, 0 * error + 0.5])
    return LearnedErrors.around(base, spread, rows.num_present, level), sds
