"""Effective draws per second of the manual's models, against non-centred splits written by hand.

Both sides run default NUTS, compiled, with warm-up included in the time.
"""

import argparse

import numpy as np

from benchmarks.measure import report, timed
from benchmarks.numpyro_models import MODELS, compile_nuts, quantities
from ptjax.sampling.diagnostics import diagnose

TARGETS = {"meta-analysis": 2, "mixed model": 2, "regression": 3}


def measure(model, args, num_samples, num_chains):
    compile_seconds, run = timed(lambda: compile_nuts(model, args, num_samples))
    seconds, (draws, extra) = timed(lambda: run(num_chains))
    named = quantities(draws)
    found = diagnose(named)
    report(
        f"  {args[0]}",
        f"ESS {found.min_ess:,.0f} in {seconds:.2f} s, after {compile_seconds:.1f} s to compile; "
        f"{extra['num_steps'].sum() / found.min_ess:,.0f} gradients per effective draw; "
        f"{extra['diverging'].mean():.1%} divergent",
    )
    means = np.array([each.mean() for each in named.values()])
    squared_errors = np.array([each.var() / found.ess[name] for name, each in named.items()])
    return found.min_ess / seconds, means, squared_errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    size = (200, 2) if parser.parse_args().quick else (2000, 4)
    for name, (model, data) in MODELS.items():
        print(name)
        ours, theirs = (measure(model, (version, *data), *size) for version in ("ptjax", "by hand"))
        gap = np.nanmax(np.abs(ours[1] - theirs[1]) / np.sqrt(ours[2] + theirs[2]))
        ratio = ours[0] / theirs[0]
        figure = f"{ratio:.1f}x; largest gap {gap:.1f} s.e."
        target = TARGETS[name]
        report("  effective draws per second", figure, f"{target}x", ratio >= target and gap < 4.5)


if __name__ == "__main__":
    main()
