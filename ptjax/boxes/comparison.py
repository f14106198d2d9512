"""The result of comparing two samples of points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.boxes.differences import Differences
from ptjax.boxes.functionals import bulk
from ptjax.boxes.points import Label, column_title, find_columns
from ptjax.checks import InputError, require_count
from ptjax.density.comparison import BayesFactor, concentrations_around

if TYPE_CHECKING:
    import pandas as pd

_MOST_REGIONS, _CANDIDATES = 50, 5000
_MOST_OVERLAP = 0.25


class Regions(NamedTuple):
    """Balls that barely overlap, strongest first.

    Attributes:
        lower, upper: The range of each column among the points inside, (regions, columns).
        is_used: Which columns the ball is in, (regions, columns). It spans the others.
        shares: The part of each sample that is inside, (regions, 2).
    """

    lower: NDArray
    upper: NDArray
    is_used: NDArray
    shares: NDArray
    log_bayes_factors: NDArray

    @classmethod
    def of(
        cls,
        members: NDArray,
        evidence: NDArray,
        is_used: NDArray,
        rows: NDArray,
        groups: NDArray,
        counts: NDArray,
    ) -> "Regions":
        """From the `evidence` of balls (sizes, centres), whose `members` are bits for `groups`."""
        strongest = np.argsort(-evidence, axis=None, kind="stable")[:_CANDIDATES]
        ball = np.unravel_index(strongest, evidence.shape)
        members, evidence, is_used = members[ball], evidence[ball], is_used[ball[1]]
        words = np.pad(members, ((0, 0), (0, -members.shape[1] % 8))).view(np.uint64)
        sizes = np.bitwise_count(words).sum(axis=1)
        chosen: list[int] = []
        left = np.arange(len(members))
        while left.size and len(chosen) < _MOST_REGIONS:
            chosen.append(best := left[0])
            shared = np.bitwise_count(words[left] & words[best]).sum(axis=1)
            left = left[shared <= _MOST_OVERLAP * np.minimum(sizes[left], sizes[best])]
        inside = np.unpackbits(members[chosen], axis=1, count=counts.shape[1]).astype(bool)
        ends = [(own.min(axis=0), own.max(axis=0)) for own in (rows[x[groups]] for x in inside)]
        lower, upper = np.swapaxes(ends, 0, 1)
        shares = inside @ counts.T / counts.sum(axis=1)
        return cls(lower, upper, is_used[chosen], shares, evidence[chosen])


@dataclass(frozen=True, eq=False, repr=False)
class PointComparison(BayesFactor):
    """A Bayes factor between "different" and "same", for two samples of points.

    Each column becomes normal scores of its pooled ranks. A quarter of the prior for "different" is
    on 64 trees that cut rotated axes in turn at pooled quantiles, and in which a few splits differ.
    A quarter is on one ball, of which the samples have different shares. The rest is on a shift,
    change of scale or local excess along one direction.

    >>> import numpy as np, ptjax
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> y[:40] = 1 + y[:40] / 10
    >>> ptjax.two_sample(x, y).probability_different() > 0.99
    True

    Attributes:
        columns: The names of the coordinates. Those of an array are 0, 1, ...
        differences: The counts that the Bayes factor comes from.
        regions: What `summary` shows.
        samples: Up to 2,000 points of each sample, for the plot.
    """

    names: tuple[str, str]
    concentration: float
    columns: tuple[Label, ...]
    differences: Differences
    regions: Regions
    samples: list[NDArray]

    @cached_property
    def log_bayes_factor(self) -> float:
        """The natural log of the Bayes factor. A positive value favours "different"."""
        return self.differences.log_bayes_factors(self.concentration).item()

    @cached_property
    def concentrations(self) -> NDArray:
        return concentrations_around(self.concentration)

    @cached_property
    def log_bayes_factors(self) -> NDArray:
        """The test at each of `concentrations`, worked out when it is first asked for."""
        return self.differences.log_bayes_factors(self.concentrations)

    def summary(self, num_regions: int = 5) -> "pd.DataFrame":
        """Where the difference lies: the balls with the most evidence for it, strongest first.

        A row has the range of each column inside the ball, which is infinite for a column that the
        ball ignores. `first_share` and `second_share` are the parts of each sample inside. No two
        balls share over a quarter of their points.
        """
        import pandas as pd

        require_count("num_regions", num_regions, 1, _MOST_REGIONS)
        found, table = self.regions, {}
        for axis, label in enumerate(self.columns):
            used = found.is_used[:, axis]
            table[f"{label}_lower"] = np.where(used, found.lower[:, axis], -np.inf)
            table[f"{label}_upper"] = np.where(used, found.upper[:, axis], np.inf)
        table["first_share"], table["second_share"] = found.shares.T
        return pd.DataFrame(table | {"log_bayes_factor": found.log_bayes_factors})[:num_regions]

    def plot(self, columns: Sequence[Label] | None = None) -> Any:
        """A figure of both samples with the regions where they differ, and the sensitivity to c.

        It shows two `columns`: by default those in which the strongest region is narrowest.
        """
        from ptjax.boxes import plots
        from ptjax.density.plots import draw_sensitivity
        from ptjax.results.plotting import new_panels

        found, pooled = self.regions, np.concatenate(self.samples)
        if columns is None:
            spanned = ((pooled >= found.lower[0]) & (pooled <= found.upper[0])).mean(axis=0)
            axes = sorted(np.argsort(spanned - found.is_used[0])[:2])
        elif len(axes := find_columns(list(columns), self.columns)) != 2:
            raise InputError(f"columns is {columns!r}: name two of {list(self.columns)}")
        # Among many balls some look strong by chance, so they need the verdict behind them.
        least = max(found.log_bayes_factors[0] / 2, 3) if self.log_bayes_factor > 0 else np.inf
        strong = np.flatnonzero(found.log_bayes_factors[:4] > least)
        figure, (left, right) = new_panels(2, (5.6, 4.8))
        titles = [column_title(self.columns[axis]) for axis in axes]
        samples = [each[:, axes] for each in self.samples]
        plots.draw_samples(left, self.names, samples, titles, bulk(pooled[:, axes]))
        for row in strong:
            ends = found.lower[row, axes], found.upper[row, axes]
            plots.draw_region(left, *ends, found.shares[row])
        chosen = self.concentration, self.log_bayes_factor
        draw_sensitivity(right, self.sensitivity(), chosen)
        return figure

    def __repr__(self) -> str:
        return f"{self._verdict()}\nColumns: {', '.join(map(column_title, self.columns))}"
