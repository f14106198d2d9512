"""The posterior for any function r(X, β), in coordinates that free β from its prior's bounds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpyro.distributions import biject_to

from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.regression.evidence import log_base_likelihoods
from ptjax.regression.learning import Guess, learn
from ptjax.regression.linear import NormalStart
from ptjax.regression.model import Model, StatedPrior, split_into
from ptjax.regression.posterior import Posterior
from ptjax.regression.row_bases import RowBases
from ptjax.regression.rows import Rows
from ptjax.tree.error_trees import HalvedTree
from ptjax.tree.student_mixture import StudentMixture

_SEARCHED_LOG_SCALES = 4.0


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

    def log_prior(self, free: Array) -> Array:
        coefficients, log_jacobian = self.constrain(free)
        return self.model.log_prior(coefficients) + log_jacobian


class PriorStart(NamedTuple):
    """β from its prior, and the other coordinates from normals around a guess."""

    regression: Unconstrained
    guess: Guess

    def log_density(self, point: Array) -> Array:
        (centre, sds), size = self.guess, len(point) - len(self.guess.sds)
        others = NormalStart(sds).log_density(point[size:] - centre)
        return self.regression.log_prior(point[:size]) + others

    def draw(self, key: Array, count: int) -> Array:
        with jax.numpy_rank_promotion("allow"):
            free = [
                bijection.inv(part.sample(subkey(key, index), (count,))).reshape(count, -1)
                for index, (part, bijection) in enumerate(self.regression.parts)
            ]
        others = self.guess.centre[None] + NormalStart(self.guess.sds).draw(key, count)
        return jnp.concatenate([*free, others], axis=1)


class Search(NamedTuple):
    """A `metropolis.Target` for a first look over β: t errors, with their log scale last."""

    regression: Unconstrained
    rows: Rows
    guess: Guess

    @classmethod
    def of(cls, regression: Unconstrained, rows: Rows) -> "Search":
        gaps = np.abs(rows.points - np.median(rows.points))
        log_scale = np.log([np.median(gaps) or gaps.max() or 1.0])
        return cls(regression, rows, Guess(log_scale, np.full(1, _SEARCHED_LOG_SCALES)))

    @property
    def num_rows(self) -> int:
        return len(self.rows.lower)

    def first_latent(self, key: Array) -> None:
        return None

    def log_density(self, point: Array, latent: None) -> tuple[Array, None]:
        residuals = self.rows.standardised(self.regression.fitted(point[:-1]))
        one, zeros = jnp.ones(1, point.dtype), jnp.zeros_like(residuals.lower)
        bases = RowBases(StudentMixture(one, 0 * one, one), zeros + point[-1], zeros)
        tree = HalvedTree(bases, one[0])
        log_prior = PriorStart(self.regression, self.guess).log_density(point)
        total = log_prior + jnp.sum(log_base_likelihoods(tree, residuals, 0.0))
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), None

    def refresh(
        self, key: Array, point: Array, latent: None, statistics: None
    ) -> tuple[None, None]:
        return None, None


@program
def learned_posterior(
    regression: Unconstrained, rows: Rows, free: Array
) -> tuple[Posterior, Guess]:
    """The default errors, from a pilot on the model linearised at `free`; and a guess at them.

    Their spread follows the fitted values at `free`.
    """
    fitted, slopes = regression.fitted(free), jax.jacfwd(regression.fitted)(free)
    learned = learn(
        jnp.where(jnp.isfinite(slopes), slopes, 0), fitted[:, None], rows.standardised(fitted)
    )
    # Far from `free` the linearised model means nothing, so the coordinates are left unsheared.
    return Posterior(regression, learned.errors, rows, learned.features), learned.guess
