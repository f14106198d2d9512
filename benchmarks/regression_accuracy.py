"""Error and coverage of `regress` under its defaults: four error shapes, and awkward tables.

python -m benchmarks.regression_accuracy [--quick] [--replicates N] [--only NAME ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import ptjax
from benchmarks.measure import report
from benchmarks.regression_cases import AWKWARD, ERRORS, simulate
from ptjax.studies import on_host, run_study

MOST_RMSE_RATIO = {"normal": 1.05, "t3": 0.825, "log-normal": 0.231, "bimodal": 0.363}
NUM_ROWS, NUM_NEW_ROWS = 500, 8
# As a study writes each of ERRORS, with the median that must be taken off.
POPULATIONS = {
    "normal": ("Normal(0, 1)", 0),
    "t3": ("StudentT(3)", 0),
    "log-normal": ("LogNormal(0, 1)", 1),
    "bimodal": ("0.5 * Normal(-1, 0.3) + 0.5 * Normal(1, 0.3)", 0),
}
BETA = np.array([1, 1.5, 2])


def default_fit(seed, data, name):
    """`regress` itself, on the host, since its predictions and error density are scored too."""
    rng, truth = np.random.default_rng(seed), ERRORS[name]
    y = data["y"] + BETA[0] - POPULATIONS[name][1]
    frame = pd.DataFrame(data["x"]).add_prefix("x").assign(y=y)
    fit = ptjax.regress("y ~ .", frame, seed=seed, progress=False)
    summary, converged = fit.summary(), fit.diagnostics.converged
    new = simulate(rng, name, NUM_NEW_ROWS)[1]
    fit = fit.thinned(256)
    ends = fit.predictive_quantiles(new, [0.05, 0.95]) - (new @ BETA)[:, None]
    band = fit.error_density(truth.rvs(64, random_state=rng))
    density = truth.pdf(band["x"])
    return {
        **{key: summary[key].iloc[1:] for key in ("mean", "lower", "upper")},
        "predictions": np.diff(truth.cdf(ends)).mean(),
        "intercept": summary["lower"].iloc[0] < BETA[0] < summary["upper"].iloc[0],
        "error density": np.mean((band["pdf_lower"] < density) & (density < band["pdf_upper"])),
        "converged": converged,
    }


def study(name, replicates):
    scenario = {"data": "regression", "population": POPULATIONS[name][0], "size": NUM_ROWS}
    config = {
        "replicates": replicates,
        "reference": "raw",
        "scenarios": {name: scenario | {"slopes": BETA[1:].tolist()}},
        "methods": {"raw": {}, "default": {"name": name}},
    }
    summary = run_study(config, methods={"default": on_host(default_fit)}).summary()
    return summary.loc[name, "default"].rename({"coverage": "slopes", "coverage_se": "slopes_se"})


def awkward(case, replicates):
    found = []
    for seed in range(replicates):
        x, y, slope = case(np.random.default_rng([2027, seed]))
        fit = ptjax.regress("y ~ x", {"x": x, "y": y}, seed=seed, progress=False)
        mean, _, lower, upper, *_ = fit.summary().loc["x"]
        found.append([lower < slope < upper, mean, fit.diagnostics.converged])
    share, mean, converged = np.mean(found, axis=0)
    figure = f"{share:.3f} ± {np.sqrt(0.09 / replicates):.3f}; mean slope {mean:.3f} for {slope}; "
    figure += f"{converged:.1%} converged"
    report(f"{case.__name__}: 90% coverage", figure, "0.87 to 0.94", 0.87 <= share <= 0.94)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--replicates", type=int, default=200)
    names = [*ERRORS, *(case.__name__ for case in AWKWARD)]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    replicates = 3 if arguments.quick else arguments.replicates
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    for case in AWKWARD:
        if case.__name__ in arguments.only:
            awkward(case, replicates)
    for name in filter(ERRORS.__contains__, arguments.only):
        found, most = study(name, replicates), MOST_RMSE_RATIO[name]
        ratio, error = found["rmse_ratio"], found["rmse_ratio_se"]
        figure = f"{ratio:.3f} ± {error:.3f}"
        report(f"{name}: slopes' RMSE over least squares'", figure, f"≤ {most}", ratio <= most)
        for key in ("slopes", "predictions", "intercept", "error density"):
            share, target = found[key], "0.87 to 0.94"
            report(
                f"{name}: 90% coverage of the {key}",
                f"{share:.3f} ± {found[key + '_se']:.3f}",
                target if key in ("slopes", "predictions") else None,
                0.87 <= share <= 0.94,
            )
        good = found["replicates"] - found["failed"] - found["not_converged"]
        report(f"{name}: fits that converged", f"{good:.0f} of {found['replicates']:.0f}")


if __name__ == "__main__":
    main()
