"""The 15 normal mixtures of Marron and Wand (1992), the usual test of a density estimate."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr


@dataclass(frozen=True)
class NormalMixture:
    """Each component is (weight, mean, sd)."""

    name: str
    components: list[tuple[float, float, float]]

    def sample(self, rng, size):
        weights, means, sds = np.transpose(self.components)
        which = rng.choice(weights.size, size, p=weights)
        return rng.normal(means[which], sds[which])

    def pdf(self, x):
        terms = (w * np.exp(-0.5 * ((x - m) / s) ** 2) / s for w, m, s in self.components)
        return sum(terms) / np.sqrt(2 * np.pi)

    def cdf(self, x):
        return sum(w * ndtr((x - m) / s) for w, m, s in self.components)


MARRON_WAND = [
    NormalMixture("Gaussian", [(1, 0, 1)]),
    NormalMixture("skewed", [(1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)]),
    NormalMixture(
        "strongly skewed", [(1 / 8, 3 * ((2 / 3) ** i - 1), (2 / 3) ** i) for i in range(8)]
    ),
    NormalMixture("kurtotic", [(2 / 3, 0, 1), (1 / 3, 0, 1 / 10)]),
    NormalMixture("outlier", [(1 / 10, 0, 1), (9 / 10, 0, 1 / 10)]),
    NormalMixture("bimodal", [(1 / 2, -1, 2 / 3), (1 / 2, 1, 2 / 3)]),
    NormalMixture("separated bimodal", [(1 / 2, -3 / 2, 1 / 2), (1 / 2, 3 / 2, 1 / 2)]),
    NormalMixture("skewed bimodal", [(3 / 4, 0, 1), (1 / 4, 3 / 2, 1 / 3)]),
    NormalMixture(
        "trimodal", [(9 / 20, -6 / 5, 3 / 5), (9 / 20, 6 / 5, 3 / 5), (1 / 10, 0, 1 / 4)]
    ),
    NormalMixture("claw", [(1 / 2, 0, 1)] + [(1 / 10, i / 2 - 1, 1 / 10) for i in range(5)]),
    NormalMixture(
        "double claw",
        [(49 / 100, -1, 2 / 3), (49 / 100, 1, 2 / 3)]
        + [(1 / 350, (i - 3) / 2, 1 / 100) for i in range(7)],
    ),
    NormalMixture(
        "asymmetric claw",
        [(1 / 2, 0, 1)] + [(2.0 ** (1 - i) / 31, i + 1 / 2, 2.0**-i / 10) for i in range(-2, 3)],
    ),
    NormalMixture(
        "asymmetric double claw",
        [(46 / 100, 2 * i - 1, 2 / 3) for i in range(2)]
        + [(1 / 300, -i / 2, 1 / 100) for i in range(1, 4)]
        + [(7 / 300, i / 2, 7 / 100) for i in range(1, 4)],
    ),
    NormalMixture(
        "smooth comb",
        [(2 ** (5 - i) / 63, (65 - 96 / 2**i) / 21, 32 / 63 / 2**i) for i in range(6)],
    ),
    NormalMixture(
        "discrete comb",
        [(2 / 7, (12 * i - 15) / 7, 2 / 7) for i in range(3)]
        + [(1 / 21, 2 * i / 7, 1 / 21) for i in range(8, 11)],
    ),
]
