"""Runs warm-up and the chains from the host, in short compiled stages, so that Ctrl-C works."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.numerics.streams import subkey
from ptjax.regression import moves, warmup
from ptjax.regression.errors import HYPERPARAMETERS
from ptjax.regression.limits import MOST_DRAWS
from ptjax.regression.posterior import Posterior, Start
from ptjax.sampling.chains import Chains
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.progress import Progress


class Samples(NamedTuple):
    coefficients: NDArray
    hyperparameters: dict[str, NDArray]
    masses: NDArray
    diagnostics: Diagnostics


class Run(NamedTuple):
    key: Array
    num_chains: int
    num_warmup: int
    num_samples: int | None
    progress: Progress

    def warm_up(self, posterior: Posterior, start: Start, size: int, rough: bool) -> warmup.Cloud:
        key, (posterior, start) = _subkey(self.key, 0), jax.device_put((posterior, start))
        cloud = warmup.scatter(key, posterior, start, *warmup.effort(size, rough))
        while jax.device_get(cloud._replace(paths=None, positions=None)).unfinished:  # type: ignore[arg-type]
            cloud = warmup.advance(key, posterior, start, cloud)
            if not np.isfinite(cloud.paths.log_ratios).any():
                raise InputError(
                    "the data are impossible at every β that was tried: check that the function "
                    "gives finite values under the prior, and that the errors' base has room for "
                    "the residuals"
                )
            self.progress.update("warming up", float(cloud.temperature), 1)
        if float(cloud.temperature) < 1:
            raise InputError(
                f"warm-up did not get from the prior to the posterior in {warmup.MAX_STAGES} "
                "stages: give a prior that is nearer the data"
            )
        return cloud

    def sample(
        self,
        posterior: Posterior,
        cloud: warmup.Cloud,
        terms: list[str],
        to_coefficients: Callable[[NDArray], NDArray],
    ) -> Samples:
        """`to_coefficients` maps free coordinates (chains, draws, size) to the user's own."""

        def read(draws: moves.Draw) -> tuple[NDArray, dict[str, NDArray]]:
            free, hyper = posterior.split(np.asarray(draws.point, np.float64))
            named = dict(zip(HYPERPARAMETERS, posterior.errors.in_own_units(hyper), strict=False))
            return to_coefficients(free), named

        def monitor(draws: moves.Draw) -> dict[str, NDArray]:
            coefficients, named = read(draws)
            labelled = {f"the errors' {name}": values for name, values in named.items()}
            return dict(zip(terms, np.moveaxis(coefficients, -1, 0), strict=True)) | labelled

        states = warmup.starting_states(cloud, self.num_chains)
        chains = Chains(_subkey(self.key, 1), states, self.progress)
        model = (posterior, cloud.proposal)
        chains.run(moves.step, model, self.num_warmup, keep=False, label="warming up")
        draws, diagnostics = chains.sample(moves.step, model, monitor, self.num_samples, MOST_DRAWS)
        return Samples(*read(draws), draws.masses, diagnostics)


_subkey = jax.jit(subkey)
