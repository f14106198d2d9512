"""The blocked Gibbs sampler as a NumPyro kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn
from numpyro.util import is_prng_key

from ptjax.checks import InputError
from ptjax.numpyro.conjugate import redraw_splits
from ptjax.numpyro.splits import StandardSplits


class GibbsState(NamedTuple):
    """The value of the tree's site, and the key for the next sweep."""

    z: dict[str, Array]
    rng_key: Array


class BlockedGibbs(MCMCKernel):
    """Draws a cell for every unit given the population, then every split given the counts.

    It takes the same model as NUTS and returns the same sites, but needs no gradients or tuning.
    The model's only latent site must be one `polya_tree`; with others, use `conjugate_step`.

    Example::

        def model():
            population = polya_tree("P", tree)
            numpyro.sample("y", SummedOut(population, data), obs=defects)

        MCMC(BlockedGibbs(model), num_warmup=100, num_samples=1000).run(key)
    """

    sample_field = "z"

    def __init__(self, model: Callable) -> None:
        if not callable(model):
            raise InputError(f"model is a {type(model).__name__}: it must be a NumPyro model")
        self.model = model

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: dict[str, Array] | None,
        model_args: tuple,
        model_kwargs: dict[str, Any] | None,
    ) -> GibbsState:
        """Start from `init_params`, or with every split at its prior mean."""
        name, shape = _only_latent_site(partial(self.model, *model_args, **(model_kwargs or {})))
        shape = shape if is_prng_key(rng_key) else (len(rng_key), *shape)
        if init_params is None:
            return GibbsState({name: jnp.zeros(shape)}, rng_key)
        if {label: jnp.shape(x) for label, x in init_params.items()} != {name: shape}:
            raise InputError(f"init_params must hold only {name!r}, with shape {shape}")
        return GibbsState({name: jnp.asarray(init_params[name], float)}, rng_key)

    def sample(
        self, state: GibbsState, model_args: tuple, model_kwargs: dict[str, Any] | None
    ) -> GibbsState:
        """One sweep."""
        if not is_prng_key(state.rng_key):
            return jax.vmap(lambda chain: self.sample(chain, model_args, model_kwargs))(state)
        (name,), model = state.z, partial(self.model, *model_args, **(model_kwargs or {}))
        next_key, key = jax.random.split(state.rng_key)
        return GibbsState({name: redraw_splits(key, model, name, state.z)}, next_key)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict[str, Any] | None) -> Callable:
        """Adds the model's deterministic sites to a draw."""
        return partial(
            constrain_fn, self.model, model_args, model_kwargs or {}, return_deterministic=True
        )


def _only_latent_site(model: Callable[[], Any]) -> tuple[str, tuple[int, ...]]:
    latent: dict[str, Any] = {}

    def trace() -> None:
        for name, site in handlers.trace(handlers.seed(model, 0)).get_trace().items():
            if site["type"] == "sample" and not site["is_observed"]:
                latent[name] = site["fn"].shape() if type(site["fn"]) is StandardSplits else None

    jax.eval_shape(trace)
    if len(latent) != 1 or None in latent.values():
        raise InputError(
            f"the model's latent sites are {list(latent)}: BlockedGibbs needs just one polya_tree, "
            "outside any plate. For more, use HMCGibbs with conjugate_step, or NUTS"
        )
    return latent.popitem()
