"""Test whether two samples differ, or whether one fits a parametric family.

    ptjax compare trial.csv days --by arm            # two groups of rows
    ptjax compare trial.csv before --against after   # two columns; empty cells are skipped
    ptjax compare trial.csv days --family weibull
    ptjax compare trial.csv age days --by arm        # points, in 2 to 5 columns

It prints the log Bayes factor (positive favours a difference), how far two samples' quantiles
differ, and where in the range the evidence for a difference is strongest.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ptjax
from ptjax.checks import InputError, RowError, require_rows
from ptjax.cli import tables
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.cli.fitting import check_outputs
from ptjax.cli.samples import add_sample_arguments, naming_cells, read_points, read_sample

_OUTPUT_SPLITS = 50
_FOR_ONE_COLUMN = ("against", "family", "differences")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sample_arguments(parser)
    add = parser.add_argument
    other = parser.add_mutually_exclusive_group(required=True).add_argument
    other("--by", metavar="COLUMN", help="a column with two labels, which mark the samples")
    other("--against", metavar="COLUMN", help="the second sample, independent of the first")
    other(
        "--family",
        metavar="NAME",
        help="normal, logistic, cauchy, lognormal, loglogistic, weibull or exponential",
    )
    add("--concentration", metavar="C", type=float, default=1.0, help="default: 1")
    add("--out", metavar="FILE", type=Path, help="write the 50 strongest splits or regions")
    add("--differences", metavar="FILE", type=Path, help="write 19 quantile differences as a table")
    add("--sensitivity", action="store_true", help="print the test at other concentrations too")
    add("--plot", metavar="FILE", type=Path, help="draw the comparison")


def run(arguments: argparse.Namespace) -> None:
    outputs = dict.fromkeys(("out", "differences"), tables.TABLE_SUFFIXES)
    check_outputs(arguments, [arguments.file], outputs | {"plot": PLOT_SUFFIXES})
    if arguments.differences and arguments.family:
        raise InputError("--differences needs two samples: give --by or --against")
    if len(arguments.columns) > 1:
        table, points = read_points(arguments, _FOR_ONE_COLUMN, arguments.by)
        with table.naming_lines():
            result, plot_options = _compare_groups(table, points, arguments), {}
    else:
        table, column = read_sample(arguments, arguments.by, arguments.against)
        with naming_cells(table, {"x": column, "y": arguments.against}):
            result = _compare(table, column, arguments)
        plot_options = {"label": "value" if arguments.against else column}
    print(result)
    if result.log_bayes_factor > 0:
        print("\nWhere the evidence for a difference is strongest:")
        print(result.summary().to_string(index=False, float_format="{:.6g}".format))
    if arguments.sensitivity:
        print(
            "", result.sensitivity().to_string(index=False, float_format="{:.4g}".format), sep="\n"
        )
    if arguments.differences:
        differences = result.quantile_differences(np.arange(1, 20) / 20)
        tables.write_table(differences.reset_index(), arguments.differences)
    if arguments.out:
        tables.write_table(result.summary(_OUTPUT_SPLITS), arguments.out)
    if arguments.plot:
        save_figure(result.plot(**plot_options), arguments.plot)


def _compare(table: tables.Table, column: str, arguments: argparse.Namespace) -> Any:
    from ptjax.checks import require_finite

    values, weights = table.numbers(column), _weights(table, arguments)
    if arguments.against:
        names = column, arguments.against
        samples = values, table.numbers(arguments.against)
        each_weights = [_unless_empty(*each, weights) for each in zip(names, samples, strict=True)]
        return _two_sample(names, samples, each_weights, arguments)
    require_finite(column, values, exempt=weights == 0)
    if arguments.by is not None:
        return _compare_groups(table, values, arguments)
    result = ptjax.goodness_of_fit(
        values,
        arguments.family,
        weights=weights,
        rounding=arguments.rounding,
        concentration=arguments.concentration,
    )
    return replace(result, names=(column, result.names[1]))


def _compare_groups(table: tables.Table, values: Any, arguments: argparse.Namespace) -> Any:
    import pandas as pd

    from ptjax.tables.categories import require_one_spelling

    labels, weights = table.labels(arguments.by), _weights(table, arguments)
    require_one_spelling(pd.Series(labels, name=arguments.by))
    names = _two_labels(arguments.by, labels)
    each_weights = [weights * (labels == name) for name in names]
    return _two_sample(names, (values, values), each_weights, arguments)


def _two_sample(
    names: tuple[str, str], samples: tuple, weights: list[NDArray], arguments: argparse.Namespace
) -> Any:
    result = ptjax.two_sample(
        *samples,
        x_weights=weights[0],
        y_weights=weights[1],
        rounding=arguments.rounding,
        concentration=arguments.concentration,
    )
    return replace(result, names=names)


def _weights(table: tables.Table, arguments: argparse.Namespace) -> NDArray:
    from ptjax.checks import require_weights

    weights = table.numbers(arguments.weights) if arguments.weights else np.ones(len(table))
    require_weights(arguments.weights, weights)
    return weights


def _unless_empty(name: str, values: NDArray, weights: NDArray) -> NDArray:
    """The weights, with 0 for the empty cells of a column that is shorter than the other."""
    require_rows(~np.isinf(values), name, values, "values must be finite")
    if empty := np.isnan(values).sum():
        print(f"Skipped {empty:,} empty cells of {name}", file=sys.stderr)
    return np.where(np.isnan(values), 0, weights)


def _two_labels(column: str, labels: NDArray) -> tuple[str, str]:
    if (labels == "").any():
        raise RowError(column, int(np.argmax(labels == "")), "empty", "every row needs a label")
    found = sorted(set(labels))
    if len(found) != 2:
        shown = ", ".join(map(repr, found[:5])) + ", ..." * (len(found) > 5)
        raise InputError(f"{column} has the labels {shown}: --by needs exactly two")
    return found[0], found[1]
