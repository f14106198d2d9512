"""`regress` against emcee on the same posterior, and as the rows grow to 100,000.

python -m benchmarks.regression_speed [--quick]
"""

import sys
import warnings

import numpy as np

import ptjax
from benchmarks.measure import report, timed, warm_time
from benchmarks.regression_cases import simulate
from benchmarks.regression_numpy import log_posterior_of, points_of
from ptjax.sampling.diagnostics import diagnose

GOAL, NUM_WALKERS = 1000, 64


def effective_sizes(points):
    return np.array(list(diagnose(dict(enumerate(np.moveaxis(points, -1, 0)))).ess.values()))


def against_emcee(seed, num_steps):
    """Our time is a whole call, with its pilot and warm-up. emcee is handed the pilot's result and
    starts from our draws, so it is charged for neither."""
    import emcee

    frame = simulate(np.random.default_rng(seed), "bimodal", 500)[0]
    fit = ptjax.regress("y ~ .", frame, num_samples=2000)
    ours = points_of(fit)
    our_ess = effective_sizes(fit.coefficients)
    needed = int(np.ceil(2000 * GOAL / our_ess.min()))
    seconds = warm_time(lambda: ptjax.regress("y ~ .", frame, num_samples=needed))

    flat = np.concatenate(ours)
    sampler = emcee.EnsembleSampler(
        NUM_WALKERS, flat.shape[1], log_posterior_of(fit), vectorize=True
    )
    start = emcee.State(
        flat[:: len(flat) // NUM_WALKERS][:NUM_WALKERS],
        random_state=np.random.RandomState(seed).get_state(),
    )
    peer_seconds = timed(lambda: sampler.run_mcmc(start, num_steps))[0]
    flat, theirs = flat[:, :3], sampler.get_chain().swapaxes(0, 1)[..., :3]
    their_ess = effective_sizes(theirs)
    errors = np.sqrt(flat.var(axis=0) * (1 / our_ess + 1 / their_ess))
    gap = np.max(np.abs(flat.mean(axis=0) - theirs.mean(axis=(0, 1))) / errors)
    rates = GOAL / seconds, their_ess.min() / peer_seconds
    ratio = rates[0] / rates[1]
    figure = f"{rates[0]:,.0f} against {rates[1]:,.0f}: {ratio:.1f}x; largest gap {gap:.1f} s.e."
    report(
        f"bimodal, data {seed}: effective draws a second", figure, "10x", ratio >= 10 and gap < 4.5
    )


def at_scale(errors, num_rows):
    frame, _, beta = simulate(np.random.default_rng(0), errors, num_rows, 10)
    seconds, fit = timed(lambda: ptjax.regress("y ~ .", frame, progress=False))
    summary, found = fit.summary(), fit.diagnostics
    distance = np.max(np.abs(summary["mean"] - beta) / summary["sd"])
    figure = f"{seconds:.1f} s, R-hat {found.max_r_hat:.3f}, ESS {found.min_ess:.0f} from "
    figure += f"{fit.masses[..., 0].size:,} draws, farthest term {distance:.1f} sd from the truth"
    report(f"{errors}, {num_rows:,} rows, 10 terms", figure, "converged", found.converged)


def time_per_draw(sizes):
    """From two lengths of run, so that the pilot and warm-up cancel."""
    costs = []
    for num_rows in sizes:
        frame = simulate(np.random.default_rng(0), "bimodal", num_rows, 10)[0]

        def fit(count, frame=frame):
            return ptjax.regress("y ~ .", frame, num_samples=count, progress=False)

        fit(4)
        extra = 200 * sizes[-1] // num_rows
        short, long = (timed(lambda count=count: fit(count))[0] for count in (4, 4 + extra))
        costs.append((long - short) / (4 * extra))
        report(f"a draw at {num_rows:,} rows", f"{1e3 * costs[-1]:.2f} ms")
    power = np.polyfit(np.log(sizes), np.log(costs), 1)[0]
    report(
        "  time grows as the rows to the power", f"{power:.2f}", "0.8 to 1.2", 0.8 <= power <= 1.2
    )


def main():
    quick = "--quick" in sys.argv
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    try:
        for seed in range(1 if quick else 3):
            against_emcee(seed, 2000 if quick else 8000)
    except ImportError:
        report("emcee", "skipped: it is not installed")
    at_scale("bimodal", 500 if quick else 100_000)
    time_per_draw((300, 500) if quick else (10_000, 100_000))


if __name__ == "__main__":
    main()
