"""The plot of a study's summary."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ptjax.checks import InputError
from ptjax.results.plotting import GREY, literal, new_panels

_TITLES = {"rmse": "RMSE", "rmse_ratio": "RMSE over the reference's", "width": "interval width"}
_MARKERS = "os^Dv<>P"
_MAX_INCHES = 60


def plot_summary(summary: pd.DataFrame, level: float, scores: tuple[str, ...] | None) -> Figure:
    """Scenarios run down the page, with a mark for each method. A hollow mark warns of trouble."""
    present = [x for x in summary if f"{x}_se" in summary and summary[x].notna().any()]
    if scores is None:
        error = "rmse_ratio" if summary["rmse_ratio"].count() >= summary["rmse"].count() else "rmse"
        scores = tuple(x for x in (error, "coverage", "width", "bias") if x in present) or ("rmse",)
    elif not scores or not set(scores) <= set(present):
        raise InputError(f"scores is {scores!r}: list some of {', '.join(present)}")
    figure, panels = new_panels(len(scores))
    scenario, scenarios = pd.factorize(summary.index.get_level_values("scenario"))
    method, methods = pd.factorize(summary.index.get_level_values("method"))
    by_scenario = pd.Series(method).groupby(scenario)
    heights = scenario + 0.8 * (
        (by_scenario.cumcount() + 0.5) / by_scenario.transform("size") - 0.5
    )
    troubled = (summary["failed"] + summary["not_converged"] > 0).to_numpy()
    styles: list[dict[str, Any]] = [
        {"color": plt.get_cmap("tab10")(i % 10), "marker": _MARKERS[i % len(_MARKERS)], "ls": ""}
        for i in range(len(methods))
    ]
    for panel, score in zip(panels, scores, strict=True):
        for row, (value, error) in enumerate(summary[[score, f"{score}_se"]].to_numpy()):
            face: dict[str, Any] = {"markerfacecolor": "white"} if troubled[row] else {}
            panel.errorbar(value, heights[row], xerr=2 * error, ms=5, **styles[method[row]], **face)
        ideal = {"rmse_ratio": 1, "coverage": level, "bias": 0}.get(score)
        if ideal is not None:
            panel.axvline(ideal, color=GREY, linewidth=1, zorder=0)
        for shaded in range(1, len(scenarios), 2):
            panel.axhspan(shaded - 0.5, shaded + 0.5, color=GREY, alpha=0.1, linewidth=0)
        panel.set(xlabel=literal(_TITLES.get(score, score)), yticks=[])
        panel.set_ylim(len(scenarios) - 0.5, -0.5)
        panel.locator_params(axis="x", nbins=4)
    panels[0].set_yticks(np.arange(len(scenarios)), [literal(name) for name in scenarios])
    handles, labels = [Line2D([], [], **style) for style in styles], list(map(literal, methods))
    if troubled.any():
        handles.append(Line2D([], [], color=GREY, marker="o", markerfacecolor="white", ls=""))
        labels.append("some fits failed or did not converge")
    figure.legend(handles, labels, loc="outside upper center", ncols=5, frameon=False)
    height = 1.4 + 0.12 * len(summary) + 0.15 * len(scenarios) + 0.06 * len(labels)
    figure.set_size_inches(2 + 2.8 * len(scores), min(height, _MAX_INCHES))
    return figure
