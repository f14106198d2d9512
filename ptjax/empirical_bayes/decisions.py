"""The methods of a `ShrinkFit` that choose units, compare them and add them up."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import (
    InputError,
    as_floats,
    interval_probabilities,
    require_count,
    require_ordered_limits,
    require_rows,
)
from ptjax.empirical_bayes import top
from ptjax.empirical_bayes.fit_base import FitBase
from ptjax.empirical_bayes.queries import Posterior
from ptjax.numerics.quantiles import quantile_rows
from ptjax.results.draws import SUMMARY_COLUMNS, describe_draws

if TYPE_CHECKING:
    import pandas as pd

# Beyond so many units, doubt about the population hardly ties any two of them together.
UNITS_DRAWN_JOINTLY = 500
_LEAST_DRAWS, _DRAWS_OF_MANY, _DRAWS_OF_FEW = 256, 1024, 4096
_STANDING_FOR_THE_REST, _MOST_DRAWN_VALUES = 1024, 2**21
_RIVAL_LEVELS = (np.arange(48) + 0.5) / 48


class Decisions(FitBase):
    def probability(self, above: float = -np.inf, below: float = np.inf) -> NDArray:
        """P(above < θ < below) for each row: give either limit, or both."""
        require_ordered_limits(above, below)
        found = self._scorer().posterior((), (above, below))
        if np.isinf(below):
            return found.above[:, 0]
        return (found.below[:, 1] - (1 - found.above[:, 0]) * np.isfinite(above)).clip(0)

    def discoveries(
        self, above: float = -np.inf, below: float = np.inf, fdr: float = 0.1
    ) -> "pd.DataFrame":
        """The longest list of units with above < θ < below whose false discovery rate is `fdr`.

        Each row has that `probability`; its `q_value`, the mean of 1 - probability over the units
        that are at least as sure; and whether it is `selected`.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.NormalData([0.1, -1.0, 9.0, -0.6, 11.0], 1))
        >>> fit.discoveries(above=3, fdr=0.05)["selected"].tolist()
        [False, False, True, False, True]
        """
        import pandas as pd

        if np.isinf(above) and np.isinf(below):
            raise InputError("say what counts as a discovery: give above, below or both")
        if not 0 < fdr < 1:
            raise InputError(f"fdr is {fdr}: it must lie between 0 and 1, such as 0.1 for 10%")
        chances = self.probability(above, below)
        q = q_values(1 - chances, self.data.frequencies)
        columns = {"probability": chances, "q_value": q, "selected": q <= fdr}
        return pd.DataFrame(columns, self.data.index)

    def top(self, k: int, largest: bool = True, seed: int = 0) -> "pd.DataFrame":
        """Each row's `probability` of being among the k best units, and whether it is `selected`.

        The probabilities sum to k, with a row counted as often as its frequency. The selected units
        are those with the best posterior means, since no other k have a better expected total.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.NormalData([0.1, -1.0, 9.0, -0.6, 11.0], 1))
        >>> fit.top(2).round(2).T
                         0      1     2      3     4
        probability    0.0    0.0   1.0    0.0   1.0
        selected     False  False  True  False  True
        """
        import pandas as pd

        counts, sign = self.data.frequencies, 1 if largest else -1
        require_count("k", k, 1, int(counts.sum()))
        if counts.sum() <= UNITS_DRAWN_JOINTLY:
            units = np.repeat(np.arange(len(counts)), counts.astype(int))
            chances = top.from_draws(sign * self._draw_units(units, _DRAWS_OF_FEW, seed), k)
            chances = np.bincount(units, chances, len(counts)) / np.maximum(counts, 1)
            means = sign * self._scorer().posterior((), ()).mean
        else:
            chances, means = self._top_of_many(k, sign)
        order = np.argsort(-means, kind="stable")
        selected = np.empty(len(counts), bool)
        selected[order] = np.cumsum(counts[order]) - counts[order] < k
        columns = {"probability": chances * (counts > 0), "selected": selected & (counts > 0)}
        return pd.DataFrame(columns, self.data.index)

    def beats(self, rows: Any, rival: Any, seed: int = 0) -> Any:
        """P(θ > the θ of the row `rival`): a number for one row, or an array for several.

        Rows are labels, positions or a mask, and None means all.

        >>> import pandas as pd, ptjax
        >>> lifts = pd.Series({"red": 0.1, "green": -1.0, "blue": 9.0})
        >>> round(ptjax.shrink(ptjax.NormalData(lifts, 1)).beats("blue", "red"), 2)
        1.0
        """
        chosen, other = self._positions(rows), self._positions(rival)
        if other.size > 1:
            raise InputError(f"rival is {rival!r}, which picks {other.size:,} rows: give one")
        if chosen.size <= UNITS_DRAWN_JOINTLY:
            draws = self._draw_units(np.append(other, chosen), _DRAWS_OF_FEW, seed)
            chances = np.mean(draws[:, 1:] > draws[:, :1], axis=0)
        else:
            values = self._on_rows(other)._scorer().posterior(_RIVAL_LEVELS.tolist(), ())
            scorer = self._on_rows(chosen)._scorer()
            chances = scorer.posterior((), values.quantiles[0].tolist()).above.mean(axis=1)
        chances[chosen == other] = 0
        is_one = rows is not None and (np.isscalar(rows) or isinstance(rows, tuple))
        return float(chances[0]) if is_one and chances.size == 1 else chances

    def total(
        self, rows: Any = None, weights: ArrayLike | None = None, level: float = 0.9, seed: int = 0
    ) -> "pd.Series":
        """The `mean`, `sd`, `lower` and `upper` of Σ weight · θ over these rows.

        It is free of the winner's curse: the rows may be chosen by their own estimates. A row
        counts as often as its frequency. Beyond 500 units, those that add least to the variance
        have a normal sum given P, whose mean moves with each draw of P.

        Args:
            rows: Labels, positions or a mask. By default, all.
            weights: One for each of those rows, or one for each row of the data.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.NormalData([0.1, -1.0, 9.0, -0.6, 11.0], 1))
        >>> bool(19 < fit.total(fit.top(2)["selected"])["mean"] < 9.0 + 11.0)
        True
        """
        import pandas as pd

        interval_probabilities(level)
        given = self._positions(rows, may_be_empty=True)
        summed = np.bincount(given, self._read_weights(weights, given), len(self.data))
        chosen = np.flatnonzero(summed * self.data.frequencies)
        if not chosen.size:
            return pd.Series(0.0, SUMMARY_COLUMNS)
        fit, summed = self._on_rows(chosen), summed[chosen]
        counts, own = fit.data.frequencies, fit._scorer().posterior((), ())
        order = np.argsort(-np.abs(summed) * own.sd, kind="stable")
        most = np.inf if self._is_shifted else UNITS_DRAWN_JOINTLY
        drawn, rest = np.split(order, [np.searchsorted(np.cumsum(counts[order]), most, "right")])
        units = drawn.repeat(counts[drawn].astype(int))
        affordable = np.clip(_MOST_DRAWN_VALUES // max(units.size, 1), _LEAST_DRAWS, _DRAWS_OF_FEW)
        num_draws = _DRAWS_OF_MANY if rest.size else int(affordable)
        draws = fit._draw_units(units, num_draws, seed) @ summed[units] if units.size else 0
        if rest.size:
            draws += fit._on_rows(rest)._sum_of_many(
                summed[rest], own.mean[rest], own.sd[rest], seed
            )
        # The mean is known without Monte Carlo error.
        mean = (summed * counts) @ own.mean
        return pd.Series(describe_draws(draws - np.mean(draws) + mean, level), SUMMARY_COLUMNS)

    def _draw_units(self, rows: NDArray, most_draws: int, seed: int) -> NDArray:
        """Joint draws (draws, rows). Each mention of a row is another of its units."""
        return self.thinned(most_draws)._on_rows(rows)._scorer().draw(seed, np.arange(len(rows)))

    def _top_of_many(self, k: int, sign: int) -> tuple[NDArray, NDArray]:
        def posterior(fit: FitBase, thresholds: NDArray) -> Posterior:
            """Of sign · θ."""
            found = fit._scorer().posterior((), (sign * thresholds).tolist())
            flipped = found._replace(mean=-found.mean, below=found.above, above=found.below)
            return found if sign > 0 else flipped

        counts, null = self.data.frequencies, self.cells.null
        rows, weights = top.pilot_rows(sign * self.data.raw_estimates, counts)
        thresholds = top.first_thresholds(posterior(self._on_rows(rows), np.zeros(0)), weights, k)
        thresholds = np.append(thresholds, [] if null is None else [sign * float(null)])
        return top.from_marginals(lambda x: posterior(self, x), thresholds, counts, k)

    def _sum_of_many(self, weights: NDArray, means: NDArray, sds: NDArray, seed: int) -> NDArray:
        """Draws of the weighted sum, but for a constant."""
        counts, levels = self.data.frequencies, np.arange(0.5, _STANDING_FOR_THE_REST)
        # Rows of one sign stand for each other, so they are kept together in order of their means.
        ranks = np.argsort(np.lexsort((means, weights > 0)))
        sizes = np.abs(weights) * counts
        rows = quantile_rows(ranks, sizes, levels / len(levels))
        given = self.thinned(_DRAWS_OF_MANY)._on_rows(rows)._scorer().conditional_means()
        shared = (given - means[rows]) @ np.sign(weights[rows]) * sizes.sum() / len(rows)
        scores = scipy.special.ndtri(np.arange(0.5, len(given)) / len(given))
        noise = np.random.default_rng(seed).permutation(scores)
        return shared + np.sqrt(counts @ (weights * sds) ** 2) * noise

    def _read_weights(self, weights: Any, rows: NDArray) -> NDArray:
        weights = self.data.aligned(1.0 if weights is None else weights, rows)
        values = as_floats("weights", weights)
        if values.shape not in ((), rows.shape, (len(self.data),)):
            raise InputError(
                f"weights has shape {values.shape}: give one for each of the {rows.size:,} chosen "
                f"rows, or of the {len(self.data):,} rows of the data"
            )
        values = values[rows] if values.shape not in ((), rows.shape) else values + 0 * rows
        require_rows(np.isfinite(values), "weights", values, "it must be finite")
        return values


def q_values(errors: NDArray, frequencies: NDArray) -> NDArray:
    """The mean chance of error of all the units whose chance is no larger."""
    values, which = np.unique(errors, return_inverse=True)
    counts = np.bincount(which, np.maximum(frequencies, 1e-9))
    return (np.cumsum(counts * values) / np.cumsum(counts))[which]
