"""The default of `shrink` where precision matters, groups are far apart, or events are rare.

Every fit runs until it converges. Ratios are of RMSEs, and coverage is of 90% intervals.
"""

import argparse

import numpy as np
import pandas as pd

import ptjax
from benchmarks import shrink_cases as cases
from benchmarks.measure import data_file, report

SEED = 20_270_104


def replicates(count, make, *arguments):
    return [make(np.random.default_rng([SEED, index]), *arguments) for index in range(count)]


def summary(data, **options):
    fit = ptjax.shrink(data, progress=False, **options)
    return fit.summary()


def ratio(tables, rivals, simulated):
    """With its standard error, by the delta method on the pairs."""
    errors = np.array(
        [
            [np.mean((np.asarray(x) - case.truth) ** 2) for x in (table["mean"], rival)]
            for table, rival, case in zip(tables, rivals, simulated, strict=True)
        ]
    )
    value, relative = np.sqrt(np.divide(*errors.mean(axis=0))), errors / errors.mean(axis=0)
    return value, f"{value:.4f} ± {value / 2 * np.std(np.diff(relative)) / len(errors) ** 0.5:.4f}"


def coverage(tables, simulated):
    """Over all units with its standard error, and in the worst fifth by precision."""
    fifths = []
    for table, case in zip(tables, simulated, strict=True):
        covered = ((table["lower"] <= case.truth) & (case.truth <= table["upper"])).to_numpy()
        order = np.argsort(case.data.family.log_precision(case.data.columns), kind="stable")
        fifths.append([x.mean() for x in np.array_split(covered[order], 5)])
    each, worst = np.mean(fifths, axis=1), np.mean(fifths, axis=0).min()
    text = f"coverage {each.mean():.3f} ± {each.std() / len(each) ** 0.5:.3f}"
    return each.mean(), f"{text}, worst fifth {worst:.3f}"


def dependence(count, families=("normal", "binomial", "poisson")):
    for family in families:
        for name, slopes in (("trend", (-1.2, 0)), ("fan", (0, 0.8))):
            simulated = replicates(count, cases.dependent, family, *slopes)
            tables = [summary(case.data) for case in simulated]
            value, text = ratio(tables, [case.oracle for case in simulated], simulated)
            report(
                f"{name}, {family}",
                f"{text}; {coverage(tables, simulated)[1]}",
                1.02,
                value <= 1.02,
            )


def against_no_precision(name, simulated, most):
    tables = [summary(case.data) for case in simulated]
    rivals = [summary(case.data, by_precision=False)["mean"] for case in simulated]
    (value, text), (share, covered) = ratio(tables, rivals, simulated), coverage(tables, simulated)
    report(name, f"{text}; {covered}", f"{most} and 0.86", value <= most and share >= 0.86)


def independence(count):
    against_no_precision(
        "no dependence", replicates(2 * count, cases.dependent, "normal", 0, 0), 1.007
    )


def wald(count):
    for kind in cases.WALD:
        against_no_precision(f"Wald errors: {kind}", replicates(count, cases.wald, kind), 1.02)


def groups(count):
    for size in (250, 1000):
        for gap in (20, 100, 1e4):
            simulated, rivals = replicates(count, cases.two_groups, gap, size), []
            for case in simulated:
                alone = [summary(case.data.take(np.arange(k, size, 2)))["mean"] for k in (0, 1)]
                rivals.append(np.column_stack(alone).ravel())
            tables = [summary(case.data) for case in simulated]
            value, text = ratio(tables, rivals, simulated)
            figure = f"{text}; {coverage(tables, simulated)[1]}"
            report(f"two groups, {size:,} units, gap {gap:g}", figure, 1.03, value <= 1.03)


def rare(count):
    simulated = replicates(10 * count, cases.rare_rates)
    share, text = coverage([summary(case.data) for case in simulated], simulated)
    report("rare rates", text, 0.86, share >= 0.86)


def small_sd(count):
    for size in (37, 1000):
        covered = []
        for index in range(10 * count):
            rng = np.random.default_rng([SEED, index])
            errors = np.full(size, 0.2) if index % 2 else 0.2 * rng.lognormal(0, 0.3, size)
            fit = ptjax.shrink(ptjax.NormalData(rng.normal(0, np.hypot(errors, 0.02)), errors))
            edges = np.sinh(np.linspace(-5, 5, 161)) * 0.02
            masses, x = (
                np.diff(fit.thinned(512).population_cdf(edges)),
                (edges[1:] + edges[:-1]) / 2,
            )
            low, high = np.quantile(np.sqrt(masses @ x**2 - (masses @ x) ** 2), [0.05, 0.95])
            covered.append(low <= 0.02 <= high)
        name = f"an sd of a tenth of the error, {size:,} units"
        report(name, f"covered in {np.mean(covered):.3f}", 0.85, np.mean(covered) >= 0.85)


def smoothness(count):
    changes = []
    for index in range(count):
        rng = np.random.default_rng([SEED, index])
        exposure = rng.uniform(0.5, 5, 3000) if index % 2 else 1
        fit = ptjax.shrink(
            ptjax.PoissonData(rng.poisson(rng.gamma(16, 1, 3000) * exposure), exposure)
        )
        density = fit.population(np.linspace(*fit.new_unit_quantiles([0.02, 0.98]), 400))["pdf"]
        changes.append(np.exp(np.abs(np.diff(np.log(density))).max()) - 1)
    report(
        "Gamma(16): largest step of the density", f"{max(changes):.1%}", "15%", max(changes) < 0.15
    )


def real_tables(count):
    if data_file("milk") is None:
        return report("real tables", "skipped: PTJAX_DATA_DIR is not set")
    batters = pd.read_csv(data_file("lahman_career"))
    batters["hits"] = summary(ptjax.BinomialData(batters["y"], batters["n"]))["mean"] * batters["n"]
    bands = batters.groupby(pd.cut(batters["n"], [0, 5, 20, 50, 200, 1000, 3000, np.inf])).sum()
    pooled = bands["y"] / bands["n"]
    gaps = (bands["hits"] / bands["n"] - pooled) / np.sqrt(pooled * (1 - pooled) / bands["n"])
    report("batters: bands, in binomial s.e.", gaps.round(1).tolist(), 2, gaps.abs().max() < 2)

    # REML's estimates and standard errors, from metafor 3.8-1.
    for name, formula, reml, errors in (
        (
            "milk",
            "C(major_area)",
            [0.96819, 0.13278, 0.22695, -0.2413],
            [0.06936, 0.103, 0.09233, 0.08162],
        ),
        ("meta_bcg", "latitude", [0.25146, -0.029102], [0.2491, 0.007196]),
    ):
        table = pd.read_csv(data_file(name))
        data = ptjax.NormalData(table["estimate"], table["se"])
        fit = ptjax.shrink(data, covariates=formula, table=table, by_precision=False)
        gaps = (fit.coefficients()["mean"] - reml) / errors
        report(
            f"{name}: from REML, in its s.e.", gaps.round(2).tolist(), 0.5, gaps.abs().max() < 0.5
        )

    # The coupled bootstrap: add noise, and score against a copy that is independent of the result.
    tracts, removed = pd.read_csv(data_file("atlas_income_rank")), []
    y, se = tracts["estimate"], tracts["se"]

    def share_removed(noise):
        data = ptjax.NormalData(y + noise, se / 0.9**0.5)
        found = summary(data, covariates="C(cz)", table=tracts)["mean"]
        raw_loss, loss = (np.mean((x - (y - 9 * noise)) ** 2) for x in (y + noise, found))
        return (raw_loss - loss) / np.mean(se**2 / 0.9)

    for index in range(max(count // 2, 2)):
        # Both signs of a noise of exactly the expected size, which removes most of the chance.
        noise = np.random.default_rng([SEED, index]).normal(0, se)
        noise *= np.linalg.norm(se) / np.linalg.norm(noise) / 3
        removed.append((share_removed(noise) + share_removed(-noise)) / 2)
    figure = f"{np.mean(removed):.3f} ± {np.std(removed, ddof=1) / len(removed) ** 0.5:.3f}"
    report("tracts: share of the raw risk removed", figure, 0.75, np.mean(removed) >= 0.75)


PARTS = (dependence, independence, wald, groups, rare, small_sd, smoothness, real_tables)


def main():
    parts = {each.__name__: each for each in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--replicates", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.replicates)


if __name__ == "__main__":
    main()
