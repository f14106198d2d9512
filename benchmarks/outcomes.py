"""Several outcomes a unit, beside an oracle, simpler models and mashr.

python -m benchmarks.outcomes [shapes] [independent] [many] [real] [speed] [--replicates N]
"""

import argparse
import resource
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, special

import ptjax
from benchmarks.baselines.r_peers import find_rscript, run_peer
from benchmarks.measure import data_file, report, timed

UNITS, ORACLE_POINTS = 1000, 20_000


def ring(rng, size):
    angles = rng.uniform(0, 2 * np.pi, size)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * rng.normal(1.4, 0.1, (size, 1))


def cross(rng, size):
    return rng.normal(size=(size, 2)) * np.where(
        rng.random((size, 1)) < 0.5, [1.4, 0.1], [0.1, 1.4]
    )


def clusters(rng, size):
    return rng.normal(rng.choice([[-1.2, -0.7], [1.2, -0.7], [0, 1.4]], size), 0.2)


# Each outcome has an sd of about 1, as the errors have.
SHAPES = {
    "correlated normal": lambda rng, size: rng.multivariate_normal(
        [0, 0], [[1, 0.8], [0.8, 1]], size
    ),
    "ring": ring,
    "cross": cross,
    "three clusters": clusters,
}
INDEPENDENT = {
    "normal, normal": lambda rng, size: rng.normal(size=(size, 2)),
    "exponential, two humps": lambda rng, size: np.column_stack(
        [rng.exponential(size=size), rng.normal(rng.choice([-1.5, 1.5], size), 0.3)]
    ),
    "t3, 80% zeros": lambda rng, size: np.column_stack(
        [rng.standard_t(3, size), (rng.random(size) < 0.2) * rng.normal(0, 2.5, size)]
    ),
}


def simulate(population, seed, size=UNITS):
    rng = np.random.default_rng(seed)
    values = population(rng, size)
    errors = rng.uniform(0.7, 1.3, values.shape)
    return values, rng.normal(values, errors), errors


def jointly(estimates, errors, **options):
    """The summary's columns, each (units, outcomes)."""
    table = ptjax.shrink(ptjax.MultivariateNormalData(estimates, errors), **options).summary()
    return {name: x.to_numpy().reshape(estimates.shape) for name, x in table.items()}


def separately(estimates, errors):
    fits = map(ptjax.shrink, map(ptjax.NormalData, estimates.T, errors.T))
    return np.column_stack([fit.summary()["mean"] for fit in fits])


def by_oracle(population, estimates, errors):
    points, precisions = population(np.random.default_rng(2**31), ORACLE_POINTS), errors**-2
    logs = (estimates * precisions) @ points.T - precisions @ points.T**2 / 2
    return special.softmax(logs, axis=1) @ points


def by_normal(estimates, errors):
    """A bivariate normal population, at its maximum likelihood."""

    def solve(free):
        root = np.array([[free[2], 0], free[3:]])
        totals = root @ root.T + errors[:, None] ** 2 * np.eye(2)
        pulls = np.linalg.solve(totals, (estimates - free[:2])[..., None])[..., 0]
        loss = np.linalg.slogdet(totals)[1].sum() + np.sum(pulls * (estimates - free[:2]))
        return loss, free[:2] + pulls @ root @ root.T

    return solve(optimize.minimize(lambda x: solve(x)[0], [0, 0, 1, 0, 1]).x)[1]


def covered(found, values):
    return np.mean((found["lower"] <= values) & (values <= found["upper"]))


def shapes(replicates):
    for name, population in SHAPES.items():
        rows = []
        for seed in range(replicates):
            values, *data = simulate(population, seed)
            found = jointly(*data)
            means = found["mean"], by_normal(*data), separately(*data), by_oracle(population, *data)
            rows.append([*(np.mean((x - values) ** 2) for x in means), covered(found, values)])
        *squares, oracle, coverage = np.mean(rows, axis=0)
        own, normal, alone = np.sqrt(squares / oracle)
        figure = (
            f"{own:.3f} (normal {normal:.3f}, one at a time {alone:.3f}), coverage {coverage:.3f}"
        )
        report(
            f"{name}: RMSE over the oracle's",
            figure,
            "1.03, 0.87 to 0.93",
            own <= 1.03 and abs(coverage - 0.9) <= 0.03,
        )


def independent(replicates):
    for name, population in INDEPENDENT.items():
        squares = np.zeros(2)
        for seed in range(replicates):
            values, *data = simulate(population, seed)
            squares += [
                np.mean((x - values) ** 2) for x in (jointly(*data)["mean"], separately(*data))
            ]
        ratio = np.sqrt(squares[0] / squares[1])
        report(f"independent {name}", f"{ratio:.3f} of one at a time", 1.015, ratio <= 1.015)


def shared_and_specific(rng, size, outcomes=20):
    """Null, equal in all outcomes, in one alone, or shared with variations by a quarter of them."""
    kinds, sizes = rng.choice(4, (size, 1), p=[0.5, 0.2, 0.15, 0.15]), rng.normal(0, 2, (size, 1))
    alone = np.eye(outcomes)[rng.integers(outcomes, size=size)]
    block = (np.arange(outcomes) < outcomes // 4) * (sizes + rng.normal(0, 0.7, (size, outcomes)))
    return np.choose(kinds, [0 * alone, sizes + 0 * alone, 2 * sizes * alone, block])


def factors(rng, size, outcomes=20):
    """Three dense factors, and a sparse effect of each outcome's own."""
    shared = rng.normal(size=(size, 3)) @ np.random.default_rng(0).normal(0, 0.6, (3, outcomes))
    return shared + (rng.random(shared.shape) < 0.05) * rng.normal(0, 2, shared.shape)


def many(replicates):
    jointly(*simulate(shared_and_specific, replicates, 2000)[1:])
    for population in (shared_and_specific, factors):
        rows = []
        for seed in range(replicates):
            values, estimates, errors = simulate(population, seed, 2000)
            seconds, found = timed(lambda: jointly(estimates, errors))  # noqa: B023
            peer = np.full(1 + values.size, np.nan)
            if find_rscript("mashr"):
                peer = run_peer("mashr", [values.shape[1:], estimates.T, errors.T])
            means = found["mean"], peer[1:].reshape(values.T.shape).T
            rows.append(
                [*(np.std(x - values) for x in means), seconds, peer[0], covered(found, values)]
            )
        own, theirs, seconds, their_seconds, coverage = np.mean(rows, axis=0)
        figure = f"RMSE {own:.4f} in {seconds:.1f} s"
        figure += f"; mashr {theirs:.4f} in {their_seconds:.1f} s; coverage {coverage:.3f}"
        report(
            f"20 outcomes, {population.__name__}",
            figure,
            "no worse, in half",
            own <= theirs and seconds <= their_seconds / 2,
        )


def real(replicates):
    if data_file("meta_periodontal") is None:
        return report("real tables", "skipped: PTJAX_DATA_DIR is not set")
    by_reml = {
        "periodontal": ([0.3534, -0.3392], [0.0588, 0.0879]),
        "neuroblastoma": ([1.5001, 1.6584], [0.1218, 0.1138]),
    }
    for name, (means, sds) in by_reml.items():
        table = pd.read_csv(data_file(f"meta_{name}"))
        estimates, errors = table.filter(regex="^estimate"), table.filter(regex="^se").to_numpy()
        correlation = table.get("covariance", 0) / np.nan_to_num(errors.prod(axis=1), nan=1)
        fit = ptjax.shrink(ptjax.MultivariateNormalData(estimates, errors, correlation))
        summary, (_, _, low, high) = (
            fit.population_summary()["mean"].unstack(sort=False),
            fit.correlations().iloc[0],
        )
        gaps = {row: (summary[row].to_numpy() - means) / sds for row in ("pooled", "mean")}
        figure = (
            ", ".join(f"{row} {x.round(2)}" for row, x in gaps.items())
            + f"; correlation {low:.2f} to {high:.2f}"
        )
        report(
            f"{name}: from REML, in its errors", figure, 0.5, np.abs(gaps["pooled"]).max() <= 0.5
        )
    table = pd.read_csv(data_file("atlas_county_by_race"))
    estimates, errors = (table.filter(regex=f"^{x}").to_numpy() for x in ("estimate", "se"))
    gains = []
    for seed in range(replicates):
        # Two independent copies: one to fit, and a noisier one to score against.
        noise = np.random.default_rng(seed).normal(0, errors)
        data, held_out = (estimates + noise / 3, errors / 0.9**0.5), estimates - 3 * noise
        losses = [np.mean((x - held_out) ** 2) for x in (jointly(*data)["mean"], separately(*data))]
        gains.append(losses[1] - losses[0])
    figure = f"{np.mean(gains):.2e} ± {np.std(gains, ddof=1) / replicates**0.5:.1e}"
    return report("counties by race: risk saved", figure, "above 0", np.mean(gains) > 0)


def speed(replicates):
    """Fits and summaries, on new data each time. The first round compiles."""
    for name, size, rounds in (
        ("correlated normal", 1000, replicates),
        ("three clusters", 1000, replicates),
        ("correlated normal", 100_000, 1),
    ):
        tables = (simulate(SHAPES[name], seed, size)[1:] for seed in range(1 + rounds))
        times = [[timed(partial(fit, *x))[0] for fit in (jointly, separately)] for x in tables]
        own, alone = np.median(times[1:], axis=0)
        figure = f"{own:.1f} s; {alone:.1f} s apart"
        report(f"{size:,} units, {name}", figure, "5 times", own <= 5 * alone)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("peak memory", f"{peak:.2f} GB", 2, peak <= 2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shapes, independent, many, real, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--replicates", type=int, default=4)
    arguments = parser.parse_args()
    for each in arguments.parts or parts:
        parts[each](arguments.replicates)
