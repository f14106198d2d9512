"""Applies draws of a stated tree to rows that each draw also shifts on the link scale."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.empirical_bayes import unit_posterior
from ptjax.empirical_bayes.quadrature import Pieces, cell_likelihoods, cut
from ptjax.empirical_bayes.queries import Posterior
from ptjax.empirical_bayes.step_scoring import StepScorer
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.bisection import bisect
from ptjax.numerics.indexing import evenly_spaced
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.populations.cells import Cells
from ptjax.sampling.chains import seed_key
from ptjax.sampling.threads import map_chunks

# Every pair of a row and a draw has a quadrature of its own, so large tables use fewer draws.
_DRAWS_TIMES_ROWS, _FEWEST_DRAWS, _MOST_DRAWS = 2**16, 256, 2048
_PAIRS_PER_CHUNK, _BISECTIONS = 128, 14


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Shifted(Likelihood):
    """The likelihood of a unit's value before its shift, which is the last column."""

    family: Likelihood

    def __post_init__(self) -> None:
        vars(self)["support"] = self.family.support

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return self.family.log_prob(self.support.shifted(theta, row[-1]), row[:-1])

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        centre, width = self.family.approximate(rows[:-1])
        return centre - rows[-1], width


class ShiftedScorer(StepScorer):
    """The data's one covariate is each row's column of `shifts`, (draws, rows of the whole fit).

    The population and its new units are those with no shift.
    """

    def __init__(self, data: UnitData, cells: Cells, masses: NDArray, shifts: NDArray) -> None:
        super().__init__(data, cells, masses, fitted=True)
        self._shifts, self._family = shifts.T, _Shifted(data.family)
        count = np.clip(_DRAWS_TIMES_ROWS // len(self._shifts), _FEWEST_DRAWS, _MOST_DRAWS)
        count = min(count, len(masses))
        self._few = evenly_spaced(len(masses), count)

    def draw(self, seed: int, rows: NDArray) -> NDArray:
        data, num_draws = self._data.take(rows), len(self._masses)
        pairs = self._pairs((*data.columns, *data.covariates), np.arange(num_draws))
        draws = np.tile(np.arange(num_draws), len(rows))
        given = seed_key(seed), self._family, self._cells
        with full_precision():
            found = map_chunks(
                lambda chunk: _draw(*given, *chunk, self._masses[chunk[-1]]),
                (pairs, rows.repeat(num_draws), draws),
                _PAIRS_PER_CHUNK,
            )
        return found.reshape(len(rows), num_draws).T

    def draw_like(self, seed: int) -> NDArray:
        shifts = self._shifts[self._data.covariates[0].astype(int)].T
        return self._family.support.shifted(super().draw_like(seed), shifts)

    def densities(self, columns: Columns) -> tuple[NDArray, NDArray]:
        def log_densities(chunk: tuple[Columns, NDArray]) -> NDArray:
            ratios, log_unit = cell_likelihoods(self._family, self._cells, chunk[0])
            return np.log(np.sum(np.asarray(ratios) * self._masses[chunk[1]], axis=1)) + log_unit

        pairs = self._pairs(columns, self._few), np.tile(self._few, len(columns[0]))
        found = map_chunks(log_densities, pairs, _PAIRS_PER_CHUNK).reshape(len(columns[0]), -1)
        log_unit = found.max(axis=1)
        return np.exp(found - log_unit[:, None]), log_unit

    def _summarise(
        self, columns: Columns, fitted: bool, probabilities: NDArray, thresholds: NDArray
    ) -> Posterior:
        given = self._family, self._cells, self._masses[self._few], fitted

        def one_row(row: Columns) -> Posterior:
            found = _summarise(*given, self._pairs(row, self._few), probabilities, thresholds)
            return Posterior(*(np.asarray(x)[None] for x in found))

        return map_chunks(one_row, columns, 1)

    def _pairs(self, columns: Columns, draws: NDArray) -> Columns:
        """Each row with its shift in each of these draws, which vary fastest."""
        shifts = self._shifts[np.ix_(columns[-1].astype(int), draws)].astype(float)
        return (*(x.repeat(len(draws)) for x in columns[:-1]), shifts.ravel())


@program
@partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0, 0))
def _draw(
    key: Array,
    family: _Shifted,
    cells: Cells,
    row: Columns,
    label: Array,
    draw: Array,
    masses: Array,
) -> Array:
    rows, key = tuple(x[None] for x in row), jax.random.fold_in(key, draw)
    found = unit_posterior.draw_units(key, family, cells, rows, label[None], masses[None])
    return family.support.shifted(found[0, 0], row[-1])


@program
def _summarise(
    family: _Shifted,
    cells: Cells,
    masses: Float[Array, "draws cells"],
    fitted: Array,
    pairs: Columns,
    probabilities: Array,
    thresholds: Array,
) -> Posterior:
    """One row's posterior: the mixture of its posteriors given each draw."""
    support, shifts = family.support, pairs[-1]

    def given_draw(row: Columns, masses: Array) -> tuple[Pieces, Array]:
        pieces = cut(family, cells, row)
        weighted = pieces.masses * masses[pieces.owner][None]
        total = weighted.sum()
        return pieces._replace(masses=weighted / total), pieces.log_unit + jnp.log(total)

    pieces, log_densities = jax.vmap(given_draw)(pairs, masses)
    weights = jax.nn.softmax(jnp.where(fitted, 0, log_densities))
    values = support.shifted(jax.vmap(lambda p: p.points)(pieces), shifts[:, None, None])
    joint = weights[:, None, None] * pieces.masses
    mean = jnp.sum(joint * values, where=joint > 0)
    variance = jnp.sum(joint * (values - mean) ** 2, where=joint > 0)

    def tails(x: Array) -> list[Array]:
        before = support.shifted(x[None], -shifts[:, None])
        return [weights @ side for side in jax.vmap(unit_posterior.tails)(pieces, before)]

    # A mixture's quantile lies between those of its parts.
    parts = jax.vmap(unit_posterior.invert, (0, None))(pieces, probabilities)
    parts = support.to_link(support.shifted(parts, shifts[:, None]))[0]
    quantiles = bisect(
        lambda x: tails(support.from_link(x))[0],
        probabilities,
        parts.min(0),
        parts.max(0),
        _BISECTIONS,
    )
    return Posterior(mean, jnp.sqrt(variance), support.from_link(quantiles), *tails(thresholds))
