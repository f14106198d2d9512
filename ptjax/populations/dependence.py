"""How the location m(x), the log scale and the null's log odds follow each row's features."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.indexing import look_up
from ptjax.numerics.precision import AnyArray

ROLES = ("location", "scale", "null")


class Features(NamedTuple):
    """Each row's centred terms (rows, terms), and its level of each pooled factor (rows, factors).

    Coefficients hold the terms and then all the levels, so a level is a position among them.
    """

    terms: Any
    levels: Any

    @classmethod
    def of(cls, columns: tuple[NDArray, ...], num_terms: int, num_rows: int) -> "Features":
        """From columns that hold the terms, and then places among the levels alone."""
        blank = np.zeros((num_rows, 0))
        levels = np.column_stack([blank, *columns[num_terms:]]).astype(np.int32)
        return cls(np.column_stack([blank, *columns[:num_terms]]), levels + num_terms)

    def take(self, rows: Any) -> "Features":
        return Features(self.terms[rows], self.levels[rows])

    def combine(self, coefficients: Any) -> Any:
        """Each row's linear predictor, (..., rows), from coefficients (..., all)."""
        linear = coefficients[..., : self.terms.shape[1]] @ self.terms.T
        return sum((look_up(coefficients, level) for level in self.levels.T), linear)

    def totals(self, weights: NDArray, size: int) -> NDArray:
        """The transpose of `combine`, on the host."""
        totals = np.zeros(size)
        totals[: self.terms.shape[1]] = weights @ self.terms
        return sum((np.bincount(level, weights, size) for level in self.levels.T), totals)


def score_of(coefficient: Any, spike: Any, rate: Any) -> tuple[Any, Any]:
    """The u ~ N(0, 1) for which coefficient = spike · sinh(rate · u) / rate, and its slope."""
    xp = coefficient.__array_namespace__()
    return xp.arcsinh(rate * coefficient / spike) / rate, 1 / xp.hypot(spike, rate * coefficient)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dependence:
    """The prior of the coefficients. Its *roles* are the linear predictors of `ROLES`.

    With both a null and covariates there is a third, the log odds of the null.

    A term's coefficient is near 0 as a rule, but free to be large: see `score_of`. A pooled level's
    is N(0, σ²), where each factor's σ is half-normal.

    Attributes:
        spikes, rate: The terms' priors.
        pooled_sds: The sd of the half-normal prior of each factor's σ.
        membership: Which factor each level belongs to, as zeros and ones.
        steepest, information, evidence: These only shape the sampler's coordinates. A term follows
            its score until its slope is `steepest`, so that the likelihood makes no wall. A level's
            Fisher information, and that times its estimate, leave no funnel at any σ.
    """

    spikes: Float[AnyArray, "roles terms"]
    pooled_sds: Float[AnyArray, "roles factors"]
    membership: Float[AnyArray, "factors levels"]
    information: Float[AnyArray, "roles levels"]
    evidence: Float[AnyArray, "roles levels"]
    rate: Any
    steepest: Float[AnyArray, "roles terms"]

    @property
    def num_coefficients(self) -> int:
        return self.spikes.shape[1] + self.membership.shape[1]

    @property
    def size(self) -> int:
        """The number of hyperparameters, which is also that of the sampler's coordinates."""
        return len(self.spikes) * (self.num_coefficients + self.pooled_sds.shape[1])

    def read(self, hyper: Any) -> tuple[Any, Any]:
        """The coefficients (..., roles, all), and the factors' sds (..., roles, factors)."""
        roles = len(self.spikes)
        both = hyper.reshape(*hyper.shape[:-1], roles, self.size // roles)
        return both[..., : self.num_coefficients], both[..., self.num_coefficients :]

    def constrain(self, position: Float[Array, " size"]) -> tuple[Float[Array, " size"], Array]:
        """The hyperparameters at a sampler's position, and the log prior density there."""
        coefficients, log_sds = self.read(position)
        free, levels = jnp.split(coefficients, [self.spikes.shape[1]], axis=1)
        terms, slope = jax.jvp(self._terms, (free,), (jnp.ones_like(free),))
        scores, score_slope = score_of(terms, self.spikes, self.rate)
        sds = self.pooled_sds * jnp.exp(log_sds)
        variance = sds**2 @ self.membership
        narrowing = jax.lax.rsqrt(1 + variance * self.information)
        standard = narrowing * (levels + narrowing * jnp.sqrt(variance) * self.evidence)
        log_density = (
            jnp.sum(log_sds - jnp.exp(2 * log_sds) / 2)
            + jnp.sum(jnp.log(narrowing) - standard**2 / 2)
            + jnp.sum(jnp.log(slope * score_slope) - scores**2 / 2)
        )
        return jnp.hstack([terms, jnp.sqrt(variance) * standard, sds]).ravel(), log_density

    def start(self, terms: Any, errors: Any, sds: Any) -> tuple[Any, Any]:
        """The position of these estimates, and rough posterior sds around it."""
        xp = terms.__array_namespace__()
        reach = xp.sinh((self.rate * terms / self.steepest).clip(-60, 60))
        beyond = terms / self.steepest - xp.arcsinh(reach) / self.rate
        reach *= self.steepest / self.spikes
        scores = xp.arcsinh(reach) / self.rate + beyond
        slope = xp.hypot(1, reach * self.spikes / self.steepest) / xp.hypot(1, reach) / self.spikes
        levels = xp.zeros_like(self.information)
        log_sds = xp.log(xp.maximum(sds / self.pooled_sds, 0.02))
        spreads = [1 / xp.hypot(1, 1 / (errors * slope)), levels + 1, 0 * sds + 0.2]
        return xp.hstack([scores, levels, log_sds]).ravel(), xp.hstack(spreads).ravel()

    def _terms(self, free: Array) -> Array:
        ratio = self.spikes / self.steepest
        # Beyond this the curve is a straight line, and its own formula would overflow.
        straight = (6 - jnp.log(ratio)) / self.rate
        held = jnp.clip(free, -straight, straight)
        # Not just free - held, beside which a narrow spike's value and gradient would round away.
        beyond = jnp.where(free == held, 0, free - held)
        return self.steepest * (
            jnp.arcsinh(ratio * jnp.sinh(self.rate * held)) / self.rate + beyond
        )
