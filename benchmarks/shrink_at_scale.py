"""`shrink` in a new process with a filled compilation cache: on large tables, and as a command.

ptjax's times run from the arrays to every unit's mean, sd and interval, and include importing it.
The R peers' times leave out starting R and loading the package.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.baselines import r_peers
from benchmarks.measure import report, timed

PARTS = ("command", "1e5", "1e6", "1e7")


def sparse_means(size, seed=2027):
    """80% zeros, else 1.5 t(5), with standard errors uniform on (0.5, 1.5)."""
    rng = np.random.default_rng(seed)
    theta = np.where(rng.random(size) < 0.8, 0, 1.5 * rng.standard_t(5, size))
    errors = rng.uniform(0.5, 1.5, size)
    return theta, rng.normal(theta, errors), errors


def rmse(estimates, theta):
    return float(np.sqrt(np.mean((estimates - theta) ** 2)))


def fit_here(size):
    theta, x, s = sparse_means(size)

    def job():
        import ptjax

        fit = ptjax.shrink(ptjax.NormalData(x, s))
        return fit, fit.summary()

    seconds, (fit, summary) = timed(job)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps([seconds, gigabytes, rmse(summary["mean"], theta), fit.diagnostics.converged]))


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def fit_in_new_process(size):
    first, (seconds, gigabytes, error, converged) = (
        json.loads(python("-m", __spec__.name, "--fit-here", size)) for _ in range(2)
    )
    figure = f"{seconds:.1f} s ({first[0]:.1f} s filling the cache), "
    figure += f"{gigabytes:.2f} GB, RMSE {error:.4f}"
    report(f"{size:,} normal means{'' if converged else ' (NOT converged)'}", figure)
    return seconds, gigabytes


def against(package, size, seconds, target):
    if r_peers.find_rscript(package) is None:
        return report(f"  {package}", "skipped: not installed")
    theta, x, s = sparse_means(size)
    result = r_peers.run_peer(package, [x, s])
    figure = f"{result[0]:.1f} s, RMSE {rmse(result[1:], theta):.4f}: {result[0] / seconds:.1f}x"
    report(f"  {package}", figure, f"{target}x", result[0] / seconds >= target)


def command(folder):
    rng, seconds = np.random.default_rng(0), []
    for rows in (60, 45):
        path, errors = Path(folder, f"{rows}.csv"), rng.uniform(0.5, 1.5, rows)
        table = np.column_stack([rng.normal(rng.laplace(size=rows), errors), errors])
        np.savetxt(path, table, delimiter=",", header="estimate,se", comments="")
        arguments = "-m", "ptjax", "shrink", path, "--normal", "estimate", "se"
        seconds.append(timed(lambda arguments=arguments: python(*arguments))[0])
    # The script's second run, so that it has a filled cache too.
    script = [
        timed(lambda: python("-m", "benchmarks.baselines.numpyro_script", path))[0] for _ in "12"
    ][1]
    figure = f"{seconds[1]:.1f} s (the first: {seconds[0]:.1f} s) against {script:.1f} s: "
    figure += f"{script / seconds[1]:.1f}x"
    report(
        "a second `ptjax shrink`, against a NumPyro script", figure, "3x", script >= 3 * seconds[1]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--fit-here", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fit_here:
        return fit_here(arguments.fit_here)
    parts = arguments.parts or PARTS
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            JAX_COMPILATION_CACHE_DIR=folder, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0"
        )
        if "command" in parts:
            command(folder)
        if "1e5" in parts:
            against("mixsqp", 10**5, fit_in_new_process(10**5)[0], 2)
        if "1e6" in parts or "1e7" in parts:
            million, gigabytes = fit_in_new_process(10**6)
            report("  peak memory", f"{gigabytes:.2f} GB", "1.5 GB", gigabytes < 1.5)
        if "1e6" in parts:
            against("ashr", 10**6, million, 5)
        if "1e7" in parts:
            growth = fit_in_new_process(10**7)[0] / million
            report("  growth from 1e6", f"{growth:.1f}x", "12x", growth <= 12)


if __name__ == "__main__":
    main()
