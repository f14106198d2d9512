"""The base alone, with no splits: its parameters, and how well they fit the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ptjax.likelihoods.curves import Curves
from ptjax.numerics.padding import pad
from ptjax.numerics.programs import program
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.dependence import score_of
from ptjax.populations.location_scale import Observations, kernel_likelihoods
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import g_and_h, standard_cells

_SMALL_BLOCK, _LARGE_BLOCK = 128, 1024


class Estimate(NamedTuple):
    """The base's parameters, with lengths in the frame of the rows.

    Attributes:
        shares: Of the atom, which is 0 if there is none, and then of each part.
        parts: The locations, the squared scales, the skews and the tails, (4, parts).
        coefficients: Of the location and of the log scale, (2, all).
        pooled_variances: Of each factor's levels, (2, factors).
        pivot: The value that the scale leaves in place.
        part_features: The mean features of each part's units, (parts, all).
    """

    shares: NDArray
    parts: NDArray
    coefficients: NDArray
    pooled_variances: NDArray
    pivot: float
    part_features: NDArray


class Assessed(NamedTuple):
    """An estimate, and how it meets the rows. Arrays of rows have them last.

    Attributes:
        likelihood: Each row's, (rows,).
        memberships: The chance that each row is from the atom and from each part.
        part_scores: The slopes of each row's log likelihood in `parts`, (4, parts, rows).
        stretch_scores: Its slopes in the log scale of each part, (parts, rows).
        stretch, information: Each part's scale factor, and 1 / its rough variance, (parts, rows).
    """

    estimate: Estimate
    log_likelihood: float
    likelihood: NDArray
    memberships: NDArray
    part_scores: NDArray
    stretch_scores: NDArray
    stretch: NDArray
    information: NDArray


class BaseModel:
    """The base's likelihood, on weighted rows.

    Args:
        spikes: The terms' priors (2, terms), where `relative` ones are in the parts' widths.
        membership: Which pooled factor each level belongs to, (factors, levels).
        lean, room: From a part's location to its lean; and its tail's room. See `g_and_h`.
        null_counts: What the prior adds to the atom and to the rest; zeros if there is no atom.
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
    ) -> None:
        self.rows, self.weights, self.settings, self.lean = rows, weights, settings, lean
        self._spikes, self.relative, self.membership = spikes, relative, membership
        self._room = room
        self.null_counts, self.num_terms = null_counts, spikes.shape[1]
        self._block = _SMALL_BLOCK if len(weights) <= 2 * _SMALL_BLOCK else _LARGE_BLOCK
        self._size = -(-len(weights) // self._block) * self._block
        curves = jax.tree.map(lambda x: pad(x, self._size), rows.curves)
        self._blocks = [
            jax.device_put(jax.tree.map(lambda x, i=i: x[i : i + self._block], curves))
            for i in range(0, self._size, self._block)
        ]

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
        return self._spikes * np.where(self.relative, [[width], [1]], 1)

    def row_information(self, fit: Assessed) -> NDArray:
        """Each row's rough Fisher information on its location and its log scale, (2, rows)."""
        location, variance = fit.estimate.parts[:2, :, None]
        signal = fit.information * fit.stretch**2
        by_scale = 2 * (signal * variance) ** 2 + signal * (location - fit.estimate.pivot) ** 2
        shared = self.counts(fit)[1:, None] > 1.5
        return (fit.memberships[1:] * np.stack([fit.information, by_scale * shared])).sum(axis=1)

    def level_evidence(self, fit: Assessed) -> tuple[NDArray, NDArray]:
        """Each pooled level's information, and that times its own estimate, (2, levels)."""
        features, estimate = self.rows.features, fit.estimate
        size, levels = estimate.coefficients.shape[1], slice(self.num_terms, None)
        by_row = (fit.part_scores[0] / fit.stretch).sum(axis=0), fit.stretch_scores.sum(axis=0)
        information, slope = (
            np.array([features.totals(self.weights * x, size) for x in pair])
            for pair in (self.row_information(fit), by_row)
        )
        slope[1] -= fit.stretch_scores @ self.weights @ estimate.part_features
        return information[:, levels], (slope + information * estimate.coefficients)[:, levels]

    def assess(self, estimate: Estimate) -> Assessed:
        rows, (locations, variances, *_) = self.rows, estimate.parts
        shift, log_scale = rows.features.combine(estimate.coefficients)
        log_stretch = log_scale - (estimate.part_features @ estimate.coefficients[1])[:, None]
        stretch = np.exp(log_stretch.clip(-30, 30))
        offsets = (
            estimate.pivot + shift - rows.centres + stretch * (locations - estimate.pivot)[:, None]
        )
        found = np.stack(
            [
                self.part(offsets[j], log_stretch[j], estimate.parts[:, j])
                for j in range(len(locations))
            ],
            axis=1,
        )
        found *= estimate.shares[1:, None]
        terms = np.vstack([estimate.shares[0] * rows.atom, found[0]])
        likelihood = terms.sum(axis=0) + rows.wide
        by_offset, by_stretch, *by_form = np.nan_to_num(found[1:] / likelihood)
        by_location = by_offset * stretch
        return Assessed(
            estimate,
            float(np.nan_to_num(self.weights @ np.log(likelihood), nan=-np.inf)),
            likelihood,
            terms / likelihood,
            np.stack([by_location, *by_form]),
            by_stretch + by_location * (locations - estimate.pivot)[:, None],
            stretch,
            1 / (variances[:, None] * stretch**2 + rows.widths**2),
        )

    def part(self, offset: NDArray, log_stretch: NDArray, part: ArrayLike) -> NDArray:
        """The likelihood under one part, and its five slopes, (6, rows)."""
        inputs = np.zeros((7, self._size))
        inputs[0, : len(offset)], inputs[1, : len(offset)] = offset, log_stretch
        location, *form = np.asarray(part, float)
        inputs[2:] = np.array([*form, self.lean(location), self._room])[:, None]
        pieces = np.split(inputs, len(self._blocks), axis=1)
        found = [
            _base_likelihood(self.settings, *x) for x in zip(self._blocks, pieces, strict=True)
        ]
        return np.hstack(found)[:, : len(offset)]

    def penalised(self, fit: Assessed, spikes: NDArray) -> float:
        estimate, settings = fit.estimate, self.settings
        terms, levels = np.split(estimate.coefficients, [self.num_terms], axis=1)
        squares = (
            np.sum(score_of(terms, spikes, settings.sinh_rate)[0] ** 2)
            + np.sum(levels**2 / (estimate.pooled_variances @ self.membership))
            + np.sum(estimate.parts[2:] ** 2)
        )
        null = np.log([estimate.shares[0] + 1e-300, estimate.shares[1:].sum()])
        return fit.log_likelihood + self.null_counts @ null - squares / 2


@program
def _base_likelihood(settings: Settings, curves: Curves, inputs: Array) -> Array:
    """Each row's likelihood, and its slopes in the first five `inputs`.

    They are the offset, the log stretch, squared scale, skew, tail, lean and room.
    """
    scores, masses, sd = standard_cells(Settings.depth, settings)

    def likelihood(offset: Array, log_stretch: Array, variance: Array, *form: Array) -> Array:
        scale = jnp.sqrt(variance)[None]
        skew, tail, lean, room = (x[None] for x in (*form, *inputs[5:]))
        values, slopes = g_and_h(scores[:, None], scale, skew, tail, lean, room, settings)
        table = kernel_likelihoods(curves, offset, log_stretch, scale * values, scale * sd * slopes)
        return jnp.sum(masses[:, None] * table, axis=0)

    value, pull_back = jax.vjp(likelihood, *inputs[:5])
    return jnp.stack([value, *pull_back(jnp.ones_like(value))])
