"""Each outcome's frame and its dependence on precision and covariates, and rows in those terms."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.populations.dependence import Dependence, Features
from ptjax.populations.location_scale import Frame
from ptjax.populations.predictors import Predictors


class JointRows(NamedTuple):
    """Units with lengths in each outcome's frame. Where nothing was `seen`, 0 ± 1 stands in."""

    estimates: Float[Any, "rows d"]
    errors: Float[Any, "rows d"]
    seen: Float[Any, "rows d"]
    correlation: Float[Any, "rows d d"]
    features: tuple[Features, ...]

    def take(self, rows: Any) -> "JointRows":
        return jax.tree.map(lambda x: x[rows], self)

    def noise(self) -> Float[Any, "d d rows"]:
        """The errors' covariances."""
        errors, own = (self.seen * self.errors).T, (1 - self.seen).T
        identity = np.eye(len(errors), dtype=errors.dtype)[..., None]
        return errors[:, None] * errors[None] * self.correlation.T + identity * own[None]

    def residuals(self, intercept: Any, coefficients: tuple[Any, ...]) -> "Residuals":
        """With each outcome's coefficients (2, all) taken out, on NumPy's or JAX's arrays."""
        xp, seen = intercept.__array_namespace__(), self.seen.T
        moves, log_scales = xp.stack([*map(Features.combine, self.features, coefficients)], axis=1)
        shifts, scales = intercept[:, None] + moves, xp.exp(log_scales)
        lengths = seen / scales + (1 - seen)
        noise = self.noise() * lengths[:, None] * lengths[None]
        values = seen * (self.estimates.T - shifts) / scales
        return Residuals(values, noise, seen, shifts, scales, -(seen * log_scales).sum(axis=0))


class Residuals(NamedTuple):
    """Rows on the scale of ε, on the last axis: values ~ N(seen · ε, noise)."""

    values: Float[Any, "d rows"]
    noise: Float[Any, "d d rows"]
    seen: Float[Any, "d rows"]
    shifts: Float[Any, "d rows"]
    scales: Float[Any, "d rows"]
    log_jacobian: Float[Any, " rows"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Margins:
    """For each outcome. The hyperparameters are those of each one's dependence in turn."""

    frames: tuple[Frame, ...]
    dependences: tuple[Dependence, ...]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.dependences)

    @property
    def origins(self) -> NDArray:
        return np.array([frame.origin for frame in self.frames])

    @property
    def units(self) -> NDArray:
        return np.array([frame.unit for frame in self.frames])

    def split(self, values: Any) -> list[Any]:
        """Hyperparameters or a position (..., size), by outcome."""
        ends = np.cumsum([0, *(each.size for each in self.dependences)])
        return [values[..., start:stop] for start, stop in pairwise(ends)]

    def coefficients(self, hyper: Any) -> tuple[Any, ...]:
        pairs = zip(self.dependences, self.split(hyper), strict=True)
        return tuple(dependence.read(own)[0] for dependence, own in pairs)

    def constrain(self, position: Array) -> tuple[Array, Array]:
        """The hyperparameters at a sampler's position, and the log prior density there."""
        found = map(Dependence.constrain, self.dependences, self.split(position))
        hyper, log_priors = zip(*found, strict=True)
        return jnp.concatenate(hyper), jnp.stack(log_priors).sum()

    def observe(self, data: MultivariateNormalData, predictors: list[Predictors]) -> JointRows:
        """An outcome that was not measured is taken to be of typical precision."""

        def features(position: int, own: Predictors) -> Features:
            alone = data.outcome(position)
            found = own.features(alone.family, (*alone.columns, *alone.covariates))
            found.terms[~alone.informative, : own.num_precision_terms] = 0
            return found

        least = np.array([frame.least_error for frame in self.frames])
        errors = np.where(data.std_errors == 0, least, data.std_errors)
        return JointRows(
            np.nan_to_num((data.estimates - self.origins) / self.units),
            np.nan_to_num(errors / self.units, nan=1),
            data.measured.astype(float),
            np.broadcast_to(data.correlation, (*errors.shape, errors.shape[1])),
            tuple(map(features, range(len(predictors)), predictors)),
        )
