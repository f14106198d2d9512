"""The posterior of a density of points, with its marginals and conditionals."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from ptjax.boxes import functionals
from ptjax.boxes.coordinates import Units
from ptjax.boxes.points import Label, column_title, find_columns, in_order
from ptjax.boxes.trees import Trees
from ptjax.checks import InputError, as_floats, interval_probabilities, require_count
from ptjax.numerics.padding import bucket
from ptjax.results import storage
from ptjax.results.draws import MAX_RETURNED_VALUES, SUMMARY_COLUMNS, describe_draws

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NODES, _NORMALISING_NODES = 64, 4096
_CHUNK = 2**16
_GRID_SIZES = (200, 64, 20, 10, 7)  # Along each axis, in 1 to 5 dimensions.


class SampleRecord(NamedTuple):
    """What a fit keeps of its data. `limits` is each column's range, and `shown` is for plots."""

    columns: tuple[Label, ...]
    total: float
    is_rounded: NDArray
    limits: NDArray
    shown: NDArray


@dataclass(frozen=True, eq=False, repr=False)
class PointDensity:
    """The posterior of a density of points, or of one of its marginals or conditionals.

    The posterior mean is f(x) = (1/16) Σₜ gₜ(x) rₜ(Uₜ(x)). The base gₜ is a normal mixture, fitted
    under bootstrap weights. Uₜ whitens and rotates x, and then maps gₜ to the uniform distribution
    on a cube. There rₜ is the exact posterior mean of a tree that halves the axes in turn, averaged
    over all shifts. Columns are named by their labels, or by their positions in `columns`.

    >>> import numpy as np, ptjax
    >>> fit = ptjax.fit_density(np.random.default_rng(0).normal(size=(2000, 2)), depth=8)
    >>> print(f"{fit.pdf([0, 1]):.1f} {fit.marginal(0).pdf(0):.1f}")
    0.1 0.4
    >>> fit.conditional({0: 1.5}).sample(10).shape
    (10, 1)
    """

    trees: Trees
    units: Units
    data: SampleRecord
    prior: str
    axes: tuple[int, ...]
    given_axes: tuple[int, ...] = ()
    given_values: tuple[float, ...] = ()

    @property
    def columns(self) -> tuple[Label, ...]:
        """The names of the coordinates, in order. Those of an array are 0, 1, ..."""
        return tuple(self.data.columns[axis] for axis in self.axes)

    def log_pdf(self, x: ArrayLike, nodes: int = _NODES) -> NDArray:
        """The log of the posterior mean density at points (..., dimensions), with shape (...).

        A data frame's columns are matched by name. A single column needs no last axis. A marginal
        integrates each tree at `nodes` Sobol points, rounded up to a power of two.
        """
        require_count("nodes", nodes, 1, _CHUNK)
        return self._log_densities(x, False, bucket(nodes, 1))[0][()]

    def pdf(self, x: ArrayLike) -> NDArray:
        """The posterior mean density, which is that of the next point."""
        return np.exp(self.log_pdf(x))

    def pdf_draws(self, x: ArrayLike) -> NDArray:
        """256 posterior draws of the density at points (..., dimensions): shape (256, ...)."""
        return np.exp(self._log_densities(x, drawn=True))

    def band(self, at: ArrayLike | None = None, level: float = 0.9) -> "pd.DataFrame":
        """The density with its pointwise band: the coordinates, then estimate, lower and upper.

        By default the points are those of `grid`.
        """
        import pandas as pd

        ends = interval_probabilities(level)
        points = self._read(self.grid() if at is None else at).reshape(-1, len(self.axes))
        values = self.pdf(points), *np.quantile(self.pdf_draws(points), ends, axis=0)
        names = [*self.columns, "estimate", "lower", "upper"]
        return pd.DataFrame(np.column_stack([points, *values]), columns=names)

    def grid(self, size: int | None = None) -> NDArray:
        """Evenly spaced points across the bulk of the density: (size, ..., size, dimensions)."""
        size = _GRID_SIZES[len(self.axes) - 1] if size is None else size
        require_count("size", size, 2, int(2 ** (24 / len(self.axes))))
        lines = np.linspace(*functionals.bulk(self._pilot), size).T
        return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)

    def marginal(self, columns: Label | Sequence[Label]) -> "PointDensity":
        """The density of these columns, in this order, with the others integrated out."""
        return replace(self, axes=self._find(np.atleast_1d(np.array(columns, object)).tolist()))

    def conditional(self, given: Mapping[Label, float]) -> "PointDensity":
        """The density of the other columns given values of some, such as ``{"waiting": 80}``."""
        if not hasattr(given, "keys"):
            raise InputError(f"given is {given!r}: it must map columns to values, as {{0: 1.5}}")
        fixed = self._find(list(given.keys()))
        values = as_floats("given", list(dict(given).values()))
        if values.ndim != 1 or not np.isfinite(values).all():
            raise InputError(f"given is {given!r}: each value must be one finite number")
        if len(fixed) == len(self.axes):
            raise InputError("given fixes every column: leave at least one free")
        return replace(
            self,
            axes=tuple(axis for axis in self.axes if axis not in fixed),
            given_axes=self.given_axes + fixed,
            given_values=(*self.given_values, *values.tolist()),
        )

    def sample(self, num_points: int, seed: int = 0) -> NDArray:
        """Independent new points from the posterior mean, (num_points, dimensions)."""
        require_count("num_points", num_points, 1, MAX_RETURNED_VALUES // len(self.data.columns))
        require_count("seed", seed, 0, 2**64 - 1)
        rng = np.random.default_rng(seed)
        points = functionals.sample(self.trees, self.given_axes, self._given, num_points, rng)
        return self.units.restore(points)[:, self.axes]

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each column's mean, sd and quartiles, and each pair's correlation, with intervals."""
        import pandas as pd

        interval_probabilities(level)
        # The base's tails beyond the data are assumed, so they must not decide a moment.
        low, high = self.data.limits
        limits = np.stack([2 * low - high, 2 * high - low])
        draws = functionals.drawn_summaries(
            self.trees, self.units, self.given_axes, self._given, self.axes, limits
        )
        names = functionals.summary_names([*map(column_title, self.columns)])
        rows = [describe_draws(each, level) for each in draws.T]
        return pd.DataFrame(rows, pd.Index(names, name="quantity"), SUMMARY_COLUMNS)

    def plot(self, level: float | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw one column's curve with a band at `level` (0.9), or each pair's contours."""
        from ptjax.boxes.figures import density_figure

        return density_figure(self, level, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, for `ptjax.load` to read."""
        storage.save_record(path, "points", self)

    @property
    def condition(self) -> str:
        """What is given, in words; empty if nothing is."""
        titles = (column_title(self.data.columns[axis]) for axis in self.given_axes)
        parts = [f"{x} = {value:g}" for x, value in zip(titles, self.given_values, strict=True)]
        return f"given {', '.join(parts)}" if parts else ""

    @cached_property
    def _given(self) -> NDArray:
        return self.units.select(self.given_axes).standardise(np.array([self.given_values]))

    @cached_property
    def _pilot(self) -> NDArray:
        return self.sample(_NORMALISING_NODES)

    def _find(self, labels: list[Label]) -> tuple[int, ...]:
        return tuple(self.axes[each] for each in find_columns(labels, self.columns))

    def _read(self, x: Any) -> NDArray:
        points, dimensions = in_order("x", x, self.columns), len(self.axes)
        if dimensions == 1 and (points.ndim < 2 or points.shape[-1] != 1):
            return points[..., None]
        if points.shape[-1:] != (dimensions,):
            raise InputError(
                f"x has shape {points.shape}, and the density has {dimensions} dimensions: the "
                f"shape must be (points, {dimensions})"
            )
        return points

    def _log_densities(self, x: Any, drawn: bool, nodes: int = _NODES) -> NDArray:
        """With a first axis of draws, or of the posterior mean alone."""
        points, trees = self._read(x), self.trees
        rows, units = points.reshape(-1, len(self.axes)), self.units.select(self.axes)
        ratios = trees.drawn_ratios if drawn else trees.mean_ratios
        count = ratios[..., 0].size if drawn else 1
        if drawn and count * len(rows) > MAX_RETURNED_VALUES:
            most = MAX_RETURNED_VALUES // count
            raise InputError(f"x has {len(rows):,} points: pass at most {most:,} at a time")

        def log_marginal(axes: tuple[int, ...], known: NDArray, nodes: int) -> NDArray:
            values = trees.log_marginals(ratios, axes, known, nodes)
            return (
                values.reshape(count, -1) if drawn else logsumexp(values, 0) - np.log(len(ratios))
            )

        result = np.tile(np.where(np.isnan(rows).any(axis=1), np.nan, -np.inf), (count, 1))
        finite, axes = np.flatnonzero(np.isfinite(rows).all(axis=1)), self.given_axes + self.axes
        step = _CHUNK // (1 if len(axes) == len(self.data.columns) else nodes)
        for start in range(0, finite.size, step):
            part = finite[start : start + step]
            known = np.c_[self._given.repeat(part.size, 0), units.standardise(rows[part])]
            result[:, part] = log_marginal(axes, known, nodes) + units.log_jacobian(rows[part])
        if self.given_axes:
            result -= log_marginal(self.given_axes, self._given, _NORMALISING_NODES)
        return result.reshape(count, *points.shape[:-1])

    def __repr__(self) -> str:
        data, trees = self.data, self.trees
        titles = ", ".join(map(column_title, self.columns))
        rounded = [column_title(data.columns[axis]) for axis in np.flatnonzero(data.is_rounded)]
        # One more is always there, for points far from all the others.
        normals = max(len(tree.base.weights) for tree in trees.members) - 1
        lines = [
            " ".join(filter(None, [f"Density of {titles}", self.condition]))
            + f", from {data.total:,.10g} points in {len(data.columns)} dimensions",
            f"Base: {normals} normal component{'s' * (normals != 1)}",
            f"Prior: {self.prior}, over {len(trees.members)} rotations and all shifts",
        ]
        return "\n".join(lines + [f"Rounded: {', '.join(rounded)}"] * bool(rounded))
