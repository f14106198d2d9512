"""The result of a Bayesian test: the Bayes factor, where it comes from, and how stable it is."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from ptjax.checks import (
    InputError,
    as_probabilities,
    interval_probabilities,
    require_count,
)
from ptjax.density.quantiles import RankedSample, quantile_difference
from ptjax.results.printing import summary_text
from ptjax.results.storage import save_record

if TYPE_CHECKING:
    import pandas as pd

_CONCENTRATIONS = 10 ** np.linspace(-2, 2, 9)
_LEVEL = 0.9
# Kass and Raftery's (1995) words for Bayes factors above 3, 20 and 150.
_STRENGTHS = ((150, "very strong"), (20, "strong"), (3, "positive"), (0, "hardly any"))


class BayesFactor:
    """What every test gives: the evidence for "different", at each of several concentrations."""

    names: tuple[str, str]
    concentration: float
    concentrations: NDArray
    log_bayes_factors: NDArray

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file that `ptjax.load` reads."""
        save_record(path, "comparison", self)

    def _verdict(self) -> str:
        value, (first, second) = self.log_bayes_factor, self.names
        strength = next(word for least, word in _STRENGTHS if abs(value) >= math.log(max(least, 1)))
        verdict = f"{strength} evidence for {'a' if value > 0 else 'no'} difference"
        if abs(value) < math.log(_STRENGTHS[-2][0]):
            verdict = "hardly any evidence either way"
        return f"{first} against {second}: log Bayes factor {value:.2f}, {verdict}"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(BayesFactor):
    """A Bayes factor between "different" and "same".

    Attributes:
        names: What was compared: two samples, or a sample and a family.
        concentration: The c at which `log_bayes_factor` holds.
        concentrations, log_bayes_factors: The test at each of several c.
        splits: The columns of `summary`, with a row for every split that it might show.
        quantiles: Each side's quantiles at 401 evenly spaced probabilities, for the plot.
        samples: Two samples' values by rank; None for a sample and a family.
    """

    names: tuple[str, str]
    concentration: float
    concentrations: NDArray
    log_bayes_factors: NDArray
    splits: dict[str, NDArray]
    quantiles: tuple[NDArray, NDArray]
    samples: tuple[RankedSample, RankedSample] | None = None

    def quantile_differences(
        self, probabilities: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9), level: float = 0.9
    ) -> "pd.DataFrame":
        """By how much two samples differ: Q₂(p) - Q₁(p), in their own units, a row for each p.

        `first` and `second` are the two quantiles. `mean`, `sd`, `lower` and `upper` describe their
        difference. The intervals are pointwise, and do not assume that the samples are alike.

        >>> import numpy as np, ptjax
        >>> x, y = np.random.default_rng(0).normal(size=(2, 2000))
        >>> ptjax.two_sample(x, y + 3).quantile_differences([0.25, 0.75])["mean"].round().tolist()
        [3.0, 3.0]
        """
        import pandas as pd

        if self.samples is None:
            raise InputError("quantile differences need two samples: use summary() for a family")
        ends = np.array(interval_probabilities(level))
        levels = as_probabilities("probabilities", probabilities).ravel()
        return pd.DataFrame(
            [quantile_difference(*self.samples, each, ends) for each in levels],
            pd.Index(levels, name="probability"),
            ["first", "second", "mean", "sd", "lower", "upper"],
        )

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
        """A figure of both sides, the sensitivity to c, and two samples' quantile differences."""
        from ptjax.density import plots
        from ptjax.results.plotting import new_panels

        figure, panels = new_panels(2 if self.samples is None else 3)
        # Among many splits some look strong by chance, so they need the verdict behind them.
        splits = self.summary(4).query("log_bayes_factor > 1")[: 4 * (self.log_bayes_factor > 0)]
        plots.draw_sides(panels[0], self.names, self.quantiles, splits, label)
        chosen = self.concentration, self.log_bayes_factor
        plots.draw_sensitivity(panels[1], self.sensitivity(), chosen)
        if self.samples is not None:
            differences = self.quantile_differences(np.arange(2, 49) / 50, _LEVEL)
            plots.draw_differences(panels[2], differences, self.names, _LEVEL)
        return figure

    def __repr__(self) -> str:
        lines, (first, second) = [self._verdict()], self.names
        if self.samples is not None:
            table = self.quantile_differences(level=_LEVEL).rename("{:.0%}".format)
            lines.append(f"Quantiles, and {second} less {first} with {_LEVEL:.0%} intervals:")
            lines.append(summary_text(table))
        return "\n".join(lines)


PLOTTED_LEVELS = (np.arange(401) + 0.5) / 401


def concentrations_around(concentration: float) -> NDArray:
    """The usual range of concentrations, with the user's among them."""
    if not 1e-6 <= concentration <= 1e6:
        raise InputError(f"concentration is {concentration}: it must be from 1e-6 to 1e6")
    return np.union1d(_CONCENTRATIONS, [concentration])
