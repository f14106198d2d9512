"""Runs the kernels for a model and its data, in float64."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp, xlogy

from ptjax.checks import InputError
from ptjax.density import recursion
from ptjax.density.cells import Cells
from ptjax.density.censoring import CensoredModel, Intervals, expected_counts, gibbs_step
from ptjax.density.model import Model
from ptjax.density.observations import Observations
from ptjax.sampling.chains import Chains, seed_key
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.progress import Progress
from ptjax.sampling.streams import subkey, uniform_pair
from ptjax.sampling.threads import map_chunks
from ptjax.tree.layout import Balanced

NUM_CHAINS = 4
_WARMUP, _MAX_SWEEPS = 200, 20_000
_MONITORED_LEVELS = np.linspace(0.05, 0.95, 10)
_DRAWS_PER_CALL = 50


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of the cell masses: exact, or as draws if any value is censored.

    Attributes:
        masses: Their posterior mean.
        log_evidence: The log probability of the sequence of cells that the data fell in.
        chains: Draws of the masses, (chains, draws, cells).
    """

    cells: Cells
    base_masses: NDArray
    counts: NDArray
    masses: NDArray
    log_evidence: float | None = None
    root_states: NDArray | None = None
    chains: NDArray | None = None
    diagnostics: Diagnostics | None = None


def infer(model: Model, data: Observations, num_samples: int | None, seed: int) -> Posterior:
    """Count the data in the model's cells, and update."""
    cells, base_masses = model.cells_for(data)
    counts = data.count(cells.edges)
    impossible = (counts > 0) & (base_masses == 0)
    if impossible.any():
        _refuse(*cells.edges[np.argmax(impossible) :][:2])
    known = partial(Posterior, cells, base_masses, counts)
    arrays = model.states, model.padded(base_masses), model.padded(counts)

    if data.lower.size == 0:
        weights = model.padded(np.full(model.num_shifts, 1 / model.num_shifts))
        with jax.enable_x64(True):
            result = jax.device_get(recursion.shifted_posterior(*arrays, weights))
        log_evidence = logsumexp(result.log_bayes_factors[: model.num_shifts])
        log_evidence += xlogy(counts, base_masses).sum() - np.log(model.num_shifts)
        return known(result.masses[: cells.size], float(log_evidence), result.root_states)

    intervals = Intervals.within(cells, data.lower, data.upper)
    start, stop = intervals.span(np.cumsum(base_masses) - base_masses, base_masses)
    if (stop <= start).any():
        _refuse(data.lower[np.argmax(stop <= start)], data.upper[np.argmax(stop <= start)])
    rough = base_masses + expected_counts(counts, intervals, base_masses)
    rough /= rough.sum()
    # Chains start between the base and the data's own estimate, so that R-hat can see them stick.
    starts = np.linspace(model.padded(base_masses), model.padded(rough), NUM_CHAINS)
    watched = np.unique(
        np.searchsorted(np.cumsum(rough), _MONITORED_LEVELS).clip(1, cells.size - 1)
    )

    def monitor(draws: NDArray) -> dict[str, NDArray]:
        return {f"CDF at {cells.edges[i]:.6g}": draws[..., :i].sum(axis=-1) for i in watched}

    target = CensoredModel(*arrays, intervals.padded(), model.num_shifts)
    with jax.enable_x64(True), Progress() as progress:
        chains = Chains(seed_key(seed), starts, progress)
        chains.run(gibbs_step, target, _WARMUP, keep=False, label="warm-up")
        draws, diagnostics = chains.sample(gibbs_step, target, monitor, num_samples, _MAX_SWEEPS)
    draws = draws[..., : cells.size]
    return known(draws.mean(axis=(0, 1)), chains=draws, diagnostics=diagnostics)


def draw_exactly(model: Model, posterior: Posterior, num_draws: int, seed: int) -> NDArray:
    """Independent draws of the cell masses given uncensored data, (draws, cells)."""
    with jax.enable_x64(True):
        arrays = model.padded(posterior.base_masses), model.padded(posterior.counts)
        splits = recursion.shifted_splits(model.states, *arrays)
        draw = partial(_draw, model.states.transition, splits, model.num_shifts, seed_key(seed))
        return map_chunks(draw, np.arange(num_draws), _DRAWS_PER_CALL)[:, : posterior.cells.size]


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, None, 0))
def _draw(
    transition: Array, splits: recursion.Splits, num_shifts: int, key: Array, index: Array
) -> Array:
    key, layout = subkey(key, index), Balanced(len(transition))
    shift = (uniform_pair(subkey(key, 0), 0, (), transition.dtype)[0] * num_shifts).astype(int)
    level, first_cell = recursion.node_positions(layout)
    nodes = level * layout.num_cells + (first_cell + shift) % layout.num_cells
    tree = jax.tree.map(lambda each: each[..., nodes], splits)
    return jnp.roll(recursion.draw_masses(subkey(key, 1), transition, tree), shift)


def _refuse(start: float, stop: float) -> None:
    raise InputError(
        f"there are data from {start:.7g} to {stop:.7g}, where the prior has no mass: "
        "choose a base that reaches them"
    )
