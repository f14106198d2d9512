"""The units' estimates and intervals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.special import ndtri

from ptjax.checks import InputError, interval_probabilities
from ptjax.empirical_bayes.plots.rows import Fit, are_ratios, names_of, spread_over, units_title
from ptjax.likelihoods.data import UnitData
from ptjax.results.plotting import (
    BLUE,
    GREY,
    ORANGE,
    axes_or_new,
    finished,
    literal,
    new_panels,
    use_log_scale,
)

_MOST_POINTS, _MOST_NAMES, _MOST_LINES, _MOST_SEGMENTS = 400, 25, 60, 4000


def shrinkage(fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None) -> Any:
    """Raw against shrunken estimates, with intervals, for up to 400 rows across the range."""
    ax, raw = axes_or_new(ax), fit.data.raw_estimates
    shown = spread_over(raw, _MOST_POINTS)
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
        for name, x, top in zip(
            names_of(fit.data, shown), table["raw"], table["upper"], strict=True
        ):
            ax.annotate(
                name,
                (x, top),
                (0, 2),
                textcoords="offset points",
                rotation=90,
                ha="center",
                va="bottom",
                fontsize="x-small",
            )
        ax.margins(y=0.2)
    ends = np.linspace(raw[shown[0]], raw[shown[-1]], 200)
    ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, label="no shrinkage")
    title = units_title(len(shown), fit.data)
    ax.set(xlabel=f"raw {literal(label)}", ylabel=f"shrunken {literal(label)}", title=title)
    ax.legend(frameon=False, loc="upper left")
    return finished(ax)


def forest(
    fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None, rows: Any = None
) -> Any:
    """A line for each unit, raw and shrunken, above the pooled effect and the prediction interval.

    Args:
        rows: Labels, positions or a mask. By default all, or 60 across the range if there are more.
    """
    data, shown = fit.data, fit.data.positions(rows)
    if rows is None and len(shown) > _MOST_LINES:
        shown = spread_over(data.raw_estimates, _MOST_LINES)
    if len(shown) > 2 * _MOST_LINES:
        raise InputError(f"a forest plot takes up to {2 * _MOST_LINES} rows: use 'caterpillar'")
    table, (pooled, new) = fit.summary(level, shown), fit.population_summary(level).values[-2:]
    ax = new_panels(size=(8, 1.9 + 0.23 * len(shown)))[1][0] if ax is None else ax
    y, per_cent = np.arange(len(shown)), f"{100 * level:g}%"
    ax.hlines(y - 0.17, *_raw_intervals(data.take(shown), level), color=GREY, linewidth=1)
    ax.plot(table["raw"], y - 0.17, "s", color=GREY, markersize=3, label="own data alone")
    ax.hlines(y + 0.17, table["lower"], table["upper"], color=BLUE, linewidth=1.5)
    ax.plot(table["mean"], y + 0.17, "o", color=BLUE, markersize=4, label="shrunken")
    at = len(shown) + 0.5
    ax.fill(pooled[[2, 0, 3, 0]], at + np.array([0, 0.35, 0, -0.35]), color=ORANGE)
    ax.hlines(at + 1, *new[2:], color=ORANGE, linewidth=4, alpha=0.6)
    ax.vlines(pooled[0], -0.6, at, color=ORANGE, linewidth=0.8, linestyle=":")
    places = [*y, at, at + 1]
    ax.set_yticks(places, [*names_of(data, shown), "Pooled effect", "New unit"], fontsize="small")
    numbers = np.vstack([table[["mean", "sd", "lower", "upper"]], pooled, new])
    side = ax.secondary_yaxis("right")
    side.set_yticks(places, [*map(_interval_text, numbers)], fontsize="small")
    for each in (ax, side):
        each.tick_params(axis="y", length=0)
        each.spines[["left", "right"]].set_visible(False)
    if are_ratios(data):
        use_log_scale(ax, "x")
    ax.set(xlabel=f"{literal(label)}, with {per_cent} intervals", ylim=(at + 1.8, -1.9))
    ax.set(title=units_title(len(shown), data))
    ax.legend(frameon=False, loc="upper center", ncols=2, fontsize="small", borderpad=0)
    return finished(ax)


def caterpillar(fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None) -> Any:
    """Every unit's interval in order of its mean, for up to 4,000 rows across the range.

    Those wholly above or below the population's mean stand out. The two end units are named.
    """
    ax, data = axes_or_new(ax), fit.data
    shown = np.arange(len(data))
    if len(data) > _MOST_SEGMENTS:
        shown = spread_over(data.raw_estimates, _MOST_SEGMENTS)
    table = fit.summary(level, shown).set_axis(shown).sort_values("mean")
    mean, lower, upper = (table[name].to_numpy() for name in ("mean", "lower", "upper"))
    middle, x = fit.population_summary(level).loc["mean", "mean"], np.arange(1, len(shown) + 1)
    apart, width = (lower > middle) | (upper < middle), float(np.clip(200 / len(shown), 0.15, 1.5))
    for rows, colour in ((~apart, GREY), (apart, BLUE)):
        ax.vlines(x[rows], lower[rows], upper[rows], color=colour, linewidth=width, alpha=0.7)
    ax.plot([], [], color=BLUE, label=f"{100 * level:g}% interval clear of the mean")
    ax.plot(x, mean, ".", color="black", markersize=3 * width**0.5, label="posterior mean")
    ax.axhline(middle, color=ORANGE, linewidth=1, label="mean across units")
    if data.index is not None:
        names = names_of(data, table.index[[0, -1]])
        ax.text(x[0], lower[0], names[0], ha="left", va="top", fontsize="x-small")
        ax.text(x[-1], upper[-1], names[1], ha="right", va="bottom", fontsize="x-small")
    if are_ratios(data):
        use_log_scale(ax, "y")
    ax.set(xlabel="rank among those shown", ylabel=literal(label))
    ax.set(title=units_title(len(shown), data))
    ax.legend(frameon=False, loc="upper left", fontsize="small")
    return finished(ax)


def _raw_intervals(data: UnitData, level: float) -> NDArray:
    """Normal ones on the link scale, widened to take in an estimate at the end of its range."""
    centre, width = data.family.measured.approximate(data.columns)
    ends = centre + ndtri(interval_probabilities(level))[:, None] * np.where(
        data.informative, width, np.nan
    )
    low, high = data.family.measured.support.from_link(ends)
    return np.array([np.minimum(low, data.raw_estimates), np.maximum(high, data.raw_estimates)])


def _interval_text(row: NDArray) -> str:
    """To the second digit of the sd."""
    mean, _, lower, upper = row
    place = int(np.floor(np.log10((upper - lower) / 3 or abs(mean) or 1))) - 1
    size = int(np.floor(np.log10(max(abs(lower), abs(upper)) or 1)))
    style = f"z.{max(-place, 0)}f" if -6 < place < 5 else f".{max(size - place, 1)}e"
    return f"{mean:{style}} ({lower:{style}}, {upper:{style}})".replace("-", "−")
