"""The population, as a density and as a CDF."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ptjax.empirical_bayes.plots.intervals import shrinkage
from ptjax.empirical_bayes.plots.rows import Fit
from ptjax.likelihoods.support import Support
from ptjax.results.plotting import ORANGE, axes_or_new, draw_band, finished, literal, new_panels


def overview(fit: Fit, level: float = 0.9, label: str = "value") -> Any:
    """The population beside the shrinkage."""
    figure, (left, right) = new_panels(2)
    population(fit, level, label, left)
    shrinkage(fit, level, label, right)
    return figure


def population(fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None) -> Any:
    """The density across units with its band, on a log scale if the values span decades."""
    ax, (grid, logarithmic) = axes_or_new(ax), _grid(fit)
    bands = fit.population(grid, level)
    per_decade = grid * np.log(10) if logarithmic else 1
    mean, lower, upper = (bands[name] * per_decade for name in ("pdf", "pdf_lower", "pdf_upper"))
    draw_band(ax, grid, mean, lower, upper, level)
    if fit.cells.null is not None:
        share = fit.hyperparameters["null_share"].mean()
        ax.axvline(float(fit.cells.null), color=ORANGE, label=f"atom: {share:.1%} of units")
    ax.set(
        xlabel=literal(label),
        title="Population",
        ylim=(0, None),
        xscale="log" if logarithmic else "linear",
    )
    ax.set(ylabel="density per decade" if logarithmic else "density", xlim=grid[[0, -1]])
    ax.legend(frameon=False)
    return finished(ax)


def cdf(fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None) -> Any:
    """The CDF across units with its band."""
    ax, (grid, logarithmic) = axes_or_new(ax), _grid(fit)
    bands = fit.population(grid, level)
    draw_band(ax, grid, bands["cdf"], bands["cdf_lower"], bands["cdf_upper"], level)
    ax.set(
        xlabel=literal(label),
        ylabel="share of units below",
        xscale="log" if logarithmic else "linear",
    )
    ax.legend(frameon=False)
    return finished(ax)


def _grid(fit: Fit) -> tuple[NDArray, bool]:
    """Points across the population, less any atom, and whether they are evenly spaced in log."""
    levels = np.array([0.005, 0.995, 0.1])
    if fit.cells.null is not None:
        share = fit.hyperparameters["null_share"].mean()
        below = fit.population_cdf([float(fit.cells.null)]).mean() - share
        levels = levels * (1 - share) + share * (levels * (1 - share) > below)
    low, high, tenth = fit.new_unit_quantiles(levels)
    logarithmic = fit.data.family.support != Support.REAL and high > 100 * tenth > 0
    grid = np.geomspace(low, high, 400) if logarithmic else np.linspace(low, high, 400)
    return grid, logarithmic
