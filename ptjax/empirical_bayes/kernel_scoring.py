"""Applies draws of a location-scale population to rows of data."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes import conjugate_posterior, kernel_posterior
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.queries import Posterior, Queries, ask, point_masses
from ptjax.empirical_bayes.scoring import Scorer
from ptjax.likelihoods.base import Columns, Likelihood, is_exact
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.indexing import evenly_spaced
from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.precision import cast, full_precision
from ptjax.numerics.streams import subkey
from ptjax.populations.by_draw import DRAWS_PER_BLOCK, likelihoods_by_draw, means_by_draw
from ptjax.populations.default import observe
from ptjax.populations.location_scale import Mixture
from ptjax.populations.mixtures import LEAST_CELLS, MixtureDraws, Normals
from ptjax.sampling.chains import seed_key
from ptjax.sampling.threads import map_chunks, thread_map

_ROWS_PER_CHUNK, _ROWS_PER_BATCH = 32, 1024
# Doubt about the population is a share of about 1 / units of a unit's variance, so the more units
# there are, the fewer draws a summary needs.
_DRAWS_TIMES_UNITS, _MOST_BLOCKS = 2**17, 16
_FINEST_FOR_FLOAT32 = 1e3


class KernelScorer(Scorer):
    def __init__(
        self, data: UnitData, cells: KernelCells, masses: NDArray, hyper: NDArray, fitted: bool
    ) -> None:
        super().__init__(data, fitted)
        self._cells, self._masses, self._hyper = cells, masses, hyper
        self._family, self._predictors = data.family, cells.predictors

    @cached_property
    def _all(self) -> MixtureDraws:
        return MixtureDraws(self._cells.population, self._masses, self._hyper)

    @cached_property
    def _few(self) -> MixtureDraws:
        blocks = _DRAWS_TIMES_UNITS / self._cells.kinds.weights.sum() / DRAWS_PER_BLOCK
        count = min(int(np.clip(blocks, 1, _MOST_BLOCKS)) * DRAWS_PER_BLOCK, len(self._masses))
        index = evenly_spaced(len(self._masses), count)
        return MixtureDraws(self._cells.population, self._masses[index], self._hyper[index])

    def curve(self, x: NDArray, *, density: bool) -> NDArray:
        kinds = self._cells.kinds
        with full_precision():
            return self._all.curve(self._cells.features(kinds), kinds.weights, x, density=density)

    def new_unit(self, probabilities: Sequence[float]) -> NDArray:
        with full_precision():
            queries = np.array(probabilities, float), np.zeros(0)
            return self._without_data(self._cells.kinds, *queries).quantiles[0]

    def moments(self, *, on_link: bool) -> tuple[NDArray, NDArray]:
        kinds = self._cells.kinds
        return self._all.moments(self._cells.features(kinds), kinds.weights, on_link=on_link)

    def conditional_means(self) -> NDArray:
        data, population = self._data, self._cells.population
        found = np.tile(self.moments(on_link=False)[0][:, None], len(data))
        if (known := data.informative).any():
            columns = tuple(x[known] for x in (*data.columns, *data.covariates))
            with full_precision():
                rows = observe(population.frame, self._family, self._predictors, columns)
                found[:, known] = means_by_draw(
                    population, self._all.masses, self._all.hyper, rows
                ).T
        return found

    def draw_new(self, seed: int, count: int) -> NDArray:
        blank = tuple(np.full(count, np.nan) for _ in self._data.columns)
        chosen = self._choose_kinds(seed, count)
        return self._draw(seed, np.arange(count), blank, chosen, None)

    def draw(self, seed: int, rows: NDArray) -> NDArray:
        data = self._data.take(rows)
        chosen = None if data.informative.all() else self._choose_kinds(seed, len(rows))
        return self._draw(seed, rows, data.columns, chosen, data.covariates)

    def draw_like(self, seed: int) -> NDArray:
        """A new unit with each row's precision and covariates, for each draw, (draws, rows)."""
        data = self._data
        blank = tuple(np.full(len(data), np.nan) for _ in data.columns)
        precision = self._predictors.log_precision(self._family, data.columns)
        return self._draw(seed, np.arange(len(data)), blank, None, data.covariates, precision)

    def _choose_kinds(self, seed: int, count: int) -> NDArray:
        """For rows whose precision is unknown, one of the table's kinds for each draw."""
        weights = self._cells.kinds.weights
        size = (count, len(self._masses))
        return np.random.default_rng(seed).choice(len(weights), size, p=weights / weights.sum())

    def _draw(
        self,
        seed: int,
        labels: NDArray,
        columns: Columns,
        chosen: NDArray | None,
        covariates: Columns | None,
        precision: NDArray | None = None,
    ) -> NDArray:
        """Rows that say nothing take the precision of the `chosen` kinds, and without `covariates`
        of their own, those too."""
        draws, cells, predictors = self._all, self._cells, self._predictors
        kinds, key = cells.kinds.columns, seed_key(seed)
        borrowed = tuple(x[:1].repeat(len(labels)) for x in kinds[1:])
        own = borrowed if covariates is None else covariates
        if precision is None:
            precision = predictors.log_precision(self._family, columns)
        uninformative = ~np.isfinite(self._family.approximate(columns)[1]) & (chosen is not None)
        features = predictors.features_at(np.where(uninformative, kinds[0][0], precision), own)
        # How each kind differs from the first, which the uninformative rows have been given.
        varied = kinds[1:] if covariates is None else tuple(x[:1].repeat(len(x)) for x in kinds[1:])
        others = predictors.features_at(kinds[0], varied)

        def mixtures(block: NDArray) -> Mixture:
            found = cells.population.mixture(draws.masses[block], draws.hyper[block])
            size = bucket(found.masses.shape[1], LEAST_CELLS)
            return found._replace(
                masses=pad(found.masses.T, size, 0).T,
                means=pad(found.means.T, size).T,
                sds=pad(found.sds.T, size).T,
            )

        def for_block(start: int) -> NDArray:
            block = np.arange(start, start + DRAWS_PER_BLOCK) % len(draws)
            linear = features.combine(draws.coefficients[block]).transpose(2, 0, 1)
            if chosen is not None:
                by_kind = others.combine(draws.coefficients[block]).transpose(2, 0, 1)
                changes = (by_kind - by_kind[0])[chosen[:, block], np.arange(len(block))]
                linear = linear + uninformative[:, None, None] * changes
            given = jax.device_put((subkey(key, start), self._family, draws.frame, mixtures(block)))
            found = map_chunks(
                lambda chunk: kernel_posterior.draw_units(*given, *chunk),
                (columns, rows, linear, labels),
                _ROWS_PER_CHUNK,
            )
            return found.T[: len(draws) - start]

        with full_precision(), np.errstate(all="ignore"):
            rows = draws.frame.observe(self._family, columns, features)
            return np.concatenate([for_block(i) for i in range(0, len(draws), DRAWS_PER_BLOCK)])

    def _summarise(
        self, columns: Columns, fitted: bool, probabilities: NDArray, thresholds: NDArray
    ) -> Posterior:
        own = self._predictors.own_columns(columns)
        centre, width = self._family.approximate(own)
        uninformative, exact = ~np.isfinite(width), is_exact(centre, width)
        order, parts = (
            [np.flatnonzero(exact)],
            [point_masses(own[0][exact], probabilities, thresholds)],
        )

        def without_data(row: int) -> Posterior:
            values = tuple(x[[row]] for x in columns)
            alone = UnitData(self._family, values[: len(own)], covariates=values[len(own) :])
            kinds = self._cells.for_rows_like(alone).kinds
            return self._without_data(kinds, probabilities, thresholds)

        order.append(np.flatnonzero(uninformative))
        parts += thread_map(without_data, order[-1])
        noisy = np.flatnonzero(~uninformative & ~exact)
        batches = [noisy[i : i + _ROWS_PER_BATCH] for i in range(0, len(noisy), _ROWS_PER_BATCH)]

        def with_data(rows: NDArray) -> Posterior:
            return self._with_data(
                tuple(x[rows] for x in columns), fitted, probabilities, thresholds
            )

        order, parts = order + batches, parts + thread_map(with_data, batches)
        places = np.argsort(np.concatenate(order))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[places], *parts)

    def _with_data(self, columns: Columns, fitted: bool, *queries: NDArray) -> Posterior:
        """A fitted row's prior is the population given the other rows, which reweighting gives."""
        draws = self._few
        rows = observe(draws.frame, self._family, self._predictors, columns)
        weights = np.ones((len(draws), len(columns[0])))
        if fitted:
            # Weights need few digits: float32 serves unless it would blur a row's place.
            is_fine = np.max((np.abs(rows.centres) + 1) / rows.widths) > _FINEST_FOR_FLOAT32
            sampled = cast(
                (draws.masses, draws.hyper), self._hyper.dtype if is_fine else np.float32
            )
            weights /= likelihoods_by_draw(draws.population, *sampled, rows).T
        exact = self._family.normal_on_link
        placement, shares = draws.place(rows.features), weights / weights.sum(axis=0)
        priors = draws.average(placement, shares, with_knots=not exact)
        own, method = (
            self._predictors.own_columns(columns),
            conjugate_posterior if exact else kernel_posterior,
        )
        return _summarise(method, self._family, self._cells.null, own, priors, *queries)

    def _without_data(self, kinds: Rows, probabilities: NDArray, thresholds: NDArray) -> Posterior:
        """A new unit of these kinds. Newton steps make it agree with the population's own CDF."""
        draws, null, features = self._all, self._cells.null, self._cells.features(kinds)
        family, blank = kernel_posterior.Flat(self._family.support), (np.full(1, np.nan),)
        prior = draws.predictive(features, kinds.weights)
        mean, sd, (points,), _, _ = _summarise(
            kernel_posterior, family, null, blank, prior, probabilities, np.zeros(0), size=1
        )

        def curve(x: NDArray, *, density: bool = False) -> NDArray:
            return draws.curve(features, kinds.weights, x, density=density).mean(axis=0)

        slope = curve(points, density=True) + 1e-300
        for _ in range(2):
            step = (probabilities - curve(points)) / slope
            # A long step means an atom or a gap, where the quantile is as good as it can be.
            points = points + np.where((np.abs(step) < sd / 10) & (points != null), step, 0)
        at_most = curve(thresholds)
        below = at_most - prior.atom * (thresholds == null)
        return Posterior(
            mean, sd, points.clip(*family.support.ends)[None], below[None], 1 - at_most[None]
        )

    def densities(self, columns: Columns) -> tuple[NDArray, NDArray]:
        with np.errstate(all="ignore"):
            rows = observe(self._few.frame, self._family, self._predictors, columns)
        uninformative = ~np.isfinite(rows.widths)
        found = likelihoods_by_draw(self._few.population, self._few.masses, self._few.hyper, rows)
        return np.where(uninformative[:, None], 1, found), np.where(uninformative, 0, rows.log_unit)


def _summarise(
    method: Any,
    family: Likelihood,
    null: Any,
    columns: Columns,
    priors: Normals,
    *queries: NDArray,
    size: int | None = None,
) -> Posterior:
    """By the `summarise` of the module `method`, so many rows at a time."""
    rows, size = (columns, priors.padded()), size or method.ROWS_PER_CHUNK

    def for_rows(*asked: Queries) -> Posterior:
        return map_chunks(lambda chunk: method.summarise(family, null, *chunk, *asked), rows, size)

    return ask(for_rows, *queries)
