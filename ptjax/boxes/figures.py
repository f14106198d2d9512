"""Evaluates a density of points where its figure needs it. The drawing itself is in `plots`."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ptjax.boxes import plots
from ptjax.boxes.points import column_title
from ptjax.checks import InputError
from ptjax.density.plots import plot_curve
from ptjax.results.plotting import finished, literal, new_panels

_SINGLE_SIZE, _PAIR_SIZE = 160, 48
_NODES = 8  # Enough for a picture, since the trees' errors cancel.
_LEVEL_POINTS = 1000


def density_figure(fit: Any, level: float | None, ax: Axes | None) -> Any:
    """`PointDensity.plot`."""
    titles = [*map(column_title, fit.columns)]
    if level is not None and len(titles) > 1:
        raise InputError("level sets a curve's band: leave it out, or plot one column's marginal")
    if len(titles) > 2:
        if ax is not None:
            raise InputError("ax holds one panel: plot a marginal of one or two columns on it")
        return _pairs(fit, titles)
    if len(titles) == 1:
        level = 0.9 if level is None else level
        band = fit.band(level=level).set_axis(["at", "estimate", "lower", "upper"], axis=1)
        ax = plot_curve(band, "pdf", level, titles[0], ax)
        ax.set_ylim(0, None)
        ax.legend(frameon=False)
    else:
        ax = new_panels(1, (6.2, 4.6))[1][0] if ax is None else ax
        is_whole = len(fit.axes + fit.given_axes) == len(fit.data.columns)
        size = _SINGLE_SIZE if is_whole else 2 * _PAIR_SIZE
        _contours(ax, fit, fit.grid(size), fit.sample(_LEVEL_POINTS), labelled=True)
        ax.set(xlabel=literal(titles[0]), ylabel=literal(titles[1]))
    if fit.condition:
        ax.set_title(literal(fit.condition))
    return finished(ax)


def _pairs(fit: Any, titles: list[str]) -> Any:
    figure, panels = plots.new_pairs(titles)
    drawn = fit.sample(_LEVEL_POINTS)
    lines = [fit.marginal(each).grid(2 * _PAIR_SIZE)[:, 0] for each in fit.columns]
    for axis, (label, line) in enumerate(zip(fit.columns, lines, strict=True)):
        plots.draw_curve(panels[axis, axis], line, fit.marginal(label).pdf(line))
    for a, b in combinations(range(len(titles)), 2):
        pair = fit.marginal([fit.columns[a], fit.columns[b]])
        grid = np.stack(np.meshgrid(lines[a][::2], lines[b][::2], indexing="ij"), axis=-1)
        _contours(panels[b, a], pair, grid, drawn[:, [a, b]], labelled=False)
    masses = ", ".join(f"{each:.0%}" for each in plots.CONTOUR_MASSES)
    title = ", ".join(filter(None, [f"Contours hold {masses} of the mass", fit.condition]))
    figure.suptitle(literal(title), fontsize="medium")
    return figure


def _contours(ax: Axes, fit: Any, grid: Any, drawn: Any, labelled: bool) -> None:
    """The density at `drawn` points sets the levels, so a coarse grid cannot misplace them."""
    heights, at_drawn = (fit.log_pdf(each, _NODES) for each in (grid, drawn))
    levels = np.quantile(at_drawn, 1 - plots.CONTOUR_MASSES)
    data = fit.data.shown[: 0 if fit.given_axes else None, fit.axes]
    heights, levels = (np.exp(each - levels[-1]) for each in (heights, levels))
    plots.draw_contours(ax, grid, heights, levels, data, labelled)
