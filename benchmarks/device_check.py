"""Checks JAX's device against the CPU, and prints its throughput. It exits 1 if they differ."""

import argparse
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import ptjax
from benchmarks import study_speed
from benchmarks.baselines import textbook_gibbs
from benchmarks.gibbs_speed import binomial_likelihood
from benchmarks.measure import report, warm_time
from ptjax.empirical_bayes import gibbs
from ptjax.empirical_bayes.model import Model
from ptjax.numerics.streams import subkey
from ptjax.populations.cells import FixedTree
from ptjax.sampling.threads import map_chunks, on_cpu
from ptjax.studies import run_study, simulate_replicate

LOTS = study_speed.LOTS | {"size": 100}
CPU = jax.devices("cpu")[0]
# Twice the standard error, in posterior sds, of the gap between two means that have an ESS of 400.
LIMIT = 2 * (2 / 400) ** 0.5


def check(name, figure, target, met):
    report(name, figure, target, met)
    return met


def lots(methods, replicates):
    return {"replicates": replicates, "scenarios": {"lots": LOTS}, "methods": methods}


def check_simulation():
    config = lots({"oracle": {}}, 256)
    study = run_study(config)
    rebatched = run_study(config | {"methods": {"raw": {}}}, batch_size=7)
    same = study.rows["data_hash"].equals(rebatched.rows["data_hash"])
    coverage, error = study.summary().iloc[0][["coverage", "coverage_se"]]
    figure, exact = f"{coverage:.4f} ± {error:.4f}", abs(coverage - 0.9) < 4 * error
    return check("the same data in other batches", same, True, same) & check(
        "the oracle's coverage", figure, 0.9, exact
    )


def check_agreement(replicates):
    """Each unit's summary from a study's batched Gibbs fits, against `shrink` on the CPU."""
    config, names = (
        lots({"tree": study_speed.METHODS["tree"]}, replicates),
        ("mean", "lower", "upper"),
    )
    metrics = {
        f"{name} {unit}": lambda _, found, name=name, unit=unit: found[name][unit]
        for name in names
        for unit in range(0, 100, 10)
    }
    rows = run_study(config, metrics=metrics).rows.to_dict("records")
    tree = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=8)
    gaps, squared_errors = [], []
    for row in rows:
        truth, data = simulate_replicate(config, "lots", row["replicate"])
        with jax.default_device(CPU):
            table = ptjax.shrink(ptjax.BinomialData(**data), tree, progress=False).summary()
        squared_errors.append([row["mse"], np.mean((table["mean"] - truth) ** 2)])
        for label in metrics:
            name, unit = label.split()
            gaps.append((row[label] - table[name][int(unit)]) / table["sd"][int(unit)])
    ratio = np.sqrt(np.divide(*np.sum(squared_errors, axis=0)))
    worst, ess = np.abs(gaps).max(), np.median([row["min_ess"] for row in rows])
    figure = f"largest gap {worst:.3f} posterior sd, RMSE ratio {ratio:.4f}, median ESS {ess:.0f}"
    return check("a study's batch against shrink", figure, f"{LIMIT:.2f} sd", worst < LIMIT)


def check_drivers():
    """Whole fits on the device and on the CPU, whose means may differ by Monte Carlo error."""
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=500), rng.uniform(0.5, 1.5, 500)
    y = x + rng.laplace(size=500)
    data, passed = ptjax.NormalData(rng.normal(y, errors), errors), True
    for name, fit in (
        ("shrink", lambda: ptjax.shrink(data).summary()),
        ("regress", lambda: ptjax.regress("y ~ x", {"x": x, "y": y}).summary()),
        ("fit_density", lambda: ptjax.fit_density(y).summary()),
    ):
        found, seconds = fit(), warm_time(fit, 1)
        with jax.default_device(CPU):
            expected, on_host = fit(), warm_time(fit, 1)
        gap = np.max(np.abs(found["mean"] - expected["mean"]) / expected["sd"])
        figure = f"largest gap {gap:.3f} posterior sd; {seconds:.2f} s against {on_host:.2f} s"
        passed &= check(f"{name} against the CPU's", figure, f"{2 * LIMIT:.2f} sd", gap < 2 * LIMIT)
    return passed


def sweep_rates(quick):
    """Depth 8 and 100 binomial units, a data set for each chain."""
    tree, rng = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=8), np.random.default_rng(0)
    trials = rng.integers(5, 51, (64, 100))
    tables = binomial_likelihood(rng.binomial(trials, rng.beta(2, 5, trials.shape)), trials)

    def ours(key, likelihood, num_sweeps):
        model = Model(FixedTree(tree.layout, tree.alpha), likelihood.T, jnp.ones(100))

        def sweep(index, state):
            return gibbs.step(subkey(key, index + 1), state, model)[0]

        last = jax.lax.fori_loop(0, num_sweeps, sweep, gibbs.init(key, model))
        return tree.layout.masses(last.logits)

    def textbook(key, likelihood, num_sweeps):
        return textbook_gibbs.chain(key, jnp.log(likelihood), tree.alpha, num_sweeps)

    def rate(chain, num_sweeps, batch):
        run = jax.jit(jax.vmap(lambda job: chain(jax.random.key(job[0]), job[1], num_sweeps)))
        seeds = np.arange(max(batch, 64))
        jobs = seeds, tables.astype(np.float32)[seeds % 64]
        if on_cpu():
            return seeds.size * num_sweeps / warm_time(lambda: map_chunks(run, jobs, batch))
        jobs = jax.device_put(jobs)
        return batch * num_sweeps / warm_time(lambda: run(jobs).block_until_ready())

    batches = (16,) if on_cpu() else (256, 2048, 16_384)
    fast, slow = (
        max(rate(chain, 2 if quick else num_sweeps, batch) for batch in batches)
        for chain, num_sweeps in ((ours, 1000), (textbook, 25))
    )
    aim = None if on_cpu() else "1e8"
    report(
        "sweeps a second", f"{fast:,.0f}, or {fast / slow:.0f}x textbook Gibbs", aim, fast >= 1e8
    )


def main():
    parts = ("simulation", "agreement", "drivers", "sweeps", "study")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, JAX {jax.__version__}")
    checks = {
        "simulation": check_simulation,
        "agreement": lambda: check_agreement(2 if arguments.quick else 8),
        "drivers": check_drivers,
    }
    passed = [run() for name, run in checks.items() if name in arguments.only]
    if "sweeps" in arguments.only:
        sweep_rates(arguments.quick)
    if "study" in arguments.only:
        for method, count in (("tree", 32 if on_cpu() else 4096), ("shrink", 64)):
            count = 2 if arguments.quick else count
            seconds = study_speed.time_study(method, count)[0]
            aim, rate = None if on_cpu() or method == "tree" else 1000, count / seconds
            report(f"replicates a second, 100 units, {method}", f"{rate:,.1f}", aim, rate >= 1000)
    if on_cpu():
        print("There is no GPU here, so GPU speed is unmeasured.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
