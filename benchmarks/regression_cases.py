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
