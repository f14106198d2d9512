"""Convergence of the manual's NumPyro models, each beside its normal version, and Example 2."""

import argparse

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, log_likelihood
from scipy import special, stats

import ptjax
from benchmarks.measure import report
from benchmarks.numpyro_models import MODELS, TREE, clinics, compile_nuts, mixed_model, quantities
from ptjax import plotting
from ptjax.numpyro import (
    BlockedGibbs,
    SmoothMeasure,
    SummedOut,
    polya_tree,
    sample_effects,
    to_fit,
)
from ptjax.sampling.diagnostics import TARGET_R_HAT, diagnose

DEFECTS = np.array([0, 1, 0, 0, 5, 0])
EXAMPLE_2_MEANS = np.array([0.124659, 0.237412, 0.835669])
# Each model's horizontal axis, its range, and the density that the data came from.
PANELS = {
    "meta-analysis": ("effect at dose 0", (-0.5, 1.2), stats.expon(0.2 - np.log(2) / 4, 0.25).pdf),
    "mixed model": (
        "clinic's log odds",
        (-4, 4),
        lambda x: (stats.norm.pdf(x, -1.5, 0.3) + stats.norm.pdf(x, 1.5, 0.3)) / 2,
    ),
    "regression": ("y at x = 0", (-3, 7), stats.gamma(2, 1 - special.gammaincinv(2, 0.5)).pdf),
}


def pooled(draws, most=400):
    flat = {name: np.concatenate(each) for name, each in draws.items()}
    return {name: each[:: max(len(each) // most, 1)] for name, each in flat.items()}


def densities(name, draws, grid):
    """Draws of the unknown distribution's density on the data's scale, (grid, draws)."""
    unit = 2 if name == "mixed model" else 1
    loc, scale = unit * draws.get("intercept", 0), unit * draws.get("scale", 1)
    z = (grid[:, None] - loc) / scale
    if "P_masses" not in draws:
        return stats.norm.pdf(z) / scale
    kind = ptjax.RandomMeasure if name == "mixed model" else SmoothMeasure
    return np.exp(kind(TREE.partition, np.log(draws["P_masses"])).log_prob(z)) / scale


def check_model(name, num_samples):
    model, data = MODELS[name]
    print(name)
    fits = {}
    for version in ("normal", "ptjax"):
        draws, extra = compile_nuts(model, (version, *data), num_samples)(4)
        fits[version], slope = pooled(draws), draws["slope"]
        report(f"  slope, {version}", f"{slope.mean():.3f} ± {slope.std():.3f}")
    found, divergent = diagnose(quantities(draws)), extra["diverging"].mean()
    figure = f"{found.max_r_hat:.4f} (smallest ESS {found.min_ess:,.0f})"
    report("  largest R-hat", figure, f"< {TARGET_R_HAT}", found.max_r_hat < TARGET_R_HAT)
    report("  divergences", f"{divergent:.2%}", "< 1%", divergent < 0.01)
    return fits


def check_modes_and_new_clinics(fits):
    grid = np.linspace(-4, 4, 161)
    density = densities("mixed model", fits["ptjax"], grid).mean(axis=1)
    peaks = [np.argmax(np.where(side * grid > 0, density, 0)) for side in (-1, 1)]
    dip = density[peaks[0] : peaks[1]].min() / density[peaks].min()
    figure = f"{grid[peaks[0]]:.2f} and {grid[peaks[1]]:.2f}; the dip is {dip:.0%} of the lower"
    report("  modes", figure, "±1.5", np.allclose(grid[peaks], [-1.5, 1.5], atol=0.4) and dip < 0.5)

    scores = {}
    for version, draws in fits.items():
        each = log_likelihood(mixed_model, draws, version, *clinics(seed=1, size=1000))["cured"]
        scores[version] = special.logsumexp(each, axis=0) - np.log(len(each))
    gain = scores["ptjax"] - scores["normal"]
    figure = f"{gain.mean():+.3f} ± {stats.sem(gain):.3f} nats a clinic"
    report("  1,000 new clinics, against the normal", figure, "> 0", gain.mean() > 0)


def check_example_2(num_samples):
    tree, lots = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=8), ptjax.BinomialData(DEFECTS, 5)

    def model(summed_out):
        population = polya_tree("P", tree)
        with numpyro.plate("lots", 6):
            if summed_out:
                lot = SummedOut(population, lots)
            else:
                lot = dist.Binomial(5, sample_effects("rate", population))
            numpyro.sample("defects", lot, obs=DEFECTS)

    sizes = {"num_warmup": 100, "num_samples": num_samples, "num_chains": 4}
    gibbs = MCMC(BlockedGibbs(model), **sizes, chain_method="vectorized", progress_bar=False)
    gibbs.run(jax.random.key(0), True)
    routes = {
        "NUTS, summed out": compile_nuts(model, (True,), num_samples)(4)[0],
        "BlockedGibbs": gibbs.get_samples(group_by_chain=True),
        "NUTS, latent effects": compile_nuts(model, (False,), num_samples)(4)[0],
    }
    print("Example 2 at depth 8: lots with 0, 1 and 5 defects")
    for route, draws in routes.items():
        rates = draws.get("rate")
        rates = to_fit(draws["P_masses"], tree, lots).sample_units() if rates is None else rates
        rates = rates[..., [0, 1, 4]]
        ess = np.array(list(diagnose(dict(enumerate(np.moveaxis(rates, -1, 0)))).ess.values()))
        means = rates.mean(axis=(0, 1))
        gap = np.max(np.abs(means - EXAMPLE_2_MEANS) / rates.std(axis=(0, 1)) * np.sqrt(ess))
        figure = ", ".join(f"{mean:.4f}" for mean in means) + f"; largest gap {gap:.1f} s.e."
        report(f"  {route}", figure, "4 s.e.", gap < 4)


def draw_figure(fits, path):
    figure, panels = plotting.new_panels(3)
    for ax, (name, (label, ends, truth)) in zip(panels, PANELS.items(), strict=True):
        grid = np.linspace(*ends, 400)
        ours, normal = (densities(name, fits[name][each], grid) for each in ("ptjax", "normal"))
        plotting.draw_band(ax, grid, ours.mean(axis=1), *np.quantile(ours, [0.05, 0.95], 1), 0.9)
        ax.plot(grid, normal.mean(axis=1), color=plotting.ORANGE, label="normal version")
        ax.plot(grid, truth(grid), color=plotting.GREY, linestyle="--", label="truth")
        ax.set(title=name, xlabel=label, ylabel="density", ylim=(0, None))
    panels[-1].legend(frameon=False)
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--figure", help="where to save the manual's figure")
    options = parser.parse_args()
    num_samples = 100 if options.quick else 2500
    fits = {}
    for name in MODELS:
        fits[name] = check_model(name, num_samples)
        if name == "mixed model":
            check_modes_and_new_clinics(fits[name])
    if options.figure:
        draw_figure(fits, options.figure)
    check_example_2(num_samples)


if __name__ == "__main__":
    main()
