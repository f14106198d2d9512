"""Simulated tables on which a default population can go wrong, each with its oracle's estimates."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

import ptjax

_EPSILONS = np.linspace(-2, 14, 2001)[1:, None]


class Case(NamedTuple):
    data: ptjax.UnitData
    truth: np.ndarray
    oracle: np.ndarray | None = None


def dependent(rng, family, trend, fan, size=1000):
    """On the link scale, θ = centre + trend · x + spread · exp(fan · x) · ε, for a skewed ε.

    x is the log standard error, uniform on (log 0.3, log 3), or its like for counts.
    """
    x = rng.uniform(np.log(0.3), np.log(3), size)
    centre, unit = {"normal": (0, 1), "binomial": (-1.5, 0.4), "poisson": (0, 0.4)}[family]
    spread = 0.7 if trend else 1

    def value(epsilon):
        link = centre + unit * (trend * x + spread * np.exp(fan * x) * epsilon)
        return {"normal": link, "binomial": special.expit(link), "poisson": np.exp(link)}[family]

    shape = stats.gamma(4, -2, 0.5)
    truth, grid = value(shape.rvs(size, rng)), value(_EPSILONS)
    if family == "normal":
        data = ptjax.NormalData(y := rng.normal(truth, np.exp(x)), np.exp(x))
        heights = stats.norm.logpdf(y, grid, np.exp(x))
    elif family == "binomial":
        trials = np.ceil(40 * np.exp(-2 * x)).astype(int)
        data = ptjax.BinomialData(y := rng.binomial(trials, truth), trials)
        heights = stats.binom.logpmf(y, trials, grid)
    else:
        exposure = 6 * np.exp(-2 * x)
        data = ptjax.PoissonData(y := rng.poisson(truth * exposure), exposure)
        heights = stats.poisson.logpmf(y, grid * exposure)
    posterior = special.softmax(heights + shape.logpdf(_EPSILONS), axis=0)
    return Case(data, truth, np.sum(posterior * grid, axis=0))


def wald(rng, kind, size=1000):
    """Estimates whose standard errors were computed from them."""
    truth, trials = rng.beta(12, 88, size), rng.integers(100, 1001, size)
    if kind == "log odds ratios":
        truth = rng.normal(0, 0.3, size)
        risks = special.expit(special.logit(0.08) + np.outer([0, 1], truth))
        events = rng.binomial(trials, risks)
        cells = np.array([events, trials - events]) + 0.5
        odds = np.log(cells[0] / cells[1])
        return Case(ptjax.NormalData(odds[1] - odds[0], np.sqrt(np.sum(1 / cells, (0, 1)))), truth)
    if "rates" in kind:
        exposure = 200 if "equal" in kind else rng.lognormal(5.5, 0.6, size).clip(100)
        counts = rng.poisson(truth * exposure).clip(1)
        return Case(ptjax.NormalData(counts / exposure, np.sqrt(counts) / exposure), truth)
    trials = 200 if "equal" in kind else trials
    y = rng.binomial(trials, truth).clip(1) / trials
    columns = y, np.sqrt(y * (1 - y) / trials)
    return Case(ptjax.NormalData(*(np.round(columns, 3) if "rounded" in kind else columns)), truth)


WALD = (
    *("proportions, equal trials", "proportions", "proportions, rounded"),
    *("rates, equal exposure", "rates", "log odds ratios"),
)


def two_groups(rng, gap, size):
    truth = rng.normal(gap * (np.arange(size) % 2), 0.5)
    return Case(ptjax.NormalData(rng.normal(truth), 1), truth)


def rare_rates(rng, size=200):
    truth, trials = rng.beta(0.5, 200, size), rng.integers(5, 201, size)
    return Case(ptjax.BinomialData(rng.binomial(trials, truth), trials), truth)
