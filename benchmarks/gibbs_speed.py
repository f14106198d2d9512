"""The blocked Gibbs sampler at depth 8, warm, against textbook Gibbs and against JAGS."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

import ptjax
from benchmarks.baselines import r_peers, textbook_gibbs
from benchmarks.effective_draws import compare, quantities, time_ptjax
from benchmarks.measure import data_file, report, warm_time
from ptjax.empirical_bayes import gibbs
from ptjax.empirical_bayes.model import Model
from ptjax.numerics.streams import subkey
from ptjax.populations.cells import FixedTree
from ptjax.sampling.threads import map_chunks, num_workers, on_cpu
from tests.empirical_bayes.real_data import read_units

BATCH = 256
LOTS = np.array([0, 1, 0, 0, 5, 0])


def binomial_likelihood(successes, trials):
    """(..., 256) on the dyadic cells, scaled to a largest value of 1."""
    a, b = successes[..., None] + 1, (trials - successes)[..., None] + 1
    masses = np.diff(special.betainc(a, b, np.linspace(0, 1, 257)))
    return masses / masses.max(axis=-1, keepdims=True)


def sweep_rates(name, tree, likelihood, target):
    """Both sides get every unit's own row, and the faster of one `vmap` and chunks on threads."""
    prior = FixedTree(tree.layout, tree.alpha)

    def ours(key, likelihood, num_sweeps):
        model = Model(prior, likelihood.T, jnp.ones(len(likelihood)))
        state = jax.lax.fori_loop(
            0,
            num_sweeps,
            lambda i, state: gibbs.step(subkey(key, i + 1), state, model)[0],
            gibbs.init(key, model),
        )
        return tree.layout.masses(state.logits)

    def textbook(key, likelihood, num_sweeps):
        return textbook_gibbs.chain(key, jnp.log(likelihood), tree.alpha, num_sweeps)

    rates, lower_halves = [], []
    for chain, num_sweeps in ((ours, 1000), (textbook, 25)):
        run = jax.jit(
            jax.vmap(lambda job, f=chain, n=num_sweeps: f(jax.random.key(job[0]), job[1], n))
        )
        jobs = (np.arange(BATCH), likelihood.astype(np.float32))
        times = [
            warm_time(lambda run=run, jobs=jobs, size=size: map_chunks(run, jobs, size))
            for size in ((16, BATCH) if on_cpu() else (BATCH,))
        ]
        rates.append(BATCH * num_sweeps / np.array(times))
        lower_halves.append(np.asarray(run(jobs))[:, :96].sum(axis=1))
    gaps = lower_halves[0] - lower_halves[1]
    gap, ratio = abs(gaps.mean()) / gaps.std() * BATCH**0.5, rates[0].max() / rates[1].max()
    figure = f"{rates[0].max():,.0f} against {rates[1].max():,.0f} sweeps/s: "
    figure += f"{ratio:.1f}x; gap {gap:.1f} s.e."
    report(name, figure, f"{target}x", ratio >= target and gap < 4)
    report("  with one plain vmap on each side", f"{rates[0][-1]:,.0f} against {rates[1][-1]:,.0f}")
    return rates[1].max()


def through_shrink(tree, successes, trials):
    """A whole call, with its set-up, its kept draws and its diagnostics."""
    likelihood = np.tile(binomial_likelihood(successes, trials), (BATCH, 1, 1))
    theirs = sweep_rates("256 chains of 90 units", tree, likelihood, 40)
    data, steps = ptjax.BinomialData(successes, trials), {"num_warmup": 500, "num_samples": 500}
    seconds = warm_time(
        lambda: ptjax.shrink(data, tree, sampler="gibbs", num_chains=BATCH, **steps), 1
    )
    ratio = BATCH * 1000 / seconds / theirs
    report("  through shrink", f"{ratio:.1f}x", "60x", ratio >= 60)


def against_jags(name, tree, data):
    if r_peers.find_rscript("rjags") is None:
        return report(f"{name}, JAGS", "skipped: rjags is not installed")
    rows, weights = np.unique(np.column_stack(data.columns), axis=0, return_counts=True)
    parts = [
        len(rows),
        255,
        100,
        1500,
        tree.alpha[:, 0],
        weights,
        binomial_likelihood(rows[:, 0], rows.sum(axis=1)),
    ]
    with ThreadPoolExecutor() as pool:
        chains = np.array(
            list(
                pool.map(
                    lambda seed: r_peers.run_peer("rjags", parts, seed), range(1, num_workers() + 1)
                )
            )
        )
    masses = jnp.vectorize(textbook_gibbs.leaf_masses, signature="(s)->(k)")(
        chains[:, 2:].reshape(len(chains), -1, 255)
    )
    for sampler in ("gibbs", "auto"):
        ours = time_ptjax(data, 5000, prior=tree, sampler=sampler)
        compare(
            f"{name}, {sampler} against JAGS",
            ours,
            quantities(replace(ours[0], masses=np.asarray(masses), hyper=masses[..., :0]), ours[1]),
            chains[:, :2].max(axis=0),
            10,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("sweeps", "jags"))
    only = parser.parse_args().only
    tree, rng = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=8), np.random.default_rng(0)
    print("Device:", jax.devices()[0].device_kind)
    if only != "jags":
        sweep_rates(
            "256 chains of the six lots",
            tree,
            binomial_likelihood(np.tile(LOTS, (BATCH, 1)), 5),
            20,
        )
        trials = rng.integers(5, 51, (BATCH, 100))
        successes = rng.binomial(trials, rng.beta(2, 5, trials.shape))
        sweep_rates("256 data sets of 100 units", tree, binomial_likelihood(successes, trials), 40)
        through_shrink(tree, successes[0, :90], trials[0, :90])
    if only != "sweeps":
        against_jags("six lots", tree, ptjax.BinomialData(LOTS, 5))
        for name in ("rat_tumours", "thumbtacks"):
            if data_file(name) is None:
                report(name, "skipped: PTJAX_DATA_DIR is not set")
            else:
                against_jags(name, tree, read_units(data_file(name)))


if __name__ == "__main__":
    main()
