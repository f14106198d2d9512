"""Draws cell masses that always have the shape, with weights that correct for the proposal.

A draw is a function of a standard normal vector z, so the target is N(0, I) times the weight
w(z), with no walls left. Where the weights are too uneven, annealed importance sampling (Neal 2001)
moves z through the targets N(0, I) · w^β. Draws stay independent and their weights unbiased, so
standard errors need no allowance for mixing, and the mean weight is the shape's probability.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float, Int
from numpy.typing import DTypeLike, NDArray
from scipy.special import betaln, logsumexp, softmax

from ptjax.checks import InputError
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey, to_normal, uniform_pair
from ptjax.robust import proposal
from ptjax.robust.cells import Cells
from ptjax.robust.proposal import Proposal
from ptjax.robust.rejection import Draws

_BLOCK, _PILOT_DRAWS, _LARGEST_JOB = 128, 1024, 8192
# Annealing stages to try in turn, with the share of effective draws that is enough for each.
_ENOUGH = {0: 0.75, 16: 0.5, 64: 0.25, 256: 0.1, 1024: 0.05}
_PEAKS_SCANNED, _NEGLIGIBLE_LOG_ODDS = 32, 20


class Target(NamedTuple):
    """The tree's splits, and the log of the product of their Beta functions."""

    alpha: Float[Array, "splits 2"]
    children: Int[Array, "splits 2"]
    log_widths: Float[Array, " cells"]
    log_normaliser: Float[Array, ""]


class Importance:
    """Fits proposals, and anneals no more than it must.

    With an unknown mode there is a proposal for each cell at which the histogram may peak.
    """

    name = "importance"

    def __init__(self, cells: Cells, dtype: DTypeLike, key: Array) -> None:
        log_normaliser = betaln(*cells.alpha.T).sum()
        parts = cells.alpha, cells.children, proposal.log_widths(cells), log_normaliser
        self._target = Target._make(parts)
        self._dtype, self._stages = dtype, 0
        fitter = proposal.Fitter(cells)
        if cells.mode is None:
            self._proposals, log_odds = self._fit_peaks(cells, fitter, key)
            # The flatter part guards against a pilot that was unlucky for some peak.
            self._odds = 0.9 * softmax(log_odds) + 0.1 * softmax(log_odds / 4)
        else:
            self._proposals = [fitter.fit(proposal.around_mode(cells, cells.mode))]
            self._odds = np.ones(1)
        for stages, enough in _ENOUGH.items():
            self._stages = stages
            pilot = self.draw(subkey(key, len(cells) + stages), _PILOT_DRAWS).log_weights
            if 1 / np.sum(softmax(pilot) ** 2) > enough * _PILOT_DRAWS:
                break
        else:
            raise InputError(
                f"no reliable draws with shape {cells.shape!r} were found for these {len(cells)} "
                f"cells, whose smallest alpha is {cells.alpha.min():.3g}: state fewer splits, or "
                "larger alphas"
            )
        self.cost = 1 + self._stages * len(cells) // 256
        self.job_size = max(_LARGEST_JOB // self.cost, 4 * _BLOCK)

    def _fit_peaks(
        self, cells: Cells, fitter: proposal.Fitter, key: Array
    ) -> tuple[list[Proposal], NDArray]:
        """Scan the peaks coarsely, then try the neighbours of each that is not negligible."""
        possible = set(np.flatnonzero(np.isfinite(cells.widths)).tolist()) or {0}
        highest = int(np.argmax(cells.log_means - np.log(cells.widths)))
        waiting = {highest, *sorted(possible)[:: -(-len(possible) // _PEAKS_SCANNED)]} & possible
        fits, log_odds = {}, {}
        while waiting:
            for peak in waiting:
                fits[peak] = fitter.fit(proposal.around_peak(cells, peak))
                pilot = self._from(fits[peak], subkey(key, peak), 2 * _BLOCK)[1]
                log_odds[peak] = logsumexp(pilot)
            cutoff = max(log_odds.values()) - _NEGLIGIBLE_LOG_ODDS
            likely = [peak for peak in fits if log_odds[peak] > cutoff]
            waiting = {peak + way for peak in likely for way in (-1, 1)} & possible - set(fits)
        return list(fits.values()), np.array(list(log_odds.values()))

    def draw(self, key: Array, count: int) -> Draws:
        choices = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        picks = choices.choice(len(self._odds), count, p=self._odds)
        masses = np.empty((len(self._target.log_widths), count), self._dtype)
        log_weights = -np.log(self._odds[picks])
        for pick in np.unique(picks):
            chosen = np.flatnonzero(picks == pick)
            drawn = self._from(self._proposals[pick], subkey(key, pick), len(chosen))
            masses[:, chosen] = drawn[0]
            log_weights[chosen] += drawn[1]
        return Draws(masses, log_weights, count)

    def _from(self, fit: Proposal, key: Array, count: int) -> tuple[NDArray, NDArray]:
        with jax.enable_x64(True):
            model = jax.device_put((fit, self._target))
            blocks = [_anneal(key, i, *model, self._stages) for i in range(-(-count // _BLOCK))]
            masses, log_weights = zip(*jax.device_get(blocks), strict=True)
        return np.hstack(masses)[:, :count], np.hstack(log_weights)[:count]


@program
def _anneal(
    key: Array, block: int, fit: Proposal, target: Target, num_stages: int
) -> tuple[Float[Array, "cells draws"], Float[Array, " draws"]]:
    """Masses and log weights, after `num_stages` Crank–Nicolson moves along the way."""
    key, shape, dtype = subkey(key, block), (len(fit.linear), _BLOCK), fit.linear.dtype

    def move(stage: Array, state: tuple) -> tuple:
        *current, total = state
        noise, uniform = uniform_pair(key, stage, shape, dtype)
        # Each move redraws a random part of z, from a sliver to nearly all, so none needs tuning.
        reach = uniform_pair(key, num_stages + 1 + stage, (), dtype)[0]
        angle = jnp.where(stage == 0, jnp.pi / 2, 0.1 * 12**reach)
        normals = jnp.cos(angle) * current[0] + jnp.sin(angle) * to_normal(noise)
        proposed = normals, *_transport(normals, fit, target)
        gain = stage / (num_stages + 1) * (proposed[2] - current[2])
        accept = (stage == 0) | (jnp.log(uniform[0]) < gain)
        current = [
            jnp.where(jnp.broadcast_to(accept, new.shape), new, old)
            for new, old in zip(proposed, current, strict=True)
        ]
        return *current, total + current[2] / (num_stages + 1)

    zeros = jnp.zeros(_BLOCK, dtype)
    start = jnp.zeros(shape, dtype), jnp.zeros((shape[0] + 1, _BLOCK), dtype), zeros, zeros
    _, log_masses, _, log_weights = lax.fori_loop(0, num_stages + 1, move, start)
    return jnp.exp(log_masses), log_weights


def _transport(normals: Array, fit: Proposal, target: Target) -> tuple[Array, Array]:
    """The log masses to which the proposal maps standard normals, and their log weights."""

    def next_gap(gaps: Array, row: tuple) -> tuple[Array, Array]:
        j, above, truncated, precision, linear, coupling = row
        linear = linear - coupling @ gaps
        root = jnp.sqrt(
            jnp.where(truncated, proposal.floored_precision(precision, linear, jnp), precision)
        )
        room = jnp.where(truncated, ndtr(linear / root), 1)
        deviate = -ndtri(above * room)
        gaps = gaps.at[j].set((linear / root + deviate) / root)
        return gaps, jnp.log(root / room) - (deviate**2 + jnp.log(2 * jnp.pi)) / 2

    above = jnp.minimum(ndtr(-normals), 1 - jnp.finfo(normals.dtype).eps)
    rows = jnp.arange(len(normals)), above, fit.coordinates.truncated, *fit[1:]
    gaps, log_proposal = lax.scan(next_gap, jnp.zeros_like(normals), rows)
    cells = fit.coordinates.heights(gaps, jnp) + target.log_widths[:, None]

    def join(nodes: Array, split: tuple) -> tuple[Array, Array]:
        parent, alpha, pair = split
        left, right = nodes[pair[0]], nodes[pair[1]]
        both = jnp.logaddexp(left, right)
        return nodes.at[parent].set(both), alpha[0] * (left - both) + alpha[1] * (right - both)

    splits = len(cells) + jnp.arange(len(gaps)), target.alpha, target.children
    nodes = jnp.concatenate([cells, jnp.zeros_like(gaps)])
    nodes, log_target = lax.scan(join, nodes, splits, reverse=True)
    log_weights = (log_target - log_proposal).sum(axis=0) - target.log_normaliser
    return cells - nodes[len(cells)][None], log_weights
