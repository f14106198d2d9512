"""`regress`'s default linear model, with an intercept."""

import jax.numpy as jnp
from jax import Array

from ptjax.regression import regression_kernel
from ptjax.sampling.diagnostics import worst_figures
from ptjax.studies.methods.base import Estimates, Fit, Sampled, Task
from ptjax.studies.scenarios import Data


class Regress(Sampled, frozen=True, kw_only=True):
    kinds, lengths = ("regression",), (250, 1500)

    def bind(self, task: Task) -> Fit:
        def fit(key: Array, data: Data) -> Estimates:
            design = jnp.insert(data["x"], 0, 1, axis=1)
            draws = regression_kernel(
                key, design, data["y"], num_chains=self.num_chains, num_samples=self.num_draws
            )
            hyper = jnp.log(jnp.stack([draws.scale, draws.concentration], axis=-1))
            figures = worst_figures(jnp.concatenate([draws.coefficients, hyper], axis=-1))
            slopes = jnp.where(draws.ok, draws.coefficients[..., 1:], jnp.nan)
            lower, upper = jnp.quantile(slopes, task.probabilities, axis=(0, 1))
            estimates = {"mean": slopes.mean(axis=(0, 1)), "lower": lower, "upper": upper}
            return estimates | self.health(*figures)

        return fit
