"""Samples the posterior of censored data from the host, and estimates their evidence.

The target is the equal mixture of the exact posteriors of 16 shifted trees. Each of 4 chains has
one run for each tree, and a run never leaves its tree.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from ptjax.checks import require_count
from ptjax.density import atoms
from ptjax.density.censoring import Arcs, CensoredModel, Run, gibbs_step
from ptjax.density.intervals import Intervals
from ptjax.density.model import Model
from ptjax.density.observations import Observations
from ptjax.numerics.padding import bucket, pad
from ptjax.sampling.chains import Chains, Lengths, seed_key
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.progress import Progress
from ptjax.tree.arguments import MAX_DRAWN_MASSES
from ptjax.tree.cells import Cells

NUM_CHAINS, NUM_TREES = 4, 16
_NUM_RUNS = NUM_CHAINS * NUM_TREES
_SETTLING_SWEEPS, _GUESSING_SWEEPS = 16, 8
_STAGES, _MOST_STAGES, _WANTED_ERROR = 32, 1024, 0.2
_SWEEPS = Lengths(most_steps=2048, first_draws=32, most_kept=128)
_TIED_DECIMALS = 12
_LEAST_PARTS = 3  # So that fits with up to two atoms share a program.
_MONITORED_LEVELS = np.linspace(0.05, 0.95, 10)


class Sampled(NamedTuple):
    """Draws of the cells' and the atoms' masses, (chains, draws, ...), and the log evidence."""

    chains: NDArray
    atom_chains: NDArray
    diagnostics: Diagnostics
    log_evidence: float
    log_evidence_se: float


def tree_shifts(model: Model) -> NDArray:
    """A lattice, so that the trees' cut points are spread evenly at every level."""
    size = 2**model.depth
    return np.arange(NUM_TREES) * (size // NUM_TREES | 1) % size * model.shift


def require_few_samples(model: Model, num_samples: int) -> None:
    require_count("num_samples", num_samples, 4, MAX_DRAWN_MASSES // NUM_CHAINS >> model.depth)


def sample_censored(
    model: Model,
    cells: Cells,
    base_masses: NDArray,
    counts: NDArray,
    data: Observations,
    intervals: Intervals,
    num_samples: int | None,
    seed: int,
    progress: bool | None,
) -> Sampled:
    """Find rough answers, anneal from them to the posterior as a warm-up, and then sample."""
    rough = base_masses + intervals.expected_counts(counts, base_masses)
    rough /= rough.sum()
    size, num_atoms = 2**model.depth, data.atoms[0].size
    arcs = Arcs.of(intervals, data.censored_atoms, cells.size, size)
    alpha, part_counts = (
        pad(each, bucket(1 + num_atoms, _LEAST_PARTS), 0)
        for each in atoms.prior_and_counts(counts, data.atoms[1])
    )
    target = CensoredModel(
        model.states, model.padded(base_masses), model.padded(counts), arcs, alpha, part_counts
    )
    start = np.r_[model.padded(rough), (alpha + part_counts) / (alpha + part_counts).sum()]
    masses, zeros = np.tile(start, (_NUM_RUNS, 1)), np.zeros(_NUM_RUNS)
    shifts, placed = (
        np.tile(tree_shifts(model), NUM_CHAINS),
        np.zeros((_NUM_RUNS, size + start.size)),
    )
    runs = Run(shifts.astype(np.int32), masses, masses, placed, placed, zeros, zeros)
    watched = np.unique(np.cumsum(rough).searchsorted(_MONITORED_LEVELS).clip(1, cells.size - 1))

    def monitor(draws: NDArray) -> dict[str, NDArray]:
        cdfs = {f"CDF at {cells.edges[i]:.6g}": draws[..., :i].sum(axis=-1) for i in watched}
        cdfs |= {f"atom at {x:.6g}": draws[..., size + i] for i, x in enumerate(data.atoms[0])}
        return {name: _as_chains(each) for name, each in cdfs.items()}

    num_sweeps = None if num_samples is None else max(2, -(-num_samples // NUM_TREES))
    with jax.enable_x64(True), Progress(progress) as bar:
        chains = Chains(seed_key(seed), runs, bar)
        chains.run(gibbs_step, target, _SETTLING_SWEEPS, keep=False, label="warm-up")
        evidence = _anneal(chains, target)
        draws, diagnostics = chains.sample(gibbs_step, target, monitor, num_sweeps, _SWEEPS)
    kept = draws.reshape(NUM_CHAINS, -1, draws.shape[-1])
    return Sampled(
        kept[..., : cells.size], kept[..., size:][..., :num_atoms], diagnostics, *evidence
    )


def _anneal(chains: Chains, target: CensoredModel) -> tuple[float, float]:
    """The log of the trees' mean evidence, and its standard error. A large error earns a retry."""
    num_stages = _STAGES
    while True:
        masses, placed = _guesses(chains, target)
        zeros = np.zeros(_NUM_RUNS)
        chains.states = chains.states._replace(
            guessed_masses=masses, guessed_placed=placed, stages_done=zeros, log_weight=zeros
        )
        annealed = target._replace(num_stages=num_stages)
        chains.run(gibbs_step, annealed, num_stages, keep=False, label="evidence")
        log_weights = chains.states.log_weight.reshape(NUM_CHAINS, NUM_TREES)
        # A few trees may hold most of the evidence, but all of them show how much a log weight
        # varies. A lognormal's variance follows, and counts the large weights that were not drawn.
        spread = log_weights.var(axis=0, ddof=1).mean()
        inverse_ess = (softmax(log_weights.mean(axis=0)) ** 2).sum() / NUM_CHAINS
        error = np.sqrt(spread + np.log1p((1 - inverse_ess) * np.expm1(-spread)))
        if error <= _WANTED_ERROR or num_stages >= _MOST_STAGES:
            return float(logsumexp(log_weights) - np.log(_NUM_RUNS)), float(error)
        growth = np.clip(1.5 * spread / np.log1p(np.expm1(_WANTED_ERROR**2) / inverse_ess), 2, 8)
        num_stages = min(int(num_stages * growth), _MOST_STAGES)


def _guesses(chains: Chains, target: CensoredModel) -> list[NDArray]:
    """Each tree's mean masses and placed counts over a few sweeps, for each of its runs."""
    sweeps = []
    for _ in range(_GUESSING_SWEEPS):
        chains.run(gibbs_step, target, 1, keep=False, label="warm-up")
        runs = chains.states
        sweeps.append(
            (runs.masses + 1e-9 * np.r_[target.base_masses, target.part_alpha], runs.placed)
        )
    by_tree = (
        np.reshape(each, (-1, NUM_TREES, each[0].shape[1])) for each in zip(*sweeps, strict=True)
    )
    return [np.tile(each.mean(axis=0), (NUM_CHAINS, 1)) for each in by_tree]


def _as_chains(values: NDArray) -> NDArray:
    """Join runs (runs, sweeps) into 4 chains for diagnosis.

    The trees differ by design, so each is measured from its own median. Unlike a mean, that keeps
    the draws tied where every tree mostly stops. Every run's first half comes before any second
    half, so that split R-hat still sees a drift.
    """
    half = values.shape[1] // 2
    halves = values[:, -2 * half :].reshape(NUM_CHAINS, NUM_TREES, 2, half)
    centred = halves - np.median(halves, axis=(0, 2, 3), keepdims=True)
    return centred.round(_TIED_DECIMALS).swapaxes(1, 2).reshape(NUM_CHAINS, -1)
