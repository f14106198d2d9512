"""The result of `shrink` on several outcomes."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, interval_probabilities
from ptjax.empirical_bayes import effects
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.outcomes import saving
from ptjax.empirical_bayes.outcomes.outcome import OutcomeFit
from ptjax.empirical_bayes.outcomes.units import JointUnits
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.numerics.indexing import evenly_spaced
from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.predictors import Predictors
from ptjax.results.draws import MAX_RETURNED_VALUES, SUMMARY_COLUMNS, describe_draws
from ptjax.sampling.diagnostics import Diagnostics

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_DRAWS_TIMES_ROWS, _FEWEST_DRAWS, _MOST_DRAWS, _MOST_PRINTED = 2**22, 256, 8192, 6


@dataclass(frozen=True, repr=False, eq=False)
class MultivariateFit:
    """Draws of the joint population of several outcomes, from which each unit's posterior follows.

    An *outcome* argument is a name or a position. `outcome` gives every method of a `ShrinkFit`
    for one of them, with each unit still conditioned on all its estimates.

    Attributes:
        diagnostics, compression_error: As for a `ShrinkFit`.

    >>> import numpy as np, ptjax
    >>> rng = np.random.default_rng(0)
    >>> estimates = rng.normal(size=(200, 1)) + rng.normal(0, 0.5, (200, 2))
    >>> fit = ptjax.shrink(ptjax.MultivariateNormalData(estimates, 0.5))
    >>> fit.summary().shape, bool(fit.correlations()["lower"].iloc[0] > 0.8)
    ((400, 5), True)
    """

    data: MultivariateNormalData
    predictors: list[Predictors]
    draws: JointDraws
    kinds: list[Rows]
    num_chains: int
    diagnostics: Diagnostics
    compression_error: float
    in_sample: bool = True

    @cached_property
    def units(self) -> JointUnits:
        num_units = max(kinds.weights.sum() for kinds in self.kinds)
        return JointUnits(self.data, self.predictors, self.draws, num_units, self.in_sample)

    @property
    def _predictors(self) -> Predictors:
        """The first outcome's, whose covariates are those of all."""
        return self.predictors[0]

    @property
    def covariates(self) -> str | None:
        """The formula that the fit was given, if any."""
        return getattr(self._predictors.covariates, "formula", None)

    def outcome(self, outcome: Any) -> ShrinkFit:
        """One outcome's fit."""
        at = self._position(outcome)
        figures = self.num_chains, self.diagnostics, self.compression_error
        return OutcomeFit.of(self.units, at, self.kinds[at], *figures)

    def summary(self, level: float = 0.9, rows: ArrayLike | None = None) -> "pd.DataFrame":
        """A row for each unit and outcome, with the outcomes varying fastest.

        The columns are the `raw` estimate, and the posterior `mean`, `sd`, `lower` and `upper`.
        `rows` picks units by labels, positions or a mask.
        """
        import pandas as pd

        chosen, ends = self._rows(rows), np.array(interval_probabilities(level))
        found = self.units.posterior(chosen, range(len(self.kinds)), ends, np.zeros(0))
        values = np.dstack([self.data.estimates[chosen], found.mean, found.sd, found.quantiles])
        labels = (
            pd.Index(chosen, name="unit") if self.data.index is None else self.data.index[chosen]
        )
        levels = labels.repeat(len(self.kinds)).to_frame(index=False).items()
        outcomes = pd.Index(self.data.outcomes * len(chosen))
        index = pd.MultiIndex.from_arrays(
            [*(x for _, x in levels), outcomes], names=[*labels.names, "outcome"]
        )
        return pd.DataFrame(values.reshape(-1, 5), index, ["raw", *SUMMARY_COLUMNS])

    def correlations(self, level: float = 0.9) -> "pd.DataFrame":
        """For each pair of outcomes, the `mean`, `sd`, `lower` and `upper` of their correlation.

        It is that of the true values, among units of one precision and with the same covariates.
        """
        import pandas as pd

        index = pd.MultiIndex.from_tuples(self._correlations, names=["first", "second"])
        rows = [describe_draws(x, level) for x in self._correlations.values()]
        return pd.DataFrame(rows, index, SUMMARY_COLUMNS)

    def population_summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each outcome's `ShrinkFit.population_summary`, with the outcome as the first level."""
        return self._by_outcome(lambda fit: fit.population_summary(level))

    def coefficients(self, level: float = 0.9, of: str = "location") -> "pd.DataFrame":
        """Each outcome's `ShrinkFit.coefficients`, with the outcome as the first level."""
        return self._by_outcome(lambda fit: fit.coefficients(level, of))

    def top(
        self, k: int, largest: bool = True, seed: int = 0, *, outcome: Any = None
    ) -> "pd.DataFrame":
        """`ShrinkFit.top` for one outcome or, in the order of `summary`, for each."""
        if outcome is not None:
            return self.outcome(outcome).top(k, largest, seed)
        found = self._by_outcome(lambda fit: fit.top(k, largest, seed))
        order = np.arange(len(found)).reshape(len(self.kinds), -1).T.ravel()
        return found.iloc[order].reorder_levels([*range(1, found.index.nlevels), 0])

    def total(
        self,
        rows: Any = None,
        weights: ArrayLike | None = None,
        level: float = 0.9,
        seed: int = 0,
        *,
        outcome: Any = None,
    ) -> Any:
        """`ShrinkFit.total` for one outcome, or a table with a row for each."""
        if outcome is not None:
            return self.outcome(outcome).total(rows, weights, level, seed)
        found = self._by_outcome(lambda fit: fit.total(rows, weights, level, seed).to_frame().T)
        return found.droplevel(1)

    def probability(self, above: Any = -np.inf, below: Any = np.inf, seed: int = 0) -> NDArray:
        """Each unit's probability that above < θ < below in all outcomes at once, by simulation.

        A limit is one number, one for each outcome, or a dict from some of the outcomes. For
        "better on one and no worse on the other", give ``above={"sales": 0, "speed": -0.01}``.
        The standard error is at most 0.008 for up to 1,000 units, and 0.03 from 16,000.
        """
        low, high = self._limits("above", above, -np.inf), self._limits("below", below, np.inf)
        if not (low < high).all():
            raise InputError(f"above is {above} and below is {below}: no value lies between them")
        count = int(np.clip(_DRAWS_TIMES_ROWS // len(self.data), _FEWEST_DRAWS, _MOST_DRAWS))
        draws = evenly_spaced(len(self.draws), count)

        def share(values: NDArray) -> NDArray:
            return ((low < values) & (values < high)).all(axis=2).mean(axis=0, keepdims=True)

        return self.units.sample(self._rows(None), draws, seed, share)[0]

    def sample_units(self, rows: ArrayLike | None = None, seed: int = 0) -> NDArray:
        """Joint draws of the units' values, (chains, draws, rows, outcomes)."""
        chosen, count = self._rows(rows), len(self.draws)
        if (most := MAX_RETURNED_VALUES // count // len(self.kinds)) < len(chosen):
            raise InputError(f"ask for the draws of at most {most:,} rows at a time")
        values = self.units.sample(chosen, np.arange(count), seed)
        return values.reshape(self.num_chains, -1, *values.shape[1:])

    def for_new_units(self, data: MultivariateNormalData, table: Any = None) -> "MultivariateFit":
        """The same draws applied to new units, with no refit. `table` has their covariates."""
        own = self.data.outcomes
        if not isinstance(data, MultivariateNormalData) or len(data.outcomes) != len(own):
            raise InputError(
                f"the new data are {data!r}: they must have the fit's {len(own)} outcomes"
            )
        if data.outcomes not in (own, [*range(len(own))]) and own != [*range(len(own))]:
            raise InputError(
                f"the new outcomes are {data.outcomes}, and the fit's {own}: they must match"
            )
        data = data.with_covariates(self._predictors.attach(data.outcome(0), table))
        data.outcomes = own
        return replace(self, data=data, in_sample=False)

    def predict(
        self, data: MultivariateNormalData, level: float = 0.9, table: Any = None
    ) -> "pd.DataFrame":
        """The `summary` of new units."""
        return self.for_new_units(data, table).summary(level)

    def plot(
        self,
        kind: str = "joint",
        level: float | None = None,
        *,
        outcome: Any = None,
        **options: Any,
    ) -> "Figure":
        """Draw the fit, and return the matplotlib figure.

        Args:
            kind: "joint" shows two outcomes' population and their raw and shrunken estimates, and
                takes `outcomes`, a pair. "correlations" shows every pair's. Any other is a kind
                of `ShrinkFit.plot`, for one `outcome`.
        """
        from ptjax.empirical_bayes.outcomes.plots import KINDS

        if kind not in KINDS:
            if outcome is None:
                raise InputError(
                    f"a {kind!r} plot is of one outcome: give outcome, or use {' or '.join(KINDS)}"
                )
            label = (
                {}
                if kind == "pairs"
                else {"label": str(self.data.outcomes[self._position(outcome)])}
            )
            return self.outcome(outcome).plot(kind, level, **label | options)
        if outcome is not None or (level is not None and kind == "joint"):
            raise InputError(f"a {kind!r} plot takes no outcome{' or level' * (kind == 'joint')}")
        return KINDS[kind](self, **options, **({} if level is None else {"level": level}))

    def to_dataset(self) -> "xr.Dataset":
        """The draws, for ArviZ: each outcome's location and scale, and each pair's correlation."""
        import xarray as xr

        named = [self.outcome(at).hyperparameters for at in self.data.outcomes]
        pairs = np.stack([*self._correlations.values()], -1)
        axes = "chain", "draw"
        variables = {
            name: ((*axes, "outcome"), np.stack([x[name] for x in named], -1)) for name in named[0]
        }
        variables["correlation"] = (
            (*axes, "pair"),
            pairs.reshape(self.num_chains, -1, pairs.shape[1]),
        )
        labels = [f"{first}, {second}" for first, second in self._correlations]
        return xr.Dataset(variables, {"outcome": self.data.outcomes, "pair": labels})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file that `ptjax.load` reads."""
        saving.save_fields({x.name: getattr(self, x.name) for x in fields(self)}, path)

    def __repr__(self) -> str:
        names, (draws, cells) = self.data.outcomes, self.draws.masses.shape
        lines = [
            f"Pólya tree fit {'to' if self.in_sample else 'applied to'} "
            f"{self.data.frequencies.sum():,.0f} units of {len(names)} outcomes: {cells} cells, "
            f"{self.num_chains} chains of {draws // self.num_chains:,} draws.",
            str(self.diagnostics),
        ]
        for name in names[:_MOST_PRINTED]:
            mean, sd = map(
                effects.interval_text, self.outcome(name)._scorer().moments(on_link=False)
            )
            lines.append(f"Outcome {name}: mean {mean}, sd {sd}.")
        strongest = sorted(self._correlations.items(), key=lambda x: -abs(x[1].mean()))
        for (first, second), x in strongest[:_MOST_PRINTED]:
            lines.append(f"Correlation of {first} and {second}: {effects.interval_text(x)}.")
        if len(strongest) > _MOST_PRINTED:
            lines.append("For the rest, see population_summary() and correlations().")
        return "\n".join(lines)

    @cached_property
    def _correlations(self) -> dict[tuple, NDArray]:
        return self.draws.correlations(self.data.outcomes)

    def _by_outcome(self, method: Callable[[ShrinkFit], "pd.DataFrame"]) -> "pd.DataFrame":
        import pandas as pd

        return pd.concat(
            {x: method(self.outcome(x)) for x in self.data.outcomes}, names=["outcome"]
        )

    def _position(self, outcome: Any) -> int:
        names = self.data.outcomes
        if outcome in names:
            return names.index(outcome)
        if isinstance(outcome, Integral) and 0 <= int(outcome) < len(names):
            return int(outcome)
        raise InputError(f"there is no outcome {outcome!r} among {', '.join(map(str, names))}")

    def _rows(self, rows: Any) -> NDArray:
        if not (found := self.data.outcome(0).positions(rows)).size:
            raise InputError("rows picks no row")
        return found

    def _limits(self, name: str, limits: Any, default: float) -> NDArray:
        found = np.full(len(self.kinds), default)
        if isinstance(limits, Mapping):
            found[[*map(self._position, limits)]] = as_floats(name, [*limits.values()])
            return found
        if (values := as_floats(name, limits)).shape not in ((), found.shape):
            raise InputError(f"{name} is {limits}: give one limit, or one for each outcome")
        return np.where(np.isnan(values), found, values)


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> MultivariateFit:
    """Called by `ptjax.load`."""
    return MultivariateFit(**saving.read_fields(header, arrays, code))
