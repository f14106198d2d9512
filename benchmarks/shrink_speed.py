"""How long a user waits: the default fit with every unit's interval, against ashr and bare imports.

Warm is a second call, on new data. A new process finds ptjax's cache filled by a table of another
size, and the first ever finds it empty. R's times leave out starting R and loading the package.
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

import ptjax
from benchmarks.baselines import r_peers
from benchmarks.measure import report, timed

BARE_IMPORTS = "import jax, numpyro, pandas; jax.numpy.zeros(1)"
SCRIPT = """import sys, pandas, ptjax
table = pandas.read_csv(sys.argv[1])
print(ptjax.shrink(ptjax.NormalData(table["x"], table["se"])).summary())"""
NUMPYRO_SCRIPT = "benchmarks.baselines.numpyro_script"
BOUNDS = Path(__file__).parents[1] / "configs" / "exponential_bounds.toml"
# What follows `python`, and the targets for a new process and for the first ever.
JOBS = {
    "script": (["-c", SCRIPT, "{}"], 1.2, 3),
    "shrink": (["-m", "ptjax", "shrink", "{}", "--normal", "x", "se"], 1.2, 3),
    "density": (["-m", "ptjax", "density", "{}", "x"], 1.5, None),
    "compare": (["-m", "ptjax", "compare", "{}", "x", "--against", "y"], 1.5, None),
    "regress": (["-m", "ptjax", "regress", "{}", "--formula", "y ~ x"], 1.5, None),
    "bounds": (["-m", "ptjax", "bounds", BOUNDS], 1.5, None),
}


def two_humps(size, seed):
    rng = np.random.default_rng([size, seed])
    theta, errors = rng.normal(rng.choice([-2, 2], size), 0.5), rng.uniform(0.5, 1.5, size)
    return theta, rng.normal(theta, errors), errors


def sparse_means(size, seed=2027):
    """80% zeros, else 1.5 t(5), with standard errors uniform on (0.5, 1.5)."""
    rng = np.random.default_rng(seed)
    theta = np.where(rng.random(size) < 0.8, 0, 1.5 * rng.standard_t(5, size))
    errors = rng.uniform(0.5, 1.5, size)
    return theta, rng.normal(theta, errors), errors


def fit_time(x, errors, **options):
    def job():
        fit = ptjax.shrink(ptjax.NormalData(x, errors), **options)
        return fit.summary(), fit.diagnostics.converged

    seconds, (_, converged) = timed(job)
    assert converged
    return seconds


def peer_time(peer, x, errors):
    return r_peers.run_peer("ashr", [x, errors], peer=peer)[0]


def against_ashr(name, ours, theirs, target):
    ratio = np.median(theirs) / np.median(ours)
    figure = f"{np.median(ours):.2f} s (slowest {max(ours):.2f}), ashr {np.median(theirs):.2f} s"
    report(name, f"{figure}: {ratio:.2f}x", f"{target}x", ratio >= target)


def warm():
    cases = (30, 7, "ashci", {True: 1}), (1000, 5, "ashci", {True: 6, False: 15})
    for size, count, peer, targets in (*cases, (10**5, 3, "ashr", {True: 6})):
        tables = [two_humps(size, seed)[1:] for seed in range(count + 1)]
        theirs = [peer_time(peer, *table) for table in tables[1:3]]
        for by_precision, target in targets.items():
            ours = [fit_time(*table, by_precision=by_precision) for table in tables][1:]
            against_ashr(f"{size:,} units, warm, by_precision={by_precision}", ours, theirs, target)


def npmle():
    if r_peers.find_rscript("mixsqp") is None:
        return report("mixsqp", "skipped: not installed")
    ours = [fit_time(*two_humps(10**5, seed)[1:]) for seed in range(2)][1]
    theirs = r_peers.run_peer("mixsqp", two_humps(10**5, 1)[1:])[0]
    report("100,000 units, warm", f"{ours:.1f} s, mixsqp {theirs:.1f} s: {theirs / ours:.1f}x")


def python(*arguments, cache="", jax_cache=None):
    settings = {"PTJAX_CACHE_DIR": str(cache)}
    if jax_cache:
        settings["JAX_COMPILATION_CACHE_DIR"] = str(jax_cache)
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

    def run():
        words = [sys.executable, *map(str, arguments)]
        done = subprocess.run(words, env=os.environ | settings, check=True, capture_output=True)
        return done.stdout

    return timed(run)


def million():
    with tempfile.TemporaryDirectory() as folder:
        seconds, gigabytes = json.loads(python("-m", __spec__.name, "--here", cache=folder)[1])
    theirs = peer_time("ashr", *two_humps(10**6, 0)[1:])
    against_ashr("1,000,000 units, first ever", [seconds], [theirs], 20)
    report("  peak memory", f"{gigabytes:.2f} GB", "1 GB", gigabytes <= 1)


def processes():
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{size}.csv") for size in (60, 45, 33, 52)]
        for path in paths:
            theta, x, errors = two_humps(int(path.stem), 0)
            np.savetxt(path, np.c_[x, errors, theta], delimiter=",", header="x,se,y", comments="")
        for name, (words, *targets) in JOBS.items():
            times, bare = [], []
            for path in paths:
                own = [path if word == "{}" else word for word in words]
                times.append(python(*own, cache=Path(folder, name))[0])
                bare.append(python("-c", BARE_IMPORTS)[0])
            found = {"new process": np.median(times[1:]), "first ever": times[0]}
            for (when, seconds), most in zip(found.items(), targets, strict=True):
                ratio = seconds / np.median(bare)
                figure = f"{seconds:.1f} s, {ratio:.2f} times the bare imports"
                report(f"{name}, {when}", figure, most, ratio <= (most or np.inf))


def numpyro_script():
    """Each side starts with an empty cache, and then finds it filled by a table of that size."""
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = [], []
        for seed in range(3):
            path = Path(folder, f"{seed}.csv")
            np.savetxt(
                path, np.c_[two_humps(50, seed)[1:]], delimiter=",", header="x,se", comments=""
            )
            ours.append(python("-c", SCRIPT, path, cache=Path(folder, "ours"))[0])
            theirs.append(python("-m", NUMPYRO_SCRIPT, path, jax_cache=Path(folder, "theirs"))[0])
    for when, pick in (("first ever", slice(1)), ("new process", slice(1, None))):
        own, peer = np.mean(ours[pick]), np.mean(theirs[pick])
        report(f"script, {when}", f"{own:.1f} s, NumPyro {peer:.1f} s: {peer / own:.1f}x")


def groups(count=200, size=50):
    data, by = ptjax.NormalData(*two_humps(count * size, 0)[1:]), np.arange(count * size) // size
    ptjax.shrink(data.take(by == 0)).summary()
    batch = timed(lambda: ptjax.shrink_groups(data, by).summary())[0]
    loop = timed(lambda: [ptjax.shrink(data.take(by == k)).summary() for k in range(count)])[0]
    figure = f"{batch:.0f} s against {loop:.0f} s: {batch / loop:.2f}"
    report(f"{count} groups of {size}, over a warm loop", figure, "0.25", batch <= loop / 4)


def main():
    parts = {
        part.__name__: part for part in (warm, npmle, processes, numpyro_script, groups, million)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        seconds = fit_time(*two_humps(10**6, 0)[1:])
        return print([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9])
    for name in arguments.parts or parts:
        if name in ("warm", "million") and r_peers.find_rscript("ashr") is None:
            report(name, "skipped: ashr is not installed")
        else:
            parts[name]()


if __name__ == "__main__":
    main()
