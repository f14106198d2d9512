"""Latent effects from an unknown distribution, by its inverse CDF."""

import math

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.infer.reparam import Reparam

from ptjax.checks import InputError
from ptjax.numpyro.population import Population


class InverseCDFReparam(Reparam):
    """Writes θ ~ P as θ = P.icdf(Φ(z)), with standard normal z at the site `{name}_score`.

    θ is continuous in z and in the splits, even where P's density jumps. `sample_effects` applies
    it to one site, and `numpyro.handlers.reparam` to a model that is already written.
    """

    def __call__(self, name: str, fn: Distribution, obs: Array | None) -> tuple[None, Array]:
        if obs is not None:
            raise InputError(f"site {name!r} is observed: only latent effects have an inverse CDF")
        population, shape, event_dim = self._unwrap(fn)
        if not isinstance(population, Population):
            raise InputError(
                f"site {name!r} is drawn from a {type(population).__name__}: it must be drawn "
                "from what polya_tree returned. Shift and scale the effects afterwards"
            )
        score = numpyro.sample(f"{name}_score", dist.Normal().expand(shape).to_event(event_dim))
        return None, _from_score(population, score)


def sample_effects(name: str, population: Distribution) -> Array:
    """Draw latent effects θ ~ `population`, in a form that NUTS and SVI can follow.

    Use it like `numpyro.sample`, inside a plate or on `population.expand(shape)`. The effects are
    the deterministic site `name`; see `InverseCDFReparam`.

    >>> import numpyro, numpyro.distributions as dist, ptjax
    >>> from ptjax.numpyro import polya_tree
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     population = polya_tree("P", ptjax.PolyaTree(dist.Normal(), depth=4))
    ...     with numpyro.plate("groups", 3):
    ...         print(sample_effects("effect", population).shape)
    (3,)
    """
    with numpyro.handlers.reparam(config={name: InverseCDFReparam()}):
        return numpyro.sample(name, population)


def shifted(population: Distribution, loc: ArrayLike, scale: ArrayLike = 1.0) -> Distribution:
    """The distribution of loc + scale · X, for X ~ `population`, like Normal(loc, scale).

    >>> import numpyro.distributions as dist
    >>> shifted(dist.Uniform(0, 1), jnp.zeros(3), 2.0).batch_shape
    (3,)
    """
    transform = dist.transforms.AffineTransform(loc, scale, domain=population.support)
    return dist.TransformedDistribution(population, transform, validate_args=False)


@jax.jit
def _from_score(population: Population, score: Array) -> Array:
    tail = special.erfc(jnp.where(score > 0, score, -score) / math.sqrt(2)) / 2
    return population.tail_quantile(jnp.maximum(tail, jnp.finfo(tail.dtype).tiny ** 0.8), score > 0)
