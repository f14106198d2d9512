"""The collapsed posterior, as a function of one unconstrained vector that the sampler moves."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.regression.errors import Errors, ErrorTree
from ptjax.regression.evidence import log_evidence
from ptjax.regression.rows import Rows


class Regression(Protocol):
    """The function r(X, β) and the prior on β, in the sampler's coordinates."""

    def beta(self, free: Array) -> Any:
        """β as the user's own functions take it."""

    def fitted(self, free: Array) -> Float[Array, " rows"]: ...

    def level(self, free: Array) -> Array:
        """The mean of the fitted values."""

    def log_prior(self, free: Array) -> Array: ...

    def log_start(self, point: Array) -> Array:
        """The log density, up to a constant, of the wide distribution where warm-up begins."""

    def draw_starts(self, key: Array, count: int) -> Float[Array, "count size"]: ...


class Posterior(NamedTuple):
    """A *point* holds the regression's free coordinates, then the errors' hyperparameters."""

    regression: Regression
    errors: Errors
    rows: Rows
    offset: Array

    def split(self, point: Any) -> tuple[Any, Any]:
        size = point.shape[-1] - self.errors.num_hyperparameters
        return point[..., :size], point[..., size:]

    def at(self, point: Array) -> tuple[ErrorTree, Rows]:
        """The tree and the residuals."""
        free, hyper = self.split(point)
        tree = self.errors.tree(self.regression.beta(free), hyper)
        return tree, self.rows.standardised(self.regression.fitted(free))

    def log_density(self, point: Array, positions: Array | None) -> tuple[Array, Array]:
        """The log posterior up to a constant, or -inf where it is undefined; and the counts."""
        free, hyper = self.split(point)
        evidence, counts = log_evidence(*self.at(point), positions, self.offset)
        level = self.regression.level(free)
        total = evidence + self.regression.log_prior(free) + self.errors.log_prior(hyper, level)
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), counts
