"""Bound predictions over every prior that agrees with a few stated splits and a shape.

CONFIG is a TOML file. It states the prior, by splits or by quantiles, and what to bound:

    support = [0, inf]
    shape = "nonincreasing"     # or none, nondecreasing, unimodal (with an optional mode)

    [quantiles]                 # or [splits], with lines such as "1" = [cut, alpha, alpha]
    probabilities = [0.25, 0.5, 0.9]
    values = [30, 70, 240]
    sample_size = 50            # as sure as 50 points would make you

    [bound]
    mean = true
    probabilities = [[0, 100]]
    quantiles = [0.5]

Points in DATA update the prior through their cell counts alone.
"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import ptjax
from ptjax.checks import InputError, as_probabilities, require_rows
from ptjax.cli import tables
from ptjax.cli.figures import PLOT_SUFFIXES, save_figure
from ptjax.cli.fitting import check_outputs
from ptjax.cli.samples import read_column
from ptjax.configs import Section, read_config
from ptjax.results.printing import with_error

if TYPE_CHECKING:
    from ptjax.robust import Envelope
    from ptjax.tree import PolyaTree

_COLUMNS = ("quantity", "lower", "upper", "lower_se", "upper_se")


class Quantiles(Section, frozen=True):
    probabilities: list[float]
    values: list[float]
    sample_size: float | list[float] | None = None
    std_errors: float | list[float] | None = None


class Wanted(Section, frozen=True):
    mean: bool = False
    moments: tuple[float, ...] = ()
    probabilities: tuple[tuple[float, float], ...] = ()
    quantiles: tuple[float, ...] = ()


class Config(Section, frozen=True):
    support: tuple[float, float]
    splits: dict[str, list[float]] | None = None
    quantiles: Quantiles | None = None
    counts: list[float] | None = None
    bound: Wanted = Wanted(mean=True)
    shape: str = "none"
    mode: float | None = None
    method: str = "sharp"
    num_samples: int | None = None
    target_error: float | None = None
    sampler: str = "auto"
    seed: int = 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", type=Path, help="the prior and what to bound, in TOML")
    add("data", metavar="DATA", type=Path, nargs="?", help="a table of observed points")
    add("--column", metavar="NAME", help="the column of DATA to read, if it has several")
    tables.add_reading_arguments(parser)
    add("--out", metavar="FILE", type=Path, help="also write the bounds as a table")
    add("--plot", metavar="FILE", type=Path, help="draw the prior, the envelope and the extremes")


def run(arguments: argparse.Namespace) -> None:
    outputs = {"out": tables.TABLE_SUFFIXES, "plot": PLOT_SUFFIXES}
    check_outputs(arguments, (arguments.config, arguments.data), outputs)
    reading = ("column", "decimal", "encoding", "missing", "totals")
    if arguments.data is None and any(getattr(arguments, name) for name in reading):
        raise InputError(
            "--column, --decimal and the like describe a data file: name one after CONFIG"
        )
    config = read_config(arguments.config, Config)

    import jax

    # Cut points and data keep every digit that the user wrote.
    with jax.enable_x64(True):
        try:
            tree, quantities = _read_tree(config), _read_quantities(config.bound)
        except InputError as error:
            raise InputError(f"{arguments.config}: {error}") from None
        if arguments.data is not None:
            tree = _update(tree, arguments)
        _report(tree, quantities, config, arguments)


def _read_tree(config: Config) -> "PolyaTree":
    if (stated := config.quantiles) is not None and config.splits is None:
        sureness = {"sample_size": stated.sample_size, "std_errors": stated.std_errors}
        tree = ptjax.tree_from_quantiles(
            config.support, stated.probabilities, stated.values, **sureness
        )
    elif config.splits is not None and stated is None:
        splits: Any = config.splits  # from_splits checks the lengths, and names the split.
        tree = ptjax.PolyaTree.from_splits(config.support, splits)
    else:
        raise InputError("state the prior with [splits] or with [quantiles], and not both")
    return tree if config.counts is None else tree.update_cells(config.counts)


def _read_quantities(wanted: Wanted) -> list[Any]:
    as_probabilities("bound.quantiles", wanted.quantiles)
    quantities: list[Any] = [ptjax.Mean()] if wanted.mean else []
    quantities += [ptjax.Moment(order) for order in wanted.moments]
    quantities += [ptjax.Probability(*ends) for ends in wanted.probabilities]
    if not quantities and not wanted.quantiles:
        raise InputError("[bound] asks for nothing: set mean, moments, probabilities or quantiles")
    return quantities


def _update(tree: "PolyaTree", arguments: argparse.Namespace) -> "PolyaTree":
    table, column = read_column(
        arguments.data, arguments.column, arguments, [], "choose one with --column"
    )
    points, (low, high) = table.numbers(column), np.asarray(tree.edges)[[0, -1]]
    with table.naming_lines():
        require_rows(~np.isnan(points), column, points, "fill in or remove missing values")
        inside = np.isfinite(points) & (points >= low) & (points <= high)
        require_rows(inside, column, points, f"it must lie in the support, {low:g} to {high:g}")
    counts = np.asarray(tree.count(points))
    print("Cell counts:", ", ".join(f"{count:.0f}" for count in counts), file=sys.stderr)
    return tree.update_cells(counts)


def _report(
    tree: "PolyaTree", quantities: list[Any], config: Config, arguments: argparse.Namespace
) -> None:
    names = ("shape", "mode", "method", "num_samples", "target_error", "sampler", "seed")
    options = {name: getattr(config, name) for name in names}
    results = [ptjax.robust_bounds(tree, quantity, **options) for quantity in quantities]
    rows = [[getattr(result, name) for name in _COLUMNS] for result in results]
    levels = config.bound.quantiles
    envelope = ptjax.cdf_envelope(tree, **options) if levels or arguments.plot else None
    if envelope is not None:
        rows += [[f"quantile {p:g}", *map(float, envelope.quantile(p))] for p in levels]

    lines = [["quantity", "lower", "upper"]]
    lines += [[name, with_error(a, a_se), with_error(b, b_se)] for name, a, b, a_se, b_se in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(map(str.ljust, line, widths)).rstrip())
    summary: Any = [*results, envelope][0]
    print(summary.notes())
    if arguments.out is not None:
        import pandas as pd

        frame = pd.DataFrame(rows, columns=_COLUMNS)
        extras = ("log_shape_probability", "log_shape_probability_se")
        tables.write_table(frame.assign(**{x: getattr(summary, x) for x in extras}), arguments.out)
    if envelope is not None and arguments.plot is not None:
        _plot(tree, envelope, [*quantities, ptjax.Mean()][0], config, arguments.plot)


def _plot(
    tree: "PolyaTree", envelope: "Envelope", quantity: Any, config: Config, path: Path
) -> None:
    import matplotlib.pyplot as plt

    shape: dict[str, Any] = {"shape": config.shape, "mode": config.mode}
    figure, axes = plt.subplot_mosaic("aabbcc;dddeee", figsize=(14, 8), layout="constrained")
    for ax in axes.values():
        ax.spines[["top", "right"]].set_visible(False)
    ptjax.plot_partial_tree(tree, **shape, seed=config.seed, axes=[axes[name] for name in "abc"])
    envelope.plot(axes["d"])
    # The masses that allow a known mode form a convex set, so their mean allows it too.
    masses = np.asarray(tree.predictive.masses)
    if config.shape != "none":
        free_mode = config.shape == "unimodal" and config.mode is None
        draws = 1 if free_mode else 1000
        masses = ptjax.sample_masses(tree, **shape, num_samples=draws, seed=config.seed).mean(0)
    ptjax.extreme_distributions(tree, quantity, masses, **shape).plot(axes["e"])
    save_figure(figure, path)
