"""A study of 100 binomial units: against a loop of NUTS fits, on one core and two, and its memory.

The study's time is a whole warm `run_study` call: simulating, fitting, scoring and writing. NUTS
fits the stated tree in float32 with non-centred splits and the leaves summed out, a replicate on
each core, and is given its cell likelihoods for free. Its sampling is scaled to the same ESS.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import NUTS

import ptjax
from benchmarks.baselines.splits import non_centred_splits
from benchmarks.baselines.textbook_gibbs import leaf_masses
from benchmarks.measure import report, timed, warm_time
from ptjax.empirical_bayes.monitoring import cdf_at_levels
from ptjax.sampling.diagnostics import split_r_hat_and_ess
from ptjax.sampling.threads import num_workers, thread_map
from ptjax.studies import run_study, simulate_replicate

LOTS = {"data": "binomial", "population": "Beta(2, 5)", "trials": "DiscreteUniform(5, 50)"}
METHODS = {
    "shrink": {},
    "tree": {"base": "Uniform(0, 1)", "depth": 8, "num_samples": 1000},
}
# Enough replicates to fill a batch on each core, so that longer runs compile nothing more.
WARMING = 16 * num_workers()


def config(method, replicates):
    scenarios = {"lots": LOTS | {"size": 100}}
    return {"replicates": replicates, "scenarios": scenarios, "methods": {method: METHODS[method]}}


def time_study(method, replicates):
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)  # The ESS is reported.
    warming = min(replicates, WARMING) if jax.default_backend() == "cpu" else replicates
    run_study(config(method, warming))
    return timed(lambda: run_study(config(method, replicates)))


def fixed_tree(alpha, likelihood, weights):
    masses = numpyro.deterministic("masses", leaf_masses(non_centred_splits("splits", *alpha.T)))
    numpyro.factor("data", weights @ jax.numpy.log(likelihood @ masses))


def nuts_arguments(method, index):
    data = ptjax.BinomialData(**simulate_replicate(config(method, 1), "lots", index)[1])
    model = ptjax.make_model(data, ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=8))
    return model.prior.alphas, model.likelihood.T, model.weights


def time_nuts(method, count, num_warmup, num_samples):
    """The seconds for each replicate's warm-up and sampling with all cores busy, and each ESS."""
    kernel = NUTS(fixed_tree)
    given = [nuts_arguments(method, index) for index in range(count)]
    # Rows of weight 0 give every replicate one shape, so that the loop compiles once.
    most = max(len(each[-1]) for each in given)
    given = [
        (*prior, np.pad(rows, ((0, most - len(w)), (0, 0)), "edge"), np.pad(w, (0, most - len(w))))
        for *prior, rows, w in given
    ]
    states = [kernel.init(jax.random.key(i), num_warmup, None, x, {}) for i, x in enumerate(given)]

    def block(state, given):
        def step(state, _):
            state = kernel.sample(state, given, {})
            return state, kernel.postprocess_fn(given, {})(state.z)["masses"]

        return jax.lax.scan(step, state, length=num_warmup)

    def sample(index):
        state, draws = states[index], []
        for _ in range(num_samples // num_warmup):
            state, drawn = compiled(state, given[index])
            draws.append(drawn)
        return jax.tree.map(lambda *x: np.concatenate(x), *draws)

    compiled = jax.jit(block).lower(states[0], given[0]).compile()
    warm = timed(lambda: thread_map(lambda i: compiled(states[i], given[i])[0], range(count)))
    states = warm[1]
    sampling, chains = timed(lambda: thread_map(sample, range(count)))
    ess = [np.nanmin(split_r_hat_and_ess(cdf_at_levels(x[None]))[1]) for x in chains]
    return warm[0] / count, sampling / count, np.array(ess)


def against_nuts(method, replicates, quick):
    seconds, study = time_study(method, replicates)
    ess = study.rows["min_ess"].median()
    steps = (10, 20) if quick else (500, 1000)
    warmup, sampling, reached = time_nuts(method, max(2, num_workers()), *steps)
    loop = replicates * (warmup + sampling * ess / np.median(reached))
    figure = f"{seconds:.1f} s against {loop:,.0f} s to ESS {ess:.0f} "
    figure += f"(NUTS reached {np.median(reached):.0f}): {loop / seconds:.1f}x"
    report(
        f"{replicates:,} replicates, {method}, against NUTS", figure, "30x", loop >= 30 * seconds
    )


def batch_sizes():
    """Each core takes batches of that size."""
    sample = {"data": "sample", "population": "Beta(1, 3)"}
    for name, scenario, settings in (
        ("tree", LOTS, {"base": "Uniform(0, 1)", "depth": 6, "num_samples": 250}),
        ("density", sample, {"base": "Uniform(0, 1)", "depth": 6, "num_samples": 250}),
        ("oracle", LOTS, {}),
        ("raw", LOTS, {}),
    ):
        plan = {"scenarios": {"a": scenario | {"size": 100}}, "methods": {name: settings}}
        costs = []
        for size, count in ((1, 64 * num_workers()), (256, 256 * num_workers())):
            run = partial(run_study, plan | {"replicates": count}, batch_size=size)
            costs.append(1e3 * warm_time(run, 1) / count)
        figure = f"{costs[1]:.2f} ms against {costs[0]:.2f} ms"
        report(f"{name}, in batches of 256 and of 1", figure, "no more", costs[1] <= costs[0])


def in_new_process(method, cache, replicates, cores):
    """The warm seconds and the peak megabytes of a study that may use only `cores`."""
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", __spec__.name]
    command += ["--only", "worker", "--method", method, "--replicates", str(replicates)]
    settings = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    output = subprocess.check_output(command, env=os.environ | settings)
    return tuple(map(float, output.split()))


def scaling(method, replicates, cache):
    cores = sorted(os.sched_getaffinity(0))[:2]
    in_new_process(
        method, cache, min(replicates, 32), cores
    )  # Compiling takes more memory than any run, so cache it.
    two, memory = in_new_process(method, cache, replicates, cores)
    if len(cores) == 2:
        one = in_new_process(method, cache, replicates, cores[:1])[0]
        figure = f"{two:.1f} s against {one:.1f} s: {one / two:.2f}x"
        report(f"two cores against one, {method}", figure, "1.7x", one >= 1.7 * two)
    more = in_new_process(method, cache, 10 * replicates, cores)[1]
    name = f"peak memory at {replicates:,} and {10 * replicates:,} replicates"
    report(name, f"{memory:.0f} MB and {more:.0f} MB", "within 5%", more <= 1.05 * memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("nuts", "scaling", "batches", "worker"))
    parser.add_argument("--method", choices=METHODS, help="by default both, and tree for scaling")
    parser.add_argument("--replicates", type=int, help="by default 1,000, and 128 for scaling")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    replicates = 4 if arguments.quick else arguments.replicates
    if arguments.only == "worker":
        seconds = time_study(arguments.method, replicates)[0]
        return print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    # First, since a new process inherits the peak memory that its parent has reached.
    if arguments.only in (None, "scaling"):
        with tempfile.TemporaryDirectory() as cache:
            scaling(arguments.method or "tree", replicates or 128, cache)
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    if arguments.only in (None, "batches"):
        batch_sizes()
    if arguments.only in (None, "nuts"):
        count = replicates or 1000
        if arguments.method != "shrink":
            against_nuts("tree", count, arguments.quick)
        if arguments.method != "tree":
            report("the default", f"{time_study('shrink', count)[0] / count:.2f} s a replicate")


if __name__ == "__main__":
    main()
