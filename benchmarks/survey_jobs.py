"""The jobs that `survey` times. Each makes its input from a size, and returns the timed call.

A call does all that a user waits for: imports, summaries, a plot and saving. The inputs are of
kinds that no default was tuned on.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np

import ptjax

ROOT = Path(__file__).parents[1]
JOBS = {}


def job(name, *sizes):
    """The sizes are small, large, and ten times large."""

    def register(make):
        JOBS[name] = make, sizes
        return make

    return register


def lumpy(rng, size):
    return np.where(rng.random(size) < 0.8, rng.gumbel(size=size), rng.normal(-4, 0.4, size))


def units(rng, size):
    errors = rng.lognormal(0, 0.3, size)
    return {"estimate": rng.normal(lumpy(rng, size), errors), "error": errors}


def rows(rng, size):
    a, b = rng.normal(size=size), rng.exponential(size=size)
    return {"a": a, "b": b, "y": a - b + lumpy(rng, size)}


def finish(fit, save=True):
    import matplotlib.pyplot as plt

    fit.summary()
    fit.plot()
    plt.savefig("plot.png")
    plt.close("all")
    if save:
        fit.save("fit.npz")


def command(columns, verb, *options):
    table = np.column_stack(list(columns.values()))
    np.savetxt("in.csv", table, "%.9g", ",", header=",".join(columns), comments="")
    return [verb, "in.csv", *options, "--plot", "plot.png"]


@job("shrink, driver", 50, 10**5, 10**6)
def shrink(rng, size):
    columns = units(rng, size).values()
    return lambda: finish(ptjax.shrink(ptjax.NormalData(*columns)))


@job("shrink, counts, driver", 50, 10**4, 10**5)
def shrink_counts(rng, size):
    trials = rng.geometric(0.02, size)
    successes = rng.binomial(trials, 1 / (1 + np.exp(1 - lumpy(rng, size) / 3)))
    return lambda: finish(ptjax.shrink(ptjax.BinomialData(successes, trials)))


@job("shrink, command", 50, 10**5, 10**6)
def shrink_command(rng, size):
    options = "--normal estimate error --out out.csv --save fit.npz"
    return command(units(rng, size), "shrink", *options.split())


def with_covariates(rng, size):
    columns = units(rng, size) | {"x": rng.normal(size=size), "g": rng.integers(12, size=size)}
    columns["estimate"] += columns["x"] + np.sin(columns["g"])
    return columns, "--covariates x+C(g)", {"covariates": "x + C(g)", "table": columns}


def many_tests(rng, size):
    sds = rng.lognormal(0, 0.3, size)
    estimates = rng.normal((rng.random(size) < 0.2) * 2 * lumpy(rng, size), sds)
    columns = {"estimate": estimates, "error": sds * np.sqrt(rng.chisquare(5, size) / 5)}
    return columns, "--df 5 --null 0", {"null": 0, "df": 5}


def selected(rng, size):
    columns = units(rng, 4 * size)
    seen = (columns["estimate"] > 1.96 * columns["error"]) | (rng.random(4 * size) < 0.3)
    columns = {name: x[seen][:size] for name, x in columns.items()}
    return columns, "--selection 1.96", {"selection": ptjax.SignificanceFilter(z=[1.96])}


def bounded(rng, size):
    errors = rng.lognormal(-0.5, 0.3, size)
    columns = {"estimate": rng.normal(rng.gamma(2, size=size), errors), "error": errors}
    return columns, "--at-least 0", {"support": (0, None)}


def add_shrink_jobs(name, make, *sizes):
    """`make` gives the columns, and one option as flags and as keywords."""

    @job(f"shrink, {name}, driver", *sizes)
    def driver(rng, size):
        columns, _, options = make(rng, size)
        given = columns["estimate"], columns["error"]
        data = partial(ptjax.NormalData, *given, df=options.pop("df", None))
        return lambda: finish(ptjax.shrink(data(), **options))

    @job(f"shrink, {name}, command", *sizes)
    def by_command(rng, size):
        columns, flags, _ = make(rng, size)
        return command(columns, "shrink", *f"--normal estimate error --out out.csv {flags}".split())


add_shrink_jobs("covariates", with_covariates, 50, 1000, 10_000)
add_shrink_jobs("many tests", many_tests, 300, 5000, 50_000)
add_shrink_jobs("selection", selected, 50, 500, 5000)
add_shrink_jobs("support", bounded, 50, 1000, 10_000)


def outcomes(rng, size, count):
    shared = lumpy(rng, size)[:, None] / 2
    errors = rng.lognormal(0, 0.3, (size, count))
    return rng.normal(shared + rng.laplace(size=errors.shape) / 2, errors), errors


@job("shrink, 2 outcomes, driver", 50, 200, 2000)
def two_outcomes(rng, size):
    columns = outcomes(rng, size, 2)
    return lambda: finish(ptjax.shrink(ptjax.MultivariateNormalData(*columns)))


@job("shrink, 10 outcomes, driver", 50, 1000, 10_000)
def ten_outcomes(rng, size):
    columns = outcomes(rng, size, 10)
    return lambda: finish(ptjax.shrink(ptjax.MultivariateNormalData(*columns)))


@job("shrink, 2 outcomes, command", 50, 200, 2000)
def outcomes_command(rng, size):
    columns = dict(zip("abst", np.hstack(outcomes(rng, size, 2)).T, strict=True))
    options = "--normal a s --normal b t --out out.csv"
    return command(columns, "shrink", *options.split())


@job("decisions on a fit, driver", 50, 2000, 20_000)
def decisions(rng, size):
    data = ptjax.NormalData(*units(rng, size).values())
    fit = ptjax.shrink(data)
    return lambda: (
        fit.top(size // 10),
        fit.total(fit.discoveries(above=0, fdr=0.1)["selected"]),
        fit.forecast(data),
        fit.population_summary(),
    )


@job("density, 3 dimensions, driver", 50, 10**4, 10**5)
def point_density(rng, size):
    points = outcomes(rng, size, 3)[0]
    return lambda: finish(ptjax.fit_density(points))


@job("two samples, 3 dimensions, driver", 50, 10**4, 10**5)
def point_samples(rng, size):
    x, y = (outcomes(rng, size, 3)[0] for _ in range(2))
    return lambda: finish(ptjax.two_sample(x, y))


@cache
def compiled_shrink():
    import jax
    import numpyro.distributions as dist

    import ptjax
    from ptjax.empirical_bayes.on_device import shrink_kernel
    from ptjax.empirical_bayes.tables import choose_tree

    family = ptjax.NormalData.likelihood
    choice = choose_tree(family, ptjax.PolyaTree(dist.Normal(0.0, 2.0)))
    kernel = jax.jit(lambda columns: shrink_kernel(jax.random.key(0), family, columns, choice))

    def call(columns):
        with jax.enable_x64(True):
            return jax.device_get(kernel(columns))

    return call


@job("shrink, kernel", 50, 200, 2000)
def shrink_by_kernel(rng, size):
    columns = tuple(units(rng, size).values())
    return lambda: compiled_shrink()(columns)


@cache
def compiled_nuts():
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    from ptjax.numpyro import polya_tree, shifted

    tree = ptjax.PolyaTree(dist.Normal(), depth=5)

    def model(x, y):
        errors = polya_tree("P", tree, smooth=True)
        mean = numpyro.sample("slope", dist.Normal()) * x
        numpyro.sample("y", shifted(errors, mean, 2.5), obs=y)

    @jax.jit
    def run(x, y):
        mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=500, progress_bar=False)
        mcmc.run(jax.random.key(0), x, y)
        return mcmc.get_samples()

    return lambda x, y: jax.device_get(run(x, y))


@job("regression, NumPyro", 50, 500, 5000)
def numpyro_regression(rng, size):
    x, errors = rng.normal(size=size), lumpy(rng, size)
    return lambda: compiled_nuts()(x, x + errors)


@job("regress, driver", 50, 2000, 20_000)
def regress(rng, size):
    columns = rows(rng, size)
    return lambda: finish(ptjax.regress("y ~ a + b", columns))


@job("regress, command", 50, 2000, 20_000)
def regress_command(rng, size):
    return command(rows(rng, size), "regress", "--formula", "y ~ a + b", "--save", "fit.npz")


@job("density, driver", 50, 10**6, 10**7)
def density(rng, size):
    x = lumpy(rng, size)
    return lambda: finish(ptjax.fit_density(x))


@job("density, censored, driver", 50, 1000, 10_000)
def censored(rng, size):
    times, ends = np.exp(lumpy(rng, size) / 3), rng.exponential(3, size)
    events = np.minimum(times, ends), times <= ends
    return lambda: finish(
        ptjax.fit_density(ptjax.CensoredData.from_events(*events), support=(0, None))
    )


@job("density, command", 50, 10**5, 10**6)
def density_command(rng, size):
    return command({"x": lumpy(rng, size)}, "density", "x", "--out", "out.csv")


@job("two samples, driver", 50, 10**5, 10**6)
def two_sample(rng, size):
    x, y = lumpy(rng, (2, size))
    return lambda: finish(ptjax.two_sample(x, y), save=False)


@job("goodness of fit, driver", 50, 10**4, 10**5)
def goodness(rng, size):
    x = lumpy(rng, size)
    return lambda: finish(ptjax.goodness_of_fit(x, "normal"), save=False)


@job("compare, command", 50, 10**5, 10**6)
def compare_command(rng, size):
    return command(rows(rng, size), "compare", "a", "--against", "y")


@job("tree update and evidence, kernel", 50, 10**6, 10**7)
def tree(rng, size):
    x = lumpy(rng, size)

    def call():
        import numpyro.distributions as dist

        prior = ptjax.PolyaTree(dist.Normal(0.0, 3.0), depth=10)
        return float(prior.update(x).cdf(0.0)), float(prior.log_evidence(x))

    return call


@job("bounds (draws), driver", 10**4, 10**6, 10**7)
def bounds(rng, size):
    def call():
        stated = ptjax.tree_from_quantiles((0, 9), [0.4, 0.7, 0.9], [1, 2, 4], sample_size=60)
        return ptjax.robust_bounds(stated, ptjax.Moment(2), "nonincreasing", num_samples=size)

    return call


@job("bounds (data rows), command", 50, 10**5, 10**6)
def bounds_command(rng, size):
    verb, *rest = command({"x": rng.exponential(size=size) % 4}, "bounds", "--column", "x")
    return [verb, str(ROOT / "configs" / "exponential_bounds.toml"), *rest]


@job("polynomial rule (sample size), driver", 5, 10**4, 10**5)
def polynomial(rng, size):
    x = rng.exponential(size=size)

    def call():
        import numpyro.distributions as dist

        prior = ptjax.PolyaTree(dist.Exponential(1.0))
        return ptjax.bayes_polynomial(prior, degree=4, sample_size=size)(x)

    return call


STUDY = """replicates = {}
[scenarios.rates]
data = "poisson"
population = "Gamma(3, 2)"
size = 50
[methods.tree]
base = "Gamma(2, 1)"
depth = 5
[methods.raw]
"""


@job("study (replicates), driver", 16, 50, 500)
def study(rng, size):
    Path("study.toml").write_text(STUDY.format(size))
    return lambda: finish(ptjax.run_study("study.toml"), save=False)


@job("study (replicates), command", 16, 50, 500)
def study_command(rng, size):
    Path("study.toml").write_text(STUDY.format(size))
    return ["study", "study.toml", "--out", f"results-{rng.integers(10**9)}"]
