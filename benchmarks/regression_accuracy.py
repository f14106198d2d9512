"""Error and coverage of `regress` under its defaults, at 500 rows and three terms.

python -m benchmarks.regression_accuracy [--quick] [--replicates N]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import ptjax
from benchmarks.measure import report
from benchmarks.regression_cases import ERRORS, simulate
from ptjax.studies import on_host, run_study

MOST_RMSE_RATIO = {"normal": 1.1, "t3": 0.85, "log-normal": 0.5, "bimodal": 0.5}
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    for name, most in MOST_RMSE_RATIO.items():
        found = study(name, 3 if arguments.quick else arguments.replicates)
        ratio, error = found["rmse_ratio"], found["rmse_ratio_se"]
        figure = f"{ratio:.3f} ± {error:.3f}"
        report(f"{name}: slopes' RMSE over least squares'", figure, f"≤ {most}", ratio <= most)
        for key in ("slopes", "predictions", "intercept", "error density"):
            share, target = found[key], "0.86 to 0.94"
            report(
                f"{name}: 90% coverage of the {key}",
                f"{share:.3f} ± {found[key + '_se']:.3f}",
                target if key in ("slopes", "predictions") else None,
                0.86 <= share <= 0.94,
            )
        good = found["replicates"] - found["failed"] - found["not_converged"]
        report(f"{name}: fits that converged", f"{good:.0f} of {found['replicates']:.0f}")


if __name__ == "__main__":
    main()
