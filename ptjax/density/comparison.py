"""The result of a Bayesian test: the Bayes factor, where it comes from, and how stable it is."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ptjax.checks import InputError, require_count

if TYPE_CHECKING:
    import pandas as pd

_CONCENTRATIONS = 10 ** np.linspace(-2, 2, 9)
# Kass and Raftery's (1995) words for Bayes factors above 3, 20 and 150.
_STRENGTHS = ((150, "very strong"), (20, "strong"), (3, "positive"), (0, "hardly any"))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A Bayes factor between "different" and "same".

    Attributes:
        names: What was compared: two samples, or a sample and a family.
        concentration: The c at which `log_bayes_factor` holds.
        concentrations, log_bayes_factors: The test at each of several c.
        splits: The columns of `summary`, with a row for every split that it might show.
        quantiles: Each side's quantiles at 401 evenly spaced probabilities, for the plot.
    """

    names: tuple[str, str]
    concentration: float
    concentrations: NDArray
    log_bayes_factors: NDArray
    splits: dict[str, NDArray]
    quantiles: tuple[NDArray, NDArray]

    @property
    def log_bayes_factor(self) -> float:
        """The natural log of the Bayes factor. A positive value favours "different"."""
        return float(self.log_bayes_factors[self.concentrations == self.concentration][0])

    def probability_different(self, prior_probability: float = 0.5) -> float:
        """The posterior probability of "different"."""
        if not 0 < prior_probability < 1:
            raise InputError(f"prior_probability is {prior_probability}: it must be inside (0, 1)")
        odds = prior_probability / (1 - prior_probability)
        return float(expit(self.log_bayes_factor + math.log(odds)))

    def sensitivity(self) -> "pd.DataFrame":
        """The log Bayes factor at concentrations from 0.01 to 100."""
        import pandas as pd

        columns = {"concentration": self.concentrations, "log_bayes_factor": self.log_bayes_factors}
        return pd.DataFrame(columns)

    def summary(self, num_splits: int = 5) -> "pd.DataFrame":
        """Where the difference lies: the splits with the most evidence for it, strongest first.

        A split cuts the range from `lower` to `upper` at `cut`. Of what each side has in that
        range, `first_below` and `second_below` are the shares below the cut. Splits of one level
        never overlap here, and none is repeated.
        """
        import pandas as pd

        require_count("num_splits", num_splits, 1, 1000)
        table = pd.DataFrame(self.splits).sort_values("log_bayes_factor", ascending=False)
        rest = table.drop_duplicates(["lower", "cut", "upper"])
        chosen: list[int] = []
        while len(rest) and len(chosen) < num_splits:
            best, rest = rest.iloc[0], rest.iloc[1:]
            chosen.append(best.name)
            apart = (rest["upper"] <= best["lower"]) | (rest["lower"] >= best["upper"])
            rest = rest[apart | (rest["level"] != best["level"])]
        return table.loc[chosen].reset_index(drop=True)

    def plot(self, label: str = "x") -> Any:
        """A figure of both sides with the strongest splits, and of the sensitivity to c."""
        from ptjax.density.plots import plot_comparison

        return plot_comparison(self, label)

    def __repr__(self) -> str:
        value, every = self.log_bayes_factor, self.log_bayes_factors
        strength = next(word for least, word in _STRENGTHS if abs(value) >= math.log(max(least, 1)))
        return (
            f"{self.names[0]} against {self.names[1]}: log Bayes factor {value:.2f}, "
            f"{strength} evidence for {'a' if value > 0 else 'no'} difference\n"
            f"At concentrations from {self.concentrations[0]:g} to {self.concentrations[-1]:g} "
            f"it runs from {every.min():.2f} to {every.max():.2f}"
        )


PLOTTED_LEVELS = (np.arange(401) + 0.5) / 401


def concentrations_around(concentration: float) -> NDArray:
    """The usual range of concentrations, with the user's among them."""
    if not 1e-6 <= concentration <= 1e6:
        raise InputError(f"concentration is {concentration}: it must be from 1e-6 to 1e6")
    return np.union1d(_CONCENTRATIONS, [concentration])
