"""The empirical Bayes model (Lavine 1994, section 5), reduced to arrays that the kernels share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from ptjax.numerics.precision import AnyArray
from ptjax.populations.cells import FixedTree


class Model(NamedTuple):
    """P ~ prior, θᵢ ~ P, and row i ~ p(· | θᵢ), with each θᵢ integrated over its cell.

    Attributes:
        likelihood: E[p(row | θ) | θ in cell], with each row on a scale of its own.
        weights: How many units share each row. Rows of weight 0 are padding.
        unit_rows: The row of each unit, in order, with -1 as padding. If it is None, Gibbs kernels
            take each row of positive weight as one unit.
    """

    prior: FixedTree
    likelihood: Float[AnyArray, "cells rows"]
    weights: Float[AnyArray, " rows"]
    unit_rows: Int[Array, " units"] | None = None

    @property
    def present(self) -> Array:
        """Whether each unit is real, not padding."""
        return self.weights > 0 if self.unit_rows is None else self.unit_rows >= 0


class State(NamedTuple):
    """The logit of each split's left share."""

    logits: Float[Array, " splits"]


def central_state(model: Model) -> State:
    """Every split at its prior mean."""
    log_alpha = jnp.log(model.prior.alphas)
    return State(log_alpha[:, 0] - log_alpha[:, 1])
