"""Every figure and number of Lavine (1994) and Goldstein (1975), beside the printed values.

The figures go to docs/images, or to --out.
"""

import argparse
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
from numpy.polynomial import polynomial

import ptjax
from benchmarks.measure import IMAGES, report
from benchmarks.robust_bounds import ALPHA, EDGES, comb
from ptjax.cli.figures import save_figure

# Berry and Christensen's estimates under a Dirichlet process, as Lavine quotes them.
QUOTED = [0.1143, 0.2178, 0.7795]


def normal_family(sigma2, tau2, k):
    """The mixed moments when F = N(μ, σ² + kμ²) and μ ~ N(0, τ²)."""

    def moment(*orders):
        # Each moment of F is a polynomial in μ.
        by_order = [np.array([Fraction(1)]), np.array([0, Fraction(1)])]
        for j in range(1, max(orders)):
            spread = j * np.convolve([sigma2, 0, k], by_order[-2])
            by_order.append(polynomial.polyadd(np.append(0, by_order[-1]), spread))
        product = np.array([1], object)
        for order in orders:
            product = np.convolve(product, by_order[order])
        return sum(
            c * tau2**j * math.prod(range(1, 2 * j, 2)) for j, c in enumerate(product[::2].tolist())
        )

    return moment


def printed_quartic(s, t, k):
    """The coefficients of x and x³ by Goldstein's (3.18) to (3.20), with s = σ² and t = τ²."""
    b1, b2, b3 = 1 + k, 3 * k**2 + 6 * k + 1, 15 * k**3 + 45 * k**2 + 15 * k + 1
    a1, a2 = s + b1 * t, 3 * (b2 * t**2 + 2 * b1 * s * t + s**2)
    a3 = 15 * (t**3 * b3 + 3 * t**2 * s * b2 + 3 * t * s**2 * b1 + s**3)
    a4, a5 = t, 3 * (s * t + t**2 * (b1 + 2 * k))
    c1, c2, c3 = a3 * a4 - a2 * a5, a1 * a3 - a2**2, 6 * k * t**2 * (s - t)
    return float(c1 / c2), float(c3 / c2)


def example_1(folder):
    tree, options = comb(EDGES, ALPHA), {"shape": "nonincreasing", "num_samples": 2_000_000}
    sharp = ptjax.robust_bounds(tree, ptjax.Mean(), **options)
    relaxed = ptjax.robust_bounds(tree, ptjax.Mean(), method="relaxed", **options)
    for name, value, error, printed in (
        ("share of monotone draws", sharp.shape_probability, sharp.shape_probability_se, "0.818"),
        ("upper bound", sharp.upper, sharp.upper_se, "1.09"),
        ("lower bound, relaxed", relaxed.lower, relaxed.lower_se, "0.80"),
        ("lower bound, sharp", sharp.lower, sharp.lower_se, "none"),
    ):
        report(f"Lavine, Example 1: {name}", f"{value:.4f} ± {error:.4f}, printed {printed}")
    figure = ptjax.plot_partial_tree(tree, "nonincreasing", reference_cdf=lambda x: -np.expm1(-x))
    save_figure(figure, folder / "lavine-figures-1-to-3.png")


def example_2(folder):
    lots, base = ptjax.BinomialData([0, 1, 0, 0, 5, 0], 5), dist.Uniform(0, 1)
    fit = ptjax.shrink(lots, ptjax.PolyaTree(base), sampler="collapsed", num_samples=5000)
    process = ptjax.PolyaTree(base, schedule=ptjax.DirichletProcess())
    fits = {"Pólya tree": fit, "Dirichlet process": ptjax.shrink(lots, process, num_samples=20_000)}
    for name, each in fits.items():
        means = each.summary(rows=[0, 1, 4])["mean"].round(3).tolist()
        report(f"Lavine, Example 2: means, {name}", f"{means}, quoted {QUOTED}")

    names = ["lots 1, 3, 4 and 6", "lot 2", "lot 5"]
    figure = fit.plot("units", rows=[0, 1, 4], names=names, label="defect rate")
    ax = figure.axes[0]
    ax.plot(QUOTED, [0, 0, 0], "kD", clip_on=False, label="Berry and Christensen (quoted)")
    ax.legend(frameon=False, loc="upper center")
    save_figure(figure, folder / "lavine-figure-4.png")
    figure = fit.plot("pairs", names=[f"lot {lot}" for lot in range(1, 7)])
    save_figure(figure, folder / "lavine-figure-5.png")


def goldstein():
    for equation, (s, t, k), printed in (
        ("3.16", (3, 2, 0), (2 / (2 + 3), 0)),
        ("3.17", (2, 2, 1), (1 / (2 + 1), 0)),
        ("3.18", (1, 2, 0.5), printed_quartic(1, 2, 0.5)),
        ("3.18", (4, 1, 1), printed_quartic(4, 1, 1)),
    ):
        rule = ptjax.bayes_polynomial(ptjax.StatedMoments(normal_family(s, t, k)), degree=4)
        found = list(rule.monomial_coefficients().values())[1::2]
        figure = "{:.8f} x {:+.8f} x³, printed {:.8f} x {:+.8f} x³".format(*found, *printed)
        report(f"Goldstein ({equation}), σ² = {s}, τ² = {t}, k = {k}", figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=IMAGES)
    folder = parser.parse_args().out
    example_1(folder)
    example_2(folder)
    goldstein()


if __name__ == "__main__":
    main()
