"""What a joint fit starts from: each outcome's own pilot fit, and the rows for a joint one."""

from dataclasses import replace
from functools import cached_property, partial

import jax
import numpy as np
import scipy
from jax import Array
from numpy.typing import NDArray

from ptjax.empirical_bayes.reduction import Reduction
from ptjax.empirical_bayes.tables import informative_rows
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.numerics.programs import program
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.default import Start, default_population
from ptjax.populations.joint.kernels import Group, condition_on_each, wide_component
from ptjax.populations.joint.margins import JointRows, Margins
from ptjax.populations.joint.patterns import Patterns
from ptjax.populations.joint.pilot import Fitted, JointPilot
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.sampling.threads import map_chunks, thread_map

_PILOT_ENTRIES, _MOST_PILOT_ROWS, _ROWS_PER_CHUNK = 2**21, 2**14, 128


class Pilots:
    """The informative rows, in the frames and with the dependence that each outcome's pilot found.

    Attributes:
        rows, numbered: The rows in order of their first estimates; their numbers and weights.
        start: The margins' position in the pilot fits, and rough posterior sds.
    """

    def __init__(
        self, data: MultivariateNormalData, predictors: list[Predictors], settings: Settings
    ) -> None:
        self.outcomes, self.predictors, self.settings = data.outcomes, predictors, settings
        starts = thread_map(partial(self._pilot_of, data), range(len(predictors)))
        populations = [start.population for start in starts]
        self.margins = Margins(*zip(*((x.frame, x.dependence) for x in populations), strict=True))
        own = [start.population.split(np.array(start[1:3]))[1] for start in starts]
        self.start, self.dynamic_range = np.hstack(own), max(x.dynamic_range for x in starts)
        self._hyper = np.asarray(_hyperparameters(self.margins, self.start[:1]))[0]
        used = np.flatnonzero(data.informative & (data.frequencies > 0))
        data = data.take(used[np.argsort(data.estimates[used, 0], kind="stable")])
        self.rows = self.margins.observe(data, predictors)
        self.numbered = Rows((np.arange(len(data)),), data.frequencies)

    @cached_property
    def wide(self) -> NDArray:
        """The log of each row's term from the wide component."""
        masses, kernels = wide_component(len(self.outcomes), self.settings)
        logs = self.log_likelihoods(kernels, self.numbered.columns[0])
        return scipy.special.logsumexp(logs + np.log(masses), axis=1)

    @cached_property
    def sample(self) -> Rows:
        """The rows for the joint pilot: all of them, or the farthest and a share of the rest."""
        rows, most = self.numbered, min(_PILOT_ENTRIES // len(self.outcomes) ** 2, _MOST_PILOT_ROWS)
        if len(rows.weights) <= 2 * most:
            return rows
        distances = np.max(np.abs(self.rows.estimates) / np.hypot(1, self.rows.errors), axis=1)
        is_far = distances >= np.partition(distances, -most // 8)[-most // 8]
        chances = np.where(is_far, 1, most * rows.weights / rows.weights.sum()).clip(1e-300, 1)
        chosen = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
        return rows._replace(weights=rows.weights / chances).take(chosen)

    def pilot(self, fixed: NDArray | None = None, *, regularised: bool) -> JointPilot:
        """On the `sample`, beside any cells with these log likelihoods, (cells, rows)."""
        (chosen,), weights = self.sample
        origin, coefficients = np.zeros(len(self.outcomes)), self.margins.coefficients(self._hyper)
        residuals = self.rows.take(chosen).residuals(origin, coefficients)
        fixed = np.zeros((0, len(chosen))) if fixed is None else fixed
        wide = self.wide[chosen]
        return JointPilot(residuals, weights, wide, fixed, self.settings, regularised=regularised)

    def log_likelihoods(self, shape: Group | Patterns, numbers: NDArray) -> NDArray:
        """Of these rows under each kernel, (rows, kernels), with the margins of the pilot fits."""
        given = partial(_log_likelihoods, *jax.device_put((shape, self.margins, self._hyper)))
        return map_chunks(lambda chunk: given(self.rows.take(chunk)), numbers, _ROWS_PER_CHUNK)

    def rough_draws(self, count: int, rng: np.random.Generator) -> NDArray:
        """Of the margins' hyperparameters, around the pilot fits'."""
        positions = self.start[0] + self.start[1] * rng.standard_normal((count, self.margins.size))
        found = map_chunks(partial(_hyperparameters, self.margins), positions, _ROWS_PER_CHUNK)
        return found - found.mean(axis=0) + self._hyper

    @staticmethod
    def typical_widths(pilot: JointPilot, fit: Fitted, least: NDArray) -> NDArray:
        """Each part's sds and its typical unit's noise, added in squares."""
        noise, members = np.einsum("jjr->jr", pilot.rows.noise), fit.memberships * pilot.weights
        typical = [
            [
                quantiles(x, own * seen + 1e-300, 0.6)
                for x, seen in zip(noise, pilot.rows.seen, strict=True)
            ]
            for own in members
        ]
        return np.maximum(
            np.sqrt(np.add(typical, [np.diag(x.covariance) for x in fit.parts])), least
        )

    def _pilot_of(self, data: MultivariateNormalData, outcome: int) -> Start:
        alone, predictors = data.outcome(outcome), self.predictors[outcome]
        axes = None if data.covariates else partial(predictors.axes, alone.family)
        rows = Reduction(alone.family, informative_rows(alone), axes, exact=False).rows
        # Only the frame and the dependence are kept, for which a spike and a slab are enough.
        settings = replace(self.settings, most_parts=2)
        return default_population(alone.family, rows, predictors, None, settings)


@program
@partial(jax.vmap, in_axes=(None, 0))
def _hyperparameters(margins: Margins, position: Array) -> Array:
    return margins.constrain(position)[0]


@program
def _log_likelihoods(
    shape: Group | Patterns, margins: Margins, hyper: Array, rows: JointRows
) -> Array:
    residuals = rows.residuals(0 * rows.estimates[0], margins.coefficients(hyper))
    if isinstance(shape, Patterns):
        return shape.condition(residuals).log_likelihoods.T
    return condition_on_each(shape, residuals).log_likelihoods.T
