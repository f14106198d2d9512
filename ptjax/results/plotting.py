"""What every plot shares. Import this module inside the function that plots: it is heavy."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, LogLocator, MaxNLocator, NullFormatter, ScalarFormatter
from numpy.typing import ArrayLike

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a8f98"


def new_panels(count: int = 1, size: tuple[float, float] = (5.2, 4)) -> tuple[Any, list[Axes]]:
    """A figure with a row of `count` panels, each of this size in inches."""
    figure, panels = plt.subplots(
        1, count, figsize=(size[0] * count, size[1]), layout="constrained", squeeze=False
    )
    for panel in panels[0]:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, list(panels[0])


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    return new_panels()[1][0] if ax is None else ax


def draw_band(
    ax: Axes, x: ArrayLike, middle: ArrayLike, lower: ArrayLike, upper: ArrayLike, level: float
) -> None:
    """A posterior mean with its pointwise band."""
    ax.plot(x, middle, color=BLUE, label="posterior mean")
    label = f"{100 * level:g}% band"
    ax.fill_between(x, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label=label)


def legend_below(ax: Axes) -> None:
    """For a picture that leaves no corner free."""
    place: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16), "ncols": 2}
    ax.legend(frameon=False, fontsize="small", **place)


def use_log_scale(ax: Axes, which: str) -> None:
    """With plain numbers at the ticks, however few decades the axis spans."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = (1,) if decades > 2.5 else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps, numticks=7) if decades > 0.8 else MaxNLocator(5))
    axis.set_major_formatter("{x:,.7g}")
    axis.set_minor_formatter(NullFormatter())


def finished(ax: Axes, most_ticks: int = 6) -> Any:
    """Its figure, with tick labels that do not collide: extreme numbers share a power of 10."""
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_powerlimits((-3, 5))
            formatter.set_useMathText(True)
            axis.set_major_locator(MaxNLocator(most_ticks, steps=[1, 2, 5, 10]))
        elif isinstance(axis.get_minor_formatter(), LogFormatter):
            use_log_scale(ax, "x" if axis is ax.xaxis else "y")
    return ax.figure


def literal(text: object) -> str:
    """Users' text, escaped so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
