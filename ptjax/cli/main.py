"""Pólya trees: Bayesian inference about a distribution whose shape is unknown."""

import argparse
import atexit
import gc
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from ptjax.checks import InputError
from ptjax.cli import verbs


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ptjax", description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="VERB")
    for found in pkgutil.iter_modules(verbs.__path__):
        verb = import_module(f"{verbs.__name__}.{found.name}")
        subparser = subparsers.add_parser(
            found.name,
            help=str(verb.__doc__).splitlines()[0],
            description=verb.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        verb.add_arguments(subparser)
        subparser.set_defaults(run=verb.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one verb, and return the exit status: 2 for bad input, 130 for Ctrl-C."""
    arguments = build_parser().parse_args(argv)
    if argv is None:
        _configure_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            arguments.run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt as stop:
        _say(". ".join(["stopped", *getattr(stop, "__notes__", [])]))
        return 130
    return 0


def _configure_process() -> None:
    """Settings for a process that ptjax owns. Matplotlib reads its own when imported."""
    os.environ["MPLBACKEND"] = "agg"
    # Importing and tracing make many lasting objects, which the collector would keep rescanning.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _say(message: str) -> None:
    print(f"ptjax: {message}", file=sys.stderr)
