"""The collapsed posterior, as a function of one unconstrained vector that the sampler moves."""

import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.precision import AnyArray
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.regression.errors import Errors, LearnedErrors
from ptjax.regression.evidence import log_base_likelihoods, log_tree_factor, redraw_positions
from ptjax.regression.rows import Rows
from ptjax.sampling.threads import map_chunks
from ptjax.tree.error_trees import ErrorTree

_RESIDUALS_PER_CALL = 2**18


class Regression(Protocol):
    """The function r(X, β) and the prior on β, in the sampler's coordinates."""

    def beta(self, free: Array) -> Any:
        """β as the user's own functions take it."""

    def fitted(self, free: Array) -> Float[Array, " rows"]: ...

    def log_prior(self, free: Array) -> Array: ...


class Draw(NamedTuple):
    """A joint draw of the regression's coordinates, the hyperparameters, and P."""

    free: Any
    hyper: Any
    masses: Any


class Shear(NamedTuple):
    """Moves β with the errors' hyperparameters so that the bulk of the responses stays in place.

    The data fix the bulk far better than the median, so the sampler's coordinates are then nearly
    independent. It has Jacobian 1, and changes no posterior.

    Attributes:
        projection: The coordinates that best fit a constant, and each feature, times the scale.
        pivot: Where the bulk is under the pilot's base, in spreads.
        shift_sensitivity: How far the bulk moves with a shift.
        slopes: The pilot's, for the log scale.
    """

    projection: Float[Array, "terms 1+features"]
    pivot: Array
    shift_sensitivity: Array
    slopes: Float[Array, " features"]

    def at(self, errors: LearnedErrors, hyper: Array) -> Float[Array, " terms"]:
        shift, log_scale = errors.slopes(hyper)
        moves = self.shift_sensitivity * shift - (self.pivot + hyper[0]) * (log_scale - self.slopes)
        return self.projection @ jnp.append(-hyper[:1], moves)


class Posterior(NamedTuple):
    """A `metropolis.Target`. A *point* holds the regression's coordinates, then the errors'.

    Its latent variables are the positions of the censored rows, if there are any.
    """

    regression: Regression
    errors: Errors
    rows: Rows
    features: Float[AnyArray, "rows features"]
    shear: Shear | None = None
    offset: Array | float = 0.0

    @property
    def num_rows(self) -> int:
        return len(self.rows.lower)

    def first_latent(self, key: Array) -> Array | None:
        upper = self.rows.upper
        return None if upper is None else uniform_pair(key, 0, upper.shape, upper.dtype)[0]

    def smooth_log_density(self, point: Array) -> Array:
        """The log posterior if P were its base."""
        free, hyper, log_prior = self.constrain(point)
        log_prior += self.log_prior(free, hyper)
        return log_prior + jnp.sum(self.log_base_likelihoods(free, hyper))

    def log_remainder(self, point: Array, positions: Array | None) -> tuple[Array, Array]:
        """What the tree adds to that, and the counts."""
        return log_tree_factor(*self._at(*self.constrain(point)[:2]), positions)

    def log_density(self, point: Array, positions: Array | None) -> tuple[Array, Array]:
        free, hyper, log_prior = self.constrain(point)
        return self.log_density_at(free, hyper, positions, log_prior)

    def log_density_at(
        self, free: Array, hyper: Array, positions: Array | None, log_prior: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The log posterior up to a constant, or -inf where it is undefined; and the counts."""
        log_likelihood, counts = self.log_likelihood(free, hyper, positions)
        total = log_prior + self.log_prior(free, hyper) + log_likelihood
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), counts

    def refresh(
        self, key: Array, point: Array, positions: Array | None, counts: Array
    ) -> tuple[Array | None, Draw]:
        """Draw P given the counts, and then the positions given P."""
        free, hyper, _ = self.constrain(point)
        tree, residuals = self._at(free, hyper)
        masses = tree.draw_masses(subkey(key, 0), counts)
        if positions is not None:
            positions = redraw_positions(subkey(key, 1), tree, residuals, positions, masses)
        return positions, Draw(free, hyper, masses)

    def constrain(self, point: Array) -> tuple[Array, Array, Array | float]:
        """The regression's coordinates, the hyperparameters, and what `log_prior` leaves out."""
        free, position = jnp.split(point, [len(point) - self.errors.size])
        hyper, log_prior = self.errors.constrain(position)
        if self.shear is not None and isinstance(self.errors, LearnedErrors):
            free += self.shear.at(self.errors, hyper)
        return free, hyper, log_prior

    def log_prior(self, free: Array, hyper: Array) -> Array:
        log_density = self.errors.log_prior(hyper, self.regression.fitted(free))
        return self.regression.log_prior(free) + log_density

    def log_likelihood(
        self, free: Array, hyper: Array, positions: Array | None
    ) -> tuple[Array, Array]:
        """With P integrated out; and the counts."""
        tree, residuals = self._at(free, hyper)
        factor, counts = log_tree_factor(tree, residuals, positions)
        return jnp.sum(log_base_likelihoods(tree, residuals, self.offset)) + factor, counts

    def log_base_likelihoods(self, free: Array, hyper: Array) -> Float[Array, " rows"]:
        return log_base_likelihoods(*self._at(free, hyper), self.offset)

    def _at(self, free: Array, hyper: Array) -> tuple[ErrorTree, Rows]:
        """The tree and the residuals."""
        tree = self.errors.tree(self.regression.beta(free), hyper, self.features)
        return tree, self.rows.standardised(self.regression.fitted(free))


def log_posteriors(posterior: Posterior, positions: NDArray, *parts: NDArray) -> NDArray:
    """On the host, in float64. The `parts` are β, and then the hyperparameters in pieces."""
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in parts))
    free, *hyper = (
        np.broadcast_to(x, (*batch, x.shape[-1])).reshape(math.prod(batch), x.shape[-1])
        for x in parts
    )
    points = free, np.hstack(hyper)
    together = max(1, min(256, _RESIDUALS_PER_CALL // len(positions)))
    with jax.enable_x64(True):
        given = jax.device_put((posterior, None if posterior.rows.upper is None else positions))
        return map_chunks(lambda x: _log_densities(*given, *x), points, together).reshape(batch)


@program
def _log_densities(posterior: Posterior, positions: Array | None, *points: Array) -> Array:
    return jax.vmap(lambda free, hyper: posterior.log_density_at(free, hyper, positions)[0])(
        *points
    )
