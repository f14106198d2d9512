"""Picks a sampler, and runs its chains from the host: starting, warming up and sampling."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ptjax.checks import InputError
from ptjax.empirical_bayes import collapsed, gibbs, hmc, warmup
from ptjax.empirical_bayes.model import Model, State, central_state
from ptjax.empirical_bayes.priors import FixedTree, Prior
from ptjax.numerics.streams import subkey
from ptjax.sampling.chains import Chains, Monitor
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.progress import Progress

SAMPLERS = ("auto", "gibbs", "collapsed", "hmc")
MAX_HMC_CELLS = 1024

_UNITS_WORTH_A_SWEEP = 2048
_UNITS_FOR_PLAIN_GIBBS = 128
_LEAST_ALPHA_FOR_HMC = 0.1
_SLOW_ESS_SHARE, _SECOND_WARMUP, _LONG_RUN = 0.04, 600, 2000


def choose_sampler(sampler: str, prior: Prior, num_units: float) -> tuple[str, bool]:
    """The key in `RUNS`, and whether its steps visit every unit."""
    if sampler in ("gibbs", "collapsed"):
        return sampler, True
    least_alpha = np.min(prior.alphas) if isinstance(prior, FixedTree) else np.inf
    fits = prior.layout.num_splits <= MAX_HMC_CELLS
    if sampler == "auto":
        few = isinstance(prior, FixedTree) and num_units <= _UNITS_FOR_PLAIN_GIBBS
        if few or not fits or least_alpha < _LEAST_ALPHA_FOR_HMC:
            return "gibbs", True
        return "hmc", num_units <= _UNITS_WORTH_A_SWEEP
    if not fits or least_alpha == 0:
        raise InputError(
            f"sampler='hmc' needs positive alphas and at most {MAX_HMC_CELLS:,} cells: use 'gibbs'"
        )
    return sampler, False


class Draw(NamedTuple):
    """What is kept from a step. Warm-up reads HMC's `state`, and shares sampling's program."""

    masses: Any
    hyper: Any
    state: Any = None


class Run(ABC):
    """Chains on `model`, which may be swapped for another with the same cells."""

    # Where an open-ended run gives up.
    max_steps: ClassVar[int]

    def __init__(
        self, key: Array, model: Model, num_chains: int, num_samples: int | None, progress: Progress
    ) -> None:
        self.model, self._num_samples = model, num_samples
        self._chains = Chains(key, self._start(key, num_chains), progress)

    def warm_up(self, num_steps: int) -> None:
        self._chains.run(self.step, self._context(), num_steps, keep=False, label="warm-up")

    def draw(self, num_draws: int) -> Draw:
        return self._chains.run(self.step, self._context(), num_draws)

    def sample(self, monitor: Monitor) -> tuple[Draw, Diagnostics]:
        return self._chains.sample(
            self.step, self._context(), monitor, self._num_samples, self.max_steps, self._retune
        )

    @staticmethod
    @abstractmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]: ...

    @abstractmethod
    def _start(self, key: Array, num_chains: int) -> Any: ...

    def _context(self) -> Any:
        return self.model

    def _retune(self, ess: float, num_steps: int) -> Any:
        """A new context if the draws so far call for one, or None."""
        return None


class GibbsRun(Run):
    max_steps = 200_000

    @staticmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]:
        state = gibbs.step(key, state, context)[0]
        return state, _draw(state, context)

    def _start(self, key: Array, num_chains: int) -> Any:
        return _initial_states(gibbs.init, num_chains, key, self.model)


class CollapsedRun(Run):
    max_steps = 50_000

    @staticmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]:
        state = collapsed.step(key, state, context)[0]
        return state, _draw(state.population, context)

    def _start(self, key: Array, num_chains: int) -> Any:
        return _initial_states(collapsed.init, num_chains, key, self.model)


class HMCRun(Run):
    max_steps = 20_000
    _slow = _cautious = False

    def warm_up(self, num_steps: int) -> None:
        chains, count = self._chains, len(warmup.ADAPTATION)
        for stage, length in enumerate(warmup.stage_lengths(num_steps) if num_steps else []):
            context, label = self._context(warmup.ADAPTATION[stage]), f"warm-up {stage + 1}/{count}"
            pooled = warmup.pool(chains.run(self.step, context, length, label=label).state, length)
            step_sizes = warmup.repeat(pooled.step_size, chains.num_chains)
            chains.states = chains.states._replace(step_size=step_sizes)
            if stage < count - 1:
                self._whitening = warmup.whiten_pooled(self.model, pooled.population)

    @staticmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]:
        state = hmc.step(key, state, *context)[0]
        return state, _draw(state.population, context[0])._replace(state=state)

    def _start(self, key: Array, num_chains: int) -> Any:
        summed_out = self.model._replace(unit_rows=None)
        start = jax.device_get(jax.jit(central_state)(summed_out))
        self._whitening = warmup.whiten_at(self.model, start)
        if self.model.weights.sum() > warmup.UNITS_THAT_NEED_A_MODE:
            from ptjax.empirical_bayes.mode import improve_mode

            for _ in range(warmup.MODE_ROUNDS):
                start = jax.device_get(improve_mode(summed_out, self._whitening))
                self._whitening = warmup.whiten_at(self.model, start)
        step_size = start.logits.dtype.type(warmup.FIRST_STEP_SIZE)
        return warmup.repeat(hmc.HMCState(start, step_size), num_chains)

    def _context(self, adaptation: float = 0.0) -> Any:
        rate = self.model.likelihood.dtype.type(adaptation)
        return self.model, hmc.Tuning(self._whitening, rate)

    def _retune(self, ess: float, num_steps: int) -> Any:
        chains = self._chains
        if not self._slow and ess < _SLOW_ESS_SHARE * chains.num_chains * num_steps:
            # Slow chains saw too little in warm-up.
            self._slow = True
            self.warm_up(_SECOND_WARMUP)
            return self._context()
        if num_steps >= _LONG_RUN and not self._cautious:
            # Warm-up missed some stiff region, where full steps are rejected and chains stick.
            chains.states = chains.states._replace(step_size=chains.states.step_size / 2)
            self._cautious = True
        return None


RUNS: dict[str, type[Run]] = {"gibbs": GibbsRun, "collapsed": CollapsedRun, "hmc": HMCRun}


@jax.jit(static_argnums=(0, 1))
def _initial_states(init: Callable, num_chains: int, key: Array, model: Model) -> Any:
    # Chains use the subkeys from 0 up, so these come from the other end.
    return jax.vmap(lambda index: init(subkey(key, -1 - index), model))(jnp.arange(num_chains))


def _draw(state: State, model: Model) -> Draw:
    return Draw(model.prior.layout.masses(state.logits), state.hyper)
