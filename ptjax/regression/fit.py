"""The result of `regress` and `regress_nonlinear`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from ptjax.checks import (
    InputError,
    as_floats,
    as_probabilities,
    interval_probabilities,
    pandas_index,
    require_count,
    require_one_of,
)
from ptjax.regression import inputs, saving
from ptjax.regression.errors import Errors
from ptjax.regression.model import MissingCode, Model, count_rows, linear_function, take_rows
from ptjax.regression.posterior import Posterior, log_posteriors
from ptjax.regression.predictive import Block, Predictor
from ptjax.regression.rows import Responses
from ptjax.results.draws import SUMMARY_COLUMNS, SampledFit, as_dataset, band_table, describe_draws
from ptjax.sampling.diagnostics import Diagnostics

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from ptjax.populations.formulas import Design

_DRAWS_FOR_QUANTILES, _DRAWS_FOR_MEDIANS = 256, 1024
_NOTABLE_SPREAD = 1.15


@dataclass(frozen=True, repr=False, eq=False)
class RegressionFit(SampledFit):
    """Joint draws of the coefficients β and the errors' distribution P. It holds NumPy arrays.

    Where a method takes `new` rows, they are a table with the formula's columns or a design matrix;
    for `regress_nonlinear`, they are like its `x`. None stands for the fitted rows. Responses are
    on the scale of the formula's left side.

    Attributes:
        terms: The coefficients' names.
        coefficients: Their draws, (chains, draws, terms).
        hyperparameters: Under the default errors, draws (chains, draws) of the base's "location"
            and "scale", in the response's units, and of the tree's "concentration".
        other_hyperparameters: Draws (chains, draws, ...) of what shapes the base in each row.
        masses: Draws of P(cell), (chains, draws, cells).
        diagnostics: R-hat and ESS.
        responses, model, errors: The data, and the priors that were used.
        formula: As text, or None for `regress_nonlinear`.
        table: The columns that the formula uses.
        design: The evaluated formula. A loaded fit has none, unless it was given the formula again.
        index: That of the pandas input, or None.
    """

    terms: list[str]
    coefficients: NDArray
    hyperparameters: dict[str, NDArray]
    other_hyperparameters: NDArray
    masses: NDArray
    diagnostics: Diagnostics
    responses: Responses
    model: Model
    errors: Errors
    formula: str | None = None
    table: "pd.DataFrame | None" = None
    design: "Design | None" = None
    index: Any = None

    _OTHER_DRAWS = ("coefficients", "other_hyperparameters")

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """For each term: `mean`, `sd`, the `lower` and `upper` ends of an equal-tailed interval,
        `r_hat` and `ess`."""
        import pandas as pd

        described = [describe_draws(x, level) for x in np.concatenate(self.coefficients).T]
        table = pd.DataFrame(described, pd.Index(self.terms, name="term"), SUMMARY_COLUMNS)
        for name in ("r_hat", "ess"):
            table[name] = [getattr(self.diagnostics, name)[term] for term in self.terms]
        return table

    def predict(self, new: Any = None, level: float = 0.9) -> "pd.DataFrame":
        """For each row: r(X, β) as `fitted`, with its interval from `fitted_lower` to
        `fitted_upper`; and the interval for a new response, from `lower` to `upper`."""
        import pandas as pd

        ends, x = interval_probabilities(level), self._covariates(new)
        predictor = self.thinned(_DRAWS_FOR_MEDIANS)._predictor()

        def medians(block: Block) -> NDArray:
            fitted = np.sort(block.fitted.T.clip(*self.responses.piles[:2]), axis=1)
            return np.column_stack([fitted.mean(axis=1), _sorted_quantiles(fitted, ends)])

        table = np.hstack([predictor.over_blocks(medians, x), self._quantiles(x, ends)])
        return pd.DataFrame(
            table, self._index_of(new), ["fitted", "fitted_lower", "fitted_upper", "lower", "upper"]
        )

    def spread(self, new: Any = None, level: float = 0.9) -> "pd.DataFrame":
        """For each row, the scale of its errors over that of a row with average covariates: the
        posterior `median`, and the `lower` and `upper` ends of its interval."""
        import pandas as pd

        levels, predictor = [0.5, *interval_probabilities(level)], self._predictor()

        def scales(block: Block) -> NDArray:
            return _sorted_quantiles(
                np.sort(predictor.log_scales(block.features).T, axis=1), levels
            )

        table = np.exp(predictor.over_blocks(scales, self._covariates(new)))
        return pd.DataFrame(table, self._index_of(new), ["median", "lower", "upper"])

    def predictive_quantiles(self, new: Any, probabilities: ArrayLike) -> NDArray:
        """Quantiles of a new response in each row, (rows, len(probabilities))."""
        return self._quantiles(self._covariates(new), probabilities)

    def predictive_pdf(self, new: Any, grid: ArrayLike) -> NDArray:
        """The density of a new response in each row, (rows, len(grid))."""
        return self._predictive(
            new, grid, lambda y, at: self.responses.piles.pdf(y, np.exp(at.log_density).mean(0))
        )

    def predictive_cdf(self, new: Any, grid: ArrayLike) -> NDArray:
        """Its CDF, (rows, len(grid)). For lifetimes, one minus this is the survival curve."""
        return self._predictive(
            new, grid, lambda y, at: self.responses.piles.cdf(y, at.below.mean(0))
        )

    def log_predictive(self, new: Any, y: Any) -> NDArray:
        """The log predictive density of each response in `y`; for `CensoredData`, where a row is
        censored, its log probability."""
        x, predictor = self._covariates(new), self._predictor()
        lower, upper = inputs.read_ends("y", y)
        if len(lower) != count_rows(x):
            raise InputError(f"y has {len(lower):,} values for {count_rows(x):,} rows")
        columns = lower, upper, (lower == upper) & self.responses.piles.holds(lower)

        def mixed(block: Block) -> NDArray:
            return logsumexp(
                predictor.log_likelihood(block, *take_rows(columns, block.rows)), axis=0
            )

        return predictor.over_blocks(mixed, x) - np.log(len(predictor.masses))

    def log_likelihood(self) -> NDArray:
        """log p(yᵢ | β, P) for each draw and fitted row, (chains, draws, rows).

        It is a probability for a censored row, and the mean density over a rounded one's interval.
        """
        self._require_room(len(self.responses.lower), "rows")
        return self._over_log_likelihoods(np.transpose).T.reshape(*self.masses.shape[:2], -1)

    def loo(self) -> "pd.DataFrame":
        """Leave-one-out: each row's `log_predictive` density given the others, by importance
        sampling. Where its `efficiency` is under 0.1, the figure is likely too high."""
        import pandas as pd

        count = np.log(self.masses[..., 0].size)

        def reweight(logs: NDArray) -> NDArray:
            total, squares = logsumexp(-logs, axis=0), logsumexp(-2 * logs, axis=0)
            return np.column_stack([count - total, np.exp(2 * total - squares - count)])

        table = self._over_log_likelihoods(reweight)
        return pd.DataFrame(table, self.index, ["log_predictive", "efficiency"])

    def error_pdf(self, grid: ArrayLike) -> NDArray:
        """Draws of the errors' density in an average row, (chains, draws, len(grid))."""
        return np.exp(self._error_curves(grid).log_density)

    def error_cdf(self, grid: ArrayLike) -> NDArray:
        """Draws of the errors' CDF, (chains, draws, len(grid))."""
        return self._error_curves(grid).below

    def error_quantiles(self, probabilities: ArrayLike) -> NDArray:
        """Quantiles of a new error."""
        predictor = self.thinned(_DRAWS_FOR_QUANTILES)._predictor()
        levels = _read_probabilities(probabilities)
        return predictor.quantiles(predictor.typical_row, levels, 0 * levels, self._step())[0]

    def error_density(self, grid: ArrayLike | None = None, level: float = 0.9) -> "pd.DataFrame":
        """The errors' `pdf` and `cdf` at each `x`, with pointwise bands.

        The default grid has 400 points, and spans the middle 99% of the errors.
        """
        if grid is None:
            low, high = self.error_quantiles([0.005, 0.995])
            grid = np.linspace(low, high, 400)
        x, curves = self._read_grid(grid), self._error_curves(grid)
        return band_table(x, level, pdf=np.exp(curves.log_density), cdf=curves.below)

    def fitted_values(self) -> NDArray:
        """The posterior mean of r(X, β) in each fitted row."""
        if self.model.function is linear_function:
            return self.model.x @ self.coefficients.mean(axis=(0, 1))
        return self._predictor().over_blocks(lambda block: block.fitted.mean(axis=0), self.model.x)

    def log_posterior(
        self,
        coefficients: ArrayLike,
        positions: ArrayLike = 0.5,
        *,
        given: ArrayLike | None = None,
        **hyperparameters: ArrayLike,
    ) -> NDArray:
        """Theorem 4's log posterior, with P integrated out, up to a constant.

        Args:
            coefficients: (..., terms).
            positions: A censored or rounded row counts in the cell that holds this share of its
                interval's base mass. The sampler draws them, from a uniform prior.
            hyperparameters: The default errors need `location`, `scale` and `concentration`, which
                broadcast against (...). The density is over the logs of the last two.
            given: The `other_hyperparameters` to condition on; by default their posterior means.
        """
        values, names = as_floats("coefficients", coefficients), list(self.hyperparameters)
        if values.shape[-1:] != (len(self.terms),):
            raise InputError(
                f"coefficients has shape {values.shape}: its last axis must hold {self.terms}"
            )
        if set(hyperparameters) != set(names):
            raise InputError(
                f"this fit's hyperparameters are {names}, but {list(hyperparameters)} were given"
            )
        named = [as_floats(name, hyperparameters[name]) for name in names]
        shares = as_probabilities("positions", positions) + np.zeros(len(self.responses.lower))
        with np.errstate(all="ignore"):  # A scale that is not positive has density zero.
            hyper = self.errors.from_own_units(*named)
        means = self.other_hyperparameters.mean(axis=(0, 1))
        others = means if given is None else as_floats("given", given)
        if others.shape[-1:] != means.shape:
            raise InputError(
                f"given has shape {others.shape}: its last axis must be {len(means)} long"
            )
        features = self._predictor().features(self.model.x)
        posterior = Posterior(self.model, self.errors, self.responses.rows, features)
        return log_posteriors(posterior, shares, values, hyper, others)

    def plot(self, kind: str = "overview", level: float = 0.9) -> "Figure":
        """Draw the fit, and return the matplotlib figure.

        Args:
            kind: "errors" (their density and band), "residuals" (against the fitted values),
                "overview" (both of those) or "coefficients" (the posterior of each).
        """
        from ptjax.regression.plots import KINDS

        require_one_of("kind", kind, KINDS)
        interval_probabilities(level)
        return KINDS[kind](self, level)

    def to_dataset(self, log_likelihood: bool = False) -> "xr.Dataset":
        """The draws, for ArviZ: coefficients, hyperparameters, cell masses, and if asked for, each
        row's log likelihood."""
        vectors = {"coefficients": ("term", self.coefficients)}
        if log_likelihood:
            vectors["log_likelihood"] = "row", self.log_likelihood()
        return as_dataset(self.masses, self.hyperparameters, **vectors).assign_coords(
            term=self.terms
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its data, to a file that `ptjax.load` reads."""
        saving.save_fit(self, path)

    def __repr__(self) -> str:
        chains, draws, _ = self.masses.shape
        lines = [
            f"Regression with Pólya tree errors, {self.formula or 'nonlinear'}: "
            f"{len(self.responses.lower):,} rows, {chains} chains of {draws:,} draws.",
            str(self.diagnostics),
        ]
        if censored := self.responses.censored.sum():
            lines.append(f"Censored responses: {censored:,}.")
        if rounded := self.responses.rounded.sum():
            lines.append(f"Responses that count as rounded, each to its interval: {rounded:,}.")
        predictor = self.thinned(_DRAWS_FOR_QUANTILES)._predictor()
        if self.model.reference is None or not isinstance(self.model.function, MissingCode):
            features = predictor.features(
                take_rows(self.model.x, slice(None, None, len(self.responses.lower) // 1000 + 1))
            )
            ratio = np.exp(np.ptp(np.median(predictor.log_scales(features), axis=0)))
            if ratio > _NOTABLE_SPREAD:
                lines.append(
                    f"The errors are {ratio:.2g} times as spread in some rows as in others."
                )
        return "\n".join(filter(None, [*lines, str(self.responses.piles)]))

    def _predictor(self) -> Predictor:
        coefficients, masses = np.concatenate(self.coefficients), np.concatenate(self.masses)
        named = self.errors.from_own_units(*(x.ravel() for x in self.hyperparameters.values()))
        named = np.broadcast_to(named, (len(masses), named.shape[-1]))
        hyper = np.hstack([named, np.concatenate(self.other_hyperparameters)])
        return Predictor(self.model, self.errors, self.responses.piles, coefficients, hyper, masses)

    def _index_of(self, new: Any) -> Any:
        return self.index if new is None else pandas_index(new)

    def _covariates(self, new: Any) -> Any:
        if new is None:
            return self.model.x
        if self.formula is not None and not isinstance(new, np.ndarray | jax.Array):
            if self.design is None:
                raise InputError(
                    "a saved formula is never run: to predict from a table, pass it again, as in "
                    "ptjax.load(path, formula=...)"
                )
            self.design.require_rows_alone()
            return self.design.matrix(new)
        x = inputs.read_covariates(new)
        if isinstance(x, dict) and isinstance(self.model.x, dict):
            x = {name: column for name, column in x.items() if name in self.model.x}
        given, wanted = (jax.tree.map(lambda a: a.shape[1:], each) for each in (x, self.model.x))
        if given != wanted:
            raise InputError(f"each new row has the shape {given}: the fit needs {wanted}")
        return x

    def _quantiles(self, x: Any, probabilities: ArrayLike) -> NDArray:
        piles, predictor = self.responses.piles, self.thinned(_DRAWS_FOR_QUANTILES)._predictor()
        wanted = piles.levels(_read_probabilities(probabilities))
        possible = (wanted > 0) & (wanted < 1)
        levels = np.where(possible, wanted, 0.5).ravel()
        step = self._step()
        starts = predictor.quantiles(predictor.typical_row, levels, 0 * levels, step)[0]
        found = predictor.over_blocks(
            lambda block: predictor.quantiles(block, levels, starts, step), x
        )
        found = found.reshape(-1, *wanted.shape)
        return piles.quantiles(np.where(possible, found, np.where(wanted > 0, np.inf, -np.inf)))

    def _step(self) -> float:
        """A length to start the search for a quantile with."""
        if "scale" in self.hyperparameters:
            return float(self.errors.spread)  # type: ignore[union-attr]
        return float(np.ptp(self.responses.lower[np.isfinite(self.responses.lower)])) / 4 or 1.0

    def _predictive(self, new: Any, grid: ArrayLike, pick: Any) -> NDArray:
        x, predictor = self._covariates(new), self._predictor()
        points = self._read_grid(grid, count_rows(x))

        def in_rows(block: Block) -> NDArray:
            residuals = (points - block.fitted[..., None]).reshape(len(block.fitted), -1)
            curves = predictor.curves(residuals, block.features.repeat(len(points), axis=0))
            return pick(np.tile(points, len(block.features)), curves).reshape(-1, len(points))

        return predictor.over_blocks(in_rows, x, len(points))

    def _over_log_likelihoods(self, function: Callable[[NDArray], NDArray]) -> NDArray:
        (_, lower, upper, rounded, piled, _), predictor = self.responses, self._predictor()
        log_widths = np.log(np.where(rounded & ~piled, upper - lower, 1))

        def in_rows(block: Block) -> NDArray:
            logs = predictor.log_likelihood(block, *take_rows((lower, upper, piled), block.rows))
            return function(logs - log_widths[block.rows])

        return predictor.over_blocks(in_rows, self.model.x)

    def _error_curves(self, grid: ArrayLike) -> Any:
        predictor = self._predictor()
        _, nothing, features = predictor.typical_row
        curves = predictor.curves(self._read_grid(grid) - nothing, features)
        return jax.tree.map(lambda x: x.reshape(*self.masses.shape[:2], -1), curves)


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> RegressionFit:
    """For `ptjax.load`, which passes on the user's formula, function, prior, errors or base."""
    return RegressionFit(*saving.read_fields(header, arrays, code))


def _sorted_quantiles(rows: NDArray, levels: Any) -> NDArray:
    """`numpy.quantile` of sorted rows. Sorting is quicker than its own selection."""
    below, part = np.divmod(np.multiply(levels, rows.shape[1] - 1), 1)
    first, second = (rows.take(below.astype(int) + step, axis=1, mode="clip") for step in (0, 1))
    return first + part * (second - first)


def _read_probabilities(probabilities: ArrayLike) -> NDArray:
    levels = as_probabilities("probabilities", probabilities).ravel()
    require_count("the number of probabilities", len(levels), 1, 1000)
    return levels
