"""The result of `fit_density` for values on a line."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import (
    as_floats,
    interval_probabilities,
    require_count,
    require_one_of,
)
from ptjax.density.model import Model
from ptjax.density.observations import Observations, observe
from ptjax.density.posterior import Posterior, draw_exactly, infer
from ptjax.density.records import write_fit
from ptjax.density.runs import NUM_CHAINS, NUM_TREES, require_few_samples
from ptjax.inexact import CensoredData
from ptjax.numerics.indexing import evenly_spaced
from ptjax.recording.intervals import between_intervals, coarsest_intervals
from ptjax.results.draws import as_dataset
from ptjax.sampling.chains import warn_if_poor
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree.arguments import MAX_DRAWN_MASSES
from ptjax.tree.cells import BaseCells
from ptjax.tree.distributions import Distributions

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


CURVES = ("pdf", "cdf", "survival", "hazard", "quantile")
NUM_DRAWS = 1000
_HIDDEN_MASS = 0.01
_SUMMARY_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True, eq=False, repr=False)
class DensityFit(Distributions):
    """The posterior of a density. Its curves are those of the posterior mean, E[P].

    Attributes:
        log_base_density: Under a stated base, the log density of the uncensored values.
    """

    model: Model
    data: Observations
    posterior: Posterior
    log_base_density: float
    num_samples: int | None
    seed: int
    _draws: list[Distributions] = field(default_factory=list, init=False)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, given the cells and the base; estimated if censored.

        An exact value counts by its density, and a censored one or an atom by its probability.
        """
        held = np.flatnonzero(self.posterior.counts)
        # The default cells that hold data are flat inside.
        sizes = (
            self.cells.masses if isinstance(self.cells, BaseCells) else np.diff(self.cells.edges)
        )
        in_cells = self.log_base_density - self.posterior.counts[held] @ np.log(sizes[held])
        return float(self.posterior.log_evidence + in_cells)

    @property
    def log_evidence_se(self) -> float:
        """The Monte Carlo standard error of `log_evidence`: 0 unless some value is censored."""
        return self.posterior.log_evidence_se

    @property
    def diagnostics(self) -> Diagnostics:
        """R-hat and ESS of the CDF at up to ten points. An exact fit has none, and is converged."""
        return self.posterior.diagnostics

    @property
    def root_states(self) -> NDArray | None:
        """The posterior probability of each state of the root's split; None if censored."""
        return self.posterior.root_states

    @property
    def observed_range(self) -> tuple[float, float]:
        """The support, cut short where censoring hides over 1% of the mass in a default tail.

        Past the last censoring time the data say how much mass there is, but not where. The curves
        there are extrapolations, and intervals that reach there run to the end of the support.
        """
        hidden = (self.masses[[0, -1]] > _HIDDEN_MASS) & self.data.open_ended
        ends = self.cells.edges[[1, -2]]
        low, high = np.where(hidden & (self.model.cells is None), ends, self.data.support)
        return float(low), float(high)

    def update(self, x: ArrayLike | CensoredData, weights: ArrayLike | None = None) -> "DensityFit":
        """The fit to this fit's data and one more batch. Batches may come in any order."""
        batch = observe(x, weights, self.data.support, self.data.rounding)
        log_base = 0.0
        if self.data.knots.size:
            log_base = self.log_base_density - _log_base_density(self.model, self.data)
        fit = fit_observations(
            self.model, self.data.merged(batch), log_base, self.num_samples, self.seed, None
        )
        warn_if_poor(fit.diagnostics)
        return fit

    def draws(self, num_draws: int | None = None) -> Distributions:
        """Posterior draws of the whole distribution, from which any functional can be computed.

        By default there are 1,000, or all that the chains kept. ``fit.draws().quantile(0.9)`` has
        shape (draws,), and ``fit.draws().pdf(grid)`` has shape (draws, len(grid)).
        """
        chains, atom_chains = self.posterior.chains, self.posterior.atom_chains
        if chains is not None:
            masses = chains.reshape(-1, self.cells.size)
            on_atoms = np.reshape(
                [] if atom_chains is None else atom_chains, (len(masses), self.atoms.size)
            )
            number = len(masses) if num_draws is None else num_draws
            require_count("num_draws", number, 1, len(masses))
            kept = evenly_spaced(len(masses), number)
            return Distributions(
                self.cells, masses[kept], atoms=self.atoms, atom_masses=on_atoms[kept]
            )
        if num_draws is None:
            if not self._draws:
                number = NUM_CHAINS * self.num_samples if self.num_samples else NUM_DRAWS
                self._draws.append(self.draws(number))
            return self._draws[0]
        require_count("num_draws", num_draws, 1, MAX_DRAWN_MASSES >> self.model.depth)
        masses, on_atoms = draw_exactly(self.model, self.posterior, num_draws, self.seed)
        return Distributions(self.cells, masses, atoms=self.atoms, atom_masses=on_atoms)

    def band(self, curve: str, at: ArrayLike | None = None, level: float = 0.9) -> "pd.DataFrame":
        """A curve with its pointwise, equal-tailed band: columns at, estimate, lower and upper.

        Args:
            curve: "pdf", "cdf", "survival", "hazard" or "quantile".
            at: The points, or for "quantile" the probabilities. By default they span the data.
        """
        import pandas as pd

        require_one_of("curve", curve, CURVES)
        ends = interval_probabilities(level)
        if at is None:
            at = np.arange(1, 100) / 100 if curve == "quantile" else self.grid()
        points = as_floats("at", at).ravel()
        lower, upper = np.quantile(getattr(self.draws(), curve)(points), ends, 0, method="nearest")
        if curve == "quantile":
            lower, upper = self._opened(lower, upper)
        estimate = getattr(self, curve)(points)
        return pd.DataFrame({"at": points, "estimate": estimate, "lower": lower, "upper": upper})

    def grid(self, size: int = 400) -> NDArray:
        """Evenly spaced points across the data, without its far outliers."""
        require_count("size", size, 2, 10**6)
        points = np.r_[self.data.landmarks(), self.data.censored_ends.ravel()]
        points = points[np.isfinite(points)]
        low, high = Distributions(self.cells, self.masses).quantile([0.025, 0.975])
        reach = high - low
        if points.size and np.ptp(points) > 0:
            low, high = np.clip([low - reach, high + reach], points.min(), points.max())
        start, stop = np.clip(np.array([-0.08, 1.08]) * (high - low) + low, *self.observed_range)
        if self.model.cells is None:  # The shape of a default tail is assumed, so it has no band.
            edges = self.cells.edges[np.isfinite(self.cells.edges)]
            start, stop = max(start, edges[0]), min(stop, edges[-1])
        # Midpoints, since a density may be infinite at the very end of its support.
        return start + (stop - start) * (np.arange(size) + 0.5) / size

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """The distribution's mean, sd and five quantiles, each with mean, sd, lower and upper."""
        import pandas as pd

        ends, draws = interval_probabilities(level), self.draws()
        values = np.column_stack([draws.mean(), draws.sd(), draws.quantile(_SUMMARY_QUANTILES)])
        names = ["mean", "sd", *(f"{q:.0%} quantile" for q in _SUMMARY_QUANTILES)]
        with np.errstate(invalid="ignore"):
            lower, upper = np.quantile(values, ends, axis=0, method="nearest")
            columns = {"mean": values.mean(0), "sd": values.std(0), "lower": lower, "upper": upper}
        lower[2:], upper[2:] = self._opened(lower[2:], upper[2:])
        hidden = np.not_equal(self.observed_range, self.data.support)
        lower[0], upper[0] = np.where(hidden, self.data.support, [lower[0], upper[0]])
        upper[1] = np.ptp(self.data.support) / 2 if hidden.any() else upper[1]
        return pd.DataFrame(columns, index=pd.Index(names, name="quantity"))

    def plot(
        self, kind: str = "pdf", level: float = 0.9, label: str = "x", ax: "Axes | None" = None
    ) -> "Figure":
        """Draw a curve with its band, and return the matplotlib figure.

        `kind` is a curve of `band`. A density goes over the histogram. `label` names the data.
        """
        from ptjax.density import plots

        require_one_of("kind", kind, CURVES)
        at = None
        if kind in ("cdf", "survival"):  # Both sides of each jump.
            at = np.sort(np.r_[self.grid(), self.atoms, np.nextafter(self.atoms, -np.inf)])
        ax = plots.plot_curve(self.band(kind, at, level), kind, level, label, ax)
        if kind == "pdf" and self.data.lower.size == 0:
            edges = self._histogram_edges()
            shares = np.diff(self.data.continuous_below(edges)) / self.data.total
            plots.draw_histogram(ax, edges, shares)
        if kind in ("pdf", "hazard"):
            plots.draw_atoms(ax, self.atoms, self.atom_masses)
        if kind != "quantile":
            ax.set_ylim(0, None)
        ax.legend(frameon=False)
        return cast("Figure", ax.figure)

    def to_dataset(self) -> "xr.Dataset":
        """The draws, for ArviZ: the cells' and atoms' masses, and the distribution's mean and sd.

        An exact fit's independent draws make one chain.
        """
        draws = self.draws()
        shape = (1 if self.posterior.chains is None else NUM_CHAINS, -1)
        moments = {"mean": draws.mean().reshape(shape), "sd": draws.sd().reshape(shape)}
        masses = draws.masses.reshape(*shape, self.cells.size)
        on_atoms = "atom", draws.atom_masses.reshape(*masses.shape[:2], self.atoms.size)
        return as_dataset(masses, moments, **({"atom_masses": on_atoms} if self.atoms.size else {}))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, for `ptjax.load` to read."""
        rest = self.log_base_density, self.num_samples, self.seed
        write_fit(path, self.model, self.data, self.posterior, *rest)

    def _histogram_edges(self) -> NDArray:
        """A bar holds whole rounding intervals, so it shows the data and not their smoothing."""
        grid, bins = self.grid(), int(np.clip(4 * self.data.total ** (1 / 3), 8, 120))
        edges = np.linspace(1.5 * grid[0] - grid[1] / 2, 1.5 * grid[-1] - grid[-2] / 2, bins + 1)
        return np.unique(between_intervals(edges, coarsest_intervals([self.data.reading])))

    def _opened(self, lower: NDArray, upper: NDArray) -> tuple[NDArray, NDArray]:
        """Intervals for quantiles, widened where they pass the end of `observed_range`."""
        (low, high), support = self.observed_range, self.data.support
        return (
            np.where(lower < low, support[0], np.minimum(lower, high)),
            np.where(upper > high, support[1], np.maximum(upper, low)),
        )

    def __repr__(self) -> str:
        data, model = self.data, self.model
        notes = [f"{data.lower.size:,} censored"] * bool(data.lower.size)
        notes += ["rounded"] * any(layer.certain for layer in data.reading.layers)
        low, _, high = points = self.quantile([0.25, 0.5, 0.75])
        # Enough digits to tell them apart, even far from 0.
        digits = 5 + int(np.log10(1 + abs(low) / max(high - low, 1e-11 * abs(low), 1e-300)))
        quartiles = ", ".join(f"{each:.{digits}g}" for each in points)
        num_shifts = NUM_TREES if data.lower.size else model.num_shifts
        error = f" (standard error {self.log_evidence_se:.2g})" * bool(data.lower.size)
        lines = [
            ", ".join([f"Density of {data.total:,.10g} value{'s' * (data.total != 1)}", *notes]),
            f"Prior: {model.name}" + f", over {num_shifts:,} shifts" * model.shift,
            f"Quartiles: {quartiles}",
            f"Log evidence: {self.log_evidence:.2f}{error}",
            str(self.diagnostics),
        ]
        if self.atoms.size:
            pairs = zip(self.atoms, self.atom_masses, strict=True)
            lines.insert(3, "Atoms: " + ", ".join(f"{p:.3g} at {x:.12g}" for x, p in pairs))
        if self.observed_range != data.support:
            start, stop = (f"{end:.{digits}g}" for end in self.observed_range)
            lines.append(f"Extrapolated outside {start} to {stop}")
        return "\n".join(lines)


def fit_observations(
    model: Model,
    data: Observations,
    log_base: float,
    num_samples: int | None,
    seed: int,
    progress: bool | None,
) -> DensityFit:
    """`log_base` is the log base density of the values that `data` has compressed."""
    model = model.for_censored_data() if data.lower.size else model
    if num_samples is not None:
        require_few_samples(model, num_samples)
    posterior = infer(model, data, num_samples, seed, progress)
    log_base += _log_base_density(model, data)
    kept = data.compressed(posterior.cells.edges)
    return assemble(model, kept, posterior, log_base, num_samples, seed)


def assemble(model: Model, data: Observations, posterior: Posterior, *rest: Any) -> DensityFit:
    """The fit whose curves are the mean of this posterior."""
    atoms: dict[str, Any] = {"atoms": posterior.atoms, "atom_masses": posterior.atom_masses}
    return DensityFit(posterior.cells, posterior.masses, model, data, posterior, *rest, **atoms)


def _log_base_density(model: Model, data: Observations) -> float:
    """That of the values that are kept one by one, but for those on atoms."""
    if not isinstance(model.cells, BaseCells):
        return 0.0
    weights = data.reading.counts - data.reading.atoms
    cell, values = model.cells.locate(data.reading.values[weights > 0])
    with np.errstate(divide="ignore"):
        log_densities = model.cells.log_density(cell, values) + np.log(model.cells.masses[cell])
    return float(weights[weights > 0] @ log_densities)
