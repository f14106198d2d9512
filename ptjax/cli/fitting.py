"""What the verbs that make a fit share: sampling options, the checks before it, and its draws."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ptjax.checks import InputError, interval_probabilities
from ptjax.cli import tables
from ptjax.numerics.files import replacing

SAMPLING = ("num_chains", "num_warmup", "num_samples", "seed")
_MOST_LOG_LIKELIHOODS = 2**24


def add_sampling_arguments(parser: argparse.ArgumentParser, warmup_help: str) -> Callable:
    """Returns the function that adds a further option to their group."""
    add = parser.add_argument_group("sampling").add_argument
    add("--num-chains", type=int, metavar="N", help="default: 4")
    add("--num-warmup", type=int, metavar="N", help=warmup_help)
    add("--num-samples", type=int, metavar="N", help="draws a chain (default: until converged)")
    add("--seed", type=int, help="default: 0")
    return add


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of these options that the user gave."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def check(
    arguments: argparse.Namespace,
    inputs: Iterable[Path | None],
    outputs: Mapping[str, tuple[str, ...]],
    needing_a_fit: Iterable[str] = (),
) -> None:
    """Refuse what can be refused before any work. `outputs` maps options to their suffixes."""
    interval_probabilities(arguments.level)
    check_outputs(arguments, inputs, outputs)
    if arguments.plot_kind and not arguments.plot:
        raise InputError("--plot-kind chooses what --plot draws: give --plot too")
    for name in given(arguments, needing_a_fit):
        if arguments.load:
            option = name.replace("_", "-")
            raise InputError(f"--{option} needs a new fit, so it cannot go with --load")


def check_outputs(
    arguments: argparse.Namespace,
    inputs: Iterable[Path | None],
    outputs: Mapping[str, tuple[str, ...]],
) -> None:
    """No output may overwrite an input, or another output."""
    read, written = [path for path in inputs if path], given(arguments, outputs)
    for name, path in written.items():
        tables.check_output(path, outputs[name], read)
    if len({path.resolve() for path in written.values()}) < len(written):
        raise InputError("two outputs have the same file name: give each its own")


def write_draws(fit: Any, path: Path) -> None:
    """In ArviZ's groups, and at the root too, where plain xarray looks."""
    import xarray as xr

    draws = fit.to_dataset()
    groups = {"posterior": draws}
    if hasattr(fit, "log_likelihood"):
        few = fit.thinned(max(_MOST_LOG_LIKELIHOODS // len(fit.responses.lower), 1))
        groups["log_likelihood"] = xr.Dataset(
            {"y": (("chain", "draw", "row"), few.log_likelihood())}
        )
    with replacing(path) as scratch:
        draws.to_netcdf(scratch, engine="h5netcdf")
        for name, group in groups.items():
            group.to_netcdf(scratch, mode="a", group=name, engine="h5netcdf")
