"""The empirical Bayes model (Lavine 1994, section 5), reduced to arrays that the kernels share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from ptjax.empirical_bayes.priors import Prior

_UNITS_FOR_FLOAT32 = 30_000


class Model(NamedTuple):
    """P ~ prior, θᵢ ~ P, and row i ~ p(· | θᵢ), with each θᵢ integrated over its cell.

    Attributes:
        likelihood: E[p(row | θ) | θ in cell], with each row on a scale of its own.
        weights: How many units share each row. Rows of weight 0 are padding. HMC judges a
            trajectory's end in this dtype: see `weight_dtype`.
        unit_rows: The row of each unit, in order, with -1 as padding. If it is None, Gibbs kernels
            take each row of positive weight as one unit.
    """

    prior: Prior
    likelihood: Float[Array, "cells rows"]
    weights: Float[Array, " rows"]
    unit_rows: Int[Array, " units"] | None = None

    @property
    def present(self) -> Array:
        """Whether each unit is real, not padding."""
        return self.weights > 0 if self.unit_rows is None else self.unit_rows >= 0

    @property
    def has_many_units(self) -> bool:
        """Known while tracing, from `weight_dtype`. It is always true of a float64 model."""
        return self.weights.dtype == jnp.float64


class State(NamedTuple):
    """The logit of each split's left share, and the prior's hyperparameters."""

    logits: Float[Array, " splits"]
    hyper: Float[Array, " hyper"]


def weight_dtype(num_units: float, dtype: DTypeLike) -> DTypeLike:
    """The log likelihood of many units needs float64 to be good to a tenth."""
    return jnp.float64 if num_units > _UNITS_FOR_FLOAT32 else dtype


def central_state(model: Model) -> State:
    """Typical hyperparameters, with every split at its prior mean."""
    hyper = jnp.asarray(model.prior.typical_hyper(), model.likelihood.dtype)
    log_alpha = jnp.log(model.prior.alpha(hyper))
    return State(log_alpha[:, 0] - log_alpha[:, 1], hyper)
