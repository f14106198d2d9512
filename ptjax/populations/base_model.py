"""The base alone, with no splits: its parameters, and how well they fit the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.likelihoods.curves import Curves
from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.programs import program
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.dependence import score_of
from ptjax.populations.location_scale import Observations, kernel_moments, null_odds
from ptjax.populations.part_base import g_and_h, standard_cells
from ptjax.populations.settings import Settings
from ptjax.populations.steps import Steps

# A tile is one part and one block of rows.
_ROWS_PER_TILE, _TILES_PER_CALL, _LEAST_ROWS = 128, 32, 8192


class Estimate(NamedTuple):
    """The base's parameters, with lengths in the frame of the rows.

    Attributes:
        shares: Of the atom, which is 0 if there is none, and then of each part.
        parts: The locations, the squared scales, the skews and the tails, (4, parts).
        coefficients: Of each role, (roles, all).
        pooled_variances: Of each factor's levels, (roles, factors).
        pivot: The value that the scale leaves in place.
        part_features: The mean features of each part's units, (parts, all).
        log_chances: Of the steps of a filter that are learned.
    """

    shares: NDArray
    parts: NDArray
    coefficients: NDArray
    pooled_variances: NDArray
    pivot: float
    part_features: NDArray
    log_chances: NDArray


class Assessed(NamedTuple):
    """An estimate, and how it meets the rows. Arrays of rows have them last.

    Attributes:
        likelihood: Each row's, (rows,).
        memberships: The chance that each row is from the atom and from each part.
        expected: The same before its own outcome is seen.
        part_scores: The slopes of each row's log likelihood in `parts`, (4, parts, rows).
        stretch_scores: Its slopes in the log scale of each part, (parts, rows).
        chance_scores: Its slopes in `log_chances`, (learned steps, rows).
        stretch, information: Each part's scale factor, and 1 / its rough variance, (parts, rows).
    """

    estimate: Estimate
    log_likelihood: float
    likelihood: NDArray
    memberships: NDArray
    expected: NDArray
    part_scores: NDArray
    stretch_scores: NDArray
    chance_scores: NDArray
    stretch: NDArray
    information: NDArray


class BaseModel:
    """The base's likelihood, on weighted rows.

    Args:
        spikes: The terms' priors (roles, terms), where `relative` ones are in the parts' widths.
        membership: Which pooled factor each level belongs to, (factors, levels).
        lean, room: From a part's location to its lean; and its tail's room. See `g_and_h`.
        null_counts: What the prior adds to the atom and to the rest; zeros if there is no atom.
        steps, row_steps: Under selection, the filter's prior and each row's step.
    """

    def __init__(
        self,
        rows: Observations,
        weights: NDArray,
        spikes: NDArray,
        relative: NDArray,
        membership: NDArray,
        lean: Callable[[Any], Any],
        room: float,
        null_counts: NDArray,
        settings: Settings,
        steps: Steps | None,
        row_steps: NDArray | None,
    ) -> None:
        self.steps, self._row_steps = steps, row_steps
        self.rows, self.weights, self.settings, self.lean = rows, weights, settings, lean
        self._spikes, self.relative, self.membership = spikes, relative, membership
        self._room = room
        self.null_counts, self.num_terms = null_counts, spikes.shape[1]
        self._num_blocks, size = (
            -(-len(weights) // _ROWS_PER_TILE),
            bucket(len(weights), _LEAST_ROWS),
        )
        curves = [rows.curves, *(tail.curves for tail in rows.tails)]
        self._curves = jax.device_put(
            jax.tree.map(lambda x: pad(x, size).reshape(-1, _ROWS_PER_TILE, *x.shape[1:]), curves)
        )

    def counts(self, fit: Assessed) -> NDArray:
        """The expected units in the atom and in each part."""
        return fit.memberships @ self.weights

    def widths(self, fit: Assessed) -> NDArray:
        """Each part's scale and its units' noise, added in squares."""
        weights = fit.memberships[1:] * self.weights + 1e-300
        return np.sqrt(
            weights.sum(axis=1) / (weights * fit.information * fit.stretch**2).sum(axis=1)
        )

    def typical_widths(self, fit: Assessed) -> NDArray:
        """Like `widths`, but a few precise units do not set it."""
        sds, weights = (
            (fit.information * fit.stretch**2) ** -0.5,
            fit.memberships[1:] * self.weights,
        )
        typical = [quantiles(x, w + 1e-300, 0.6) for x, w in zip(sds, weights, strict=True)]
        return np.maximum(typical, self.widths(fit))

    def spikes(self, fit: Assessed) -> NDArray:
        width = np.exp(np.average(np.log(self.widths(fit)), weights=fit.estimate.shares[1:]))
        spikes = self._spikes.copy()
        spikes[0] *= np.where(self.relative[0], width, 1)
        return spikes

    def row_information(self, fit: Assessed) -> NDArray:
        """Each row's rough Fisher information on each role, (roles, rows)."""
        location, variance = fit.estimate.parts[:2, :, None]
        signal = fit.information * fit.stretch**2
        by_scale = 2 * (signal * variance) ** 2 + signal * (location - fit.estimate.pivot) ** 2
        shared = self.counts(fit)[1:, None] > 1.5
        found = (fit.memberships[1:] * np.stack([fit.information, by_scale * shared])).sum(axis=1)
        return np.vstack([found, self.role_scores(fit)[2:] ** 2])

    def role_scores(self, fit: Assessed) -> NDArray:
        """The slopes of each row's log likelihood in its linear predictors, (roles, rows)."""
        by_offset = (fit.part_scores[0] / fit.stretch).sum(axis=0)
        scores = by_offset, fit.stretch_scores.sum(axis=0), fit.memberships[0] - fit.expected[0]
        return np.array(scores[: len(self._spikes)])

    def level_evidence(self, fit: Assessed) -> tuple[NDArray, NDArray]:
        """Each pooled level's information, and that times its own estimate, (roles, levels)."""
        features, estimate = self.rows.features, fit.estimate
        size, levels = estimate.coefficients.shape[1], slice(self.num_terms, None)
        information, slope = (
            np.array([features.totals(self.weights * x, size) for x in pair])
            for pair in (self.row_information(fit), self.role_scores(fit))
        )
        slope[1] -= fit.stretch_scores @ self.weights @ estimate.part_features
        return information[:, levels], (slope + information * estimate.coefficients)[:, levels]

    def assess(self, estimate: Estimate) -> Assessed:
        rows, (locations, variances, *_) = self.rows, estimate.parts
        shift, log_scale, *_ = linear = rows.features.combine(estimate.coefficients)
        log_stretch = log_scale - (estimate.part_features @ estimate.coefficients[1])[:, None]
        stretch = np.exp(log_stretch.clip(-30, 30))
        offsets = (
            estimate.pivot + shift - rows.centres + stretch * (locations - estimate.pivot)[:, None]
        )
        atom, shares = estimate.shares[0] * null_odds(linear), estimate.shares[1:, None]

        def weighted(curves: int, at_null: NDArray) -> tuple[NDArray, NDArray]:
            found = self.parts(offsets, log_stretch, estimate.parts, curves) * shares
            return np.vstack([atom * at_null, found[0]]), found[1:]

        terms, slopes = weighted(0, rows.atom)
        likelihood = terms.sum(axis=0) + rows.wide
        slopes /= likelihood
        expected = np.vstack([atom, np.broadcast_to(shares, stretch.shape)])
        total, chance_scores, log_chances = expected.sum(axis=0), np.zeros((0, len(atom))), 0
        if self.steps is not None:
            steps, logs = self.steps, estimate.log_chances
            tails = [weighted(1 + k, tail.atom) for k, tail in enumerate(rows.tails)]
            wide = [0, *(tail.wide for tail in rows.tails)]
            beyond, jumps = np.array([expected, *(x for x, _ in tails)]), steps.jumps(logs)
            masses = np.array([x.sum(axis=0) + rest for x, rest in zip(beyond, wide, strict=True)])
            expected, total = np.tensordot(jumps, beyond, 1), jumps @ masses
            slopes -= np.tensordot(jumps[1:], [x for _, x in tails], 1) / total
            on_steps = steps.chances(logs)[:, None] * (steps.selection.to_jumps @ masses) / total
            chance_scores = (self._row_steps == steps.learned[:, None]) - on_steps[steps.learned]
            log_chances = steps.log_chances(logs)[self._row_steps]
        by_offset, by_stretch, *by_form = np.nan_to_num(slopes)
        by_location = by_offset * stretch
        log_likelihood = self.weights @ (np.log(likelihood / total) + log_chances)
        return Assessed(
            estimate,
            float(np.nan_to_num(log_likelihood, nan=-np.inf)),
            likelihood,
            terms / likelihood,
            expected / total,
            np.stack([by_location, *by_form]),
            by_stretch + by_location * (locations - estimate.pivot)[:, None],
            chance_scores,
            stretch,
            1 / (variances[:, None] * stretch**2 + rows.widths**2),
        )

    def parts(
        self, offsets: NDArray, log_stretch: NDArray, parts: NDArray, curves: int = 0
    ) -> NDArray:
        """The likelihood under each part, and its five slopes, (6, parts, rows).

        The first two arguments broadcast to (parts, rows), and `parts` is as in an `Estimate`.
        From 1 up, `curves` picks a tail in place of the likelihood.
        """
        count, size, blocks = parts.shape[1], len(self.weights), self._num_blocks
        used = count * blocks
        rows = np.zeros((2, count, blocks * _ROWS_PER_TILE))
        rows[0, :, :size], rows[1, :, :size] = offsets, log_stretch
        tiles = np.zeros((used + -used % _TILES_PER_CALL, 2 * _ROWS_PER_TILE + 7))
        tiles[:used, 7:] = np.hstack(rows.reshape(2, used, -1))
        tiles[:used, :4] = np.vstack([parts[1:], self.lean(parts[0])]).T.repeat(blocks, axis=0)
        tiles[:used, 4], tiles[:used, 5], tiles[:used, 6] = self._room, np.arange(used) % blocks, 1
        starts = range(0, used, _TILES_PER_CALL)
        found = [
            _base_likelihood(self._curves[curves], tiles[i : i + _TILES_PER_CALL], self.settings)
            for i in starts
        ]
        found = [np.asarray(x)[:, : used - i] for x, i in zip(found, starts, strict=True)]
        return np.concatenate(found, axis=1).reshape(6, count, -1)[..., :size]

    def penalised(self, fit: Assessed, spikes: NDArray) -> float:
        estimate, settings = fit.estimate, self.settings
        terms, levels = np.split(estimate.coefficients, [self.num_terms], axis=1)
        squares = (
            np.sum(score_of(terms, spikes, settings.sinh_rate)[0] ** 2)
            + np.sum(levels**2 / (estimate.pooled_variances @ self.membership))
            + np.sum(estimate.parts[2:] ** 2)
        )
        null = np.log([estimate.shares[0] + 1e-300, estimate.shares[1:].sum()])
        chances = self.steps.log_prior(estimate.log_chances) if self.steps else 0
        return fit.log_likelihood + self.null_counts @ null + chances - squares / 2


@program
def _base_likelihood(blocks: Curves, tiles: Array, settings: Settings) -> Array:
    """Each row's likelihood, and its slopes in its offset, its log stretch and the part's form.

    A tile holds that form (the squared scale, skew and tail), the lean and the room, its block's
    number, 1 unless it is padding, and then its rows' offsets and log stretches.
    """
    scores, masses, sd = standard_cells(Settings.depth, settings)

    def add_tile(index: Array, found: Array) -> Array:
        form, offset, log_stretch = jnp.split(tiles[index], [7, 7 + _ROWS_PER_TILE])
        curves = jax.tree.map(lambda x: x[form[5].astype(int)], blocks)

        def kernels(free: Array) -> tuple[Array, Array]:
            scale, skew, tail, lean, room = jnp.sqrt(free[0]), free[1], free[2], form[3], form[4]
            values, slopes = g_and_h(scores, scale, skew, tail, lean, room, settings)
            return (jnp.stack([scale * values, scale * sd * slopes]),) * 2

        (to_means, to_sds), (means, sds) = jax.jacfwd(kernels, has_aux=True)(form[:3])
        stretch = jnp.exp(log_stretch)
        table, by_mean, by_variance = curves.average_and_slopes(
            *kernel_moments(offset, stretch, means[:, None], sds[:, None])
        )
        # A stretch moves each kernel's mean and sd in proportion to themselves.
        to_means = jnp.column_stack([jnp.ones_like(means), means, to_means])
        to_variances = (2 * masses * sds)[:, None] * jnp.column_stack([sds, to_sds])
        first, second = (masses[:, None] * to_means).T @ by_mean, to_variances.T @ by_variance
        rest = stretch[None] * first[1:] + stretch[None] ** 2 * second
        return found.at[:, index].set(jnp.vstack([masses @ table, first[0], rest]))

    blank = jnp.zeros((6, len(tiles), _ROWS_PER_TILE))
    return jax.lax.fori_loop(0, jnp.sum(tiles[:, 6] > 0), add_tile, blank)
