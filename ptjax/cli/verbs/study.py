"""Run a simulation study: fit several methods to many simulated data sets, and score them.

CONFIG is a TOML file. A list stands for a grid:

    replicates = 200

    [scenarios.lots]
    data = "binomial"           # or normal, poisson, sample, regression
    population = "0.5 * Beta(5, 20) + 0.5 * Beta(20, 10)"
    trials = "DiscreteUniform(5, 50)"
    size = [30, 100]

    [methods.shrink]
    [methods.parametric]
    [methods.oracle]

DIR gets rows.parquet, study.json, summary.csv and summary.png. Run the same command again to
resume a study that was stopped.
"""

import argparse
import sys
import warnings
from pathlib import Path

from ptjax.checks import ConvergenceWarning, InputError
from ptjax.cli.figures import save_figure
from ptjax.cli.tables import write_table

_LOOPBACK = ("localhost:", "127.", "[::1]:")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", type=Path, help="the scenarios and methods, in TOML")
    add("--out", metavar="DIR", type=Path, required=True, help="the folder for the results")
    add("--memory-mb", metavar="MB", type=float, help="the memory for batches on each device")
    add("--batch-size", metavar="N", type=int, help="the most replicates at once on a device")
    add("--save-every", metavar="SECONDS", type=float, default=10.0, help="default: 10")
    add("--quiet", action="store_true", help="report no progress")
    add = parser.add_argument_group("several processes, each running this command").add_argument
    add("--distributed", action="store_true", help="find the others through SLURM or Open MPI")
    add("--coordinator", metavar="HOST:PORT", help="or meet them at process 0's address")
    add("--num-processes", metavar="N", type=int, help="with --coordinator")
    add("--process-id", metavar="I", type=int, help="with --coordinator, from 0")


def run(arguments: argparse.Namespace) -> None:
    _join_processes(arguments)

    from ptjax.numerics import program_cache
    from ptjax.studies import run_study
    from ptjax.studies.folder import PLOT, SUMMARY

    program_cache.turn_on_jaxs_own()
    try:
        # The table says the same.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            study = run_study(
                arguments.config,
                arguments.out,
                memory_mb=arguments.memory_mb,
                batch_size=arguments.batch_size,
                save_every=arguments.save_every,
                progress=not arguments.quiet,
            )
    except SystemExit:
        print("ptjax: stopped. Run the same command again to resume", file=sys.stderr)
        raise
    except KeyboardInterrupt as stop:
        stop.add_note("Run the same command again to resume")
        raise
    if study is not None:
        write_table(study.summary().reset_index(), arguments.out / SUMMARY)
        save_figure(study.plot(), arguments.out / PLOT)
        print(study)


def _join_processes(arguments: argparse.Namespace) -> None:
    address, count, own = arguments.coordinator, arguments.num_processes, arguments.process_id
    if [address, count, own].count(None) not in (0, 3):
        raise InputError("--coordinator, --num-processes and --process-id go together")
    if address is None and not arguments.distributed:
        return
    if address is not None and not address.partition(":")[2].rpartition(":")[2].isdigit():
        raise InputError(f"--coordinator is {address!r}: it must be like 127.0.0.1:12345")

    import jax

    # Left to itself the coordinator listens on every interface, which a local run does not need.
    bind = address if address and address.startswith(_LOOPBACK) else None
    try:
        jax.distributed.initialize(address, count, own, coordinator_bind_address=bind)
    except ValueError as error:
        raise InputError(
            f"cannot join the other processes: {error} Launch with srun or mpirun, or give "
            "--coordinator, --num-processes and a --process-id below that number"
        ) from None
