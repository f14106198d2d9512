"""Plots of bounds, from their plain values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.results.plotting import BLUE, ORANGE, axes_or_new, literal, new_panels

_MOST_LABELS, _FLAT = 6, 1e-3


def plot_envelope(
    grid: NDArray, lower: NDArray, upper: NDArray, support: tuple[float, float], ax: Any
) -> Any:
    ax = axes_or_new(ax)
    # An unbounded cell's long flat tail would squeeze the rest into a corner.
    total, (low, high) = lower + upper, support
    shown = np.isfinite(low) | (total >= total[0] + _FLAT)
    shown &= np.isfinite(high) | (total <= total[-1] - _FLAT)
    shown |= np.count_nonzero(shown) < 10
    x, lower, upper = grid[shown], lower[shown], upper[shown]
    ax.fill_between(x, lower, upper, color=BLUE, alpha=0.12, linewidth=0)
    ax.plot(x, upper, color=ORANGE, label="upper bound")
    ax.plot(x, lower, color=BLUE, label="lower bound")
    ax.set(title="Predictive CDF, given the cell counts", xlabel="x", ylabel="probability below x")
    ax.legend(frameon=False, loc="lower right")
    return ax.figure


def plot_range(ends: tuple[float, float], quantity: str, ax: Any) -> Any:
    """A bar between the bounds, with an arrow towards one that is infinite."""
    ax = new_panels(size=(5.2, 1.8))[1][0] if ax is None else ax
    finite = [end for end in ends if np.isfinite(end)] or [0.0]
    reach = np.ptp(finite) or max(abs(finite[0]), 1)
    shown = np.clip(ends, min(finite) - reach, max(finite) + reach)
    ax.plot(shown, [0, 0], color=BLUE, linewidth=3)
    for end, x, arrow in zip(ends, shown, "<>", strict=True):
        ax.plot(x, 0, "|" if np.isfinite(end) else arrow, color=BLUE, markersize=12, mew=2)
        ax.annotate(f"{end:.4g}", (x, 0), (0, 10), textcoords="offset points", ha="center")
    ax.set(title="Range over the priors, given the cell counts", xlabel=literal(quantity))
    ax.set(yticks=[], ylim=(-1, 1.5))
    ax.margins(x=0.15)
    ax.spines["left"].set_visible(False)
    return ax.figure


def plot_extremes(lower: Any, upper: Any, quantity: str, ax: Any) -> Any:
    """Each side has a `value`, `atoms` and `atom_masses`, and `edges` and `heights`."""
    ax = axes_or_new(ax)
    sides = (("lower", lower, BLUE, "-"), ("upper", upper, ORANGE, "--"))
    top = 1.15 * max(side[1].heights.max(initial=0) for side in sides) or 1
    for rank, (name, extreme, colour, style) in enumerate(sides):
        finite = np.isfinite(extreme.atoms)
        label = f"{name} bound, {extreme.value:.4g}"
        if not finite.all():
            label += f" (mass {extreme.atom_masses[~finite].sum():.2g} escapes to infinity)"
        outline = np.repeat(extreme.edges, 2), np.pad(np.repeat(extreme.heights, 2), 1)
        ax.plot(*outline, style, color=colour, label=label)
        tip = top * (1 + 0.08 * rank)
        ax.vlines(extreme.atoms[finite], 0, tip, color=colour, linestyle=style)
        ax.plot(extreme.atoms[finite], np.full(finite.sum(), tip), "^", color=colour)
        if finite.sum() <= _MOST_LABELS:
            for atom, mass in zip(extreme.atoms[finite], extreme.atom_masses[finite], strict=True):
                offset = {"xytext": (6, -3), "textcoords": "offset points", "fontsize": "small"}
                ax.annotate(f"atom {mass:.2g}", (atom, tip), color=colour, **offset)
    title = f"Extremes of {literal(quantity)} for one set of cell masses"
    ax.set(title=title, xlabel="x", ylabel="density", ylim=(0, 1.4 * top))
    ax.legend(frameon=False, loc="upper right", fontsize="small")
    return ax.figure
