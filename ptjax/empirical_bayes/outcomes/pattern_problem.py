"""The fit of four or more outcomes, in which only the splits are sampled."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.outcomes.pilots import Pilots
from ptjax.empirical_bayes.problems import TableProblem
from ptjax.empirical_bayes.targets import Draw
from ptjax.likelihoods.base import Columns
from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.joint.patterns import Patterns
from ptjax.populations.joint.pilot import Part

_POINT_STEPS, _DRAWS_PER_BLOCK = 12, 128


class PatternProblem(TableProblem):
    """Four or more outcomes. The patterns and the margins stay where the pilot fits put them."""

    def __init__(self, pilots: Pilots, dtype: Any, seed: int) -> None:
        self._pilots, self._seed = pilots, seed
        self._plain = plain = pilots.pilot(regularised=False)
        self._normal = normal = plain.optimise(*plain.first_guess())
        floor, size = np.diag(plain.sampling_covariances(normal)[0]), plain.size
        # Where many units have no effect at all, a point finds them. It is drawn to 0.
        point = Part(normal.parts[0].mean, np.zeros((size, size)))
        found = plain.optimise(
            [point, *normal.parts], np.array([0.5, 0.5]), _POINT_STEPS, num_points=1
        )
        errors = np.diag(plain.totals(found)[0]) / (plain.counts(found)[0] + 1)
        gap = found.parts[0].mean - (zero := -pilots.margins.origins / pilots.margins.units)
        kept = max(1 - size / np.sum(gap**2 / errors + 1e-300), 0)
        around = partial(
            Patterns.around, zero + kept * gap, floor, rows=plain.rows, weights=plain.weights
        )
        fixed = pilots.log_likelihoods(around([], floor[:0]), pilots.sample.columns[0])
        pilot = pilots.pilot(fixed.T, regularised=True)
        fit = pilot.search()
        self._patterns = around(fit.parts, pilot.sampling_covariances(fit))
        rows, prior = pilots.numbered, self._patterns.prior
        tables.require_room(len(rows.weights), prior.layout.num_cells)
        logs = pilots.log_likelihoods(self._patterns, rows.columns[0])
        logs = np.logaddexp(logs, pilots.wide[:, None])
        self._table = np.exp(logs - logs.max(axis=1, keepdims=True))
        super().__init__(prior, rows, dtype, None)

    def likelihoods(self, columns: Columns) -> NDArray:
        return self._table[columns[0]]

    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        """Each outcome's share of effects beyond about a standard deviation of its estimates."""
        kernels = self._patterns.kernels()
        squares = (
            np.einsum("cjj->cj", kernels.covariance) + (kernels.centre - self._patterns.centre) ** 2
        )
        named = {}
        for what, values in (
            ("spread", np.log1p(squares)),
            ("share of effects", squares / (squares + 0.3)),
        ):
            for name, x in zip(self._pilots.outcomes, values.T, strict=True):
                named[f"outcome {name}: the {what}"] = draws.masses @ x
        return named

    def joint(self, draws: Draw) -> JointDraws:
        """Doubt about the mean and the covariance is a multiplier bootstrap of one normal's fit."""
        masses, rng = np.concatenate(draws.masses, dtype=float), np.random.default_rng(self._seed)
        pilots, plain, normal = self._pilots, self._plain, self._normal
        members = normal.memberships[0] * plain.weights
        pulls = plain.totals(normal)[0] @ normal.solved[0][1]
        products = (pulls[:, None] * pulls).reshape(-1, len(members))
        influences = np.vstack([pulls, products - np.average(products, 1, members)[:, None]])
        influences *= np.sqrt(members / members.sum() / max(members.sum() - 2, 1))
        changes = np.concatenate(
            [
                rng.standard_normal((len(x), len(members)), np.float32)
                @ influences.T.astype(np.float32)
                for x in np.array_split(masses, -(-len(masses) // _DRAWS_PER_BLOCK))
            ]
        )
        moves, covariances = changes[:, : plain.size], changes[:, plain.size :]
        variances, axes = np.linalg.eigh(
            normal.parts[0].covariance + covariances.reshape(-1, plain.size, plain.size)
        )
        # A variance may be as good as 0, and its correlations must still be defined.
        covariances = (axes * variances.clip(1e-9)[:, None]) @ axes.mT
        drift = moves - moves.mean(axis=0, dtype=float)
        return JointDraws(
            pilots.margins,
            pilots.settings,
            self._patterns,
            masses,
            drift,
            pilots.rough_draws(len(masses), rng),
            covariances,
        )
