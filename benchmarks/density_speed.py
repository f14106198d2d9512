"""Warm times on a million points, as multiples of numpy.histogram with 4,096 equal bins."""

import argparse

import jax
import numpy as np
import numpyro.distributions as dist

import ptjax
from benchmarks.measure import report, timed, warm_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    size, repeats = (10**4, 1) if quick else (10**6, 9)
    rng = np.random.default_rng(0)
    x = rng.normal(size=size)

    report("default fit, first call", f"{timed(lambda: ptjax.fit_density(x))[0]:.2f} s")
    baseline = warm_time(lambda: np.histogram(x, 2**12), repeats)
    report(f"numpy.histogram of {size:,} points", f"{1000 * baseline:.1f} ms")
    tree, fit = ptjax.PolyaTree(dist.Normal(), depth=12), ptjax.fit_density(x)
    rounded, skewed = x.round(1), np.exp(x)
    for name, work, most in (
        ("PolyaTree.update at depth 12", lambda: jax.block_until_ready(tree.update(x)), 2),
        ("default fit", lambda: ptjax.fit_density(x), 10),
        ("default fit, rounded values", lambda: ptjax.fit_density(rounded), 10),
        ("default fit, bounded support", lambda: ptjax.fit_density(skewed, support=(0, None)), 10),
    ):
        seconds = warm_time(work, repeats)
        figure = f"{1000 * seconds:.1f} ms, {seconds / baseline:.1f} times"
        report(name, figure, None if quick else f"{most} times", seconds <= most * baseline)

    times, ends = rng.weibull(1.5, 1000), rng.exponential(2, 1000)
    censored = ptjax.CensoredData.from_events(np.minimum(times, ends), times <= ends)
    infinite = ptjax.InfiniteTree(dist.Normal())
    for name, work in (
        ("1,000 posterior draws", lambda: fit.draws(1000)),
        (
            "fit to 1,000 right-censored times",
            lambda: ptjax.fit_density(censored, support=(0, None)),
        ),
        ("two-sample test", lambda: ptjax.two_sample(x[::2], x[1::2])),
        ("goodness-of-fit test", lambda: ptjax.goodness_of_fit(x)),
        ("evidence of the infinite tree", lambda: infinite.log_evidence(x)),
    ):
        report(name, f"{warm_time(work, 1):.2f} s")


if __name__ == "__main__":
    main()
