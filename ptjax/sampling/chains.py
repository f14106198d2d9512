"""Runs Markov chains from the host, in short compiled chunks, so that Ctrl-C works.

A sampler is a module-level function ``step(key, state, model) -> (state, record)`` for one chain.
`model` is a pytree that all chains share, and `record` is what to keep from the step.
"""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.checks import ConvergenceWarning, InputError, require_count
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.sampling.diagnostics import TARGET_ESS, Diagnostics, diagnose
from ptjax.sampling.progress import Progress
from ptjax.sampling.threads import num_workers, on_cpu, thread_map

Step = Callable[[Array, Any, Any], tuple[Any, Any]]
Monitor = Callable[[Any], Mapping[str, NDArray]]

MAX_CHAINS = 4096
MAX_STEPS = 10**8
MAX_KEPT_VALUES = 2**28
_DRAWS_PER_CHUNK, _VALUES_PER_CHUNK = 250, 2**24
_SECONDS_PER_CHUNK = 0.25
_CHAINS_IN_CACHE = 16
_MOST_KEPT_DRAWS = 4000


class Lengths(NamedTuple):
    """For each chain of an open-ended run: the most steps, the first draws, and the most kept."""

    most_steps: int
    first_draws: int = 250
    most_kept: int = _MOST_KEPT_DRAWS


def require_run(num_chains: int, num_warmup: int, num_samples: int | None, width: int) -> None:
    """`width` is how many numbers each draw keeps."""
    require_count("num_chains", num_chains, 1, MAX_CHAINS)
    require_count("num_warmup", num_warmup, 0, MAX_STEPS)
    if num_samples is not None:
        require_count("num_samples", num_samples, 4, MAX_STEPS)
    if (size := num_chains * (num_samples or _MOST_KEPT_DRAWS) * width) > MAX_KEPT_VALUES:
        raise InputError(
            f"keeping the draws needs up to {size:,} numbers, and the limit is "
            f"{MAX_KEPT_VALUES:,}: lower num_chains or num_samples"
        )


def seed_key(seed: int) -> Array:
    """The key for a user's seed, whatever JAX's default generator and precision."""
    require_count("seed", seed, 0, 2**64 - 1)
    words = np.array(divmod(int(seed), 2**32), np.uint32)
    return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")


class Chains:
    """Chains in progress. Their draws depend on the key, not on how the run is cut into chunks.

    Args:
        states: The starting states, a pytree whose first axis runs over the chains.
    """

    def __init__(self, key: Array, states: Any, progress: Progress | None = None) -> None:
        self.num_chains = len(jax.tree.leaves(states)[0])
        self.num_steps, self._steps_per_chunk = 0, 10
        self._key, self._progress = key, progress or Progress(False)
        self._group_size = _group_size(self.num_chains)
        self._firsts = range(0, self.num_chains, self._group_size)
        self.states = states
        # Every call has room for this many records, each about as large as a state.
        values = sum(x.size for x in jax.tree.leaves(self._groups[0]))
        self._room = max(1, min(_DRAWS_PER_CHUNK, _VALUES_PER_CHUNK // values))

    @property
    def states(self) -> Any:
        """The current states, as NumPy arrays."""
        return _join(self._groups, axis=0)

    @states.setter
    def states(self, states: Any) -> None:
        self._groups = [
            jax.device_put(
                jax.tree.map(lambda x, i=i: np.asarray(x)[i : i + self._group_size], states)
            )
            for i in self._firsts
        ]

    def run(
        self,
        step: Step,
        model: Any,
        num_draws: int,
        *,
        thin: int = 1,
        keep: bool = True,
        label: str = "sampling",
    ) -> Any:
        """Take `num_draws * thin` steps; return every `thin`-th record, (chains, draws, ...)."""
        model, chunks, done, size = (
            jax.device_put(model),
            [],
            0,
            max(1, self._steps_per_chunk // thin),
        )

        def run_group(job: tuple[Any, int]) -> tuple[Any, Any]:
            counters = np.array([job[1], self.num_steps, size * thin, thin], np.int32)
            states, records = _advance(step, self._room, model, self._key, job[0], counters)
            return states, jax.tree.map(
                lambda x: np.asarray(x)[:, :size].copy(), records if keep else None
            )

        while done < num_draws:
            size, started = min(size, num_draws - done, self._room), time.monotonic()
            results = thread_map(run_group, zip(self._groups, self._firsts, strict=True))
            self._groups = [states for states, _ in results]
            chunks.append(_join([records for _, records in results], axis=0))
            done, self.num_steps = done + size, self.num_steps + size * thin
            self._progress.update(label, done, num_draws)
            size = math.ceil(size * _SECONDS_PER_CHUNK / max(time.monotonic() - started, 1e-6))
            self._steps_per_chunk = size * thin
        return _join(chunks, axis=1) if keep else None

    def sample(
        self,
        step: Step,
        model: Any,
        monitor: Monitor,
        num_samples: int | None,
        lengths: Lengths,
        retune: Callable[[Any, Diagnostics, int], Any] = lambda *_: None,
    ) -> tuple[Any, Diagnostics]:
        """Keep `num_samples` draws a chain or, given None, run until the diagnostics are good.

        `monitor` maps the records to the named quantities (chains, draws) to diagnose.
        Before a run is lengthened, `retune` gets its records, diagnostics and steps so far. If that
        returns a new `model`, the run starts over with it.
        """
        kept, thin, max_steps = num_samples or lengths.first_draws, 1, lengths.most_steps
        records = self.run(step, model, kept)
        diagnostics = diagnose(monitor(records))
        while num_samples is None and not diagnostics.converged and kept * thin < max_steps:
            if (retuned := retune(records, diagnostics, kept * thin)) is not None:
                return self.sample(step, retuned, monitor, None, lengths, retune)
            growth = float(np.clip(1.2 * TARGET_ESS / diagnostics.min_ess, 1.4, 4))
            steps = min(math.ceil(kept * thin * growth), max_steps)
            while steps > lengths.most_kept * thin:
                records = jax.tree.map(lambda x: x[:, ::-2][:, ::-1], records)
                kept, thin = -(-kept // 2), 2 * thin
            more = max(1, -(-steps // thin) - kept)
            label = f"R-hat {diagnostics.max_r_hat:.3f}, ESS {diagnostics.min_ess:.0f}"
            records = _join([records, self.run(step, model, more, thin=thin, label=label)], axis=1)
            kept += more
            diagnostics = diagnose(monitor(records))
        return records, diagnostics


def warn_if_poor(diagnostics: Diagnostics) -> None:
    """Called by a driver, so that the warning points at the user's line."""
    if not diagnostics.converged:
        warnings.warn(str(diagnostics), ConvergenceWarning, stacklevel=3)


def advance(
    step: Step, size: int, model: Any, key: Array, states: Any, counters: Any
) -> tuple[Any, Any]:
    """Step a group of chains, and return their states and records (chains, size, ...).

    `counters` holds the first chain's number, the first step's, how many steps to take, and the
    thinning. A driver traces them, so that every chunk is one program. A batched fit gives plain
    integers, since a loop whose length is traced returns to a GPU's host on every turn.
    """
    first_chain, first_step, num_steps, thin = counters
    chains = first_chain + jnp.arange(len(jax.tree.leaves(states)[0]))
    keys = jax.vmap(subkey, (None, 0))(key, chains)

    # Jitted, and mapped inside the loop, so that the step is traced and batched only once.
    @jax.jit
    def step_all(index: Array, states: Any) -> tuple[Any, Any]:
        return jax.vmap(lambda key, state: step(subkey(key, index), state, model))(keys, states)

    def body(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        states, records = step_all(first_step + i, carry[0])
        return states, jax.tree.map(
            lambda kept, new: lax.dynamic_update_index_in_dim(kept, new, i // thin, 1),
            carry[1],
            records,
        )

    empty = jax.tree.map(
        lambda x: jnp.zeros((len(keys), size, *x.shape[1:]), x.dtype),
        step_all.eval_shape(first_step, states)[1],
    )
    return lax.fori_loop(0, num_steps, body, (states, empty))


_advance = program(advance, static_argnums=(0, 1))


def _group_size(num_chains: int) -> int:
    """Chains that run together under `vmap`. Groups are equal, so that they share a program."""
    most = min(_CHAINS_IN_CACHE, -(-num_chains // num_workers())) if on_cpu() else num_chains
    return max(size for size in range(1, most + 1) if num_chains % size == 0)


def _join(parts: list[Any], axis: int) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *parts)
