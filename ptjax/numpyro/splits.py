"""A tree's splits on a scale that suits NUTS."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution, constraints

from ptjax.numerics.variates import beta_logits
from ptjax.tree.beta import log_logit_density, shares


class StandardSplits(Distribution):
    """Independent splits Y ~ Beta(a, b), as z = (logit Y - log(a / b)) / scale.

    The scale follows the alphas, so z hardly depends on a latent concentration and there is no
    funnel. The density is exact whatever the scale: z is not assumed to be normal.

    Args:
        alpha: Positive (a, b) for each split.
        information: The precision that data are expected to add to each logit. A split that the
            data pin down then stays put as the concentration moves.
        counts: Points that data are expected to send down each branch, in place of `information`.
            z is then measured from Beta(alpha + counts), though Y's density is still the prior's.
        stretch: Multiplies the scale.

    >>> splits = StandardSplits(jnp.array([[1.0, 1.0], [4.0, 4.0]]))
    >>> print(splits.event_shape, splits.logits(jnp.zeros(2)))
    (2,) [0. 0.]
    """

    support = constraints.real_vector
    pytree_data_fields = ("alpha", "information", "counts", "stretch")

    def __init__(
        self,
        alpha: Float[Array, "splits 2"],
        information: ArrayLike = 0.0,
        counts: Float[Array, "splits 2"] | None = None,
        stretch: float = 1.0,
    ) -> None:
        self.alpha, self.information = alpha, information
        self.counts, self.stretch = counts, stretch
        super().__init__(event_shape=jnp.shape(alpha)[:1], validate_args=False)

    def logits(self, value: Float[Array, "*batch splits"]) -> Float[Array, "*batch splits"]:
        """logit Y, from z."""
        centre, scale = self._centre_and_scale(value.shape)
        return centre + scale * value

    def standardise(self, logits: Float[Array, "*batch splits"]) -> Float[Array, "*batch splits"]:
        """z, from logit Y."""
        centre, scale = self._centre_and_scale(logits.shape)
        return (logits - centre) / scale

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return _sample(self, key, tuple(sample_shape))

    @jax.jit
    def log_prob(self, value: Float[Array, "*batch splits"]) -> Float[Array, "*batch"]:
        centre, scale = self._centre_and_scale(value.shape)
        left, right = (jnp.broadcast_to(self.alpha[:, side], value.shape) for side in (0, 1))
        offset = scale * value + (0 if self.counts is None else centre - jnp.log(left / right))
        return jnp.sum(jnp.log(scale) + log_logit_density(offset, left, right), axis=-1)

    def _centre_and_scale(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        alpha = self.alpha if self.counts is None else self.alpha + self.counts
        left, right = alpha[:, 0], alpha[:, 1]
        # Each term is close to the trigamma function, the variance of a log gamma variate.
        variance = (1 + 0.5 / left) / left + (1 + 0.5 / right) / right
        scale = self.stretch * jax.lax.rsqrt(1 / variance + self.information)
        return jnp.broadcast_to(jnp.log(left / right), shape), jnp.broadcast_to(scale, shape)


def expected_information(base_masses: Float[Array, "splits 2"], num_points: ArrayLike) -> Array:
    """The Fisher information about each logit in points from the base, given G of each branch."""
    return num_points * base_masses[:, 0] * shares(base_masses)[:, 1]


@jax.jit(static_argnums=2)
def _sample(splits: StandardSplits, key: Array, shape: tuple[int, ...]) -> Array:
    alpha = jnp.broadcast_to(splits.alpha, (*shape, *splits.alpha.shape))
    return splits.standardise(beta_logits(key, alpha))
