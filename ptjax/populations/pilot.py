"""A quick fit of the base alone, which chooses its parts and tells the sampler where to start.

Parts are added, one at a time, while each raises the likelihood by more than a penalty. Every
candidate is fitted by damped Fisher scoring, which does not mind how far apart the parts are.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ptjax.likelihoods.curves import Curves
from ptjax.numerics.padding import pad
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.dependence import score_of
from ptjax.populations.location_scale import Observations, kernel_likelihoods
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import g_and_h, standard_cells

_SMALL_BLOCK, _LARGE_BLOCK = 128, 1024
_MOST_STEPS, _TOLERANCE = 40, 0.02
_LEVELS_TRIED = (0.02, 0.15, 0.38, 0.62, 0.85, 0.98)
_NARROWEST = 0.03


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


class Pilot:
    """The search, on weighted rows.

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
        self._spikes, self._relative, self._membership = spikes, relative, membership
        self._room = room
        self._null_counts, self._num_terms = null_counts, spikes.shape[1]
        self._block = _SMALL_BLOCK if len(weights) <= 2 * _SMALL_BLOCK else _LARGE_BLOCK
        self._size = -(-len(weights) // self._block) * self._block
        curves = jax.tree.map(lambda x: pad(x, self._size), rows.curves)
        self._blocks = [
            jax.device_put(jax.tree.map(lambda x, i=i: x[i : i + self._block], curves))
            for i in range(0, self._size, self._block)
        ]

    def search(self) -> Assessed:
        """The better of two orders: dependence and then parts, or parts and then dependence."""
        everything = np.ones_like(self._relative)
        single = self._optimise(self._first_guess(), ~self._relative)
        if not self._relative.any():
            return self._grow(single, everything)
        found = [self._grow(self._optimise(single.estimate, everything), everything)]
        several = self._grow(single, ~self._relative)
        if several is not single:
            found.append(self._grow(self._optimise(several.estimate, everything), everything))
        return max(found, key=self._merit)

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
        return self._spikes * np.where(self._relative, [[width], [1]], 1)

    def row_information(self, fit: Assessed) -> NDArray:
        """Each row's rough Fisher information on its location and its log scale, (2, rows)."""
        location, variance = fit.estimate.parts[:2, :, None]
        signal = fit.information * fit.stretch**2
        by_scale = 2 * (signal * variance) ** 2 + signal * (location - fit.estimate.pivot) ** 2
        shared = self.counts(fit)[1:, None] > 1.5
        return (fit.memberships[1:] * np.stack([fit.information, by_scale * shared])).sum(axis=1)

    def level_evidence(self, fit: Assessed) -> tuple[NDArray, NDArray]:
        """Each pooled level's information, and that times its unshrunk estimate, each (2, levels)."""
        features, estimate = self.rows.features, fit.estimate
        size, levels = estimate.coefficients.shape[1], slice(self._num_terms, None)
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
                self._part(offsets[j], log_stretch[j], estimate.parts[:, j])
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

    def _part(self, offset: NDArray, log_stretch: NDArray, part: ArrayLike) -> NDArray:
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

    def _first_guess(self) -> Estimate:
        size, null = self._num_terms + self._membership.shape[1], self._null_counts[0] > 0
        return Estimate(
            np.array([0.5, 0.5] if null else [0.0, 1.0]),
            np.array([[0.0], [1.0], [0.0], [0.0]]),
            np.zeros((2, size)),
            np.array([[0.3], [0.01]]) * np.ones(len(self._membership)),
            0.0,
            np.zeros((1, size)),
        )

    def _merit(self, fit: Assessed) -> float:
        """A part pays for its share, and for how little of the room it takes that it might have."""
        widths, estimate = self.widths(fit), fit.estimate
        room = np.hypot(estimate.parts[0] - estimate.pivot, widths.max())
        penalties = self.settings.part_penalty + np.log(self.weights.sum() * room / widths)
        slight = self.settings.least_gain * np.sort(self.counts(fit)[1:])[:-1].sum()
        return self._penalised(fit, self.spikes(fit)) - penalties.sum() - slight

    def _penalised(self, fit: Assessed, spikes: NDArray) -> float:
        estimate, settings = fit.estimate, self.settings
        terms, levels = np.split(estimate.coefficients, [self._num_terms], axis=1)
        squares = (
            np.sum(score_of(terms, spikes, settings.sinh_rate)[0] ** 2)
            + np.sum(levels**2 / (estimate.pooled_variances @ self._membership))
            + np.sum(estimate.parts[2:] ** 2)
        )
        null = np.log([estimate.shares[0] + 1e-300, estimate.shares[1:].sum()])
        return fit.log_likelihood + self._null_counts @ null - squares / 2

    def _grow(self, fit: Assessed, free: NDArray) -> Assessed:
        """Add or drop one part at a time, for as long as that is an improvement."""
        for _ in range(2 * self.settings.most_parts):
            tried = [self._optimise(each, free) for each in self._neighbours(fit)]
            best = max(tried, key=self._merit, default=fit)
            if self._merit(best) < self._merit(fit) + 1:
                break
            fit = max(best, self._optimise(best.estimate, free), key=self._merit)
        return fit

    def _neighbours(self, fit: Assessed) -> Iterator[Estimate]:
        estimate, counts = fit.estimate, self.counts(fit)[1:]
        if len(counts) > 1:
            losses = -np.log1p(-fit.memberships[1:].clip(max=1 - 1e-12)) @ self.weights
            gains = self.weights.sum() * -np.log1p(-estimate.shares[1:].clip(max=1 - 1e-12))
            yield _select(estimate, np.delete(np.arange(len(counts)), np.argmin(losses - gains)))
        if len(counts) < min(self.settings.most_parts, len(self.weights)):
            yield self._with_new_part(fit)
            # Halve the part whose spread shows most clearly through the noise.
            widest = np.argmax(counts * (estimate.parts[1] / self.widths(fit) ** 2) ** 4)
            halved = _select(estimate, np.append(np.arange(len(counts)), widest), split=widest)
            halved.parts[0, [widest, -1]] += np.sqrt(estimate.parts[1, widest]) * np.array(
                [-0.85, 0.85]
            )
            halved.parts[1, [widest, -1]] *= 0.25
            yield halved

    def _with_new_part(self, fit: Assessed) -> Estimate:
        """The best of many narrow and wide parts, at the best of several shares."""
        estimate, rows, widths = fit.estimate, self.rows, self.widths(fit)
        shift, log_scale = rows.features.combine(estimate.coefficients)
        scale = np.exp(log_scale.clip(-30, 30))
        residuals = (rows.centres - estimate.pivot - shift) / scale
        noise = rows.widths / scale
        worst = np.argmin(fit.likelihood / self._peaks)
        tried = [(residuals[worst], noise[worst] / 3), (0, abs(residuals[worst]) + noise[worst])]
        for part, width in enumerate(widths):
            weights = fit.memberships[1 + part] * self.weights + 1e-300
            narrow = quantiles(noise, weights, 0.3) / 3
            places = np.unique(quantiles(residuals, weights, _LEVELS_TRIED))
            tried += [(place, sd) for place in places for sd in {narrow, max(narrow, width / 4)}]
            tried += [(estimate.parts[0, part] - estimate.pivot, sd) for sd in (narrow, 3 * width)]
        shares = np.geomspace(min(1 / self.weights.sum(), 0.01), 0.5, 8)

        def best_share(place: float, sd: float) -> tuple[float, float, float, float]:
            offset = estimate.pivot + shift - rows.centres + scale * place
            ratios = (
                self._part(offset, log_scale, [estimate.pivot + place, sd**2, 0, 0])[0]
                / fit.likelihood
            )
            gains = np.log1p(shares[:, None] * (np.nan_to_num(ratios) - 1)) @ self.weights
            return gains.max(), shares[gains.argmax()], place, sd

        _, share, place, sd = max(best_share(*each) for each in tried)
        return estimate._replace(
            shares=np.append((1 - share) * estimate.shares, share),
            parts=np.column_stack([estimate.parts, [estimate.pivot + place, sd**2, 0, 0]]),
            part_features=np.pad(estimate.part_features, ((0, 1), (0, 0))),
        )

    @property
    def _peaks(self) -> NDArray:
        """Each likelihood at its own centre, blurred as far as the frame's unit."""
        zero = np.zeros(len(self.weights))
        return self._part(zero, zero, [0, 1, 0, 0])[0] + 1e-300

    def _optimise(self, estimate: Estimate, free: NDArray) -> Assessed:
        """Levenberg–Marquardt. `free` marks the terms that may move, (2, terms)."""
        fit = self.assess(self._recentred(self.assess(estimate)))
        spikes, damping, locations = self.spikes(fit), 0.5, fit.estimate.parts[0]
        # Counts of 0 would let a part run off, so each is loosely tied to where it began. The
        # pivot is tied to the bulk of the parts.
        middle, spread = _bulk(locations, fit.estimate.shares[1:])
        anchors = np.append(locations, middle if spread else fit.estimate.pivot)
        reach = np.append(5 * np.maximum(self.widths(fit), 1), spread + 1e-9)

        def strain(fit: Assessed) -> NDArray:
            return (np.append(fit.estimate.parts[0], fit.estimate.pivot) - anchors) / reach

        def objective(fit: Assessed) -> float:
            return self._penalised(fit, spikes) - np.sum(strain(fit) ** 2) / 2

        for _ in range(_MOST_STEPS):
            before = objective(fit)
            if len(self._membership):
                fit = self.assess(self._with_levels_updated(fit))
            ties = -strain(fit) / reach, reach**-2
            trial = self.assess(self._step(fit, free, spikes, ties, damping))
            if objective(trial) >= objective(fit):
                fit, damping = trial, max(damping / 4, 1e-4)
                if abs(objective(fit) - before) < _TOLERANCE * (1 + len(self._membership) * 5):
                    break
            elif (damping := max(6 * damping, 0.01)) > 1e4:
                break
        return self.assess(self._recentred(fit))

    def _step(
        self, fit: Assessed, free: NDArray, spikes: NDArray, ties: tuple, damping: float
    ) -> Estimate:
        """Curvature is the scores' outer product, damped by what known memberships would give."""
        estimate, weights, terms = fit.estimate, self.weights, self.rows.features.terms.T
        shares, (_, variances, *forms) = estimate.shares, estimate.parts
        counts, widths, by_offset = (
            self.counts(fit),
            self.widths(fit),
            fit.part_scores[0] / fit.stretch,
        )
        held, coefficients = counts[1:] + 0.5, estimate.coefficients[:, : len(terms)]
        units, slope = score_of(coefficients, spikes, self.settings.sinh_rate)
        term_precision = slope * np.where(coefficients == 0, slope, units / (coefficients + 1e-300))
        term_information = self.row_information(fit) * weights @ terms.T**2
        null, rest = self._null_counts
        null_pull = np.append(null, rest * shares[1:] / shares[1:].sum()) - (null + rest) * shares
        levers = fit.memberships[1:] * fit.information * (1 - fit.stretch) ** 2
        by_location = np.vstack([fit.part_scores[0], np.sum(by_offset * (1 - fit.stretch), axis=0)])
        by_scale = terms * fit.stretch_scores.sum(axis=0)
        by_scale -= estimate.part_features[:, : len(terms)].T @ fit.stretch_scores
        blocks = [
            _Block(fit.memberships - np.outer(shares, fit.memberships.sum(axis=0)), null_pull, 0.1 + 0 * shares, counts + 0.5),
            _Block(by_location, *ties, np.append(held / widths**2, np.sum(levers @ weights))),
            _Block(fit.part_scores[1], 0 * held, 0 * held, held / widths**4 / 2),
            _Block(np.vstack(fit.part_scores[2:]), -np.ravel(forms), np.ones(2 * len(held)), np.tile(held, 2) / 200),
            *map(_Block, (terms * by_offset.sum(axis=0), by_scale), -units * slope, term_precision, term_information),
        ]  # fmt: skip
        scores, pull, precision, information = map(np.concatenate, zip(*blocks, strict=True))
        gradient, ends = scores @ weights + pull, np.cumsum([len(x.pull) for x in blocks[:4]])
        moving, least = np.append(np.ones(ends[-1], bool), free), (_NARROWEST * widths) ** 2
        moving[ends[1] : ends[2]] = (variances > 1.5 * least) | (gradient[ends[1] : ends[2]] > 0)
        curvature = (scores * weights) @ scores.T + np.diag(precision + damping * information)
        curvature, step = curvature[moving][:, moving], np.zeros(len(moving))
        rescale = np.diag(curvature) ** -0.5
        balanced = curvature * np.outer(rescale, rescale)
        step[moving] = rescale * np.linalg.solve(balanced, rescale * gradient[moving])
        to_shares, to_locations, to_variances, to_forms, to_terms = np.split(step, ends)
        shares, changed = shares * np.exp(to_shares.clip(-3, 3)), estimate.coefficients.copy()
        changed[:, : len(terms)] += to_terms.reshape(2, -1)
        parts = [
            estimate.parts[0] + to_locations[:-1],
            np.maximum(variances + to_variances, np.maximum(least, variances / 30)),
            *np.clip(forms + to_forms.reshape(2, -1), -5, 5),
        ]
        return estimate._replace(
            shares=shares / shares.sum(),
            parts=np.array(parts),
            coefficients=changed,
            pivot=estimate.pivot + to_locations[-1],
        )

    def _with_levels_updated(self, fit: Assessed) -> Estimate:
        """A step of EM for the pooled levels and their variances."""
        estimate, membership = fit.estimate, self._membership
        information, evidence = self.level_evidence(fit)
        variances = 1 / (information + 1 / (estimate.pooled_variances @ membership))
        coefficients = estimate.coefficients.copy()
        levels = coefficients[:, self._num_terms :]
        # Factors may overlap, so they share the step.
        step = (variances * evidence - levels) / len(membership)
        levels += np.array([step[0], step[1].clip(-0.3, 0.3)])
        pooled = (levels**2 + variances) @ membership.T / membership.sum(axis=1)
        return estimate._replace(coefficients=coefficients, pooled_variances=pooled)

    def _recentred(self, fit: Assessed) -> Estimate:
        """The same model, with each part stated at its own units' mean features.

        While the scale is level the pivot does not matter, and it goes to the bulk of the parts.
        """
        estimate, (locations, variances, *forms) = fit.estimate, fit.estimate.parts
        weights = fit.memberships[1:] * self.weights + 1e-300
        size = estimate.coefficients.shape[1]
        features = np.array([self.rows.features.totals(x / x.sum(), size) for x in weights])
        stretch = np.exp((features - estimate.part_features) @ estimate.coefficients[1])
        locations = estimate.pivot + stretch * (locations - estimate.pivot)
        is_level = not estimate.coefficients[1].any()
        return estimate._replace(
            parts=np.stack([locations, variances * stretch**2, *forms]),
            pivot=_bulk(locations, estimate.shares[1:])[0] if is_level else estimate.pivot,
            part_features=features,
        )


class _Block(NamedTuple):
    """For some parameters: the rows' scores, the prior's slope and precision, and a rough
    information that damps their steps."""

    scores: NDArray
    pull: NDArray
    precision: NDArray
    information: NDArray


def _bulk(locations: NDArray, shares: NDArray) -> tuple[float, float]:
    """The mean and the sd of the parts' locations, with small outlying ones held in."""
    held = locations.clip(*quantiles(locations, shares, [0.03, 0.97]))
    mean = np.average(held, weights=shares)
    return mean, np.ptp(held) and np.average((held - mean) ** 2, weights=shares) ** 0.5


def _select(estimate: Estimate, parts: NDArray, split: np.intp | None = None) -> Estimate:
    """The estimate with only these parts. The copies of the part `split` halve its share."""
    shares = np.append(estimate.shares[0], estimate.shares[1 + parts] / (1 + (parts == split)))
    return estimate._replace(
        shares=shares / shares.sum(),
        parts=estimate.parts[:, parts],
        part_features=estimate.part_features[parts],
    )


@jax.jit
def _base_likelihood(settings: Settings, curves: Curves, inputs: Array) -> Array:
    """Each row's likelihood, and its slopes in the first five `inputs`.

    They are the offset, the log stretch, the squared scale, the skew, the tail, the lean and the room.
    """
    scores, masses, sd = standard_cells(Settings.depth, settings)

    def likelihood(offset: Array, log_stretch: Array, variance: Array, *form: Array) -> Array:
        scale = jnp.sqrt(variance)[None]
        given = (x[None] for x in (*form, *inputs[5:]))
        values, slopes = g_and_h(scores[:, None], scale, *given, settings)  # type: ignore[call-arg]
        table = kernel_likelihoods(curves, offset, log_stretch, scale * values, scale * sd * slopes)
        return jnp.sum(masses[:, None] * table, axis=0)

    value, pull_back = jax.vjp(likelihood, *inputs[:5])
    return jnp.stack([value, *pull_back(jnp.ones_like(value))])
