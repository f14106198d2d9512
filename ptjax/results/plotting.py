"""What every plot shares. Import this module inside the function that plots: it is heavy."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a8f98"


def new_panels(count: int = 1) -> tuple[Any, list[Axes]]:
    """A figure with a row of `count` panels."""
    figure, panels = plt.subplots(
        1, count, figsize=(5.2 * count, 4), layout="constrained", squeeze=False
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


def literal(text: object) -> str:
    """Users' text, escaped so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
