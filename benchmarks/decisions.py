"""Calibration of `top`, `total` and `population_summary` in simulation, and their time at scale."""

import argparse
import resource
import warnings
from itertools import product

import numpy as np
from scipy import stats

import ptjax
from benchmarks.baselines import r_peers
from benchmarks.measure import report, timed
from benchmarks.shrink_speed import two_humps
from ptjax.sampling.threads import thread_map

GRID = np.linspace(-12, 12, 1201)


def experiments(rng, size, slope):
    """Laplace effects, whose centre may follow precision, and draws from the oracle's posterior.

    Scoring against those draws has the same expectation as against the truth, and far less noise.
    """
    errors = rng.lognormal(0, 0.4, size)
    centres = slope * np.log(errors)
    x = rng.normal(rng.laplace(centres, 0.8), errors)
    weights = stats.laplace.pdf(GRID, centres[:, None], 0.8)
    running = np.cumsum(weights * stats.norm.pdf(x[:, None], GRID, errors[:, None]), axis=1)
    edges = GRID + np.diff(GRID)[0] / 2
    draws = [np.interp(rng.random(2000), each / each[-1], edges) for each in running]
    return ptjax.NormalData(x, errors), np.transpose(draws)


def selection(replicates, sizes=(200, 1000)):
    for size, slope in product(sizes, (0, 1.5)):

        def one(seed, size=size, slope=slope, k=size // 10):
            data, truths = experiments(np.random.default_rng([20, size, seed]), size, slope)
            fit, winners = ptjax.shrink(data, seed=seed), np.divide(*data.columns) > 1.645
            top, total, sums = fit.top(k), fit.total(winners), truths[:, winners].sum(axis=1)
            oracle, covered = truths.mean(axis=0), (total["lower"] < sums) & (sums < total["upper"])
            gains = [
                oracle[x].mean() - oracle.mean() for x in (top["selected"], oracle.argsort()[-k:])
            ]
            errors = total["mean"] - sums.mean(), data.columns[0][winners].sum() - sums.mean()
            inside = np.mean(stats.rankdata(-truths, axis=1) <= k, axis=0)
            return top["probability"], inside, [*gains, covered.mean(), *errors, sums.mean()]

        count = max(replicates // (4 if size == 200 else 10), 2)
        chances, inside, figures = map(np.array, zip(*thread_map(one, range(count)), strict=True))
        fifths = np.minimum(5 * chances, 4).astype(int).ravel()
        gap = abs(np.bincount(fifths, (chances - inside).ravel()) / np.bincount(fifths)).max()
        gain, best, covered, bias, raw_bias, truth = figures.mean(axis=0)
        name = f"{count} tables of {size:,}, slope {slope}:"
        report(f"{name} top, worst fifth", f"{gap:.3f}", "0.03", gap <= 0.03)
        report("  gain over the oracle's", f"{gain / best:.3f}", "0.97", gain >= 0.97 * best)
        figure = (
            f"{covered:.3f} ± {figures[:, 2].std() / count**0.5:.3f}; bias {bias / truth:+.1%}, "
        )
        figure += f"raw {raw_bias / truth:+.1%}"
        report("  winners' total", figure, "0.87 to 0.93", 0.87 <= covered <= 0.93)


def meta_analyses(replicates, sizes=(5, 15, 50)):
    """The sd is drawn from 0 to twice the typical error, and half the populations are skewed."""
    for size in sizes:

        def one(seed, size=size):
            rng = np.random.default_rng([21, size, seed])
            shape = stats.gamma(3, loc=-(3**0.5), scale=3**-0.5) if seed % 2 else stats.norm()
            sd, errors = rng.uniform(0, 2), rng.lognormal(0, 0.4, size)
            x = rng.normal(sd * shape.rvs(size, random_state=rng), errors)
            table = ptjax.shrink(ptjax.NormalData(x, errors), seed=seed).population_summary()
            ends = table.loc[["pooled", "new unit"], ["lower", "upper"]].to_numpy()
            return (x, errors), ends, lambda ends: np.diff(shape.cdf(ends / sd))[0], sd

        tables, ours, chances, sds = zip(*thread_map(one, range(replicates)), strict=True)
        methods = {"ptjax": np.array(ours)}
        if r_peers.find_rscript("metafor"):
            found = r_peers.run_peer("metafor", [[size], *tables])
            methods["REML"] = found.reshape(-1, 2, 2)
        for name, ends in methods.items():
            pooled = (ends[:, 0, 0] < 0) & (ends[:, 0, 1] > 0)
            new = np.array([chance(x) for chance, x in zip(chances, ends[:, 1], strict=True)])
            widths = np.diff(ends).mean(axis=0).ravel()
            figure = f"pooled {pooled.mean():.3f}, new unit {new.mean():.3f} "
            figure += f"({new[np.array(sds) > 1].mean():.3f} at sd > 1); "
            figure += f"widths {widths[0]:.2f}, {widths[1]:.2f}"
            met, target = min(pooled.mean(), new.mean()) >= 0.87, "0.87" * (name == "ptjax") or None
            report(f"{size} studies, {name}", figure, target, met)


def scale(_):
    for seed in range(2):
        data = ptjax.NormalData(*two_humps(10**5, seed)[1:])
        fitting, fit = timed(lambda data=data: ptjax.shrink(data))
        calls = {
            "top(10,000)": lambda fit=fit: fit.top(10**4),
            "top(1)": lambda fit=fit: fit.top(1),
        }
        times = {name: timed(call)[0] for name, call in (calls | {"total": fit.total}).items()}
    for name, seconds in times.items():
        report(
            f"{name} of 100,000, warm", f"{seconds:.1f} s", f"{fitting:.1f} s", seconds <= fitting
        )
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    report("  peak memory", f"{gigabytes:.2f} GB", "1 GB", gigabytes <= 1)


def main():
    parts = {part.__name__: part for part in (scale, selection, meta_analyses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    for name in arguments.parts or parts:
        parts[name](arguments.replicates)


if __name__ == "__main__":
    main()
