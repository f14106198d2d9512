"""The population θ = m(x) + s(x)·ε on the link scale, and the likelihood of rows under it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.curves import Curves, TailCurves
from ptjax.likelihoods.support import Support
from ptjax.numerics.padding import pad
from ptjax.numerics.precision import AnyArray, cast
from ptjax.numerics.programs import program
from ptjax.populations.dependence import Dependence, Features
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Kernels, Shape
from ptjax.populations.steps import Steps
from ptjax.sampling.threads import map_chunks

# The wide component is a mixture of normals whose tail falls off as a fourth power.
_WIDE_STEPS = 4.0 ** np.arange(1, 21)
_ROWS_PER_CHUNK = 1024


class Tail(NamedTuple):
    """The chance of an estimate beyond a cut: given θ, given the null, and the wide term's."""

    curves: TailCurves
    atom: Any
    wide: Any


class Observations(NamedTuple):
    """Informative rows as the population sees them, with lengths in its frame.

    Attributes:
        centres, widths: Roughly where each likelihood is, and how wide.
        atom, wide: The likelihood given the null value, and the wide component's term.
        log_unit: The log of the factor that all of a row's likelihoods leave out.
        tails: Under selection, one for each of the filter's cuts.
    """

    curves: Curves
    centres: Any
    widths: Any
    features: Features
    atom: Any
    wide: Any
    log_unit: Any
    tails: tuple[Tail, ...] = ()

    def astype(self, dtype: Any) -> "Observations":
        # What float32 cannot hold is either negligible or decisive.
        least, most = np.finfo(dtype).tiny ** 0.8, np.finfo(dtype).max ** 0.8
        return cast(self._replace(wide=self.wide.clip(least), atom=self.atom.clip(max=most)), dtype)


class Mixture(NamedTuple):
    """A population as its rows' likelihoods need it, or draws of one.

    Attributes:
        masses, means, sds: Of the kernels of ε, (..., cells).
        atom: The null's mass, or 0.
        coefficients: Of each role, (..., roles, all).
        jumps: Under selection, the chance at z = 0 and its jump at each cut; else just 1.
    """

    masses: Any
    means: Any
    sds: Any
    atom: Any
    intercept: Any
    coefficients: Any
    jumps: Any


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
        if support != Support.REAL:
            sds = np.array([settings.most_wide_sd / unit])
        masses = settings.wide_masses(sds)
        lengths = np.float64(origin), np.float64(unit), np.float64(least_error)
        return cls(support, *lengths, null, masses, sds)

    def observe(self, family: Likelihood, columns: Columns, features: Features) -> Observations:
        """Prepare informative rows, on the host and in float64."""
        centres, widths = family.approximate(columns)
        if (widths == 0).any():
            columns = family.blurred(columns, self.least_error)
            widths = np.where(widths == 0, self.least_error, widths)
        curves, log_unit = family.curves(columns, float(self.unit))
        centres = (centres - self.origin) / self.unit
        given = partial(_fixed_terms, jax.device_put(self), family)
        rows = columns, curves, centres
        wide, log_atom = map_chunks(lambda chunk: given(*chunk), rows, _ROWS_PER_CHUNK)
        atom = np.exp(log_atom - log_unit)
        return Observations(curves, centres, widths / self.unit, features, atom, wide, log_unit)

    def with_tails(self, rows: Observations, errors: NDArray, cuts: NDArray) -> Observations:
        """For rows with these stated standard errors, and a filter with these cuts of z."""
        noise: Any = rows.curves
        null = -np.inf if self.null is None else self.support.to_link(self.null)[0]
        at_null = (null - self.origin) / self.unit - rows.centres

        def tail(cut: float) -> Tail:
            gap = rows.centres + (self.origin - cut * errors) / self.unit
            side = np.full_like(gap, -1 if cut < 0 else 1)
            scores = (side * (at_null + gap))[:, None] / np.sqrt(noise.noise_variances)
            atom = np.sum(noise.weights * scipy.special.ndtr(scores), axis=1)
            curves = TailCurves(gap, side, noise.weights, noise.noise_variances)
            return Tail(curves, atom, np.full_like(gap, self.wide_masses.sum() / 2))

        return rows._replace(tails=tuple(map(tail, cuts)))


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
    """ε has this `shape`, m and s this `dependence`, and a filter these `steps`.

    Hyperparameters come in that order.

    Attributes:
        part_features: The mean features of each part's units. A part's location and scale are
            stated there, so that a lone far unit says nothing about s.
    """

    shape: Shape
    dependence: Dependence
    frame: Frame
    part_features: Float[AnyArray, "parts coefficients"]
    steps: Steps | None = None

    @property
    def null(self) -> Any:
        return self.frame.null

    @property
    def num_cells(self) -> int:
        return self.shape.num_cells

    @property
    def num_other_hyper(self) -> int:
        """Those that are not the shape's."""
        return self.dependence.size + (self.steps.size if self.steps else 0)

    def split(self, values: Any) -> tuple[Any, Any, Any]:
        """Hyperparameters or a position (..., size), as the shape's, dependence's and steps'."""
        first = values.shape[-1] - self.num_other_hyper
        second = first + self.dependence.size
        return values[..., :first], values[..., first:second], values[..., second:]

    def read(self, hyper: Any) -> tuple[Kernels, Any, Any]:
        """The kernels of ε, the coefficients (..., roles, all), and the intercept of m."""
        (own, rest, _), xp = self.split(hyper), hyper.__array_namespace__()
        (means, sds), drift = self.shape.kernels(own), self.shape.drift(own)
        coefficients = self.dependence.read(rest)[0]
        undo = xp.exp(-coefficients[..., 1, :] @ self.part_features.T)[..., None]
        return Kernels((means - drift[..., None, None]) * undo, sds * undo), coefficients, drift

    def mixture(self, masses: Any, hyper: Any) -> Mixture:
        """For one draw or many, NumPy's or JAX's."""
        kernels, coefficients, intercept = self.read(hyper)
        means, sds = (x.reshape(*hyper.shape[:-1], -1) for x in kernels)
        atoms = int(self.null is not None)
        atom = atoms * masses[..., 0]
        jumps = self.steps.jumps(self.split(hyper)[2]) if self.steps else 1 + 0 * atom[..., None]
        return Mixture(masses[..., atoms:], means, sds, atom, intercept, coefficients, jumps)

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
        places = np.append(places, size + np.arange(self.num_other_hyper))
        return replace(self, shape=shape, part_features=features), places


def kernel_moments(offset: Array, scale: Array, means: Array, sds: Array) -> tuple[Array, Array]:
    """Means and variances (any, rows) of kernels (any, 1) that each row shifts and stretches."""
    offset, scale = jnp.atleast_2d(offset, scale)
    return offset + means * scale, (sds * scale) ** 2


def null_odds(linear: Any) -> Any:
    """Each row's factor on the odds of the null, from its linear predictors (roles, ...)."""
    xp = linear.__array_namespace__()
    # Beyond this, the wide component could outweigh all the rest of a row's population.
    return xp.exp(linear[2].clip(-10, 10)) if len(linear) > 2 else xp.ones_like(linear[0])
