"""Shrink a table of noisy estimates, and give each an honest interval.

    ptjax shrink lots.csv --binomial defects inspected --out estimates.csv --plot estimates.png
    ptjax shrink tests.csv --normal lift se --above 0 --by market
    ptjax shrink genes.csv --normal z 1 --null 0
    ptjax shrink trials.csv --intervals odds_ratio lower upper --ratios --label trial
    ptjax shrink areas.csv --normal income se --covariates "poverty + C(state)"
    ptjax shrink claims.csv --poisson claims years --frequencies policies

The result is the input's columns, then each row's raw estimate and its posterior mean, sd, lower
and upper. It goes to standard output (as CSV, unless that is a terminal), or to --out.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import ptjax
from ptjax.checks import InputError, RowError
from ptjax.cli import covariates, fitting, tables, units
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure

if TYPE_CHECKING:
    import pandas as pd

_PLOT_KINDS = ("overview", "population", "cdf", "shrinkage", "check", "units", "pairs")
_SAMPLING = ("sampler", *fitting.SAMPLING)
_OUTPUTS = {
    "out": tables.TABLE_SUFFIXES,
    "coefficients": tables.TABLE_SUFFIXES,
    "population": tables.TABLE_SUFFIXES,
    "plot": PLOT_SUFFIXES,
    "save": (".npz",),
    "draws": (".nc",),
}
_NEEDING_A_FIT = (*_SAMPLING, "null", "base", "by_precision", "by", "ranks", "save")
_ROWS_ON_A_TERMINAL = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_table_arguments(parser)
    tables.add_label_argument(parser)
    units.add_data_arguments(parser)
    units.add_prior_arguments(parser)
    add = parser.add_argument_group("the results").add_argument
    add("--level", type=float, default=0.9, help="of intervals and bands (default: 0.9)")
    add("--above", type=float, metavar="VALUE", help="add the probability of being above VALUE")
    add("--below", type=float, metavar="VALUE", help="or below it; or, with --above, between them")
    add(
        "--ranks",
        action="store_true",
        default=None,
        help="add each rank and its interval; 1 is the smallest",
    )
    add("--loo", action="store_true", help="add each row's log density given the other rows")
    add(
        "--by",
        metavar="COLUMN",
        help="fit each group on its own; files but --out get a group's name",
    )
    add("--load", type=Path, metavar="FILE", help="score the rows as new units of a saved fit")
    add = parser.add_argument_group("files to write").add_argument
    add("--out", type=Path, metavar="FILE", help="the result: .csv, .tsv, .parquet or .xlsx")
    add(
        "--population",
        type=Path,
        metavar="FILE",
        help="the density and CDF across units, with bands",
    )
    add("--coefficients", type=Path, metavar="FILE", help="the terms of the location")
    add("--plot", type=Path, metavar="FILE", help="a picture: .png, .svg or .pdf")
    add("--plot-kind", choices=_PLOT_KINDS, help="default: overview")
    add("--save", type=Path, metavar="FILE", help="the fit as .npz, for --load or ptjax.load")
    add(
        "--draws", type=Path, metavar="FILE", help="the draws as netCDF (.nc), for xarray and ArviZ"
    )
    add = fitting.add_sampling_arguments(parser, "steps that each chain discards")
    add("--sampler", choices=("auto", "gibbs", "collapsed", "hmc"), help="default: auto")


def run(arguments: argparse.Namespace) -> None:
    fitting.check(arguments, (arguments.file, arguments.load), _OUTPUTS, _NEEDING_A_FIT)
    if (
        arguments.coefficients
        and arguments.base
        and not (arguments.covariates or arguments.by_precision)
    ):
        raise InputError("--coefficients needs --covariates or --by-precision beside --base")
    if None not in (arguments.above, arguments.below) and not arguments.above < arguments.below:
        raise InputError("--above must be less than --below, since the unit must lie between them")
    names = units.named_columns(arguments)
    asked = [*names, arguments.frequencies, arguments.by, arguments.label]
    saved = _load(arguments) if arguments.load else None
    formula = arguments.covariates if saved is None else saved.covariates
    if formula is not None:
        from ptjax.populations.formulas import names_in

        asked += names_in(formula)
    table = tables.read(arguments.file, arguments, asked)
    with table.naming_lines():
        data, prior = units.read_units(table, arguments), units.read_prior(arguments)
        data.index = tables.row_labels(table, arguments)
        import pandas as pd

        from ptjax.tables.categories import require_one_spelling

        frame = None
        if saved is not None and formula is not None:
            fitted = saved.cells.predictors.covariates.frame
            frame = covariates.like(table, fitted, fitted.columns)
        elif formula is not None:
            frame = pd.DataFrame(covariates.for_formula(table, formula))
        groups = {None: np.arange(len(table))}
        if arguments.by:
            require_one_spelling(pd.Series(table.labels(arguments.by), name=arguments.by))
            groups = (
                pd.Series(range(len(table))).groupby(table.labels(arguments.by), sort=False).indices
            )
        fits: dict[str | None, Any] = {}
        parts = []
        for group, rows in groups.items():
            try:
                fits[group], part = _analyse(
                    data.take(rows),
                    None if frame is None else frame.iloc[rows],
                    prior,
                    saved,
                    arguments,
                )
            except RowError as error:
                raise RowError(error.name, int(rows[error.row]), error.value, error.rule) from None
            except InputError as error:
                raise (
                    error if group is None else InputError(f"in group {group!r}, {error}")
                ) from None
            parts.append(part.set_axis(rows))
            heading = "" if group is None else f"{arguments.by} = {group}: "
            print(f"{heading}{fits[group]}", file=sys.stdout if arguments.out else sys.stderr)

    _write_results(table.frame, pd.concat(parts).sort_index(), arguments.out)
    label = units.value_name(arguments)
    for number, (group, fit) in enumerate(fits.items(), start=1):
        tag = "" if group is None else f"-{number}-{re.sub(r'[^0-9A-Za-z]+', '_', group)[:40]}"
        _write_extras(fit, tag, label, arguments)


def _load(arguments: argparse.Namespace) -> Any:
    saved = ptjax.load(arguments.load)
    if not isinstance(saved, ptjax.ShrinkFit):
        raise InputError(f"{arguments.load} was not saved by shrink")
    return (
        ptjax.load(arguments.load, covariates=arguments.covariates)
        if arguments.covariates
        else saved
    )


def _analyse(
    data: Any, frame: Any, prior: Any, saved: Any, arguments: argparse.Namespace
) -> tuple[Any, "pd.DataFrame"]:
    if saved is not None:
        fit = saved.for_new_units(data, frame)
    else:
        options = fitting.given(arguments, (*_SAMPLING, "null", "covariates", "by_precision"))
        fit = ptjax.shrink(data, prior, table=frame, **options)
    results = fit.summary(arguments.level)
    if limits := fitting.given(arguments, ("above", "below")):
        results["probability"] = fit.probability(**limits)
    if arguments.ranks:
        results = results.assign(
            **{f"rank_{k}": x.to_numpy() for k, x in fit.ranks(arguments.level).items()}
        )
    if arguments.loo:
        results["log_predictive"] = fit.loo()["log_predictive"].to_numpy()
    return fit, results


def _write_results(inputs: "pd.DataFrame", results: "pd.DataFrame", path: Path | None) -> None:
    taken = {name.lower() for name in inputs.columns}
    while taken & set(results.columns):
        results = results.add_prefix("ptjax_")
    frame = inputs.join(results.reset_index(drop=True))
    if path is None and sys.stdout.isatty():
        print(frame.to_string(index=False, max_rows=_ROWS_ON_A_TERMINAL))
        if len(frame) > _ROWS_ON_A_TERMINAL:
            print(f"Use --out to get all {len(frame):,} rows.", file=sys.stderr)
    else:
        tables.write_table(frame, path)


def _write_extras(fit: Any, tag: str, label: str, arguments: argparse.Namespace) -> None:
    def target(name: str) -> Path:
        path = getattr(arguments, name)
        path = path.with_stem(path.stem + tag)
        tables.check_output(path, _OUTPUTS[name], filter(None, (arguments.file, arguments.out)))
        return path

    if arguments.save:
        fit.save(target("save"))
    if arguments.coefficients:
        tables.write_table(fit.coefficients(arguments.level).reset_index(), target("coefficients"))
    if arguments.population:
        tables.write_table(fit.population(level=arguments.level), target("population"))
    if arguments.draws:
        fitting.write_draws(fit, target("draws"))
    if arguments.plot:
        kind = arguments.plot_kind or "overview"
        options = {"label": label} if kind != "pairs" else {}
        if kind not in ("units", "pairs"):
            options["level"] = arguments.level
        save_figure(fit.plot(kind, **options), target("plot"))
