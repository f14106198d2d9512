"""Plots of density fits and of tests."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ptjax.density.comparison import PLOTTED_LEVELS, Comparison
from ptjax.density.fit import DensityFit
from ptjax.density.rounding import between_intervals
from ptjax.results.plotting import BLUE, GREY, ORANGE, axes_or_new, draw_band, literal, new_panels

_AXIS_NAMES = {"pdf": "density", "cdf": "cumulative probability"}


def plot_fit(fit: DensityFit, curve: str, level: float, ax: Axes | None, label: str) -> Any:
    band, ax = fit.band(curve, level=level), axes_or_new(ax)
    if curve == "pdf" and fit.data.lower.size == 0:
        edges = _histogram_edges(fit)
        heights = np.diff(fit.data.below(edges)) / np.diff(edges) / fit.data.total
        ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.3, label="data")
    draw_band(ax, band["at"], band["estimate"], band["lower"], band["upper"], level)
    if curve == "quantile":
        ax.set(xlabel="probability", ylabel=literal(label))
    else:
        ax.set(xlabel=literal(label), ylabel=_AXIS_NAMES.get(curve, curve), ylim=(0, None))
    ax.legend(frameon=False)
    return ax.figure


def _histogram_edges(fit: DensityFit) -> NDArray:
    grid = fit.grid()
    bins = int(np.clip(4 * fit.data.total ** (1 / 3), 8, 120))
    edges = np.linspace(1.5 * grid[0] - grid[1] / 2, 1.5 * grid[-1] - grid[-2] / 2, bins + 1)
    # A bar holds whole rounding intervals, so that it shows the data and not their smoothing.
    return np.unique(between_intervals(edges, fit.data.intervals))


def plot_comparison(result: Comparison, label: str) -> Any:
    figure, (where, sensitivity) = new_panels(2)
    for name, quantiles, colour in zip(result.names, result.quantiles, (BLUE, ORANGE), strict=True):
        where.step(quantiles, PLOTTED_LEVELS, where="post", color=colour, label=literal(name))
    low, high = np.min(result.quantiles, axis=0)[2], np.max(result.quantiles, axis=0)[-3]
    splits = result.summary(4).query("log_bayes_factor > 1")
    for row, split in enumerate(splits.itertuples()):
        height, span = -0.08 * (row + 1), np.clip([split.lower, split.upper], low, high)
        where.plot(
            span,
            [height] * 2,
            color=GREY,
            lw=4,
            label="_" if row else "strongest splits",
        )
        where.plot(split.cut, height, "|", color="black", markersize=9)
        text = f"{split.log_bayes_factor:.1f}"
        where.annotate(text, (span[1], height), (5, 0), textcoords="offset points", va="center")
    where.set(xlabel=literal(label), ylabel="cumulative probability", yticks=np.linspace(0, 1, 5))
    if low < high:
        where.set_xlim(low - 0.03 * (high - low), high + 0.12 * (high - low))
    where.legend(frameon=False, loc="upper left", fontsize="small")

    sensitivity.axhline(0, color=GREY, linewidth=1)
    sensitivity.semilogx(result.concentrations, result.log_bayes_factors, color=BLUE)
    sensitivity.plot(result.concentration, result.log_bayes_factor, "o", color=BLUE)
    sensitivity.set(xlabel="concentration", ylabel="log Bayes factor (above 0: different)")
    sensitivity.set_yscale("symlog", linthresh=1, linscale=0.3)  # Small c can reach far below 0.
    sensitivity.yaxis.set_major_formatter("{x:g}")
    return figure
