"""Discoveries with few replicates and with covariates, beside limma's and IHW's.

python -m benchmarks.many_tests [variances] [covariates] [real] [speed]
"""

import argparse
import resource

import numpy as np
import pandas as pd
from scipy import special, stats

import ptjax
from benchmarks.baselines.r_peers import find_rscript, run_peer
from benchmarks.measure import data_file, report, timed

LEVEL, GENES = 0.1, 10_000
VARIANCES = {
    "inverse gamma": lambda rng, x: 4 / rng.chisquare(4, len(x)),
    "two humps": lambda rng, x: np.exp(rng.normal(rng.choice([-1.5, 1.0], len(x)), 0.2)),
    "trended": lambda rng, x: np.exp(-1.2 * x) * 10 / rng.chisquare(10, len(x)),
}


def simulate_genes(rng, variances, df, size=GENES, scaled=False):
    """A tenth have an effect, which is `scaled` by the gene's own sd or independent of it."""
    x = rng.normal(size=size)
    sds = np.sqrt(VARIANCES[variances](rng, x))
    effects = (rng.random(size) < 0.1) * rng.normal(0, 4 * (sds if scaled else 0 * sds + 1))
    errors = sds * np.sqrt(rng.chisquare(df, size) / df)
    return effects, pd.DataFrame({"y": rng.normal(effects, sds), "se": errors, "df": df, "x": x})


def by_limma(genes, trend=False):
    """Benjamini and Hochberg's adjusted p-values, or NaN without limma."""
    if not find_rscript("limma"):
        return np.full(len(genes), np.nan)
    columns = genes.to_numpy().T[: 3 + trend]
    return stats.false_discovery_control(
        run_peer("limma", columns, peer="limma" + "_trend" * trend)
    )


def by_ihw(z, x):
    if not find_rscript("IHW"):
        return np.full(len(z), np.nan)
    return run_peer("IHW", [[LEVEL], 2 * special.ndtr(-np.abs(z)), x])


def shrink_genes(genes, covariates=None):
    y, se, df = genes.to_numpy().T[:3]
    table = genes if covariates else None
    return ptjax.shrink(ptjax.NormalData(y, se, df=df), null=0, covariates=covariates, table=table)


def score(q_values, effects):
    """The true discoveries, and the share of all the discoveries that are false."""
    found = np.asarray(q_values) <= LEVEL
    return np.sum(found & (effects != 0)), np.sum(found & (effects == 0)) / max(found.sum(), 1)


def variances(replicates, names=tuple(VARIANCES)):
    for name in names:
        for df in (2, 4, 10):
            rows, trend = [], name == "trended"
            for seed in range(replicates):
                rng = np.random.default_rng([df, seed])
                effects, genes = simulate_genes(rng, name, df, scaled=seed % 2)
                seconds, found = timed(lambda: shrink_genes(genes, "x" * trend or None).summary())  # noqa: B023
                covered = (found["lower"] <= effects) & (effects <= found["upper"])
                peers = [score(by_limma(genes, x), effects)[0] for x in (False, trend)]
                own = score(found["q_value"], effects)
                rows.append([*own, covered.mean(), *peers, seconds])
            true, fdr, coverage, limma, best, seconds = np.mean(rows, axis=0)
            figure = (
                f"FDR {fdr:.3f}, coverage {coverage:.3f}, true {true:.0f} for limma's {limma:.0f}"
                f"{f' and {best:.0f} with its trend' * trend}, {seconds:.1f} s"
            )
            gain = 1 if name == "inverse gamma" else 1.15
            met = fdr <= 0.11 and coverage >= 0.88 and true >= max(gain * limma, best)
            report(f"{name}, {df} df", figure, f"0.11, 0.88, {gain} times", met)


def covariates(replicates):
    """The share of effects rises with x in a logistic curve, in a step, or not at all."""
    shares = {
        "logistic": lambda x: special.expit(-2.7 + 1.3 * x),
        "step": lambda x: np.where(x > 0.8, 0.4, 0.02),
        "useless": lambda x: 0.1 + 0 * x,
    }
    for name, share in shares.items():
        rows = []
        for seed in range(replicates):
            rng = np.random.default_rng(seed)
            x = rng.normal(size=GENES)
            effects = (rng.random(GENES) < share(x)) * rng.normal(
                2 * (seed % 2), 3 - seed % 2 * 2, GENES
            )
            data = ptjax.NormalData(z := rng.normal(effects), 1)
            fits = (
                ptjax.shrink(data, null=0, **own)
                for own in ({"covariates": "x", "table": {"x": x}}, {})
            )
            own, plain = (score(fit.summary()["q_value"], effects) for fit in fits)
            rows.append([*own, plain[0], score(by_ihw(z, x), effects)[0]])
        true, fdr, plain, ihw = np.mean(rows, axis=0)
        figure = f"FDR {fdr:.3f}, true {true:.0f}; {plain:.0f} without x, IHW {ihw:.0f}"
        met = fdr <= 0.11 and (true >= 0.98 * plain if name == "useless" else true > ihw)
        report(f"covariate: {name}", figure, "0.11, and IHW's or 98%", met)


def real(_):
    if data_file("ibrutinib") is None:
        return report("real tables", "skipped: PTJAX_DATA_DIR is not set")
    for name, formula in (("ibrutinib", None), ("airway_limma", "mean_log_count")):
        genes = pd.read_csv(data_file(name))
        seconds, found = timed(lambda: shrink_genes(genes, formula).summary())  # noqa: B023
        counts = [
            np.sum(x <= 0.05)
            for x in (found["q_value"], found["s_value"], by_limma(genes, bool(formula)))
        ]
        report(f"{name} at 5%", "q {}, s {}, limma {}".format(*counts) + f", {seconds:.1f} s")
    genes = pd.read_csv(data_file("airway_deseq2"))
    data, formula = ptjax.NormalData(genes["estimate"], genes["se"]), "np.log(base_mean)"
    seconds, found = timed(
        lambda: ptjax.shrink(data, null=0, covariates=formula, table=genes).summary()
    )
    ihw = by_ihw(genes["estimate"] / genes["se"], genes["base_mean"])
    counts = [np.sum(x <= LEVEL) for x in (found["q_value"], found["s_value"], ihw)]
    return report(
        "airway_deseq2 at 10%", "q {}, s {}, IHW {}".format(*counts) + f", {seconds:.1f} s"
    )


def speed(replicates):
    """A fit and its summary, on new data each time. The first round compiles."""
    times = []
    for seed in range(1 + replicates):
        genes = simulate_genes(np.random.default_rng(seed), "inverse gamma", 4, 50_000)[1]
        # The same genes, as a user with no df= would give them.
        known = ptjax.NormalData(genes["y"], genes["se"])
        fits = lambda: shrink_genes(genes).summary(), lambda: ptjax.shrink(known, null=0).summary()  # noqa: B023
        times.append([timed(fit)[0] for fit in fits])
    own, known = np.median(times[1:], axis=0)
    report("50,000 genes", f"{own:.2f} s, and {known:.2f} s as known", "3 times", own <= 3 * known)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("peak memory", f"{peak:.2f} GB", 1.5, peak <= 1.5)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (variances, covariates, real, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--replicates", type=int, default=4)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.replicates)
