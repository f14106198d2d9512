"""Shrink a table of noisy estimates, and give each an honest interval.

    ptjax shrink lots.csv --binomial defects inspected --out estimates.csv --plot estimates.png
    ptjax shrink tests.csv --normal lift se --above 0 --by market
    ptjax shrink tests.csv --normal lift se --top 10 --total revenue
    ptjax shrink genes.csv --normal z 1 --null 0
    ptjax shrink genes.csv --normal change se --df 3 --null 0 --covariates abundance
    ptjax shrink tests.csv --normal sales sales_se --normal speed speed_se --joint-above 0 0
    ptjax shrink studies.csv --normal effect se --selection 1.96
    ptjax shrink trials.csv --intervals odds_ratio lower upper --ratios --label trial
    ptjax shrink areas.csv --normal income se --covariates "poverty + C(state)"
    ptjax shrink claims.csv --poisson claims years --frequencies policies

The result is the input's columns, then each row's raw estimate and its posterior mean, sd, lower
and upper. It goes to standard output (as CSV, unless that is a terminal), or to --out.
"""

import argparse
import re
import sys
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

import ptjax
from ptjax.checks import InputError
from ptjax.cli import covariates, decisions, fitting, outcomes, tables, units
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

_PLOT_KINDS = (
    *("overview", "population", "cdf", "shrinkage", "forest", "caterpillar", "funnel"),
    *("covariate", "check", "precision_check", "units", "pairs", "joint", "correlations"),
)
_SAMPLING = ("sampler", *fitting.SAMPLING)
_OUTPUTS = {
    "out": tables.TABLE_SUFFIXES,
    "coefficients": tables.TABLE_SUFFIXES,
    "correlations": tables.TABLE_SUFFIXES,
    "population": tables.TABLE_SUFFIXES,
    "population_summary": tables.TABLE_SUFFIXES,
    "plot": PLOT_SUFFIXES,
    "save": (".npz",),
    "draws": (".nc",),
}
_NEEDING_A_FIT = (
    *(*_SAMPLING, "null", "empirical_null", "base", "depth", "concentration"),
    *("by_precision", "save"),
    *("at_least", "at_most", "selection", "two_sided", "chances"),
)
_ROWS_ON_A_TERMINAL, _LONGEST_TAG = 100, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_table_arguments(parser)
    tables.add_label_argument(parser)
    units.add_data_arguments(parser)
    units.add_prior_arguments(parser)
    decisions.add_arguments(parser)
    outcomes.add_arguments(parser)
    add = parser.add_argument_group("groups and saved fits").add_argument
    about = "fit each group on its own; files but --out get its name, as in fit-north.npz"
    add("--by", metavar="COLUMN", help=about)
    add("--load", type=Path, metavar="FILE", help="use a saved fit, or with --by each group's")
    add = parser.add_argument_group("files to write").add_argument
    add("--out", type=Path, metavar="FILE", help="the result: .csv, .tsv, .parquet or .xlsx")
    add(
        "--population",
        type=Path,
        metavar="FILE",
        help="the density and CDF across units, with bands",
    )
    about = "the mean, sd, pooled effect, new unit and I², with intervals"
    add("--population-summary", type=Path, metavar="FILE", help=about)
    add("--coefficients", type=Path, metavar="FILE", help="the terms of the location")
    add("--plot", type=Path, metavar="FILE", help="a picture: .png, .svg or .pdf")
    add("--plot-kind", choices=_PLOT_KINDS, help="default: overview")
    add("--plot-against", metavar="COLUMN", help="for the covariate plot")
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
    if arguments.plot_against and arguments.plot_kind != "covariate":
        raise InputError("--plot-against goes with --plot-kind covariate")
    decisions.check(arguments)
    is_joint = outcomes.check(arguments)
    asked = [*units.named_columns(arguments), arguments.frequencies, arguments.by, arguments.label]
    asked += [arguments.df, *(arguments.correlation or ())]
    if arguments.covariates is not None:
        from ptjax.populations.formulas import names_in

        asked += names_in(arguments.covariates)
    table = tables.read(arguments.file, arguments, asked)
    with table.naming_lines():
        import pandas as pd

        from ptjax.empirical_bayes.groups import for_each_group, rows_by_group

        data: Any = (outcomes.read_outcomes if is_joint else units.read_units)(table, arguments)
        data.index = tables.row_labels(table, arguments)
        by = arguments.by and pd.Series(table.labels(arguments.by), name=arguments.by)
        groups: dict[Any, Any] = (
            {None: np.arange(len(table))} if by is None else rows_by_group(data, by)
        )
        weights = table.numbers(arguments.total) if arguments.total else np.ones(len(table))
        next_data = units.read_next(table, arguments)
        if arguments.load:
            saved = {group: _load(group, arguments) for group in groups}
            fits = _apply(saved, groups, data, table, arguments)
        else:
            saved = fits = _fit(data, by, table, arguments)

        def analyse(group: Any) -> tuple["pd.DataFrame", list[str]]:
            rows, fit = groups[group], fits[group]
            if is_joint:
                return outcomes.analyse(fit, arguments, weights)
            own = (each and each.take(rows) for each in next_data)
            return decisions.analyse(
                fit, fit.summary(arguments.level), arguments, weights[rows], *own
            )

        found: dict = {None: analyse(None)} if by is None else for_each_group(analyse, groups)
    for group, (_, lines) in found.items():
        heading = "" if by is None else f"{arguments.by} = {group}: "
        stream = sys.stdout if arguments.out else sys.stderr
        print(f"{heading}{fits[group]}", *lines, sep="\n", file=stream)
    parts = [results.set_axis(groups[group]) for group, (results, _) in found.items()]
    _write_results(table.frame, pd.concat(parts).sort_index(), arguments.out)
    for group, rows in groups.items():
        _write_extras(fits[group], saved[group], group, arguments)
        if arguments.plot:
            fit = _as_fitted(fits[group], saved[group])
            figure = (
                outcomes.plot(fit, arguments) if is_joint else _plot(fit, table, rows, arguments)
            )
            save_figure(figure, _target("plot", group, arguments))


def _fit(data: Any, by: Any, table: Table, arguments: argparse.Namespace) -> Any:
    import pandas as pd

    options = fitting.given(arguments, _SAMPLING) | units.read_assumptions(arguments)
    if arguments.covariates is not None:
        options["table"] = pd.DataFrame(covariates.for_formula(table, arguments.covariates))
    if by is None:
        return {None: ptjax.shrink(data, **options)}
    return ptjax.shrink_groups(data, by, **options)


def _load(group: str | None, arguments: argparse.Namespace) -> Any:
    path = _for_group(arguments.load, group)
    if not path.exists() and group is not None:
        raise InputError(f"there is no saved fit for the group {group!r}: {path} does not exist")
    saved = ptjax.load(path)
    if not isinstance(saved, ptjax.ShrinkFit | ptjax.MultivariateFit):
        raise InputError(f"{path} was not saved by shrink")
    return ptjax.load(path, covariates=arguments.covariates) if arguments.covariates else saved


def _apply(
    saved: dict, groups: dict, data: Any, table: Table, arguments: argparse.Namespace
) -> dict[Any, Any]:
    """Each saved fit, on its group's rows."""
    from ptjax.empirical_bayes.groups import for_each_group

    about_fitted = fitting.given(arguments, decisions.ABOUT_FITTED_UNITS)
    first, frame = next(iter(saved.values())), None
    if first.covariates is not None:
        frame = covariates.like(
            table, first._predictors.covariates.frame, _covariate_columns(first)
        )

    def apply(group: Any) -> Any:
        rows, fit = groups[group], saved[group]
        new = fit.for_new_units(data.take(rows), None if frame is None else frame.iloc[rows])
        return _as_fitted(new, fit) if about_fitted else new

    return for_each_group(apply, groups) if arguments.by else {None: apply(None)}


def _as_fitted(applied: Any, saved: Any) -> Any:
    return replace(applied, in_sample=True) if applied.data.matches(saved.data) else applied


def _covariate_columns(fit: Any) -> list[str]:
    return [] if fit.covariates is None else list(fit._predictors.covariates.frame.columns)


def _for_group(path: Path, group: str | None) -> Path:
    """The file named for a group. Characters that a name cannot hold are written as in a URL."""
    if group is None:
        return path
    tag = re.sub(r"[^\w .+-]", lambda found: quote(found[0], safe=""), group) or "(blank)"
    if len(tag.encode()) > _LONGEST_TAG:
        tag = f"{tag[: _LONGEST_TAG // 4]}~{zlib.crc32(group.encode()):08x}"
    return path.with_name(f"{path.stem}-{tag}{path.suffix}")


def _write_results(inputs: "pd.DataFrame", results: "pd.DataFrame", path: Path | None) -> None:
    taken = {name.lower() for name in inputs.columns}
    while taken & set(results.columns.str.lower()):
        results = results.add_prefix("ptjax_")
    frame = inputs.join(results.reset_index(drop=True))
    if path is None and sys.stdout.isatty():
        print(frame.to_string(index=False, max_rows=_ROWS_ON_A_TERMINAL))
        if len(frame) > _ROWS_ON_A_TERMINAL:
            print(f"Use --out to get all {len(frame):,} rows.", file=sys.stderr)
    else:
        tables.write_table(frame, path)


def _target(option: str, group: str | None, arguments: argparse.Namespace) -> Path:
    path = _for_group(getattr(arguments, option), group)
    tables.check_output(path, _OUTPUTS[option], filter(None, (arguments.file, arguments.out)))
    return path


def _write_extras(fit: Any, fitted: Any, group: str | None, arguments: argparse.Namespace) -> None:
    """`fitted` is the fit on the rows that it was made from."""
    target = partial(_target, group=group, arguments=arguments)
    level = arguments.level
    if arguments.save:
        fit.save(target("save"))
    if arguments.coefficients:
        tables.write_table(fit.coefficients(level).reset_index(), target("coefficients"))
    if arguments.population:
        tables.write_table(fit.population(level=level), target("population"))
    if isinstance(fit, ptjax.MultivariateFit):
        outcomes.write_tables(fitted, arguments, target)
    elif arguments.population_summary:
        numbers = fitted.population_summary(level)
        numbers.loc["I2"] = fitted.heterogeneity(level)
        if limits := fitting.given(arguments, ("above", "below")):
            name = " ".join(["share", *(f"{side} {value:g}" for side, value in limits.items())])
            numbers.loc[name] = fitted.population_share(**limits, level=level)
        tables.write_table(numbers.reset_index(names="quantity"), target("population_summary"))
    if arguments.draws:
        fitting.write_draws(fit, target("draws"))


def _plot(fit: Any, table: Table, rows: Any, arguments: argparse.Namespace) -> Any:
    import pandas as pd

    kind, own = arguments.plot_kind or "overview", _covariate_columns(fit)
    options: dict[str, Any] = {"label": units.value_name(arguments)} if kind != "pairs" else {}
    if kind not in ("units", "pairs"):
        options["level"] = arguments.level
    if kind == "covariate" and (name := arguments.plot_against or next(iter(own), None)):
        has_curves = fit.in_sample and name in own
        options["against"] = name if has_curves else pd.Series(table.numbers(name)[rows], name=name)
    return fit.plot(kind, **options)
