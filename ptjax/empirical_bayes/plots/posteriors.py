"""A few units' whole posteriors."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes.plots.rows import (
    Fit,
    names_of,
    units_title,
)
from ptjax.results.plotting import (
    BLUE,
    axes_or_new,
    finished,
    literal,
)

_MOST_CURVES = 8


def units(
    fit: Fit,
    rows: Any = None,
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
    ax.set(title=units_title(len(rows), fit.data))
    ax.legend(frameon=False)
    return finished(ax)


def pairs(
    fit: Fit,
    rows: Any = None,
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
        finished(panel, most_ticks=3)
    figure.suptitle(units_title(len(rows), fit.data))
    return figure


def _choose(fit: Fit, rows: Any, names: Sequence[str] | None) -> tuple[NDArray, list[str]]:
    rows = np.arange(len(fit.data))[:_MOST_CURVES] if rows is None else fit.data.positions(rows)
    if not 0 < len(rows) <= _MOST_CURVES or (names is not None and len(names) != len(rows)):
        raise InputError(f"give 1 to {_MOST_CURVES} rows, and a name for each or none at all")
    return rows, names_of(fit.data, rows) if names is None else [*map(literal, names)]
