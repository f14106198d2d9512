"""`shrink`'s default against NumPyro's NUTS on the same model, warm, with a chain on each core.

NUTS is given ptjax's pilot fit and its compressed rows for free, and starts at the pilot's
locations. Both sides are in float32, and neither follows the precision.
"""

import argparse

import jax
import numpy as np
from numpyro.infer import NUTS, init_to_median
from scipy.special import ndtr

import ptjax
from benchmarks.baselines import numpyro_script
from benchmarks.effective_draws import compare, time_ptjax
from benchmarks.measure import data_file, report, timed
from benchmarks.shrink_speed import sparse_means
from ptjax.empirical_bayes.reduction import Reduction
from ptjax.empirical_bayes.tables import informative_rows
from ptjax.sampling.threads import num_workers, thread_map
from tests.empirical_bayes.real_data import read_units

NAMES = ("eight_schools", "woba_2022", "prostate_z", "sparse")
WARMUP, BLOCK, DRAWS = 500, 250, 2000


def run_nuts(data, fit, grid):
    """Its draws of what `effective_draws.quantities` gives, and its warm-up and sampling times."""
    columns, weights = Reduction(
        data.family, informative_rows(data), data.family.shape_coordinates, exact=False
    ).rows
    given = tuple(np.float32(x) for x in (*columns, weights, *numpyro_script.prior_of(fit)))
    kernel = NUTS(numpyro_script.model, init_strategy=init_to_median)
    keys = jax.random.split(jax.random.key(0), num_workers())
    states = [kernel.init(key, WARMUP, None, given, {}) for key in keys]

    def step(state, _):
        state = kernel.sample(state, given, {})
        found = kernel.postprocess_fn(given, {})(state.z)
        return state, (found["kernels"], found["concentration"])

    block = (
        jax.jit(lambda state: jax.lax.scan(step, state, length=BLOCK)).lower(states[0]).compile()
    )

    def advance(state, count):
        draws = []
        for _ in range(count // BLOCK):
            state, drawn = block(state)
            draws.append(drawn)
        return state, jax.tree.map(lambda *x: np.concatenate(x), *draws)

    warmup, warm = timed(lambda: thread_map(lambda state: advance(state, WARMUP)[0], states))
    sampling, chains = timed(lambda: thread_map(lambda state: advance(state, DRAWS)[1], warm))
    kernels, concentration = jax.tree.map(lambda *x: np.stack(x).astype(float), *chains)
    masses, means, sds = np.moveaxis(kernels, -1, 0)
    named = {f"cdf {k}": np.sum(masses * ndtr((x - means) / sds), -1) for k, x in enumerate(grid)}
    location = np.sum(masses * means, axis=-1)
    variance = np.sum(masses * ((means - location[..., None]) ** 2 + sds**2), axis=-1)
    named |= {"concentration": np.log(concentration), "location": location}
    return named | {"scale": np.log(variance) / 2}, (warmup, sampling)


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
        ours = time_ptjax(data, 3000, by_precision=False)
        compare(f"{name} against NUTS", ours, *run_nuts(data, *ours[:2]), 5)


if __name__ == "__main__":
    main()
