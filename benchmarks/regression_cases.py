"""Simulated regressions whose errors have median zero and a known distribution."""

import numpy as np
import pandas as pd
from scipy import stats


class Bimodal:
    """±1 + N(0, 0.3²), with the methods of a SciPy distribution that are needed here."""

    modes = (stats.norm(-1, 0.3), stats.norm(1, 0.3))

    def rvs(self, size, random_state):
        return random_state.choice([-1, 1], size) + 0.3 * random_state.normal(size=size)

    def pdf(self, x):
        return sum(mode.pdf(x) for mode in self.modes) / 2

    def cdf(self, x):
        return sum(mode.cdf(x) for mode in self.modes) / 2


ERRORS = {
    "normal": stats.norm(),
    "t3": stats.t(3),
    "log-normal": stats.lognorm(1, loc=-1),
    "bimodal": Bimodal(),
}


def simulate(rng, errors, num_rows, num_terms=3):
    """A table for the formula "y ~ .", its design matrix, and the true coefficients."""
    covariates = rng.normal(size=(num_rows, num_terms - 1))
    design, beta = np.column_stack([np.ones(num_rows), covariates]), np.linspace(1, 2, num_terms)
    frame = pd.DataFrame(covariates).add_prefix("x")
    y = design @ beta + ERRORS[errors].rvs(num_rows, random_state=rng)
    return frame.assign(y=y), design, beta


def _arms(rng, num_rows):
    return rng.permutation(num_rows) % 2 * 1.0


def spread_arms(rng, num_rows=400):
    x = _arms(rng, num_rows)
    return x, (rng.lognormal(size=num_rows) - 1) * (1 + x / 2), 0


def multiplied_costs(rng, num_rows=400):
    x = _arms(rng, num_rows)
    return x, rng.lognormal(size=num_rows) * (1 + x / 2), 0.5


def counts(rng, num_rows=400):
    x = _arms(rng, num_rows)
    return x, rng.poisson(1 + x), 1


def fan(rng, num_rows=400):
    x = rng.uniform(0, 5, num_rows)
    return x, 1 + 2 * x + (0.2 + x) * rng.normal(size=num_rows), 2


def zeros(rng, num_rows=400):
    x = rng.normal(size=num_rows)
    return x, (10 + x + rng.normal(size=num_rows)) * (rng.uniform(size=num_rows) > 0.15), 1


def _line(rng, num_rows):
    x = rng.uniform(0, 5, num_rows)
    return x, rng.normal(1 + 2 * x, 0.5)


def mistyped_x(rng, num_rows=60):
    x, y = _line(rng, num_rows)
    return np.r_[300, x[1:]], y, 2


def far_cluster(rng, num_rows=60):
    x, y = _line(rng, num_rows)
    return (
        np.r_[x, rng.normal(30, 0.5, num_rows // 10)],
        np.r_[y, rng.normal(0, 0.5, num_rows // 10)],
        2,
    )


def changed_shape(rng, num_rows=400):
    x = _arms(rng, num_rows)
    return x, np.where(x, rng.normal(size=num_rows), rng.lognormal(size=num_rows) - 1), 0


def skewed_fan(rng, num_rows=400):
    x = rng.uniform(size=num_rows)
    return x, (1 + x) * rng.lognormal(size=num_rows), 1


# Tables whose rows do not share one error distribution. Each gives x, y and the median's slope.
AWKWARD = (
    spread_arms,
    multiplied_costs,
    counts,
    fan,
    zeros,
    mistyped_x,
    far_cluster,
    changed_shape,
    skewed_fan,
)
