"""Plots of a `RegressionFit`."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ptjax.checks import interval_probabilities
from ptjax.regression.model import take_rows
from ptjax.results.plotting import BLUE, GREY, ORANGE, draw_band, literal, new_panels

Fit = Any  # A `RegressionFit`, which imports this module.

_MOST_POINTS, _MOST_DRAWS = 4000, 1000
_PANELS_IN_A_ROW = 4


def _residuals(fit: Fit) -> tuple[NDArray, NDArray]:
    """The fitted values, and each row's residual: from its midpoint, or its only finite end."""
    fitted = fit.fitted_values()
    return fitted, np.asarray(fit.responses.rows.points) - fitted


def _draw_errors(ax: Axes, fit: Fit, level: float) -> None:
    band = fit.error_density(level=level)
    if not (fit.responses.censored | fit.responses.piled).any():
        x, scales = band["x"].to_numpy(), fit.spread()["median"].to_numpy()
        residuals = _residuals(fit)[1] / scales
        bins = int(np.clip(5 * len(residuals) ** (1 / 3), 8, 120))
        if fit.responses.rounded.any():
            # Bars narrower than the rounding would show a comb.
            width = np.median((fit.responses.upper - fit.responses.lower)[fit.responses.rounded])
            bins = int(np.clip(np.ptp(x) / width, 1, bins))
        counts, edges = np.histogram(residuals, bins, (x[0], x[-1]))
        heights = counts / np.diff(edges) / len(residuals)
        ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.3, label="scaled residuals")
    draw_band(ax, band["x"], band["pdf"], band["pdf_lower"], band["pdf_upper"], level)
    ax.set(xlabel=f"error in {literal(fit.responses.name)}", ylabel="density", ylim=(0, None))
    ax.legend(frameon=False, fontsize="small")


def _draw_residuals(ax: Axes, fit: Fit, level: float) -> None:
    fitted, residuals = _residuals(fit)
    shown = np.arange(len(fitted)) % -(-len(fitted) // _MOST_POINTS) == 0
    x = take_rows(fit.model.x, shown)
    ends = fit.predictive_quantiles(x, interval_probabilities(level)) - fitted[shown, None]
    ax.plot(
        fitted[shown],
        ends,
        "_",
        color=GREY,
        ms=3,
        alpha=0.5,
        label=[f"{100 * level:g}% interval", "_"],
    )
    ax.axhline(0, color=GREY, linewidth=1)
    _, lower, upper, _, piled, piles = fit.responses
    lower, upper = piles.opened(lower, upper, piled)
    bounded = np.isfinite(upper - lower)
    censored = fit.responses.censored | ~bounded
    for rows, marker, colour, label in (
        (~censored, "o", BLUE, "_"),
        (np.isinf(upper), "^", ORANGE, "at least this"),
        (np.isinf(lower), "v", ORANGE, "at most this"),
        (censored & bounded, "s", ORANGE, "an interval's middle"),
    ):
        if (rows := rows & shown).any():
            ax.plot(
                fitted[rows], residuals[rows], marker, color=colour, ms=3, alpha=0.6, label=label
            )
    ax.set(xlabel=f"fitted {literal(fit.responses.name)}", ylabel="residual")
    ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=4)


def _panels(*painters: Callable[[Axes, Fit, float], None]) -> Any:
    def plot(fit: Fit, level: float) -> Figure:
        figure, axes = new_panels(len(painters))
        for ax, paint in zip(axes, painters, strict=True):
            paint(ax, fit.thinned(_MOST_DRAWS), level)
        return figure

    return plot


def plot_coefficients(fit: Fit, level: float) -> Figure:
    """A histogram of each term's draws, above its interval."""
    summary, columns = fit.summary(level), min(len(fit.terms), _PANELS_IN_A_ROW)
    rows = -(-len(fit.terms) // columns)
    figure = plt.figure(figsize=(2.8 * columns, 2.2 * rows), layout="constrained")
    for index, (term, row) in enumerate(summary.iterrows()):
        ax = figure.add_subplot(rows, columns, index + 1)
        ax.hist(fit.coefficients[..., index].ravel(), bins=30, color=BLUE, alpha=0.4)
        ax.plot([row["lower"], row["upper"]], [0, 0], color=BLUE, linewidth=4, clip_on=False)
        ax.set(xlabel=literal(term), yticks=[])
        ax.locator_params("x", nbins=4)
        ax.spines[["top", "right", "left"]].set_visible(False)
    return figure


KINDS: dict[str, Callable[[Fit, float], Figure]] = {
    "overview": _panels(_draw_errors, _draw_residuals),
    "errors": _panels(_draw_errors),
    "residuals": _panels(_draw_residuals),
    "coefficients": plot_coefficients,
}
