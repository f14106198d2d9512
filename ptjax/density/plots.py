"""Plots of density fits and of tests, from plain tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ptjax.results.plotting import BLUE, GREY, ORANGE, axes_or_new, draw_band, literal

if TYPE_CHECKING:
    import pandas as pd

_AXIS_NAMES = {"pdf": "density", "cdf": "cumulative probability"}


def plot_curve(band: "pd.DataFrame", curve: str, level: float, label: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    draw_band(ax, band["at"], band["estimate"], band["lower"], band["upper"], level)
    if curve == "quantile":
        ax.set(xlabel="probability", ylabel=literal(label))
    else:
        ax.set(xlabel=literal(label), ylabel=_AXIS_NAMES.get(curve, curve))
    return ax


def draw_histogram(ax: Axes, edges: NDArray, shares: NDArray) -> None:
    heights = shares / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.3, label="data", zorder=0)


def draw_atoms(ax: Axes, atoms: NDArray, masses: NDArray) -> None:
    """An atom has no height on a density's axis, so it is a line with its mass written by it."""
    for number, (atom, mass) in enumerate(zip(atoms, masses, strict=True)):
        ax.axvline(atom, color=ORANGE, label="_" if number else "atom, with its mass")
        ax.annotate(
            f"{mass:.2g}",
            (atom, 1),
            xycoords=("data", "axes fraction"),
            ha="center",
            xytext=(0, 3),
            textcoords="offset points",
            color=ORANGE,
        )


def draw_sides(
    where: Axes,
    names: Sequence[str],
    quantiles: Sequence[NDArray],
    splits: "pd.DataFrame",
    label: str,
) -> None:
    """Both sides' CDFs over these splits."""
    levels = (np.arange(quantiles[0].size) + 0.5) / quantiles[0].size
    for name, points, colour in zip(names, quantiles, (BLUE, ORANGE), strict=True):
        where.step(points, levels, where="post", color=colour, label=literal(name))
    low, high = np.min(quantiles, axis=0)[2], np.max(quantiles, axis=0)[-3]
    for row, split in enumerate(splits.itertuples()):
        height, span = -0.08 * (row + 1), np.clip([split.lower, split.upper], low, high)
        where.plot(span, [height] * 2, color=GREY, lw=4, label="_" if row else "strongest splits")
        where.plot(split.cut, height, "|", color="black", markersize=9)
        text = f"{split.log_bayes_factor:.1f}"
        where.annotate(text, (span[1], height), (5, 0), textcoords="offset points", va="center")
    where.set(xlabel=literal(label), ylabel="cumulative probability", yticks=np.linspace(0, 1, 5))
    if low < high:
        where.set_xlim(low - 0.03 * (high - low), high + 0.12 * (high - low))
    where.legend(frameon=False, loc="upper left", fontsize="small")


def draw_differences(ax: Axes, table: "pd.DataFrame", names: Sequence[str], level: float) -> None:
    ax.axhline(0, color=GREY, linewidth=1)
    draw_band(ax, table.index, table["mean"], table["lower"], table["upper"], level)
    ax.set(xlabel="probability", ylabel=literal(f"quantile of {names[1]} less that of {names[0]}"))
    ax.legend(frameon=False, fontsize="small")


def draw_sensitivity(ax: Axes, table: "pd.DataFrame", chosen: tuple[float, float]) -> None:
    ax.axhline(0, color=GREY, linewidth=1)
    ax.semilogx(table["concentration"], table["log_bayes_factor"], color=BLUE)
    ax.plot(*chosen, "o", color=BLUE)
    ax.set(xlabel="concentration", ylabel="log Bayes factor (above 0: different)")
    ax.set_yscale("symlog", linthresh=1, linscale=0.3)  # Small c can reach far below 0.
    ax.yaxis.set_major_formatter("{x:g}")
