"""Fit a linear model whose errors have an unknown distribution.

    ptjax regress engel.csv --formula "foodexp ~ income" --plot errors.png
    ptjax regress trial.csv --formula "log(days) ~ age + arm" --event died --save trial.npz
    ptjax regress houses.csv --formula "price ~ area + C(zone)" --predict new.csv --out prices.csv
    ptjax regress new.csv --formula "log(days) ~ age + arm" --load trial.npz

It prints each term's posterior mean, sd and interval. With --predict or --load the result is the
new rows and their predictions instead, as CSV or in --out. A formula can run any Python, so give
only one that you trust: regress never runs one from a file.
"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ptjax
from ptjax.checks import InputError
from ptjax.cli import covariates, fitting, tables
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.results.printing import summary_text
from ptjax.tables.names import distinct_names

if TYPE_CHECKING:
    import pandas as pd

_PLOT_KINDS = ("overview", "errors", "residuals", "coefficients")
_FITTING = ("event", "upper", "rounding", *fitting.SAMPLING)
_OUTPUTS = {
    "out": tables.TABLE_SUFFIXES,
    "coefficients": tables.TABLE_SUFFIXES,
    "errors": tables.TABLE_SUFFIXES,
    "plot": PLOT_SUFFIXES,
    "save": (".npz",),
    "draws": (".nc",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_table_arguments(parser)
    tables.add_label_argument(parser)
    add = parser.add_argument
    add("--formula", required=True, help="such as 'y ~ x + log(dose) + C(site)'")
    censoring = parser.add_mutually_exclusive_group().add_argument
    censoring("--event", metavar="COLUMN", help="1 where the response was seen, 0 if censored")
    censoring("--upper", metavar="COLUMN", help="upper ends, with the response as lower ends")
    add("--rounding", metavar="UNIT", type=float, help="default: read from the ties; 0 for none")
    add = parser.add_argument_group("the results").add_argument
    add("--level", type=float, default=0.9, help="of intervals and bands (default: 0.9)")
    add("--predict", type=Path, metavar="FILE", help="a table of new rows to predict")
    add("--load", type=Path, metavar="FILE", help="predict FILE's rows from a saved fit")
    add = parser.add_argument_group("files to write").add_argument
    add("--out", type=Path, metavar="FILE", help="the rows, or the new rows, with predictions")
    add("--coefficients", type=Path, metavar="FILE", help="the table of terms")
    add("--errors", type=Path, metavar="FILE", help="the errors' density and CDF, with bands")
    add("--plot", type=Path, metavar="FILE", help="a picture: .png, .svg or .pdf")
    add("--plot-kind", choices=_PLOT_KINDS, help="default: overview")
    add("--save", type=Path, metavar="FILE", help="the fit as .npz, for --load or ptjax.load")
    add("--draws", type=Path, metavar="FILE", help="the draws as netCDF (.nc), for ArviZ")
    fitting.add_sampling_arguments(parser, "draws to discard beyond the usual warm-up (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    inputs = arguments.file, arguments.predict, arguments.load
    fitting.check(arguments, inputs, _OUTPUTS, (*_FITTING, "predict", "save"))
    from ptjax.populations.formulas import names_in

    formula, level = arguments.formula, arguments.level
    censoring = [name for name in (arguments.event, arguments.upper) if name]
    asked = [*names_in(formula), *censoring, arguments.label]
    table = tables.read(arguments.file, arguments, asked)
    rows = table
    if arguments.predict:
        rows = tables.read(arguments.predict, arguments, asked)
    fit = _load(arguments) if arguments.load else _fit(table, censoring, arguments)

    predicting = bool(arguments.predict or arguments.load)
    notes = sys.stderr if predicting and not arguments.out else sys.stdout
    summary = fit.summary(level)
    print(fit, summary_text(summary), sep="\n\n", file=notes)
    _write_extras(fit, summary, arguments)
    if predicting or arguments.out:
        with rows.naming_lines():
            results = fit.predict(
                covariates.like(rows, fit.design.frame, fit.design.covariates), level
            )
        frame = rows.frame
        names = distinct_names([*frame.columns, *results.columns])[frame.shape[1] :]
        tables.write_table(frame.join(results.set_axis(names, axis=1)), arguments.out)


def _fit(table: tables.Table, censoring: list[str], arguments: argparse.Namespace) -> Any:
    import pandas as pd

    columns = covariates.for_formula(table, arguments.formula, censoring)
    frame = pd.DataFrame(columns, tables.row_labels(table, arguments))
    with table.naming_lines():
        return ptjax.regress(arguments.formula, frame, **fitting.given(arguments, _FITTING))


def _load(arguments: argparse.Namespace) -> Any:
    if not isinstance(ptjax.load(arguments.load), ptjax.RegressionFit):
        raise InputError(f"{arguments.load} was not saved by regress")
    return ptjax.load(arguments.load, formula=arguments.formula)


def _write_extras(fit: Any, summary: "pd.DataFrame", arguments: argparse.Namespace) -> None:
    if arguments.save:
        fit.save(arguments.save)
    if arguments.coefficients:
        tables.write_table(summary.reset_index(), arguments.coefficients)
    if arguments.errors:
        tables.write_table(fit.error_density(level=arguments.level), arguments.errors)
    if arguments.draws:
        fitting.write_draws(fit, arguments.draws)
    if arguments.plot:
        save_figure(fit.plot(arguments.plot_kind or "overview", arguments.level), arguments.plot)
