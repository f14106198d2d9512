"""Test whether two samples differ, or whether one fits a parametric family.

    ptjax compare trial.csv days --by arm            # two groups of rows
    ptjax compare trial.csv before --against after   # two columns; empty cells are skipped
    ptjax compare trial.csv days --family weibull

It prints the log Bayes factor (positive favours a difference), where in the range the difference
lies, and how the answer moves with the concentration.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ptjax
from ptjax.checks import InputError, RowError, require_rows
from ptjax.cli import tables
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.cli.verbs.density import naming_cells, only_column

_OUTPUT_SPLITS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_table_arguments(parser)
    add = parser.add_argument
    add("column", metavar="COLUMN", nargs="?", help="the values, if the file has several columns")
    other = parser.add_mutually_exclusive_group(required=True).add_argument
    other("--by", metavar="COLUMN", help="a column with two labels, which mark the samples")
    other("--against", metavar="COLUMN", help="the second sample, independent of the first")
    other(
        "--family",
        metavar="NAME",
        help="normal, logistic, cauchy, lognormal, loglogistic, weibull or exponential",
    )
    add("--weights", metavar="COLUMN", help="how many times each row occurred")
    add("--concentration", metavar="C", type=float, default=1.0, help="default: 1")
    add("--out", metavar="FILE", type=Path, help="write the 50 strongest splits as a table")
    add("--plot", metavar="FILE", type=Path, help="draw the comparison")


def run(arguments: argparse.Namespace) -> None:
    tables.check_output(arguments.out, inputs=[arguments.file])
    tables.check_output(arguments.plot, PLOT_SUFFIXES, [arguments.file])
    named = (arguments.column, arguments.by, arguments.against, arguments.weights)
    table = tables.read_table(arguments.file, arguments.decimal, filter(None, named))
    column = only_column(table, arguments.column)
    with naming_cells(table, {"x": column, "y": arguments.against}):
        result = _compare(table, column, arguments)
    print(result, end="\n\n")
    print("Where the evidence for a difference is strongest:")
    print(result.summary().to_string(index=False, float_format="{:.6g}".format), end="\n\n")
    print(result.sensitivity().to_string(index=False, float_format="{:.4g}".format))
    if arguments.out:
        tables.write_table(result.summary(_OUTPUT_SPLITS), arguments.out)
    if arguments.plot:
        save_figure(result.plot("value" if arguments.against else column), arguments.plot)


def _compare(table: tables.Table, column: str, arguments: argparse.Namespace) -> "ptjax.Comparison":
    values, concentration = table.numbers(column), arguments.concentration
    weights = table.numbers(arguments.weights) if arguments.weights else np.ones(len(table))
    rule = "it must be finite and at least 0"
    require_rows(np.isfinite(weights) & (weights >= 0), arguments.weights, weights, rule)
    if arguments.against:
        names = column, arguments.against
        samples = values, table.numbers(arguments.against)
        x_weights, y_weights = (
            _unless_empty(*each, weights) for each in zip(names, samples, strict=True)
        )
    else:
        rule = "values must be finite numbers, so remove the missing ones first"
        require_rows(np.isfinite(values) | (weights == 0), column, values, rule)
        if arguments.by is None:
            result = ptjax.goodness_of_fit(
                values, arguments.family, weights=weights, concentration=concentration
            )
            return replace(result, names=(column, result.names[1]))
        labels = table.labels(arguments.by)
        names, samples = _two_labels(arguments.by, labels), (values, values)
        x_weights, y_weights = (weights * (labels == name) for name in names)
    result = ptjax.two_sample(
        *samples, x_weights=x_weights, y_weights=y_weights, concentration=concentration
    )
    return replace(result, names=names)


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
