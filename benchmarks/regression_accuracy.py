"""Error and coverage of `regress` under its defaults, at 500 rows and three terms.

python -m benchmarks.regression_accuracy [--quick] [--replicates N]
"""

import argparse
import warnings

import numpy as np

import ptjax
from benchmarks.measure import report
from benchmarks.regression_cases import ERRORS, simulate

MOST_RMSE_RATIO = {"normal": 1.1, "t3": 0.85, "log-normal": 0.5, "bimodal": 0.5}
NUM_ROWS, NUM_NEW_ROWS = 500, 8


def replicate(name, seed):
    rng, truth = np.random.default_rng([seed, list(ERRORS).index(name)]), ERRORS[name]
    frame, design, beta = simulate(rng, name, NUM_ROWS)
    fit = ptjax.regress("y ~ .", frame, seed=seed, progress=False)
    summary = fit.summary()
    covered = ((summary["lower"] < beta) & (beta < summary["upper"])).to_numpy()
    new = simulate(rng, name, NUM_NEW_ROWS)[1]
    fit = fit.thinned(256)
    ends = fit.predictive_quantiles(new, [0.05, 0.95]) - (new @ beta)[:, None]
    band = fit.error_density(truth.rvs(64, random_state=rng))
    density = truth.pdf(band["x"])
    return {
        "ours": np.mean((summary["mean"].to_numpy() - beta)[1:] ** 2),
        "least squares": np.mean((np.linalg.lstsq(design, frame["y"])[0] - beta)[1:] ** 2),
        "slopes": covered[1:].mean(),
        "predictions": np.diff(truth.cdf(ends)).mean(),
        "intercept": covered[0],
        "error density": np.mean((band["pdf_lower"] < density) & (density < band["pdf_upper"])),
        "converged": fit.diagnostics.converged,
    }


def standard_error(values):
    return np.std(values, ddof=1) / np.sqrt(len(values))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
    for name, most in MOST_RMSE_RATIO.items():
        rows = [
            replicate(name, seed) for seed in range(3 if arguments.quick else arguments.replicates)
        ]
        found = {key: np.array([row[key] for row in rows], float) for key in rows[0]}
        ours, theirs = found["ours"], found["least squares"]
        ratio = np.sqrt(ours.mean() / theirs.mean())
        error = ratio * standard_error(ours / ours.mean() - theirs / theirs.mean()) / 2
        figure = f"{ratio:.3f} ± {error:.3f}"
        report(f"{name}: slopes' RMSE over least squares'", figure, f"≤ {most}", ratio <= most)
        for key in ("slopes", "predictions", "intercept", "error density"):
            share, target = found[key].mean(), "0.86 to 0.94"
            report(
                f"{name}: 90% coverage of the {key}",
                f"{share:.3f} ± {standard_error(found[key]):.3f}",
                target if key in ("slopes", "predictions") else None,
                0.86 <= share <= 0.94,
            )
        report(f"{name}: fits that converged", f"{found['converged'].sum():.0f} of {len(rows)}")


if __name__ == "__main__":
    main()
