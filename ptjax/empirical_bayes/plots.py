"""Pictures of a `ShrinkFit`. Each function returns its figure; most can draw on your own `ax`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Protocol

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ptjax.checks import InputError, interval_probabilities
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.support import Support
from ptjax.results.plotting import BLUE, GREY, ORANGE, axes_or_new, draw_band, literal, new_panels

_MOST_POINTS, _MOST_CURVES, _MOST_NAMES = 400, 8, 25
_MOST_CHECKED_UNITS, _REPLICATES = 5000, 200


class Fit(Protocol):
    """What the plots ask of a `ShrinkFit`."""

    data: UnitData
    cells: Any
    hyperparameters: dict[str, NDArray]
    summary: Callable[..., Any]
    thinned: Callable[..., Any]
    population: Callable[..., Any]
    population_cdf: Callable[..., NDArray]
    unit_cdf: Callable[..., NDArray]
    new_unit_quantiles: Callable[..., NDArray]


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
    return ax.figure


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
    return ax.figure


def shrinkage(fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None) -> Any:
    """Raw against shrunken estimates, with intervals, for up to 400 rows across the range."""
    ax, raw = axes_or_new(ax), fit.data.raw_estimates
    order = np.argsort(raw)[: np.isfinite(raw).sum()]
    shown = order[np.unique(np.linspace(0, len(order) - 1, _MOST_POINTS).astype(int))]
    table = fit.summary(level, shown)
    faint = float(np.clip(8 / np.sqrt(len(shown)), 0, 1)) * 0.6
    ax.vlines(
        table["raw"],
        table["lower"],
        table["upper"],
        color=BLUE,
        alpha=faint,
        linewidth=1,
        label=f"{100 * level:g}% interval",
    )
    ax.plot(table["raw"], table["mean"], "o", color=BLUE, markersize=3, label="posterior mean")
    if fit.data.index is not None and len(shown) <= _MOST_NAMES:
        for name, x, top in zip(table.index, table["raw"], table["upper"], strict=True):
            ax.annotate(
                literal(name),
                (x, top),
                (0, 2),
                textcoords="offset points",
                rotation=90,
                ha="center",
                va="bottom",
                fontsize="x-small",
            )
        ax.margins(y=0.2)
    ends = np.linspace(raw[order[0]], raw[order[-1]], 200)
    ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, label="no shrinkage")
    title = "Units" if len(shown) == len(order) else f"{len(shown)} of {len(order):,} units"
    ax.set(xlabel=f"raw {literal(label)}", ylabel=f"shrunken {literal(label)}", title=title)
    ax.legend(frameon=False, loc="upper left")
    return ax.figure


def check(
    fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None, seed: int = 0
) -> Any:
    """A predictive check: the data's histogram against those of tables simulated from the fit."""
    ax, rng, data = axes_or_new(ax), np.random.default_rng(seed), fit.data
    counts = data.frequencies * data.informative
    if counts.sum() > _MOST_CHECKED_UNITS:
        counts = rng.multinomial(_MOST_CHECKED_UNITS, counts / counts.sum())
    like = data.take(np.repeat(np.arange(len(data)), counts.astype(int)))
    replicates = np.concatenate(
        replace(fit.thinned(_REPLICATES), data=like).sample_new_observations(seed=seed)
    )
    observed = like.columns[0]
    low, high = np.quantile(observed, [0.002, 0.998])
    bins = int(np.clip(np.sqrt(len(observed)), 5, 40))
    are_counts = data.family.outcome_range(like.columns) is not None
    if not are_counts:
        edges = np.histogram_bin_edges([low, high], bins)
    else:
        width = np.ceil((high - low + 1) / (2 * bins))
        edges = np.arange(np.floor(low) - 0.5, high + width, width)

    def histogram(values: NDArray) -> NDArray:
        return np.histogram(values.clip(edges[0], edges[-1]), edges)[0]

    lower, upper = np.quantile(
        [histogram(x) for x in replicates], interval_probabilities(level), axis=0
    )
    ax.stairs(
        upper,
        edges,
        baseline=lower,
        fill=True,
        color=BLUE,
        alpha=0.25,
        label=f"{100 * level:g}% of simulated tables",
    )
    ax.plot(
        (edges[1:] + edges[:-1]) / 2,
        histogram(observed),
        "o",
        color=ORANGE,
        markersize=4,
        label="data",
    )
    what = "count" if are_counts else literal(label)
    ax.set(
        xlabel=f"observed {what} (end bins hold the tails)",
        ylabel="units",
        title="Predictive check",
        ylim=(0, None),
    )
    ax.legend(frameon=False)
    return ax.figure


def units(
    fit: Fit,
    rows: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    label: str = "value",
    ax: Axes | None = None,
) -> Any:
    """The posterior densities of a few units (Lavine's Figure 4); by default, the first eight."""
    ax, (rows, names) = axes_or_new(ax), _choose(fit, rows, names)
    table = fit.summary(0.999, rows)
    edges = np.linspace(table["lower"].min(), table["upper"].max(), 201)
    densities = np.diff(fit.unit_cdf(edges, rows), axis=1) / np.diff(edges)
    for density, name in zip(densities, names, strict=True):
        ax.plot((edges[1:] + edges[:-1]) / 2, density, label=name)
    ax.set(xlabel=literal(label), ylabel="posterior density", ylim=(0, None))
    ax.legend(frameon=False)
    return ax.figure


def pairs(
    fit: Fit,
    rows: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    seed: int = 0,
) -> Any:
    """1,000 joint draws of a few units, pair by pair (Lavine's Figure 5)."""
    rows, names = _choose(fit, rows, names)
    if len(rows) < 2:
        raise InputError("a pairs plot needs at least two rows")
    draws, side = np.concatenate(fit.thinned(1000).sample_units(rows, seed)), len(rows) - 1
    figure, panels = plt.subplots(
        side,
        side,
        figsize=(1 + 1.5 * side,) * 2,
        sharex="col",
        sharey="row",
        squeeze=False,
        layout="constrained",
    )
    for panel in panels[np.triu_indices(side, 1)]:
        panel.set_visible(False)
    for across, up in combinations(range(len(rows)), 2):
        panel = panels[up - 1, across]
        panel.plot(draws[:, across], draws[:, up], ".", color=BLUE, markersize=1.5, alpha=0.5)
        panel.set(xlabel=names[across], ylabel=names[up])
        panel.label_outer()
    return figure


def _grid(fit: Fit) -> tuple[NDArray, bool]:
    """Points across the population, less any atom, and whether they are evenly spaced in log."""
    levels = np.array([[0.005, 0.995], [0.1, 0.9]])
    if fit.cells.null is not None:
        share = fit.hyperparameters["null_share"].mean()
        below = fit.population_cdf([float(fit.cells.null)]).mean() - share
        levels = levels * (1 - share) + share * (levels * (1 - share) > below)
    # In pairs, so that the program that found the intervals serves again.
    (low, high), (tenth, _) = map(fit.new_unit_quantiles, levels)
    logarithmic = fit.data.family.support is not Support.REAL and high > 100 * tenth > 0
    grid = np.geomspace(low, high, 400) if logarithmic else np.linspace(low, high, 400)
    return grid, logarithmic


def _choose(
    fit: Fit, rows: Sequence[int] | None, names: Sequence[str] | None
) -> tuple[list[int], list[str]]:
    rows = list(range(min(len(fit.data), _MOST_CURVES)) if rows is None else rows)
    if names is None:
        index = fit.data.index
        names = [f"row {row}" for row in rows] if index is None else [*map(str, index[rows])]
    if not 0 < len(rows) <= _MOST_CURVES or len(names) != len(rows):
        raise InputError(f"give 1 to {_MOST_CURVES} rows, and a name for each or none at all")
    return rows, [literal(name) for name in names]


KINDS: dict[str, Callable[..., Any]] = {
    plot.__name__: plot for plot in (overview, population, cdf, shrinkage, check, units, pairs)
}
