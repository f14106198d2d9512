"""Plots of densities of points, and of where two samples differ, from plain arrays."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from ptjax.results.plotting import BLUE, GREY, ORANGE, finished, legend_below, literal

CONTOUR_MASSES = np.array([0.95, 0.8, 0.5, 0.2])
_PANEL_INCHES = 2.3


def draw_contours(
    ax: Axes, grid: NDArray, heights: NDArray, levels: NDArray, points: NDArray, labelled: bool
) -> None:
    """The regions of highest density that hold `CONTOUR_MASSES`, which end at these `levels`."""
    x, y = np.moveaxis(grid, -1, 0)
    levels, first = np.unique(levels, return_index=True)
    colours = [(BLUE, 0.12 + 0.15 * k) for k in first]
    top = 2 * max(heights.max(), levels[-1])
    filled = ax.contourf(x, y, heights, [*levels, top], colors=colours)
    ax.contour(x, y, heights, levels, colors=BLUE, linewidths=0.7)
    _scatter(ax, points, "black", 0.6)
    ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    if labelled:
        shares = [f"{each:.0%}" for each in CONTOUR_MASSES[first]]
        place: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        ax.legend(filled.legend_elements()[0], shares, title="mass\ninside", frameon=False, **place)


def new_pairs(titles: Sequence[str]) -> tuple[Any, NDArray]:
    """A figure with a panel for each column and, below the diagonal, one for each pair."""
    size = (_PANEL_INCHES * len(titles),) * 2
    figure, panels = plt.subplots(
        len(titles), len(titles), sharex="col", figsize=size, layout="constrained"
    )
    for (row, column), ax in np.ndenumerate(panels):
        ax.set_visible(column <= row)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelleft=column == 0 < row, left=column < row)
        finished(ax, 4)
    for index, title in enumerate(titles):
        panels[-1, index].set_xlabel(literal(title))
        panels[index, 0].set_ylabel(literal(title) if index else "density")
    return figure, panels


def draw_curve(ax: Axes, x: NDArray, heights: NDArray) -> None:
    ax.plot(x, heights, color=BLUE)
    ax.set_ylim(0, None)


def draw_samples(
    ax: Axes, names: Sequence[str], samples: Sequence[NDArray], titles: Sequence[str], box: Any
) -> None:
    """Both samples, within the corners of `box`."""
    colours = np.repeat([BLUE, ORANGE], [*map(len, samples)])
    order = np.random.default_rng(0).permutation(len(colours))  # So that neither hides the other.
    _scatter(ax, np.concatenate(samples)[order], colours[order], 2)
    for name, colour in zip(names, (BLUE, ORANGE), strict=True):
        ax.plot([], [], "o", color=colour, markersize=4, label=literal(name))
    xlim, ylim = np.transpose(box)
    ax.set(xlabel=literal(titles[0]), ylabel=literal(titles[1]), xlim=xlim, ylim=ylim)
    legend_below(ax)
    finished(ax)


def draw_region(ax: Axes, lower: NDArray, upper: NDArray, shares: NDArray) -> None:
    """A box in the colour of the sample that has more in it, with the share of each."""
    lower, upper = np.clip([lower, upper], *np.transpose([ax.get_xlim(), ax.get_ylim()]))
    colour = BLUE if shares[0] > shares[1] else ORANGE
    ax.add_patch(Rectangle(lower, *(upper - lower), fc=(colour, 0.25), ec="black"))
    ax.annotate(
        f"{shares[0]:.1%} against {shares[1]:.1%}",
        ((lower[0] + upper[0]) / 2, upper[1]),
        (0, 5),
        textcoords="offset points",
        ha="center",
        fontsize="small",
        annotation_clip=False,
        bbox={"fc": ("white", 0.85), "ec": GREY, "lw": 0.5, "pad": 2},
    )


def _scatter(ax: Axes, points: NDArray, colour: Any, ink: float) -> None:
    area = ink * np.clip(100 / np.sqrt(len(points) + 1), 1, 8)
    ax.scatter(points[:, 0], points[:, 1], s=area, color=colour, alpha=0.55, linewidths=0)
