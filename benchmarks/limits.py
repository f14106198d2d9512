"""Tries the stated limits under a cap on memory and time. Needs Linux.

Each case runs in a new process: one step past its limit, which must be refused quickly, and then at
the limit. Times include compiling.
"""

import argparse
import resource
import subprocess
import sys
import warnings

import jax
import numpy as np
import numpyro.distributions as dist

import ptjax
from benchmarks.measure import report, timed

RNG = np.random.default_rng(0)
LOTS = ptjax.BinomialData([0, 1, 0, 0, 5, 0], 5)
SHORT = {"num_warmup": 10, "num_samples": 10}


def tree(depth):
    return ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=depth)


def stated(num_quantiles):
    shares = np.arange(1, num_quantiles + 1) / (num_quantiles + 1)
    return ptjax.tree_from_quantiles((0, 1), shares, shares**2, sample_size=5000)


def regression(num_rows, num_terms, **options):
    columns = {f"x{k}": RNG.normal(size=num_rows) for k in range(num_terms)}
    return ptjax.regress("x0 ~ .", columns, **options)


def censored(size):
    """Beside as many exact times."""
    times, ends = RNG.exponential(size=(2, 3 * size))
    events = (
        np.r_[times[times < ends][:size], ends[times > ends][:size]],
        np.arange(2 * size) < size,
    )
    return ptjax.fit_density(ptjax.CensoredData.from_events(*events), support=(0, None))


def gibbs(size):
    counts = np.bincount(RNG.binomial(500, RNG.beta(2, 2, size)), minlength=501)
    data = ptjax.BinomialData(np.arange(501), 500, frequencies=counts)
    return ptjax.shrink(data, tree(4), sampler="gibbs")


def study(replicates):
    scenario = {"data": "normal", "population": "Normal(0, 1)", "size": 10}
    config = {"replicates": replicates, "scenarios": {"a": scenario}, "methods": {"raw": {}}}
    return ptjax.run_study(config, progress=False)


CASES = {
    "tree: depth": (20, lambda n: tree(n).update(RNG.random(1000)).cdf(0.5)),
    "tree: measures of 1,024 cells": (
        2**17,
        lambda n: tree(10).sample_measures(jax.random.key(0), (n,)).log_masses,
    ),
    "shrink: depth": (12, lambda n: ptjax.shrink(LOTS, tree(n), **SHORT).summary()),
    "shrink: depth with HMC": (10, lambda n: ptjax.shrink(LOTS, tree(n), sampler="hmc", **SHORT)),
    "shrink: chains": (4096, lambda n: ptjax.shrink(LOTS, tree(4), num_chains=n, **SHORT)),
    "shrink: trials": (10**12, lambda n: ptjax.shrink(ptjax.BinomialData([1, 10**6], n)).summary()),
    "shrink: units with Gibbs": (2**20, gibbs),
    "density: depth": (13, lambda n: ptjax.fit_density(RNG.normal(size=999), depth=n).summary()),
    "density: draws": (2**16, lambda n: ptjax.fit_density(RNG.normal(size=999)).draws(n)),
    "density: censored values": (10**5, censored),
    "regress: terms": (100, lambda n: regression(2000, n, num_samples=10)),
    "regress: rows": (2**21, lambda n: regression(n, 2)),
    "bounds: stated quantiles": (1024, lambda n: ptjax.robust_bounds(stated(n), ptjax.Mean())),
    "bounds: cuts under a shape": (
        255,
        lambda n: ptjax.robust_bounds(stated(n), ptjax.Mean(), "nonincreasing"),
    ),
    "bounds: grid points": (
        4096,
        lambda n: ptjax.cdf_envelope(stated(3), "nonincreasing", grid=np.linspace(0, 1, n)),
    ),
    "polynomial: degree": (12, lambda n: ptjax.bayes_polynomial(tree(8), degree=n, sample_size=20)),
    "polynomial: sample size": (10**9, lambda n: ptjax.bayes_polynomial(tree(8), sample_size=n)),
    "study: rows": (10**7, study),
}


def try_here(name, gigabytes):
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 1e9),) * 2)
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    limit, call = CASES[name]

    def refuse():
        try:
            call(limit + 1)
        except ptjax.InputError:
            return
        sys.exit("NOT refused")

    print(f"refused in {timed(refuse)[0]:.1f} s; ", end="", flush=True)
    seconds, result = timed(lambda: jax.block_until_ready(call(limit)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"ran in {seconds:.1f} s and {peak:.1f} GB. {getattr(result, 'diagnostics', '')}", end="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--gigabytes", type=float, default=16)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return try_here(arguments.cases[0], arguments.gigabytes)
    for name, (limit, _) in CASES.items():
        if any(part in name for part in arguments.cases or [""]):
            words = [sys.executable, "-m", __spec__.name, name, "--here"]
            words += ["--gigabytes", str(arguments.gigabytes)]
            try:
                done = subprocess.run(words, capture_output=True, timeout=arguments.seconds)
                errors = done.stderr.splitlines() if done.returncode else []
                result = done.stdout + b"".join(errors[-1:])
            except subprocess.TimeoutExpired as error:
                result = (error.stdout or b"") + b"still running at the time cap"
            report(f"{name}, {limit:,}", result.decode())


if __name__ == "__main__":
    main()
