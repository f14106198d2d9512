"""`ptjax shrink` with --normal given several times: a joint fit, and columns for each outcome."""

import argparse
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import ptjax
from ptjax.checks import InputError
from ptjax.cli import decisions, fitting, tables, units
from ptjax.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

_OWN = ("correlation", "joint_above", "joint_below", "correlations", "plot_outcome")
_FOR_ONE = (
    *("by", "df", "forecast", "log_forecast", "loo", "population", "plot_against"),
    *("truncation", "ratios", "interval_level", "asymmetric"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several outcomes", "Give --normal once for each.").add_argument
    about = "of the errors, for each pair in the order 1-2, 1-3, 2-3, or one for all (default: 0)"
    add("--correlation", nargs="+", metavar="COLUMN", help=about)
    about = "add the probability of being above these limits, one for each outcome, all at once"
    add("--joint-above", nargs="+", type=float, metavar="VALUE", help=about)
    add("--joint-below", nargs="+", type=float, metavar="VALUE", help="or below; nan is no limit")
    about = "write the correlations of the true values, with intervals"
    add("--correlations", type=Path, metavar="FILE", help=about)
    add("--plot-outcome", metavar="COLUMN", help="the estimates that a plot of one outcome shows")


def check(arguments: argparse.Namespace) -> bool:
    """Whether there are several outcomes. Options that are for the other case are refused."""
    count = len(arguments.normal or ()) // 2
    for name, value in fitting.given(arguments, _FOR_ONE if count > 1 else _OWN).items():
        if value is not False:
            needed = "only once" if count > 1 else "once for each of several outcomes"
            raise InputError(f"--{name.replace('_', '-')} needs --normal {needed}")
    for name, limits in fitting.given(arguments, ("joint_above", "joint_below")).items():
        if len(limits) != count:
            raise InputError(
                f"--{name.replace('_', '-')} takes a limit for each of {count} outcomes"
            )
    if count > 1 and arguments.plot:
        is_joint = arguments.plot_kind in (None, "joint", "correlations")
        if is_joint == (arguments.plot_outcome is not None):
            raise InputError("--plot-outcome goes with each --plot-kind but joint and correlations")
    elif arguments.plot_kind in ("joint", "correlations"):
        raise InputError(f"a {arguments.plot_kind} plot needs several outcomes")
    return count > 1


def read_outcomes(table: Table, arguments: argparse.Namespace) -> "ptjax.MultivariateNormalData":
    import pandas as pd

    names, errors = arguments.normal[::2], arguments.normal[1::2]
    for pair in zip(names, errors, strict=True):
        units.require_per_cents_alike(table, [*pair])
    estimates, errors = (
        np.column_stack([units.column(table, x) for x in xs]) for xs in (names, errors)
    )
    pairs, correlation = list(combinations(range(len(names)), 2)), None
    if arguments.correlation:
        if len(arguments.correlation) not in (1, len(pairs)):
            raise InputError(
                f"--correlation takes one value, or one for each of {len(pairs)} pairs"
            )
        values = np.column_stack([units.column(table, x) for x in arguments.correlation])
        values = values[0] if (values == values[0]).all() else values
        correlation = np.tile(np.eye(len(names)), (*values.shape[:-1], 1, 1))
        first, second = np.transpose(pairs)
        correlation[..., first, second] = correlation[..., second, first] = values
    frequencies = units.column(table, arguments.frequencies) if arguments.frequencies else 1
    frame = pd.DataFrame(estimates, columns=names)
    return ptjax.MultivariateNormalData(
        frame, errors, correlation, frequencies=frequencies, exact=arguments.exact
    )


def analyse(
    fit: Any, arguments: argparse.Namespace, weights: Any
) -> tuple["pd.DataFrame", list[str]]:
    """Each outcome's columns, named like "sales_mean", and lines to print."""
    import pandas as pd

    summary, parts, lines = fit.summary(arguments.level), [], []
    for position, name in enumerate(names := fit.data.outcomes):
        own = summary.iloc[position :: len(names)]
        results, said = decisions.analyse(fit.outcome(name), own, arguments, weights, None, None)
        parts.append(results.add_prefix(f"{name}_"))
        lines += [f"{name}: {line}" for line in said]
    results = pd.concat(parts, axis=1)
    if limits := fitting.given(arguments, ("joint_above", "joint_below")):
        sides = {name.removeprefix("joint_"): x for name, x in limits.items()}
        results["joint_probability"] = fit.probability(
            **sides, **fitting.given(arguments, ["seed"])
        )
    return results, lines


def write_tables(fit: Any, arguments: argparse.Namespace, target: Callable[[str], Any]) -> None:
    if arguments.correlations:
        tables.write_table(fit.correlations(arguments.level).reset_index(), target("correlations"))
    if arguments.population_summary:
        numbers = fit.population_summary(arguments.level).reset_index(names=["outcome", "quantity"])
        tables.write_table(numbers, target("population_summary"))


def plot(fit: Any, arguments: argparse.Namespace) -> Any:
    kind = arguments.plot_kind or "joint"
    level = None if kind in ("joint", "units", "pairs") else arguments.level
    return fit.plot(kind, level, outcome=arguments.plot_outcome)
