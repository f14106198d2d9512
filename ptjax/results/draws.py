"""What the fits share: their draws for ArviZ, their tables of bands, and their size limits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, interval_probabilities, require_count, require_rows
from ptjax.numerics.indexing import evenly_spaced

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MAX_RETURNED_VALUES = 2**27
SUMMARY_COLUMNS = ["mean", "sd", "lower", "upper"]


class SampledFit:
    """A dataclass of draws from Markov chains. Each array starts with the axes (chains, draws)."""

    masses: NDArray
    hyperparameters: dict[str, NDArray]
    _OTHER_DRAWS: ClassVar[tuple[str, ...]]

    def thinned(self, most_draws: int) -> Self:
        """The fit with about `most_draws` evenly spaced draws at most, over all chains."""
        require_count("most_draws", most_draws, 1, MAX_RETURNED_VALUES)
        chains, draws = self.masses.shape[:2]
        each = min(draws, -(-most_draws // chains))
        index = evenly_spaced(draws, each)
        kept = {name: getattr(self, name)[:, index] for name in ("masses", *self._OTHER_DRAWS)}
        kept["hyperparameters"] = {name: x[:, index] for name, x in self.hyperparameters.items()}
        return replace(self, **kept)  # type: ignore[type-var]

    def _read_grid(self, grid: ArrayLike, num_rows: int = 1) -> NDArray:
        """Points at which each draw, and each of `num_rows` rows, will get a value."""
        points = as_floats("grid", grid).ravel()
        require_rows(~np.isnan(points), "grid", points, "it cannot be missing")
        self._require_room(len(points), "grid points")
        if num_rows * len(points) > MAX_RETURNED_VALUES:
            raise InputError(f"rows × grid points must be at most {MAX_RETURNED_VALUES:,}")
        return points

    def _require_room(self, count: int, things: str) -> None:
        num_draws = self.masses[..., 0].size
        if not 0 < count * num_draws <= MAX_RETURNED_VALUES:
            raise InputError(
                f"{num_draws:,} draws of {count:,} {things} make {count * num_draws:,} numbers: "
                f"ask for 1 to {MAX_RETURNED_VALUES // num_draws:,} {things} at a time, or keep "
                "fewer draws with thinned()"
            )


def describe_draws(draws: NDArray, level: float) -> list[float]:
    """The `SUMMARY_COLUMNS` of one quantity."""
    return [draws.mean(), draws.std(ddof=1), *np.quantile(draws, interval_probabilities(level))]


def band_table(x: NDArray, level: float, **curves: NDArray) -> "pd.DataFrame":
    """The mean and pointwise band of each curve, from its draws (chains, draws, len(x))."""
    import pandas as pd

    columns = {"x": x}
    for name, draws in curves.items():
        lower, upper = np.quantile(draws, interval_probabilities(level), axis=(0, 1))
        columns |= {name: draws.mean((0, 1)), f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.DataFrame(columns)


def as_dataset(masses: NDArray, scalars: Mapping[str, NDArray], **vectors: Any) -> "xr.Dataset":
    """Draws in ArviZ's form. Each of `vectors` is a pair: its last axis's name, and its draws."""
    import xarray as xr

    axes, vectors = ("chain", "draw"), {**vectors, "masses": ("cell", masses)}
    variables: dict[str, Any] = {name: (axes, x) for name, x in scalars.items()}
    variables |= {name: ((*axes, last), x) for name, (last, x) in vectors.items()}
    return xr.Dataset(variables, dict(zip(axes, map(np.arange, masses.shape), strict=False)))
