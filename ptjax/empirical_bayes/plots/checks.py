"""The data against tables simulated from the fit."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ptjax.checks import interval_probabilities
from ptjax.empirical_bayes.plots.rows import Fit, are_ratios, precision_axis
from ptjax.likelihoods.data import UnitData
from ptjax.results.plotting import (
    BLUE,
    ORANGE,
    axes_or_new,
    finished,
    literal,
    new_panels,
    use_log_scale,
)

_MOST_CHECKED_UNITS, _REPLICATES, _MOST_BANDS, _LEAST_IN_A_BAND = 5000, 200, 8, 8


def check(
    fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None, seed: int = 0
) -> Any:
    """A predictive check: the data's histogram against those of tables simulated from the fit."""
    ax, data, (like, replicates) = axes_or_new(ax), fit.data, _replicates(fit, seed)
    observed = like.columns[0]
    low, high = np.quantile(observed, [0.002, 0.998])
    bins = int(np.clip(np.sqrt(len(observed)), 5, 40))
    are_counts = data.family.measured.outcome_range(like.columns) is not None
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
        title="Predictive check" + _sample_note(like, data),
        ylim=(0, None),
    )
    ax.legend(frameon=False)
    return finished(ax)


def precision_check(fit: Fit, level: float = 0.9, label: str = "value", seed: int = 0) -> Any:
    """The mean and the sd of the raw estimates in each band of precision, against simulated tables.

    A fit that misses how the population changes with precision leaves points outside the bars.
    """
    (figure, panels), (like, replicates) = new_panels(2), _replicates(fit, seed)
    family, (amounts, name, _) = like.family.measured, precision_axis(like)
    design = family.to_arguments(like.columns)[1:]
    values = family.raw_estimates(
        family.to_columns(np.vstack([like.columns[0], replicates]), *design)
    )
    values, label = (np.log(values), f"log {label}") if are_ratios(like) else (values, label)
    count = int(np.clip(len(like) // _LEAST_IN_A_BAND, 1, _MOST_BANDS))
    edges = np.unique(np.quantile(amounts, np.arange(1, count) / count, method="inverted_cdf"))
    places = np.searchsorted(edges, amounts)
    bands = [places == place for place in np.unique(places)]
    x = [np.median(amounts[band]) for band in bands]
    for ax, statistic, what in zip(panels, (np.nanmean, np.nanstd), ("mean", "sd"), strict=True):
        found = np.array([statistic(values[:, band], axis=1) for band in bands])
        ends = np.quantile(found[:, 1:], interval_probabilities(level), axis=1)
        about = f"{100 * level:g}% of simulated tables"
        ax.vlines(x, *ends, color=BLUE, alpha=0.35, linewidth=9, label=about)
        ax.plot(x, found[:, 0], "o", color=ORANGE, markersize=5, label="data")
        if min(x) > 0:
            use_log_scale(ax, "x")
        ax.set(xlabel=f"{name} (each band's median)", ylabel=f"{what} of raw {literal(label)}")
        finished(ax)
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, frameon=False, loc="outside lower center", ncols=2)
    figure.suptitle("Predictive check by precision" + _sample_note(like, fit.data))
    return figure


def _replicates(fit: Fit, seed: int) -> tuple[UnitData, NDArray]:
    """The informative units or a sample of them, and outcomes (tables, units) for their designs."""
    data, counts = fit.data, fit.data.frequencies * fit.data.informative
    if counts.sum() > _MOST_CHECKED_UNITS:
        chosen = np.random.default_rng(seed).choice(int(counts.sum()), _MOST_CHECKED_UNITS, False)
        counts = np.bincount(np.searchsorted(np.cumsum(counts), chosen, "right"), None, len(data))
    like = data.take(np.repeat(np.arange(len(data)), counts.astype(int)))
    few = replace(fit.thinned(_REPLICATES), data=like)
    return like, np.concatenate(few.sample_new_observations(seed=seed))


def _sample_note(like: UnitData, data: UnitData) -> str:
    total = data.frequencies @ data.informative
    return "" if len(like) == total else f", {len(like):,} of {total:,.0f} units"
