"""The population θ = m(x) + s(x)·ε on the link scale, and the likelihood of rows under it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.curves import Curves
from ptjax.likelihoods.support import Support
from ptjax.numerics.padding import pad
from ptjax.numerics.precision import AnyArray, cast
from ptjax.numerics.programs import program
from ptjax.populations.dependence import Dependence, Features
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Kernels, Shape
from ptjax.sampling.threads import map_chunks

# The wide component is a mixture of normals whose tail falls off as a fourth power.
_WIDE_STEPS = 4.0 ** np.arange(1, 21)
_ROWS_PER_CHUNK = 1024


class Observations(NamedTuple):
    """Informative rows as the population sees them, with lengths in its frame.

    Attributes:
        centres, widths: Roughly where each likelihood is, and how wide.
        atom, wide: The likelihood given the null value, and the wide component's term.
        log_unit: The log of the factor that all of a row's likelihoods leave out.
    """

    curves: Curves
    centres: Any
    widths: Any
    features: Features
    atom: Any
    wide: Any
    log_unit: Any

    def astype(self, dtype: Any) -> "Observations":
        # What float32 cannot hold is either negligible or decisive.
        least, most = np.finfo(dtype).tiny ** 0.8, np.finfo(dtype).max ** 0.8
        return cast(self._replace(wide=self.wide.clip(least), atom=self.atom.clip(max=most)), dtype)


class Mixture(NamedTuple):
    """A population as its rows' likelihoods need it, or draws of one.

    Attributes:
        masses, means, sds: Of the kernels of ε, (..., cells).
        atom: The null's mass, or 0.
        coefficients: Of the location and the log scale, (..., 2, all).
    """

    masses: Any
    means: Any
    sds: Any
    atom: Any
    intercept: Any
    coefficients: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Frame:
    """The origin and the unit of length on the link scale, and the two things that never move.

    Attributes:
        least_error: The standard error that stands for 0 while the population is learned.
        wide_masses, wide_sds: The wide component's normals, which are centred on the origin.
    """

    support: Support
    origin: Any
    unit: Any
    least_error: Any
    null: Any
    wide_masses: Any
    wide_sds: Any

    @classmethod
    def at(
        cls,
        support: Support,
        origin: float,
        unit: float,
        least_error: float,
        null: NDArray | None,
        settings: Settings,
    ) -> "Frame":
        sds = _WIDE_STEPS
        if support is not Support.REAL:
            sds = np.array([settings.most_wide_sd / unit])
        masses = settings.wide_share * sds**-3 / np.sum(sds**-3)
        lengths = np.float64(origin), np.float64(unit), np.float64(least_error)
        return cls(support, *lengths, null, masses, sds)

    def observe(self, family: Likelihood, columns: Columns, features: Features) -> Observations:
        """Prepare informative rows, on the host and in float64."""
        centres, widths = family.approximate(columns)
        exact = widths == 0
        if exact.any():
            widths = np.where(exact, self.least_error, widths)
            columns = (columns[0], widths, *columns[2:])
        curves, log_unit = family.curves(columns, float(self.unit))
        centres = (centres - self.origin) / self.unit
        given = partial(_fixed_terms, jax.device_put(self), family)
        rows = columns, curves, centres
        wide, log_atom = map_chunks(lambda chunk: given(*chunk), rows, _ROWS_PER_CHUNK)
        atom = np.exp(log_atom - log_unit)
        return Observations(curves, centres, widths / self.unit, features, atom, wide, log_unit)


@program
def _fixed_terms(
    frame: Frame, family: Likelihood, columns: Columns, curves: Curves, centres: Array
) -> tuple[Array, Array]:
    means, variances = jnp.broadcast_arrays(-centres[None], frame.wide_sds[:, None] ** 2)
    wide = jnp.fmax(frame.wide_masses @ curves.average(means, variances), 1e-290)
    if frame.null is None:
        return wide, jnp.full_like(wide, -jnp.inf)
    return wide, jax.vmap(lambda row: family.log_prob(frame.null, row))(columns)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LocationScale:
    """ε has this `shape`, and m and s this `dependence`. Hyperparameters come in that order.

    Attributes:
        part_features: The mean features of each part's units. A part's location and scale are
            stated there, so that a lone far unit says nothing about s.
    """

    shape: Shape
    dependence: Dependence
    frame: Frame
    part_features: Float[AnyArray, "parts coefficients"]

    @property
    def null(self) -> Any:
        return self.frame.null

    @property
    def num_cells(self) -> int:
        return self.shape.layout.num_cells

    def read(self, hyper: Any) -> tuple[Kernels, Any, Any]:
        """The kernels of ε, the coefficients (..., 2, all), and the intercept of m."""
        size, xp = self.shape.num_hyper, hyper.__array_namespace__()
        (means, sds), drift = (
            self.shape.kernels(hyper[..., :size]),
            self.shape.drift(hyper[..., :size]),
        )
        coefficients = self.dependence.read(hyper[..., size:])[0]
        undo = xp.exp(-coefficients[..., 1, :] @ self.part_features.T)[..., None]
        return Kernels((means - drift[..., None, None]) * undo, sds * undo), coefficients, drift

    def mixture(self, masses: Any, hyper: Any) -> Mixture:
        """For one draw or many, NumPy's or JAX's."""
        kernels, coefficients, intercept = self.read(hyper)
        means, sds = (x.reshape(*hyper.shape[:-1], -1) for x in kernels)
        atoms = int(self.null is not None)
        return Mixture(
            masses[..., atoms:], means, sds, atoms * masses[..., 0], intercept, coefficients
        )

    def table(
        self, hyper: Float[Array, " hyper"], rows: Observations
    ) -> Float[Array, "cells rows"]:
        """Each row's likelihood given each kernel."""
        kernels, coefficients, intercept = self.read(hyper)
        location, log_scale = rows.features.combine(coefficients)
        offset, columns = intercept + location - rows.centres, (x.reshape(-1, 1) for x in kernels)
        return rows.curves.average(*kernel_moments(offset, jnp.exp(log_scale), *columns))

    def padded(self) -> tuple["LocationScale", NDArray]:
        """With its shape padded, and where this one's coordinates lie among that one's."""
        shape, places = self.shape.padded()
        size = shape.layout.num_splits + shape.num_hyper
        features = pad(self.part_features, shape.num_parts, 0)
        places = np.append(places, size + np.arange(self.dependence.size))
        return replace(self, shape=shape, part_features=features), places


def kernel_moments(offset: Array, scale: Array, means: Array, sds: Array) -> tuple[Array, Array]:
    """Means and variances (any, rows) of kernels (any, 1) that each row shifts and stretches."""
    offset, scale = jnp.atleast_2d(offset, scale)
    return offset + means * scale, (sds * scale) ** 2
