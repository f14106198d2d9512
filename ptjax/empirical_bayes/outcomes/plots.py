"""Pictures of several outcomes together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ptjax.checks import InputError
from ptjax.empirical_bayes.plots.rows import Fit, spread_over, units_title
from ptjax.numerics.indexing import evenly_spaced
from ptjax.results.plotting import (
    BLUE,
    GREY,
    axes_or_new,
    finished,
    legend_below,
    literal,
    new_panels,
)

_MOST_POINTS, _MOST_SEGMENTS, _GRID, _DRAWS, _MOST_INTERVALS = 2000, 60, 120, 64, 15
_SHARES = (0.95, 0.8, 0.5)


def joint(fit: Fit, outcomes: Sequence[Any] = (0, 1)) -> Any:
    """The regions that hold 50, 80 and 95% of typical units, beside the units' estimates."""
    pair = [fit._position(each) for each in outcomes]
    if len(set(pair)) != 2 or len(pair) != 2:
        raise InputError(f"outcomes is {outcomes!r}: give two different ones")
    (figure, (left, right)), data = new_panels(2), fit.data
    shown = spread_over(np.nan_to_num(data.estimates[:, pair[0]]), _MOST_POINTS)
    means = fit.units.posterior(shown, pair, np.zeros(0), np.zeros(0)).mean
    raw = data.estimates[np.ix_(shown, pair)]
    if len(shown) <= _MOST_SEGMENTS:
        right.plot(*np.stack([raw, means]).transpose(2, 0, 1), color=GREY, linewidth=0.6)
    size = float(np.clip(60 / np.sqrt(len(shown)), 1.5, 4.5))
    for points, colour, label in ((raw, GREY, "raw estimate"), (means, BLUE, "shrunken")):
        right.plot(
            *points.T, "o", color=colour, markersize=size, markeredgewidth=0, alpha=0.7, label=label
        )
    right.set(title=units_title(len(shown), data))
    legend_below(right)
    axes = [
        np.linspace(*fit.outcome(data.outcomes[at]).new_unit_quantiles([0.002, 0.998]), _GRID)
        for at in pair
    ]
    density = _density(fit.draws, pair, axes)
    ordered = np.sort(density, axis=None)[::-1]
    levels = np.unique(ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), _SHARES)])
    for level in levels:
        left.contourf(*axes, density, [level, np.inf], colors=BLUE, alpha=0.25)
    left.set(title="Population: 50, 80 and 95% of units")
    for ax in (left, right):
        ax.set(xlabel=literal(data.outcomes[pair[0]]), ylabel=literal(data.outcomes[pair[1]]))
        finished(ax)
    return figure


def correlations(fit: Fit, level: float = 0.9, ax: Axes | None = None) -> Any:
    """Each pair's correlation with its interval; or, for many outcomes, a map of the means."""
    ax, table, names = axes_or_new(ax), fit.correlations(level), [*map(literal, fit.data.outcomes)]
    if len(table) <= _MOST_INTERVALS:
        y = np.arange(len(table))
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.hlines(y, table["lower"], table["upper"], color=BLUE)
        ax.plot(table["mean"], y, "o", color=BLUE)
        ax.set_yticks(y, [literal(f"{first} and {second}") for first, second in table.index])
        ax.set(xlim=(-1.05, 1.05), ylim=(len(y) - 0.5, -0.5))
        ax.set(xlabel=f"correlation of true values, with {100 * level:g}% interval")
        return ax.figure
    matrix, above = np.eye(len(names)), np.triu_indices(len(names), 1)
    matrix[above] = matrix[above[::-1]] = table["mean"]
    ax.figure.colorbar(
        ax.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1), label="correlation of true values"
    )
    size = min(8, 200 / len(names))
    ax.set_xticks(range(len(names)), names, rotation=90, fontsize=size)
    ax.set_yticks(range(len(names)), names, fontsize=size)
    return ax.figure


def _density(draws: Any, pair: list[int], axes: list[Any]) -> Any:
    """Up to a factor, (second, first). Kernels are blurred by a step, so that thin ones show."""
    few = draws.take(evenly_spaced(len(draws), _DRAWS))
    origins, units = few.margins.origins[pair], few.margins.units[pair]
    steps = np.array([x[1] - x[0] for x in axes]) / units
    grid = (np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2) - origins) / units
    masses = few.masses.mean(axis=0, keepdims=True) if few.is_shared else few.masses
    density = np.zeros(len(grid))
    for own, drift, centres, offsets, covariances in zip(
        masses, few.drift, *few.groups, strict=False
    ):
        for weights, centre, offset, covariance in zip(
            own.reshape(len(centres), -1), centres, offsets, covariances, strict=True
        ):
            root = np.linalg.cholesky(
                np.linalg.inv(covariance[np.ix_(pair, pair)] + np.diag(steps**2))
            )
            points, means = grid @ root, (drift + centre + offset)[:, pair] @ root
            squares = sum((points[:, [k]] - means[:, k]).astype(np.float32) ** 2 for k in (0, 1))
            density += np.exp(-squares / 2) @ weights * np.prod(np.diag(root))
    return density.reshape(_GRID, _GRID)


KINDS: dict[str, Callable[..., Any]] = {"joint": joint, "correlations": correlations}
