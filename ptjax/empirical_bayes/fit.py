"""The result of `shrink`."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import (
    InputError,
    as_probabilities,
    interval_probabilities,
    require_count,
    require_one_of,
)
from ptjax.empirical_bayes import leave_one_out, ranks
from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.data import UnitData
from ptjax.empirical_bayes.families import Normal
from ptjax.empirical_bayes.priors import Prior
from ptjax.empirical_bayes.scoring import Scorer
from ptjax.numerics.precision import full_precision
from ptjax.results.draws import MAX_RETURNED_VALUES, SampledFit, as_dataset, band_table
from ptjax.sampling.diagnostics import Diagnostics

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_DRAWS_FOR_RANKS = 2048


@dataclass(frozen=True, repr=False, eq=False)
class ShrinkFit(SampledFit):
    """Draws of the population P, from which each unit's posterior follows. It holds NumPy arrays.

    Attributes:
        data: The units that were fitted.
        cells: The cells, and how mass lies inside each.
        masses: Draws of P(cell), (chains, draws, cells). An atom at the null value comes first.
        hyperparameters: Draws (chains, draws). The default prior has "concentration", and its
            base's "location", "scale" and "wide_share". Location and scale are on the logit scale
            for proportions, and the log scale for rates. A null value adds "null_share".
        diagnostics: R-hat and ESS.
        compression_error: A bound on how far compressing the rows moved any posterior mean, in
            posterior sds; 0 if they were not compressed.
        prior, hyper: The prior and the draws of its hyperparameters, as the kernels take them.
        in_sample: False if `data` are new units, from `for_new_units`.
    """

    data: UnitData
    cells: Cells
    masses: NDArray
    hyperparameters: dict[str, NDArray]
    diagnostics: Diagnostics
    compression_error: float
    prior: Prior
    hyper: NDArray
    in_sample: bool = True

    _OTHER_DRAWS = ("hyper",)

    def summary(self, level: float = 0.9, rows: ArrayLike | None = None) -> "pd.DataFrame":
        """A row for each row of the data in order, or for the `rows` at these positions.

        The columns are the `raw` estimate, the posterior `mean` and `sd`, and the `lower` and
        `upper` ends of an equal-tailed interval. All are Rao–Blackwellised: each unit's posterior
        given P is integrated exactly, and then averaged over the draws of P.

        With a null value there are also `lfdr` = P(θ = null), `lfsr` = min(P(θ ≤ null),
        P(θ ≥ null)), and `q_value`: the false discovery rate of the list that ends at this unit,
        which is left out if you choose `rows`.
        """
        import pandas as pd

        if rows is not None:
            index = self._positions(rows)
            table = replace(self, data=self.data.take(index)).summary(level).set_axis(index)
            return table.drop(columns="q_value", errors="ignore")
        null = self.cells.null
        found = self._scorer().posterior(
            interval_probabilities(level), (0 if null is None else float(null),) * 2
        )
        columns = {"raw": self.data.raw_estimates, "mean": found.mean, "sd": found.sd}
        columns |= {"lower": found.quantiles[:, 0], "upper": found.quantiles[:, 1]}
        if null is not None:
            below, above = found.below[:, 0], found.above[:, 0]
            columns |= {"lfdr": (1 - below - above).clip(0), "lfsr": 1 - np.maximum(below, above)}
            columns["q_value"] = _q_values(columns["lfdr"], self.data.frequencies)
        return pd.DataFrame(columns)

    def for_new_units(self, data: UnitData) -> "ShrinkFit":
        """The same draws of P applied to new units, with no refit.

        Each new unit is conditioned on the fitted data and on its own row, but not on the others.
        """
        return replace(self, data=self._require_compatible(data), in_sample=False)

    def predict(self, data: UnitData, level: float = 0.9) -> "pd.DataFrame":
        """The `summary` of new units: short for ``for_new_units(data).summary(level)``."""
        return self.for_new_units(data).summary(level)

    def probability(self, above: float = -np.inf, below: float = np.inf) -> NDArray:
        """P(above < θ < below) for each row: give either limit, or both."""
        if not above < below:
            raise InputError(f"above is {above} and below is {below}: no value lies between them")
        found = self._scorer().posterior((0.5, 0.5), (above, below))
        if np.isinf(below):
            return found.above[:, 0]
        return (found.below[:, 1] - (1 - found.above[:, 0]) * np.isfinite(above)).clip(0)

    def unit_cdf(self, grid: ArrayLike, rows: ArrayLike | None = None) -> NDArray:
        """P(θ ≤ x) for the `rows` (by default, all) at each grid point, (rows, len(grid))."""
        chosen = self.data.take(self._positions(rows))
        points = self._read_grid(grid, len(chosen))
        return 1 - replace(self, data=chosen)._scorer().posterior((0.5, 0.5), points.tolist()).above

    def ranks(self, level: float = 0.9, seed: int = 0) -> "pd.DataFrame":
        """Each row's `mean` rank among all units, with its interval; 1 is the smallest value.

        Up to 2,000 units are ranked within joint draws. Beyond that, a value's rank is taken as the
        expected number of units below it, which is within about √units / 2 places.
        """
        import pandas as pd

        self._require_in_sample("ranks")
        probabilities, counts = interval_probabilities(level), self.data.frequencies
        if counts.sum() > ranks.UNITS_RANKED_JOINTLY:
            found = ranks.ensemble_ranks(self._scorer(), counts, probabilities)
        else:
            units = self.data.take(np.repeat(np.arange(len(counts)), counts.astype(int)))
            scorer = replace(self.thinned(_DRAWS_FOR_RANKS), data=units)._scorer()
            values = scorer.draw(seed, np.arange(len(units)))
            found = ranks.joint_ranks(values, probabilities)[np.cumsum(counts).astype(int) - 1]
        found[counts == 0] = np.nan
        return pd.DataFrame(found, columns=["mean", "lower", "upper"])

    def sample_units(self, rows: ArrayLike | None = None, seed: int = 0) -> NDArray:
        """Joint draws of the units' values, (chains, draws, rows), one for each draw of P.

        `rows` picks rows by position or mask. A row of a frequency table gives one of its units.
        """
        self._require_in_sample("joint draws")
        index = self._positions(rows)
        self._require_room(len(index), "rows")
        return self._scorer().draw(seed, index).reshape(*self.masses.shape[:2], -1)

    def population_cdf(self, grid: ArrayLike) -> NDArray:
        """Draws of P(θ ≤ x) across units, (chains, draws, len(grid)).

        Their mean is the CDF of a new unit.
        """
        with full_precision():
            return (self.masses @ self.cells.cdfs(self._read_grid(grid)).T).clip(0, 1)

    def population_pdf(self, grid: ArrayLike) -> NDArray:
        """Draws of the density across units, (chains, draws, len(grid)), without any atom.

        Their mean is the density of a new unit.
        """
        with full_precision():
            return self.masses @ self.cells.densities(self._read_grid(grid)).T

    def population(self, grid: ArrayLike | None = None, level: float = 0.9) -> "pd.DataFrame":
        """The population's `pdf` and `cdf` at each `x`, with pointwise bands.

        The default grid has 400 points, and spans the middle 99% of a new unit's distribution.
        """
        if grid is None:
            low, high = self.new_unit_quantiles([0.005, 0.995])
            grid = np.linspace(low, high, 400)
        x = self._read_grid(grid)
        return band_table(x, level, pdf=self.population_pdf(x), cdf=self.population_cdf(x))

    def new_unit_quantiles(self, probabilities: ArrayLike) -> NDArray:
        """Quantiles of the predictive distribution of a new unit's value."""
        levels = as_probabilities("probabilities", probabilities).ravel()
        return self._unobserved(1).posterior(levels.tolist(), (0, 0)).quantiles[0]

    def sample_new_units(self, count: int = 1, seed: int = 0) -> NDArray:
        """The values of `count` new units from each draw of P, (chains, draws, count)."""
        require_count("count", count, 1, MAX_RETURNED_VALUES)
        self._require_room(count, "new units")
        draws = self._unobserved(count).draw(seed, np.arange(count))
        return draws.reshape(*self.masses.shape[:2], count)

    def sample_new_observations(self, like: UnitData | None = None, seed: int = 0) -> NDArray:
        """Observations of new units, (chains, draws, rows), one for each row of `like`.

        Only the design of `like` is used: its trials, exposures or standard errors. It defaults to
        the fitted data. A row that says nothing gives NaN.
        """
        like = self.data if like is None else self._require_compatible(like)
        values, known = self.sample_new_units(len(like), seed), like.informative
        columns = tuple(x[known] for x in like.columns)
        values[..., known] = like.family.simulate(
            np.random.default_rng(seed), values[..., known], columns
        )
        values[..., ~known] = np.nan
        return values

    def log_predictive(self, data: UnitData) -> NDArray:
        """The log probability, or density, of each new row given the fitted data."""
        return self.for_new_units(data)._scorer().log_predictive()[:, 0]

    def loo(self) -> "pd.DataFrame":
        """Leave-one-out: each row's `log_predictive` density given all the other units.

        It is -log E[1 / p(row | P)], with the unit's own value integrated out. `efficiency` is the
        share of the draws that is effective for it. Where that would be under a half, as for an
        outlier, P is integrated out too.
        """
        import pandas as pd

        found = self._scorer().log_predictive()
        poor = np.flatnonzero(found[:, 1] < leave_one_out.LEAST_EFFICIENCY)
        if poor.size:
            few = self.thinned(leave_one_out.NUM_DRAWS)
            draws = np.concatenate(few.masses), np.concatenate(few.hyper)
            with full_precision():
                found[poor] = leave_one_out.given_other_cells(
                    self.data, poor, self.prior, self.cells, *draws
                )
        return pd.DataFrame(found, columns=["log_predictive", "efficiency"])

    def plot(self, kind: str = "overview", level: float | None = None, **options: Any) -> "Figure":
        """Draw the fit, and return the matplotlib figure.

        Args:
            kind: "population" (its density and band), "cdf", "shrinkage" (raw against shrunken,
                with intervals), "overview" (the first and third), "check" (the data against
                replicates), "units" (each unit's density: Lavine's Figure 4) or "pairs" (joint
                draws: his Figure 5).
            level: Of the bands and intervals; 0.9 by default.
            options: Those of the function of that name in `ptjax.empirical_bayes.plots`.
        """
        from ptjax.empirical_bayes.plots import KINDS

        require_one_of("kind", kind, KINDS)
        if level is not None and kind in ("units", "pairs"):
            raise InputError(f"a {kind!r} plot has no intervals: leave level out")
        return KINDS[kind](self, **options, **({} if level is None else {"level": level}))

    def to_dataset(self, units: ArrayLike | None = None, seed: int = 0) -> "xr.Dataset":
        """The draws, for ArviZ: cell masses, hyperparameters, and `theta` for the rows `units`."""
        if units is None:
            return as_dataset(self.masses, self.hyperparameters)
        theta = "unit", self.sample_units(units, seed)
        dataset = as_dataset(self.masses, self.hyperparameters, theta=theta)
        return dataset.assign_coords(unit=self._positions(units))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file that `ptjax.load` reads."""
        from ptjax.empirical_bayes.saving import save_fit

        save_fit(self, path)

    def __repr__(self) -> str:
        chains, draws, cells = self.masses.shape
        units = f"{self.data.frequencies.sum():,.0f} {type(self.data.family).__name__} units"
        lines = [
            f"Pólya tree fit {'to' if self.in_sample else 'applied to'} {units}: "
            f"{cells} cells, {chains} chains of {draws:,} draws.",
            str(self.diagnostics),
        ]
        if missing := self.data.num_missing:
            lines.append(f"Rows with a missing value: {missing:,}. They get the population's mean.")
        if "null_share" in self.hyperparameters:
            shares = self.hyperparameters["null_share"]
            low, high = np.quantile(shares, [0.05, 0.95])
            lines.append(f"Null share: {shares.mean():.3f} (90% interval {low:.3f} to {high:.3f}).")
        return "\n".join(lines)

    def _scorer(self) -> Scorer:
        return Scorer(self.data, self.cells, np.concatenate(self.masses), fitted=self.in_sample)

    def _positions(self, rows: ArrayLike | None) -> NDArray:
        everything = np.arange(len(self.data))
        try:
            index = everything if rows is None else everything[np.atleast_1d(rows)].ravel()
        except IndexError as error:
            raise InputError(f"rows must be positions in the data, or a mask: {error}") from None
        if not index.size:
            raise InputError("rows picks no row")
        return index

    def _unobserved(self, count: int) -> Scorer:
        """For new units with no data, which need no likelihood."""
        blank = UnitData(Normal(), (np.full(count, np.nan),) * 2)
        return Scorer(blank, self.cells, np.concatenate(self.masses), fitted=False)

    def _require_compatible(self, data: UnitData) -> UnitData:
        if not isinstance(data, UnitData) or data.family.support is not self.data.family.support:
            raise InputError(
                f"the new data are {data!r}, which cannot be scored by a fit to {self.data!r}"
            )
        return data

    def _require_in_sample(self, what: str) -> None:
        if not self.in_sample:
            raise InputError(f"{what} need units that took part in the fit: run shrink with them")


def _q_values(lfdr: NDArray, frequencies: NDArray) -> NDArray:
    """The mean lfdr of all the units whose lfdr is no larger."""
    values, which = np.unique(lfdr, return_inverse=True)
    counts = np.bincount(which, np.maximum(frequencies, 1e-9))
    return (np.cumsum(counts * values) / np.cumsum(counts))[which]
