"""Estimate the density of one column, with bands.

    ptjax density faithful.csv waiting --plot waiting.png --out curves.csv
    ptjax density trial.csv days --event died --at-least 0 --curve survival --plot trial.png
    ptjax density visits.csv left --upper right --at-least 0

It prints the distribution's mean, sd and quantiles, each with an interval. With --upper, an empty
cell is an end that was not seen.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import ptjax
from ptjax.checks import InputError, interval_probabilities
from ptjax.cli import tables
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.cli.samples import add_sample_arguments, naming_cells, read_sample

_CURVES = ("pdf", "cdf", "survival", "hazard")
_PRIORS = {"adaptive": "AdaptiveTree", "optional": "OptionalTree", "plain": "PlainTree"}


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
    add("--plot", metavar="FILE", type=Path, help="draw one curve with its band")
    add("--curve", choices=_CURVES, help="the curve to draw (default: pdf)")
    add("--save", metavar="FILE", type=Path, help="write the fit as .npz, for ptjax.load")


def run(arguments: argparse.Namespace) -> None:
    level, inputs = arguments.level, [arguments.file]
    interval_probabilities(level)
    tables.check_output(arguments.out, inputs=inputs)
    tables.check_output(arguments.plot, PLOT_SUFFIXES, inputs)
    tables.check_output(arguments.save, (".npz",), inputs)
    if arguments.curve and not arguments.plot:
        raise InputError("--curve chooses what --plot draws: give --plot too")
    table, column = read_sample(arguments, arguments.event, arguments.upper)
    names = dict.fromkeys(("x", "times", "lower"), column)
    names.update(observed=arguments.event, upper=arguments.upper, weights=arguments.weights)

    with naming_cells(table, names):
        fit = ptjax.fit_density(
            _read_values(table, column, arguments),
            weights=table.numbers(arguments.weights) if arguments.weights else None,
            support=(arguments.at_least, arguments.at_most),
            rounding=arguments.rounding,
            prior=getattr(ptjax, _PRIORS[arguments.prior])(),
            seed=arguments.seed,
        )
    print(fit, end="\n\n")
    summary = fit.summary(level)
    print(summary.to_string(float_format=_format_for(summary), index_names=False))
    if arguments.out:
        tables.write_table(_curves(fit, level), arguments.out)
    if arguments.plot:
        save_figure(fit.plot(arguments.curve or "pdf", level, label=column), arguments.plot)
    if arguments.save:
        fit.save(arguments.save)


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


def _format_for(summary: Any) -> Any:
    """Enough digits to show the uncertainty, even far from 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = np.log10(np.nanmax(summary["mean"].abs() / summary["sd"]))
    return f"{{:.{int(np.clip(precision + 3, 4, 15))}g}}".format


def _curves(fit: "ptjax.DensityFit", level: float) -> Any:
    import pandas as pd

    columns = {"x": fit.grid()}
    for curve in _CURVES:
        band = fit.band(curve, columns["x"], level)
        columns[curve] = band["estimate"]
        columns.update({f"{curve}_{end}": band[end] for end in ("lower", "upper")})
    return pd.DataFrame(columns)
