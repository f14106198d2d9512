"""A table's units under draws of a joint population, in chunks of bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.conjugate_posterior import summarise_normals
from ptjax.empirical_bayes.queries import Posterior, ask, point_masses
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.numerics.padding import pad
from ptjax.numerics.precision import full_precision
from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.joint.margins import JointRows
from ptjax.populations.predictors import Predictors
from ptjax.sampling.chains import seed_key
from ptjax.sampling.threads import map_chunks

_NORMALS_PER_BLOCK, _LEAST_ROWS, _MOST_ROWS, _ENTRIES_AT_ONCE = 8, 32, 256, 2**14
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class JointUnits:
    """Rows are given by their positions in `data`, and values are in the user's units.

    Attributes:
        num_units: How many the draws were fitted to.
        in_sample: Whether the draws already reflect these rows, except those of frequency 0.
    """

    data: MultivariateNormalData
    predictors: list[Predictors]
    draws: JointDraws
    num_units: float
    in_sample: bool = True

    def posterior(
        self,
        rows: NDArray,
        outcomes: Sequence[int],
        probabilities: NDArray,
        thresholds: NDArray,
    ) -> Posterior:
        """Arrays whose first two axes are (rows, outcomes). Exact outcomes are as good as known."""
        few, margins = self.draws.for_summaries(self.num_units), self.draws.margins
        origins, units = (x[list(outcomes), None] for x in (margins.origins, margins.units))
        # Made here, or each thread would make its own.
        table, fitted = self._rows, (self.data.frequencies > 0) & self.in_sample

        def for_rows(chunk: NDArray) -> Posterior:
            weights, means, sds = few.posteriors(table.take(chunk), fitted[chunk])
            means, sds = origins + units * means[:, outcomes], units * sds[:, outcomes]
            size = len(weights) + -len(weights) % _NORMALS_PER_BLOCK
            weights = np.broadcast_to(pad(weights, size, 0)[:, None], (size, *means.shape[1:]))
            normals = tuple(pad(x, size).reshape(size, -1) for x in (weights, means, sds))
            found = ask(
                lambda *asked: summarise_normals(normals, *asked), probabilities, thresholds
            )
            return Posterior(
                *(x.reshape(*means.shape[1:], *x.shape[1:]).swapaxes(0, 1) for x in found)
            )

        with full_precision():
            found = map_chunks(for_rows, rows, self._chunk_size)
        known, exact = (
            self.data.estimates[np.ix_(rows, outcomes)],
            self._exact[np.ix_(rows, outcomes)],
        )
        for own, certain in zip(
            found, point_masses(known[exact], probabilities, thresholds), strict=True
        ):
            own[exact] = certain
        return found

    def sample(
        self,
        rows: NDArray,
        draws: NDArray,
        seed: int,
        reduce: Callable[[NDArray], Any] | None = None,
    ) -> NDArray:
        """Values (draws, rows, outcomes), or what `reduce` makes of them, (any, rows, ...)."""
        seed_key(seed)  # It checks the seed.
        table, margins = self._rows, self.draws.margins

        def for_rows(places: NDArray) -> NDArray:
            chunk, rng = rows[places], np.random.default_rng([seed, places[0]])
            own = table.take(chunk)
            values = np.concatenate([each.sample(own, rng) for each in blocks])
            values = margins.origins + margins.units * values
            values = np.where(self._exact[chunk], self.data.estimates[chunk], values)
            return (values if reduce is None else reduce(values)).swapaxes(0, 1)

        blocks = self._in_blocks(draws)
        with full_precision():
            return map_chunks(for_rows, np.arange(len(rows)), _LEAST_ROWS).swapaxes(0, 1)

    def conditional_means(self, rows: NDArray, draws: NDArray, outcome: int) -> NDArray:
        """E[θ | row, P], (draws, rows)."""
        blocks, frame = self._in_blocks(draws), self.draws.margins.frames[outcome]
        table = self._rows

        def for_rows(chunk: NDArray) -> NDArray:
            own = table.take(chunk)
            return np.concatenate([each.conditional_means(own, outcome) for each in blocks]).T

        with full_precision():
            return frame.origin + frame.unit * map_chunks(for_rows, rows, _LEAST_ROWS).T

    @cached_property
    def _rows(self) -> JointRows:
        return self.draws.margins.observe(self.data, self.predictors)

    @cached_property
    def _exact(self) -> NDArray:
        return self.data.std_errors == 0

    @property
    def _chunk_size(self) -> int:
        most = np.clip(_ENTRIES_AT_ONCE // len(self.predictors) ** 2, _LEAST_ROWS, _MOST_ROWS)
        return int(most) if self.num_units > _MOST_ROWS else _LEAST_ROWS

    def _in_blocks(self, draws: NDArray) -> list[JointDraws]:
        width = self.draws.masses.shape[1] + len(self.predictors) ** 2
        count = -(-len(draws) * _LEAST_ROWS * width // _VALUES_AT_ONCE)
        return [self.draws.take(block) for block in np.array_split(draws, count)]
