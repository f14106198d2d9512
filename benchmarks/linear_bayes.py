"""Bayes polynomial rules: exact moments against simulation, and accuracy at degree 10.

python -m benchmarks.linear_bayes [--quick] [--accuracy]
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import ptjax
from benchmarks.measure import report, warm_time
from ptjax.numerics.variates import try_beta_logits

DRAWS_PER_CALL = 512
THREE_DIGITS = 1e-3


def speed(depth, degree, calls):
    tree = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth)
    exact = ptjax.mixed_moments(tree, 2 * degree)
    moments_time = warm_time(lambda: ptjax.mixed_moments(tree, 2 * degree))
    rule_time = warm_time(lambda: ptjax.bayes_polynomial(tree, 1, degree, 1000))
    report(f"exact moments, depth {depth}, degree {degree}", f"{1e3 * moments_time:.1f} ms")
    report("the whole rule, n = 1,000", f"{1e3 * rule_time:.1f} ms")
    for n in (10, 10**6):
        seconds = warm_time(lambda n=n: ptjax.bayes_polynomial(tree, 1, degree, n))
        report(f"the whole rule, n = {n:,}", f"{1e3 * seconds:.1f} ms")

    # The baseline is given every advantage: float32, known cell moments, no samples of size n,
    # raw moments (the easiest to get to three digits), and no retry of a failed Beta draw.
    edges, powers = np.linspace(0, 1, 2**depth + 1)[:, None], np.arange(1, 2 * degree + 2)[None]
    cells = jnp.asarray(np.diff(edges**powers, axis=0) / powers * 2**depth)

    @jax.jit
    def batch(index):
        key = jax.random.fold_in(jax.random.key(0), index)
        alpha = jnp.broadcast_to(tree.alpha, (DRAWS_PER_CALL, *tree.alpha.shape))
        logits = jnp.nan_to_num(try_beta_logits(key, alpha))
        by_order = tree.layout.masses(logits) @ cells
        return jnp.stack([by_order[:, np.array(term)].prod(axis=1) for term in exact])

    per_draw = warm_time(lambda: jax.block_until_ready([batch(i) for i in range(calls)]))
    per_draw /= calls * DRAWS_PER_CALL
    # The number of draws follows from the exact variance of each product.
    doubled = ptjax.mixed_moments(tree, 4 * degree)
    variation = max(doubled[tuple(sorted(2 * t, reverse=True))] / exact[t] ** 2 - 1 for t in exact)
    needed = variation / THREE_DIGITS**2
    report("draws for a standard error of 0.1% in every moment", f"{needed:,.0f}")
    report(
        f"their time, scaled from {calls * DRAWS_PER_CALL:,} draws", f"{needed * per_draw:.1f} s"
    )
    ratio = needed * per_draw / moments_time
    report("simulated / exact", f"{ratio:,.0f} times", "100 times", ratio >= 100)


def accuracy(depth, degree):
    from tests.linear_bayes import oracles

    order, rng = 2 * degree, np.random.default_rng(0)
    uniform = oracles.uniform_cells(np.linspace(0, 1, 2**depth + 1), order)
    normal = oracles.normal_cells(1000, depth, order)
    for name, base, cells, seen in (
        ("Uniform(0, 1)", dist.Uniform(0.0, 1.0), uniform, []),
        ("Normal(1000, 1)", dist.Normal(1000.0, 1.0), normal, []),
        ("its posterior", dist.Normal(1000.0, 1.0), normal, 1000 + rng.gamma(2, 0.3, 10_000)),
    ):
        single = ptjax.PolyaTree(base, depth).update(seen)
        with jax.enable_x64(True):
            double = ptjax.PolyaTree(base, depth).with_alpha(jnp.asarray(single.alpha, float))
        moments = oracles.tree_moments(single.alpha, cells)
        measures = single.sample_measures(jax.random.key(0), (20,))
        samples = np.asarray(measures.sample(jax.random.key(1), (1000,)), float).T
        for n in (1, 1000):
            oracle, risk = oracles.power_sum_rule(moments, 1, degree, n)
            expected = [oracle(sample) for sample in samples[:, :n]]
            for precision, tree in (("float32", single), ("float64", double)):
                rule = ptjax.bayes_polynomial(tree, 1, degree, n)
                errors = np.abs(rule(samples[:, :n]) - expected).max(), abs(rule.risk / risk - 1)
                figure = "rule {:.0e}, risk {:.0e}".format(*errors)
                report(f"{name}, n = {n:,}, {precision} tree", figure, "1e-8", max(errors) < 1e-8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--accuracy", action="store_true", help="compare with 160-digit arithmetic")
    arguments = parser.parse_args()
    if arguments.accuracy:
        accuracy(*((3, 3) if arguments.quick else (8, 10)))
    else:
        speed(*((4, 2, 2) if arguments.quick else (10, 4, 100)))
