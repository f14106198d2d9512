"""`shrink`'s default against NumPyro's NUTS on the same model, warm, with a chain on each core.

NUTS is given ptjax's cells and its compressed rows, for free.
"""

import argparse

import jax
import numpy as np
from numpyro.infer import NUTS

import ptjax
from benchmarks.baselines import numpyro_script, textbook_gibbs
from benchmarks.effective_draws import compare, time_ptjax
from benchmarks.measure import data_file, report, timed
from benchmarks.shrink_at_scale import sparse_means
from ptjax.empirical_bayes.default_prior import name_hyperparameters
from ptjax.empirical_bayes.reduction import Reduction
from ptjax.empirical_bayes.setup import choose_prior, informative_rows, likelihoods
from ptjax.sampling.threads import num_workers, thread_map
from tests.empirical_bayes.real_data import read_units

NAMES = ("thumbtacks", "surgical_nodes", "prostate_z", "sparse")
WARMUP, BLOCK = 500, 250


def run_nuts(data, fit, num_samples):
    reduction = Reduction(data, informative_rows(data), exact=False)
    prior, cells, survey = choose_prior(data.family, reduction.rows, None, None)
    if reduction.compressed:
        reduction.improve(
            cells, np.concatenate(fit.thinned(128).masses).astype(float), whole_weights=False
        )
    given = (
        *jax.tree.leaves(prior),
        likelihoods(data, cells, reduction.rows.columns),
        reduction.rows.weights,
    )
    kernel = NUTS(numpyro_script.model)
    states = [
        kernel.init(key, WARMUP, None, given, {})
        for key in jax.random.split(jax.random.key(0), num_workers())
    ]

    @jax.jit
    def block(state):
        return jax.lax.scan(
            lambda s, _: (s := kernel.sample(s, given, {}), s.z), state, length=BLOCK
        )

    def advance(state, count):
        draws = []
        for _ in range(count // BLOCK):
            state, drawn = compiled(state)
            draws.append(drawn)
        return state, jax.tree.map(lambda *x: np.concatenate(x), *draws)

    compiled = block.lower(states[0]).compile()
    warmup, warm = timed(lambda: thread_map(lambda state: advance(state, WARMUP)[0], states))
    sampling, chains = timed(lambda: thread_map(lambda state: advance(state, num_samples)[1], warm))
    z = jax.tree.map(lambda *x: np.stack(x), *chains)
    masses = jax.vmap(jax.vmap(textbook_gibbs.leaf_masses))(jax.nn.sigmoid(z["splits"]))
    hyper = np.stack([z[name] for name in ("log_c", "location", "free_scale", "wide_shift")], -1)
    hyperparameters = name_hyperparameters(survey, prior, hyper)
    return np.asarray(masses), hyperparameters, (warmup, sampling)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}")
    for name in parser.parse_args().names or NAMES:
        if name != "sparse" and data_file(name) is None:
            report(name, "skipped: PTJAX_DATA_DIR is not set")
            continue
        data = (
            ptjax.NormalData(*sparse_means(10**5)[1:])
            if name == "sparse"
            else read_units(data_file(name))
        )
        ours = time_ptjax(data, 3000)
        with jax.enable_x64(True):
            compare(
                f"{name} against NUTS",
                ours,
                *run_nuts(data, ours[0], 1000 if name == "sparse" else 5000),
                5,
            )


if __name__ == "__main__":
    main()
