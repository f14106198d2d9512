"""Runs each kernel's chains from the host: starting, warming up and sampling."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.empirical_bayes import collapsed, gibbs, hmc
from ptjax.empirical_bayes.model import Model, State, central_state
from ptjax.empirical_bayes.whitening import Whitening, whiten
from ptjax.sampling.chains import Chains, Monitor
from ptjax.sampling.diagnostics import Diagnostics, diagnose
from ptjax.sampling.progress import Progress
from ptjax.sampling.streams import subkey

DEFAULT_WARMUP = 200
# Each stage's share of HMC's warm-up. The coordinates are fitted again after all but the last.
_STAGES = np.array([0.08, 0.12, 0.2, 0.4, 0.2])
_UNITS_THAT_NEED_A_MODE = 2048
_TRIAL_DRAWS, _TRIAL_ESS_SHARE, _SECOND_WARMUP = 250, 0.04, 600
_WHITENING_DRAWS, _WHITENING_PROBES = 256, 16


class Draw(NamedTuple):
    """What is kept from a step. Only HMC's warm-up looks at the `state`."""

    masses: Any
    hyper: Any
    state: Any = None


class GibbsRun:
    """Chains on `model`, which may be swapped for another with the same cells."""

    # Where an open-ended run gives up.
    max_steps: ClassVar[int] = 200_000
    init: ClassVar[Callable] = staticmethod(gibbs.init)

    def __init__(self, key: Array, model: Model, num_chains: int, progress: Progress) -> None:
        self.model = model
        self._chains = Chains(key, self._start(key, num_chains), progress)

    def warm_up(self, num_steps: int) -> None:
        self._chains.run(self.step, self._context(), num_steps, keep=False, label="warm-up")

    def draw(self, num_draws: int) -> Draw:
        return self._chains.run(self.step, self._context(), num_draws)

    def sample(self, monitor: Monitor, num_samples: int | None) -> tuple[Draw, Diagnostics]:
        return self._chains.sample(self.step, self._context(), monitor, num_samples, self.max_steps)

    @staticmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]:
        state = gibbs.step(key, state, context)[0]
        return state, _draw(state, context)

    def _start(self, key: Array, num_chains: int) -> Any:
        return _initial_states(type(self).init, num_chains, key, self.model)

    def _context(self) -> Any:
        return self.model


class CollapsedRun(GibbsRun):
    max_steps = 50_000
    init = staticmethod(collapsed.init)

    @staticmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]:
        state = collapsed.step(key, state, context)[0]
        return state, _draw(state.population, context)


class HMCRun(GibbsRun):
    """The chains pool what they learn in warm-up, then share one step size and whitening."""

    max_steps = 20_000

    def warm_up(self, num_steps: int) -> None:
        chains, dtype = self._chains, self.model.likelihood.dtype
        lengths = np.ceil(num_steps * _STAGES).astype(int) if num_steps else []
        for stage, length in enumerate(lengths, start=1):
            last = stage == len(_STAGES)
            context = self._context(adaptation=0.15 if last else 0.5)
            visited = chains.run(
                self.step, context, length, label=f"warm-up {stage}/{len(_STAGES)}"
            )
            settled = jax.tree.map(
                lambda x, skip=length // 4: np.concatenate(x[:, skip:]), visited.state
            )
            step_size = np.full(chains.num_chains, np.exp(np.log(settled.step_size).mean()), dtype)
            chains.states = chains.states._replace(step_size=step_size)
            if not last:
                self._whitening = self._whiten(settled.population)

    def sample(self, monitor: Monitor, num_samples: int | None) -> tuple[Draw, Diagnostics]:
        if num_samples is not None:
            return super().sample(monitor, num_samples)
        trial: Any = self.draw(_TRIAL_DRAWS)
        if (
            diagnose(monitor(trial)).min_ess
            < _TRIAL_ESS_SHARE * trial.hyper.shape[0] * _TRIAL_DRAWS
        ):
            # Slow chains saw too little in warm-up to learn the posterior's shape.
            self.warm_up(_SECOND_WARMUP)
            trial = None
        return self._chains.sample(self.step, self._context(), monitor, None, self.max_steps, trial)

    @staticmethod
    def step(key: Array, state: Any, context: Any) -> tuple[Any, Draw]:
        state = hmc.step(key, state, *context)[0]
        return state, _draw(state.population, context[0])._replace(state=state)

    def _start(self, key: Array, num_chains: int) -> Any:
        summed_out = self.model._replace(unit_rows=None)
        start = jax.device_get(jax.jit(central_state)(summed_out))
        self._whitening = self._whiten(_repeat(start, 1))
        if self.model.weights.sum() > _UNITS_THAT_NEED_A_MODE:
            from ptjax.empirical_bayes.mode import improve_mode

            for _ in range(3):
                start = jax.device_get(improve_mode(summed_out, self._whitening))
                self._whitening = self._whiten(_repeat(start, 1))
        return _repeat(hmc.HMCState(start, start.logits.dtype.type(0.25)), num_chains)

    def _context(self, adaptation: float = 0.0) -> Any:
        return self.model, hmc.Tuning(self._whitening, self.model.likelihood.dtype.type(adaptation))

    def _whiten(self, draws: State) -> Whitening:
        def spaced(values: NDArray, count: int) -> NDArray:
            return values[np.arange(count) * len(values) // count]

        draws = jax.tree.map(lambda x: spaced(x, _WHITENING_DRAWS), draws)
        return whiten(
            self.model._replace(unit_rows=None), draws, spaced(draws.logits, _WHITENING_PROBES)
        )


RUNS = {"gibbs": GibbsRun, "collapsed": CollapsedRun, "hmc": HMCRun}


@jax.jit(static_argnums=(0, 1))
def _initial_states(init: Callable, num_chains: int, key: Array, model: Model) -> Any:
    # Chains use the subkeys from 0 up, so these come from the other end.
    return jax.vmap(lambda index: init(subkey(key, -1 - index), model))(jnp.arange(num_chains))


def _repeat(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: np.repeat(x[None], count, axis=0), tree)


def _draw(state: State, model: Model) -> Draw:
    return Draw(model.prior.layout.masses(state.logits), state.hyper)
