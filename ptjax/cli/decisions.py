"""The options of `ptjax shrink` that ask more of each unit, and the columns that they add."""

import argparse
from typing import TYPE_CHECKING, Any

import numpy as np

from ptjax.checks import InputError
from ptjax.cli import fitting

if TYPE_CHECKING:
    import pandas as pd

# With --load, these are about the fitted units, if the table is the one that was fitted.
ABOUT_FITTED_UNITS = (
    *("top", "bottom", "fdr", "beats", "total", "ranks"),
    *("forecast", "log_forecast", "joint_above", "joint_below"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the results").add_argument
    add("--level", type=float, default=0.9, help="of intervals and bands (default: 0.9)")
    add("--above", type=float, metavar="VALUE", help="add the probability of being above VALUE")
    add("--below", type=float, metavar="VALUE", help="or below it; or, with --above, between them")
    add("--fdr", type=float, metavar="RATE", help="list those units at this false discovery rate")
    add("--top", type=int, metavar="K", help="add the probability of being among the K largest")
    add("--bottom", type=int, metavar="K", help="or among the K smallest")
    add("--beats", metavar="LABEL", help="add the probability of exceeding the row of this --label")
    add(
        "--total",
        nargs="?",
        const="",
        metavar="COLUMN",
        help="print the sum over the rows that --top, --bottom or --fdr selects, or else over all; "
        "COLUMN holds any weights",
    )
    add(
        "--forecast",
        nargs="+",
        metavar="COLUMN",
        help="add an interval for each unit's next observation, given its next standard error, "
        "trials or exposure",
    )
    add(
        "--log-forecast",
        nargs="+",
        metavar="COLUMN",
        help="add the log density of the next observations, whose columns are as for the data",
    )
    ranks = "add each rank and its interval; 1 is the smallest"
    add("--ranks", action="store_true", default=None, help=ranks)
    add("--loo", action="store_true", help="add each row's log density given the other rows")


def check(arguments: argparse.Namespace) -> None:
    limits = fitting.given(arguments, ("above", "below"))
    if len(limits) == 2 and not arguments.above < arguments.below:
        raise InputError("--above must be less than --below, since the unit must lie between them")
    if arguments.fdr is not None and not (limits and 0 < arguments.fdr < 1):
        raise InputError("--fdr must lie between 0 and 1, and needs --above or --below")
    if arguments.beats is not None and not arguments.label:
        raise InputError("--beats names a row: give --label too")
    if arguments.total is not None and len(fitting.given(arguments, ("top", "bottom", "fdr"))) > 1:
        raise InputError("--total adds up one list: give only one of --top, --bottom and --fdr")


def analyse(
    fit: Any,
    summary: "pd.DataFrame",
    arguments: argparse.Namespace,
    weights: Any,
    design: Any,
    outcomes: Any,
) -> tuple["pd.DataFrame", list[str]]:
    """The columns for a fit's rows, and lines to print. The next data are for forecasts."""
    from ptjax.results.printing import interval_line

    level, seed = arguments.level, fitting.given(arguments, ["seed"])
    results, lines, chosen = summary.reset_index(drop=True), [], None
    if limits := fitting.given(arguments, ("above", "below")):
        where = "_".join(f"{side}_{value:g}" for side, value in limits.items())
        found = fit.discoveries(**limits, **fitting.given(arguments, ["fdr"]))
        results["probability"] = results[f"probability_{where}"] = found["probability"].to_numpy()
        if arguments.fdr is not None:
            results[f"q_value_{where}"] = found["q_value"].to_numpy()
            results[f"selected_{where}"] = chosen = found["selected"].to_numpy()
        share = fit.population_share(**limits, level=level)
        lines.append(interval_line(f"Share {where.replace('_', ' ')}", share, level))
    for end, k in fitting.given(arguments, ("top", "bottom")).items():
        found = fit.top(k, end == "top", **seed)
        results[f"probability_{end}_{k}"] = found["probability"].to_numpy()
        results[f"selected_{end}_{k}"] = chosen = found["selected"].to_numpy()
    if arguments.beats is not None:
        results["probability_beats_rival"] = fit.beats(None, arguments.beats, **seed)
    if arguments.total is not None:
        rows = np.ones(len(results), bool) if chosen is None else chosen
        title = f"Total of {fit.data.frequencies[rows].sum():,.0f} units"
        lines.append(interval_line(title, fit.total(rows, weights, level, **seed), level))
    tables = {"forecast": design and fit.forecast(design, level, **seed)}
    tables["rank"] = arguments.ranks and fit.ranks(level)
    for prefix, table in tables.items():
        if table is not None:
            results = results.join(table.reset_index(drop=True).add_prefix(f"{prefix}_"))
    if outcomes is not None:
        results["log_forecast"] = fit.log_forecast(outcomes)
    if arguments.loo:
        results["log_predictive"] = fit.loo()["log_predictive"].to_numpy()
    return results, lines
