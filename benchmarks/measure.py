"""What the benchmarks share: timing, and reporting a figure beside its target."""

import os
import time
from pathlib import Path

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def timed(function):
    """The wall time of one call in seconds, and its result. The call must wait for its work."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def warm_time(function, repeats=3):
    """The median wall time of `function`, after one call that compiles it."""
    function()
    return sorted(timed(function)[0] for _ in range(repeats))[repeats // 2]


def report(name, figure, target=None, met=None):
    """Print one line of results."""
    verdict = "" if target is None else f"   target {target}: {'met' if met else 'MISSED'}"
    print(f"{name:<52} {figure}{verdict}", flush=True)


def data_file(name):
    """The path of a real data set, or None if PTJAX_DATA_DIR is not set."""
    folder = os.environ.get("PTJAX_DATA_DIR")
    return Path(folder) / f"{name}.csv" if folder else None
