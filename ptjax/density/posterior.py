"""Runs the kernels for a model and its data, in float64."""

from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, xlogy

from ptjax.checks import InputError
from ptjax.density import atoms
from ptjax.density.intervals import Intervals, log_probability_in_cells
from ptjax.density.model import Model
from ptjax.density.observations import Observations
from ptjax.density.runs import sample_censored
from ptjax.sampling.chains import seed_key
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.threads import map_chunks
from ptjax.tree.cells import Cells

_DRAWS_PER_CALL = 50


class Exact(Diagnostics):
    """The diagnostics of a fit that ran no chains. It counts as converged."""

    def __str__(self) -> str:
        return "The posterior is exact, and its draws are independent."


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of the cell masses: exact, or as draws if any value is censored.

    Attributes:
        masses: Their posterior mean.
        log_evidence: The log probability of the uncensored values' cells, and of the intervals.
        log_evidence_se: Its Monte Carlo standard error.
        chains: Draws of the masses, (chains, draws, cells).
        atoms, atom_counts, atom_masses, atom_chains: The atoms, and the same for each of them.
    """

    cells: Cells
    base_masses: NDArray
    counts: NDArray
    masses: NDArray
    log_evidence: float
    log_evidence_se: float
    diagnostics: Diagnostics
    root_states: NDArray | None = None
    chains: NDArray | None = None
    atoms: NDArray = field(default_factory=lambda: np.zeros(0))
    atom_counts: NDArray = field(default_factory=lambda: np.zeros(0))
    atom_masses: NDArray = field(default_factory=lambda: np.zeros(0))
    atom_chains: NDArray | None = None


def infer(
    model: Model, data: Observations, num_samples: int | None, seed: int, progress: bool | None
) -> Posterior:
    """Count the data in the model's cells, and update."""
    cells, base_masses = model.cells_for(data)
    counts, (points, atom_counts) = data.count(cells.edges), data.atoms
    impossible = (counts > 0) & (base_masses == 0)
    if impossible.any():
        _refuse(*cells.edges[np.argmax(impossible) :][:2])
    known = partial(Posterior, cells, base_masses, counts, atoms=points, atom_counts=atom_counts)

    if data.lower.size == 0:
        parts = atoms.prior_and_counts(counts, atom_counts)
        with jax.enable_x64(True):
            result = jax.device_get(model.posterior_mean(base_masses, counts))
            log_parts = float(atoms.log_dirichlet_evidence(*parts)) if points.size else 0
        log_evidence = logsumexp(result.log_bayes_factors[: model.num_shifts])
        log_evidence += xlogy(counts, base_masses).sum() - np.log(model.num_shifts)
        shares = np.add(*parts) / np.sum(parts)
        found = shares[0] * result.masses[: cells.size], float(log_evidence + log_parts), 0.0
        return known(*found, Exact({}, {}), result.root_states, atom_masses=shares[1:])

    intervals = Intervals.within(cells, *data.censored_ends)
    impossible = intervals.probabilities(base_masses) <= 0
    if impossible.any():
        _refuse(data.lower[np.argmax(impossible)], data.upper[np.argmax(impossible)])
    chains, atom_chains, diagnostics, log_evidence, error = sample_censored(
        model, cells, base_masses, counts, data, intervals, num_samples, seed, progress
    )
    log_evidence += log_probability_in_cells(cells, *data.censored_ends)
    masses, atom_masses = chains.mean(axis=(0, 1)), atom_chains.mean(axis=(0, 1))
    drawn = {"chains": chains, "atom_chains": atom_chains}
    return known(masses, log_evidence, error, diagnostics, atom_masses=atom_masses, **drawn)


def draw_exactly(
    model: Model, posterior: Posterior, num_draws: int, seed: int
) -> tuple[NDArray, NDArray]:
    """Independent draws of the cells' and the atoms' masses given uncensored data."""
    alpha = np.add(*atoms.prior_and_counts(posterior.counts, posterior.atom_counts))
    shares = np.random.default_rng(seed).dirichlet(alpha, num_draws)
    with jax.enable_x64(True):
        draw = model.sampler(posterior.base_masses, posterior.counts, seed_key(seed))
        masses = map_chunks(draw, np.arange(num_draws), _DRAWS_PER_CALL)[:, : posterior.cells.size]
    return shares[:, :1] * masses, shares[:, 1:]


def _refuse(start: float, stop: float) -> None:
    raise InputError(
        f"there are data from {start:.7g} to {stop:.7g}, where the prior has no mass: "
        "choose a base that reaches them"
    )
