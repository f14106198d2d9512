"""Estimate the density of one column, or of up to five together, with bands.

    ptjax density faithful.csv waiting --plot waiting.png --out curves.csv
    ptjax density trial.csv days --event died --at-least 0 --plot trial.png --plot-kind survival
    ptjax density visits.csv left --upper right --at-least 0
    ptjax density faithful.csv eruptions waiting --plot contours.png --out grid.csv

It prints the distribution's mean, sd and quantiles, each with an interval. With --upper, an empty
cell is an end that was not seen.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import ptjax
from ptjax.cli import fitting, tables
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.cli.samples import add_sample_arguments, naming_cells, read_points, read_sample
from ptjax.results.printing import summary_text

_CURVES = ("pdf", "cdf", "survival", "hazard")
_OUTPUTS = {
    "out": tables.TABLE_SUFFIXES,
    "plot": PLOT_SUFFIXES,
    "save": (".npz",),
    "draws": (".nc",),
}
_PRIORS = {"adaptive": "AdaptiveTree", "optional": "OptionalTree", "plain": "PlainTree"}
_FOR_ONE_COLUMN = ("event", "upper", "at_least", "at_most", "plot_kind", "draws")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sample_arguments(parser)
    add = parser.add_argument
    censoring = parser.add_mutually_exclusive_group().add_argument
    censoring("--event", metavar="COLUMN", help="1 where the value was seen, 0 if right-censored")
    censoring("--upper", metavar="COLUMN", help="upper ends, with the values as lower ends")
    add("--at-least", metavar="NUMBER", type=float, help="the lowest possible value")
    add("--at-most", metavar="NUMBER", type=float, help="the highest possible value")
    add("--prior", choices=_PRIORS, default="adaptive", help="the kind of tree (default: adaptive)")
    add("--level", type=float, default=0.9, help="of the intervals and bands (default: 0.9)")
    add("--seed", type=int, default=0, help="for the posterior draws (default: 0)")
    add("--out", metavar="FILE", type=Path, help="write every curve and its band, on a grid")
    add("--plot", metavar="FILE", type=Path, help="draw one curve with its band, or contours")
    add("--plot-kind", choices=_CURVES, help="the curve to draw (default: pdf)")
    add("--save", metavar="FILE", type=Path, help="write the fit as .npz, for ptjax.load")
    add("--draws", metavar="FILE", type=Path, help="write the draws as netCDF (.nc), for ArviZ")


def run(arguments: argparse.Namespace) -> None:
    fitting.check(arguments, [arguments.file], _OUTPUTS)
    if len(arguments.columns) > 1:
        _run_on_points(arguments)
        return
    level = arguments.level
    table, column = read_sample(arguments, arguments.event, arguments.upper)
    names = dict.fromkeys(("x", "times", "lower"), column)
    names.update(observed=arguments.event, upper=arguments.upper, weights=arguments.weights)

    with naming_cells(table, names):
        fit: Any = ptjax.fit_density(
            _read_values(table, column, arguments),
            weights=table.numbers(arguments.weights) if arguments.weights else None,
            support=(arguments.at_least, arguments.at_most),
            rounding=arguments.rounding,
            prior=_prior(arguments.prior),
            seed=arguments.seed,
        )
    print(fit, summary_text(fit.summary(level)), sep="\n\n")
    if arguments.out:
        tables.write_table(_curves(fit, level), arguments.out)
    if arguments.plot:
        save_figure(fit.plot(arguments.plot_kind or "pdf", level, label=column), arguments.plot)
    if arguments.save:
        fit.save(arguments.save)
    if arguments.draws:
        fitting.write_draws(fit, arguments.draws)


def _run_on_points(arguments: argparse.Namespace) -> None:
    table, points = read_points(arguments, _FOR_ONE_COLUMN)
    with naming_cells(table, {"weights": arguments.weights}):
        fit: Any = ptjax.fit_density(
            points,
            weights=table.numbers(arguments.weights) if arguments.weights else None,
            rounding=arguments.rounding,
            prior=_prior(arguments.prior),
            seed=arguments.seed,
        )
    print(fit, summary_text(fit.summary(arguments.level)), sep="\n\n")
    if arguments.out:
        tables.write_table(fit.band(level=arguments.level), arguments.out)
    if arguments.plot:
        save_figure(fit.plot(), arguments.plot)
    if arguments.save:
        fit.save(arguments.save)


def _prior(name: str) -> Any:
    """None for the default, whose growth depends on the number of columns."""
    return None if name == "adaptive" else getattr(ptjax, _PRIORS[name])()


def _read_values(table: tables.Table, column: str, arguments: argparse.Namespace) -> Any:
    values = table.numbers(column)
    if arguments.event:
        return ptjax.CensoredData.from_events(values, table.numbers(arguments.event))
    if arguments.upper:
        upper = table.numbers(arguments.upper)
        return ptjax.CensoredData(
            np.where(np.isnan(values), -np.inf, values), np.where(np.isnan(upper), np.inf, upper)
        )
    return values


def _curves(fit: "ptjax.DensityFit", level: float) -> Any:
    import pandas as pd

    columns = {"x": fit.grid()}
    for curve in _CURVES:
        band = fit.band(curve, columns["x"], level)
        columns[curve] = band["estimate"]
        columns.update({f"{curve}_{end}": band[end] for end in ("lower", "upper")})
    return pd.DataFrame(columns)
