"""Runs warm-up and the chains from the host, in short compiled stages, so that Ctrl-C works."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.numerics.streams import subkey
from ptjax.regression.errors import HYPERPARAMETERS, Errors
from ptjax.regression.learning import Guess
from ptjax.regression.posterior import Draw, Posterior
from ptjax.regression.subsample import subsample
from ptjax.sampling import metropolis, tempering
from ptjax.sampling.adaptation import SCHEDULE, HMCRun, Remainder, delayed_transition
from ptjax.sampling.chains import Chains, Lengths
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.progress import Progress
from ptjax.tree.error_trees import HalvedTree


class Samples(NamedTuple):
    coefficients: NDArray
    hyperparameters: dict[str, NDArray]
    other_hyperparameters: NDArray
    masses: NDArray
    diagnostics: Diagnostics


class Run(NamedTuple):
    """`to_coefficients` maps free coordinates (chains, draws, size) to those of the `terms`."""

    key: Array
    num_chains: int
    num_warmup: int
    num_samples: int | None
    progress: Progress
    terms: list[str]
    to_coefficients: Callable[[NDArray], NDArray]

    def by_gradients(self, posterior: Posterior, guess: Guess) -> Samples:
        """HMC, from around the guess."""
        errors, dtype = posterior.errors, guess.centre.dtype
        rng = np.random.default_rng(np.asarray(jax.random.key_data(self.key)))
        latent: Any = Remainder(np.array(-np.inf, dtype), np.zeros(HalvedTree.num_cells, dtype))
        if posterior.rows.upper is not None:
            latent = rng.uniform(size=posterior.num_rows).astype(dtype)
        steered = subsample(posterior, guess, rng)
        target = steered or posterior
        chains = HMCRun(
            self.key, target, *guess, self.num_chains, self.progress, delayed_transition, latent
        )
        chains.warm_up(
            SCHEDULE.num_warmup + self.num_warmup, steered.anchored_at if steered else None
        )
        draws, diagnostics = chains.sample(lambda x: self._monitored(errors, x), self.num_samples)
        return Samples(*self._read(errors, draws), diagnostics)

    def by_tempering(self, posterior: Posterior, start: metropolis.Start, size: int) -> Samples:
        """Metropolis moves, from particles that have passed from `start` to the posterior."""
        cloud, errors = self.temper(posterior, start, size), posterior.errors
        states = tempering.starting_states(cloud, self.num_chains)
        chains, model = (
            Chains(subkey(self.key, 1), states, self.progress),
            (posterior, cloud.proposal),
        )
        chains.run(metropolis.step, model, self.num_warmup, keep=False, label="warming up")
        draws, diagnostics = chains.sample(
            metropolis.step,
            model,
            lambda x: self._monitored(errors, x),
            self.num_samples,
            Lengths(SCHEDULE.most_steps),
        )
        return Samples(*self._read(errors, draws), diagnostics)

    def temper(
        self, target: metropolis.Target, start: metropolis.Start, size: int
    ) -> tempering.Particles:
        key, (target, start) = subkey(self.key, 0), jax.device_put((target, start))
        cloud = tempering.initial_particles(key, target, start, *tempering.particle_counts(size))
        while jax.device_get(cloud._replace(paths=None, latent=None)).unfinished:  # type: ignore[arg-type]
            cloud = tempering.advance(key, target, start, cloud)
            if not np.isfinite(cloud.paths.log_ratios).any():
                raise InputError(
                    "the data are impossible at every β that was tried: check that the function "
                    "gives finite values under the prior, and that the errors' base has room for "
                    "the residuals"
                )
            self.progress.update("warming up", float(cloud.temperature), 1)
        if float(cloud.temperature) < 1:
            raise InputError(
                f"warm-up did not get from the prior to the posterior in {tempering.MAX_STAGES} "
                "stages: give a prior that is nearer the data"
            )
        return cloud

    def _read(self, errors: Errors, draws: Draw) -> tuple[NDArray, dict, NDArray, NDArray]:
        free, hyper = (np.asarray(x, np.float64) for x in draws[:2])
        named = dict(zip(HYPERPARAMETERS, errors.in_own_units(hyper), strict=False))
        return self.to_coefficients(free), named, hyper[..., len(named) :], draws.masses

    def _monitored(self, errors: Errors, draws: Draw) -> dict[str, NDArray]:
        coefficients, named, *_ = self._read(errors, draws)
        labelled = {f"the errors' {name}": values for name, values in named.items()}
        return dict(zip(self.terms, np.moveaxis(coefficients, -1, 0), strict=True)) | labelled
