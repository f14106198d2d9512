"""The collapsed posterior, as a function of one unconstrained vector that the sampler moves."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.regression.errors import Errors
from ptjax.regression.evidence import log_evidence
from ptjax.regression.rows import Rows
from ptjax.regression.trees import ErrorTree
from ptjax.sampling.threads import map_chunks

_RESIDUALS_PER_CALL = 2**18


class Regression(Protocol):
    """The function r(X, β) and the prior on β, in the sampler's coordinates."""

    def beta(self, free: Array) -> Any:
        """β as the user's own functions take it."""

    def fitted(self, free: Array) -> Float[Array, " rows"]: ...

    def level(self, free: Array) -> Array:
        """The mean of the fitted values."""

    def log_prior(self, free: Array) -> Array: ...


class Start(Protocol):
    """The wide distribution of points where warm-up begins."""

    def log_density(self, point: Array) -> Array:
        """Up to a constant."""

    def draw(self, key: Array, count: int) -> Float[Array, "count size"]: ...


class Posterior(NamedTuple):
    """A *point* holds the regression's free coordinates, then the errors' hyperparameters."""

    regression: Regression
    errors: Errors
    rows: Rows
    offset: Array | float = 0.0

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


def log_posteriors(
    regression: Regression,
    errors: Errors,
    rows: Rows,
    positions: NDArray,
    free: NDArray,
    hyper: NDArray,
) -> NDArray:
    """On the host, in float64, at `free` (..., size) and `hyper` (..., hyperparameters)."""
    batch = np.broadcast_shapes(free.shape[:-1], hyper.shape[:-1])
    points = np.concatenate([np.broadcast_to(x, (*batch, x.shape[-1])) for x in (free, hyper)], -1)
    together = max(1, min(256, _RESIDUALS_PER_CALL // len(positions)))
    with jax.enable_x64(True):
        given = Posterior(regression, errors, rows), None if rows.upper is None else positions
        given = jax.device_put(given)
        flat = points.reshape(-1, points.shape[-1])
        return map_chunks(lambda part: _log_densities(*given, part), flat, together).reshape(batch)


@jax.jit
def _log_densities(posterior: Posterior, positions: Array | None, points: Array) -> Array:
    return jax.vmap(lambda point: posterior.log_density(point, positions)[0])(points)
