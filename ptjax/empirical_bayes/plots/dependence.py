"""The units against their precision or a covariate, with the fitted population."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from ptjax.checks import InputError, as_column, interval_probabilities
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.plots.rows import (
    Fit,
    are_ratios,
    precision_axis,
    spread_over,
    units_title,
)
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.support import Support
from ptjax.results.draws import describe_draws
from ptjax.results.plotting import (
    BLUE,
    GREY,
    ORANGE,
    axes_or_new,
    finished,
    legend_below,
    literal,
    use_log_scale,
)

_MOST_POINTS, _CURVE_POINTS, _MOST_LEVELS, _NEIGHBOURS = 3000, 13, 30, 32


def funnel(fit: Fit, level: float = 0.9, label: str = "value", ax: Axes | None = None) -> Any:
    """Raw estimates against their precision, with the fitted location and spread at each.

    The band holds the true values, and the dashed lines roughly hold the estimates.
    """
    ax, data, (amounts, name, more_is_better) = axes_or_new(ax), fit.data, precision_axis(fit.data)
    shown, support = spread_over(amounts, _MOST_POINTS), data.family.measured.support
    _draw_points(ax, data.raw_estimates[shown], amounts[shown], "raw estimate")
    # Evenly along the axis. With covariates, each place stands for the rows around it.
    along = np.log(amounts[shown]) if more_is_better else amounts[shown]
    wanted = np.linspace(along[0], along[-1], _CURVE_POINTS)
    places = np.unique(np.searchsorted(along, wanted).clip(max=len(shown) - 1))
    reach, curves = _NEIGHBOURS * bool(data.covariates), []
    ends = interval_probabilities(level)
    for place in places:
        like, own = data.take(shown[max(place - reach, 0) : place + reach + 1]), fit
        if isinstance(fit.cells, KernelCells):
            own = replace(fit, cells=fit.cells.for_rows_like(like))
        curves.append(own.new_unit_quantiles([ends[0], 0.5, ends[1]]))
    y, (low, middle, high) = amounts[shown[places]], np.transpose(curves)
    if len(y) == 1:
        y, low, middle, high = y * [0.98, 1.02], *(x.repeat(2) for x in (low, middle, high))
    ax.plot(middle, y, color=BLUE, label="median true value")
    about = f"{100 * level:g}% of true values"
    ax.fill_betweenx(y, low, high, color=BLUE, alpha=0.2, linewidth=0, label=about)
    for edge in _outer_edges(data, y, low, middle, high, ndtri(ends[1])):
        ax.plot(edge.clip(*support.ends), y, color=BLUE, linestyle="--", linewidth=1)
    ax.plot([], [], color=BLUE, linestyle="--", linewidth=1, label="and of raw estimates")
    if more_is_better:
        use_log_scale(ax, "y")
    else:
        ax.invert_yaxis()
    if are_ratios(data):
        use_log_scale(ax, "x")
    ax.set(xlabel=literal(label), ylabel=name, title=units_title(len(shown), data))
    legend_below(ax)
    return finished(ax)


def covariate(
    fit: Fit,
    level: float = 0.9,
    label: str = "value",
    ax: Axes | None = None,
    against: str | ArrayLike | None = None,
) -> Any:
    """Raw and shrunken estimates against a covariate, with the fitted mean and a new unit's range.

    The curves hold other covariates at their median or commonest value.

    Args:
        against: A column that the formula uses; by default its first. Or any number for each row,
            which gets no curves.
    """
    import pandas as pd

    ax, data, frame = axes_or_new(ax), fit.data, _fitted_covariates(fit, against)
    if frame is None:
        name, column = (
            getattr(against, "name", None),
            pd.Series(as_column("against", against, len(data))),
        )
    else:
        name = frame.columns[0] if against is None else against
        column = frame[name]
    is_number = pd.api.types.is_numeric_dtype(column) and column.nunique() > 2
    x, levels = (
        (column.to_numpy(float), pd.Index([])) if is_number else pd.factorize(column, sort=True)
    )
    shown = spread_over(x.astype(float), _MOST_POINTS)
    table = fit.summary(level, shown)
    _draw_points(ax, x[shown], table["raw"], "raw estimate")
    _draw_points(ax, x[shown] + (0 if is_number else 0.1), table["mean"], "shrunken", BLUE)
    if frame is not None and (is_number or len(levels) <= _MOST_LEVELS):
        # Values that occur, since a number may stand for a category.
        wanted = np.linspace(x.min(), x.max(), _CURVE_POINTS if is_number else len(levels))
        rows = np.unique(np.searchsorted(x[shown], wanted).clip(max=len(shown) - 1))
        curves = [_at_row(fit, frame, name, row, level) for row in shown[rows]]
        at, (mean, low, high, least, most) = x[shown[rows]], np.transpose(curves)
        style: Any = {"color": ORANGE, "label": f"fitted mean, with {100 * level:g}% interval"}
        new: Any = {"color": ORANGE, "linestyle": "--", "linewidth": 1}
        if is_number:
            ax.plot(at, mean, **style)
            ax.fill_between(at, low, high, color=ORANGE, alpha=0.25, linewidth=0)
            ax.plot(at, least, at, most, **new)
        else:
            ax.errorbar(at + 0.22, mean, np.abs([mean - low, high - mean]), fmt="D", **style)
            ax.vlines(at + 0.22, least, most, **new)
        ax.plot([], [], label="a new unit", **new)
    if not is_number:
        ticks = np.arange(len(levels))[:: -(-len(levels) // _MOST_LEVELS)]
        ax.set_xticks(ticks, [literal(x) for x in levels[ticks]], rotation=90 * (len(ticks) > 6))
    if are_ratios(data):
        use_log_scale(ax, "y")
    ax.set(xlabel=literal(name or "covariate"), ylabel=literal(label))
    ax.set(title=units_title(len(shown), data))
    legend_below(ax)
    return finished(ax)


def _draw_points(ax: Axes, x: ArrayLike, y: ArrayLike, label: str, colour: str = GREY) -> None:
    size = float(np.clip(40 / np.sqrt(np.size(x)), 1.5, 4.5))
    ax.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=0.7, label=label)


def _outer_edges(
    data: UnitData, amounts: NDArray, low: NDArray, middle: NDArray, high: NDArray, z: float
) -> list[NDArray]:
    """The band of the true values, with the noise added in squares."""
    support = scale = data.family.measured.support
    if data.family.measured.outcome_range(data.columns) is None:
        errors = amounts
    else:
        scale = Support.REAL
        variances = middle * (1 - middle * (support == Support.UNIT)) / amounts
        errors = np.sqrt(variances + data.family.measured.overdispersion(data.columns) * middle**2)
    low, middle, high = (scale.to_link(x)[0] for x in (low, middle, high))
    pairs = (-1, middle - low), (1, high - middle)
    return [scale.from_link(middle + side * np.hypot(gap, z * errors)) for side, gap in pairs]


def _fitted_covariates(fit: Fit, against: Any) -> Any:
    """The columns that the formula uses, or None if the caller gave numbers."""
    if against is not None and not isinstance(against, str):
        return None
    if fit.covariates is None or not fit.in_sample:
        raise InputError("these rows were fitted with no covariates: give numbers to plot against")
    frame = fit.cells.predictors.covariates.frame
    if against is not None and against not in frame:
        raise InputError(f"against is {against!r}: the formula uses {', '.join(frame.columns)}")
    return frame


def _at_row(fit: Fit, frame: Any, name: Any, row: int, level: float) -> list[float]:
    """The mean, its interval and a new unit's, for typical rows but for this row's `name`."""
    typical = frame.iloc[[row]].copy()
    for other, column in frame.drop(columns=name).items():
        is_number = column.dtype.kind in "iuf"
        usual = column.quantile(0.5, interpolation="lower") if is_number else column.mode()[0]
        typical[other] = column[column == usual].array[:1]
    own = fit.for_rows_like(table=typical)
    mean, _, *ends = describe_draws(own._scorer().moments(on_link=False)[0], level)
    return [mean, *ends, *own.new_unit_quantiles(interval_probabilities(level))]
