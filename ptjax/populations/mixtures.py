"""Draws of a location-scale population as mixtures of normals, for single rows and for tables."""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.support import Support
from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import hermite_rule
from ptjax.numerics.quantiles import quantile_rows, quantiles
from ptjax.populations.dependence import Features
from ptjax.populations.location_scale import LocationScale, null_odds

# Rows are grouped until their populations differ by this many sds, and there are at most so many.
_ALIKE, _MOST_GROUPS = 0.2, 16
_GROUPS_OF_DRAWS = 8
_KNOTS_BEYOND = np.array([2.0, 5.0, 12.0])
_DRAWS_AT_ONCE, _POINTS_AT_ONCE = 256, 16
# Room for two parts.
_LEAST_NORMALS, _LEAST_KNOTS, LEAST_CELLS = 280, 48, 32


class Placement(NamedTuple):
    """Where rows, or groups of rows, put each part on the link scale.

    Attributes:
        centres, blur: The mean and the variance of the part's centre over a group's rows.
        scales: The factor on lengths inside a part.
        atoms: The null's share.
    """

    centres: Float[NDArray, "parts draws rows"]
    blur: Float[NDArray, "parts draws rows"]
    scales: Float[NDArray, "draws rows"]
    atoms: Float[NDArray, "draws rows"]


class Normals(NamedTuple):
    """For each row, a mixture of normals and an atom, and knots between which it is smooth."""

    weights: Float[NDArray, "rows normals"]
    means: Float[NDArray, "rows normals"]
    sds: Float[NDArray, "rows normals"]
    atom: Float[NDArray, " rows"]
    knots: Float[NDArray, "rows knots"]

    def padded(self) -> "Normals":
        """With weightless normals and repeated knots, in one of few sizes."""
        size = bucket(self.weights.shape[1], _LEAST_NORMALS)
        means, sds = (pad(x.T, size).T for x in self[1:3])
        knots = pad(self.knots.T, bucket(self.knots.shape[1], _LEAST_KNOTS)).T
        return Normals(pad(self.weights.T, size, 0).T, means, sds, self.atom, knots)


class MixtureDraws:
    """Draws (draws, cells) and (draws, hyper) of a population, in float64 on the host."""

    def __init__(self, population: LocationScale, masses: NDArray, hyper: NDArray) -> None:
        self.population, self.frame, self.hyper = population, population.frame, hyper.astype(float)
        self.masses = masses.astype(float) + 1e-100
        self.masses /= self.masses.sum(axis=1, keepdims=True)
        (means, self._sds), self.coefficients, self._intercept = population.read(self.hyper)
        atoms = int(population.null is not None)
        self.atom = atoms * self.masses[:, 0]
        self._weights = self.masses[:, atoms:].reshape(means.shape)
        self._weights = self._weights / self._weights.sum(axis=(1, 2), keepdims=True)
        self._centres = np.average(means, axis=-1, weights=self._weights)
        self._offsets = means - self._centres[..., None]

    def __len__(self) -> int:
        return len(self.masses)

    @cached_property
    def part_sds(self) -> Float[NDArray, "draws parts"]:
        squares = self._offsets**2 + self._sds**2
        return np.sqrt(np.average(squares, axis=-1, weights=self._weights))

    @cached_property
    def mean(self) -> Float[NDArray, " draws"]:
        """Of ε, off the atom."""
        return np.average(self._centres, axis=-1, weights=self._weights.sum(axis=-1))

    @property
    def pivot(self) -> Float[NDArray, " draws"]:
        """The point on the link scale that s(x) stretches about, for average features."""
        return self.frame.origin + self.frame.unit * self._intercept

    def null_shares(self, features: Features) -> Float[NDArray, "draws rows"]:
        atoms = self.atom[:, None] * null_odds(features.combine(self.coefficients).swapaxes(0, 1))
        return (
            atoms / (atoms + self.masses[:, 1:].sum(axis=1, keepdims=True))
            if atoms.any()
            else atoms
        )

    def link_moments(self) -> tuple[NDArray, NDArray]:
        """The mean and the sd off the atom on the link scale, for a row of average features."""
        shares = self._weights.sum(axis=-1)
        squares = (self._centres - self.mean[:, None]) ** 2 + self.part_sds**2
        sd = np.sqrt(np.average(squares, axis=-1, weights=shares))
        return self.pivot + self.frame.unit * self.mean, self.frame.unit * sd

    def moments(
        self, features: Features, weights: NDArray, *, on_link: bool
    ) -> tuple[NDArray, NDArray]:
        """Draws of the mean and the sd over a mixture of these rows, of θ or on the link scale.

        The exponential of a heavy tail has no mean, so rates and ratios are capped at a value that
        a table 100 times as long would hardly reach.
        """
        rarely = 1 / (100 * (weights.sum() + 10))
        support, (placement, shares) = self.frame.support, self.place_groups(features, weights)
        transform = Support.REAL if on_link else support
        origin = transform.from_link(np.asarray(self.frame.origin))
        sums = np.zeros((3, len(self)))
        for group, share in enumerate(shares):
            masses, means, sds = self._normals(placement, group)
            side, cap = transform.open_side or 1, np.inf
            if transform.open_side:
                cap = quantiles((side * means + 2 * sds).ravel(), masses.ravel(), 1 - rarely)
            for node, weight in zip(
                *hermite_rule(2 if transform == Support.REAL else 7), strict=True
            ):
                capped = side * np.minimum(side * means + node * sds, cap)
                gaps = transform.from_link(capped) - origin
                terms = share * weight * masses
                sums += [x.sum(axis=1) for x in (terms, terms * gaps, terms * gaps**2)]
        if (null := self.frame.null) is not None:
            gap = (support.to_link(null)[0] if on_link else null) - origin
            sums += (
                np.outer(gap ** np.arange(3), placement.atoms @ shares) if np.isfinite(gap) else 0
            )
        mean, square = sums[1:] / sums[0]
        return origin + mean, np.sqrt(np.maximum(square - mean**2, 0))

    def cdf_at_levels(self, levels: NDArray) -> Float[NDArray, "draws levels"]:
        """An average row's CDF off the atom, at about these quantiles of its posterior mean."""
        means = ((self._intercept[:, None] + self._centres)[..., None] + self._offsets).reshape(
            len(self), -1
        )
        weights, sds = (x.reshape(means.shape) for x in (self._weights, self._sds))
        step = -(-len(self) // _DRAWS_AT_ONCE)
        points = quantiles(means[::step].ravel(), weights[::step].ravel(), levels)
        weights = weights * (1 - self.atom[:, None])
        return _mixture_curve(weights, means, sds, points, density=False)

    def place(self, features: Features) -> Placement:
        shift, log_scale = np.moveaxis(features.combine(self.coefficients[:, :2]), 1, 0)
        scales = self.frame.unit * np.exp(log_scale)
        centres = (
            self.frame.origin
            + self.frame.unit * (self._intercept[:, None] + shift)
            + scales * self._centres.T[..., None]
        )
        return Placement(
            centres, np.zeros((len(centres), 1, 1)), scales, self.null_shares(features)
        )

    def place_groups(self, features: Features, weights: NDArray) -> tuple[Placement, NDArray]:
        """The placement of a few groups of rows with like populations, and each group's share."""
        centres, _, scales, atoms = self.place(features)
        widths = (self.part_sds.mean(axis=0) * scales.mean())[:, None]
        parts = np.sqrt(self._weights.sum(axis=-1).mean(axis=0))[:, None]
        points = np.vstack([parts * centres.mean(axis=1) / widths, np.log(scales).mean(axis=0)])
        members = _group(points.T, weights) * weights[:, None]
        shares = members.sum(axis=0)
        group_atoms = atoms @ members / shares
        # Only the units off the atom have a location and a scale.
        members = members * (1 - atoms.mean(axis=0) + 1e-100)[:, None]
        members = members / members.sum(axis=0)
        origin = centres[..., members.argmax(axis=0)]
        gaps = centres - origin[..., members.argmax(axis=1)]
        blur = np.maximum(gaps**2 @ members - (gaps @ members) ** 2, 0)
        placement = Placement(
            origin + gaps @ members, blur, np.sqrt(scales**2 @ members), group_atoms
        )
        return placement, shares / shares.sum()

    def average(
        self,
        placement: Placement,
        weights: Float[NDArray, "draws rows"],
        *,
        with_knots: bool = True,
    ) -> Normals:
        """Each row's population, averaged over the draws with weights that sum to 1.

        The draws of each part are sorted by its sd into a few groups. Within a group, a cell's
        kernels differ by nearly normal errors, and one normal with their moments stands for them.
        """
        found, size = [], len(self) + -len(self) % _GROUPS_OF_DRAWS
        atom, weights = np.sum(weights * placement.atoms, axis=0), weights * (1 - placement.atoms)
        for part, (centres, blur) in enumerate(zip(*placement[:2], strict=True)):
            order = pad(np.argsort(self.part_sds[:, part]), size).reshape(_GROUPS_OF_DRAWS, -1)
            masses, offsets, sds = (
                x[order, part] for x in (self._weights, self._offsets, self._sds)
            )
            masses *= (np.arange(size) < len(self)).reshape(*order.shape, 1)
            origin = centres.mean(axis=0)
            gaps, scales, own = centres[order] - origin, placement.scales[order], weights[order]
            blur = blur[order] if len(blur) > 1 else 0

            def total(by_row: NDArray, by_cell: NDArray) -> NDArray:
                return (by_row.swapaxes(1, 2) @ by_cell).swapaxes(0, 1)

            mass, moved, scaled = total(own, masses) + 1e-300, own * gaps, own * scales
            mean = (total(moved, masses) + total(scaled, masses * offsets)) / mass
            square = total(moved * gaps + own * blur, masses)
            square += total(scaled * gaps, 2 * masses * offsets)
            square += total(scaled * scales, masses * (offsets**2 + sds**2))
            sd = np.sqrt(np.maximum(square / mass - mean**2, 1e-12 * mean**2 + 1e-300))
            knots = origin[:, None] + (_knots(mass, mean, sd) if with_knots else 0)
            found.append([mass, origin[:, None, None] + mean, sd, knots])
        frame, rows = self.frame, weights.shape[1]
        wide = frame.wide_masses, frame.origin + 0 * frame.wide_sds, frame.unit * frame.wide_sds
        masses, means, sds, knots = (
            np.hstack([*(x.reshape(rows, -1) for x in arrays), np.tile(extra, (rows, 1))])
            for *arrays, extra in zip(*found, (*wide, []), strict=True)
        )
        return Normals(masses, means, sds, atom, knots)

    def predictive(self, features: Features, weights: NDArray) -> Normals:
        """The distribution of a new unit like one of these rows, as a single row of normals."""
        placement, shares = self.place_groups(features, weights)
        each = self.average(placement, np.full(placement.scales.shape, 1 / len(self)))
        by_normal = each.weights * shares[:, None], each.means, each.sds
        masses, means, sds, knots = (x.reshape(1, -1) for x in (*by_normal, each.knots))
        return Normals(masses, means, sds, shares @ each.atom[:, None], knots)

    def curve(self, features: Features, weights: NDArray, x: NDArray, *, density: bool) -> NDArray:
        """Draws (draws, points) of the density or the CDF of θ, over a mixture of these rows."""
        frame, (placement, shares) = self.frame, self.place_groups(features, weights)
        points, slope = frame.support.to_link(x)
        wide = frame.wide_masses[None], 0 * frame.wide_sds[None], frame.unit * frame.wide_sds[None]
        values = _mixture_curve(*wide, points - frame.origin, density) / (1 + wide[0].sum())
        for group, share in enumerate(shares / (1 + wide[0].sum())):
            masses, means, sds = self._normals(placement, group)
            values = values + share * _mixture_curve(masses, means, sds, points, density)
        if density:
            return values * np.where(np.isfinite(points), slope, 0)
        atom = 0 if frame.null is None else np.outer(placement.atoms @ shares, x >= frame.null)
        return np.clip(values + atom / (1 + wide[0].sum()), 0, 1)

    def _normals(self, placement: Placement, group: int) -> list[NDArray]:
        """The masses, means and sds (draws, cells) of one group's kernels on the link scale."""
        centres, blur = (each[..., group].T[..., None] for each in placement[:2])
        scale = placement.scales[:, group, None, None]
        means, sds = centres + scale * self._offsets, np.hypot(scale * self._sds, blur**0.5)
        masses = self._weights * (1 - placement.atoms[:, group, None, None])
        return [each.reshape(len(self), -1) for each in (masses, means, sds)]


def representatives(rows: Rows, order_by: NDArray, most: int) -> Rows:
    """At most `most` of the rows, evenly spaced by weight along `order_by`, and reweighted."""
    if len(rows.weights) <= most:
        return rows
    chosen = quantile_rows(order_by, rows.weights, (np.arange(most) + 0.5) / most)
    kept, counts = np.unique(chosen, return_counts=True)
    return rows.take(kept)._replace(weights=counts.astype(float))


def _group(points: NDArray, weights: NDArray) -> NDArray:
    """Keep halving the most varied group of points (rows, axes). Returns zeros and ones."""
    labels = np.zeros(len(points), int)
    for count in range(1, _MOST_GROUPS):
        members = np.eye(count)[labels] * weights[:, None]
        totals = members.sum(axis=0)[:, None]
        gaps = points - (members.T @ points / totals)[labels]
        squares = members.T @ gaps**2
        if (squares / totals).max() < _ALIKE**2:
            break
        group, axis = np.unravel_index(np.argmax(squares / np.sqrt(totals)), squares.shape)
        labels[(labels == group) & (gaps[:, axis] > 0)] = count
    return np.eye(labels.max() + 1)[labels]


def _knots(masses: NDArray, means: NDArray, sds: NDArray) -> NDArray:
    """A knot for each cell of one part (rows, groups, cells), and a few beyond its ends."""
    mean, sd = (np.average(x, axis=1, weights=masses) for x in (means, sds))
    inner = mean + sd * np.linspace(-2.5, 2.5, mean.shape[1])
    below = (means - _KNOTS_BEYOND[:, None, None, None] * sds).min(axis=(2, 3)).T
    above = (means + _KNOTS_BEYOND[:, None, None, None] * sds).max(axis=(2, 3)).T
    between = (inner[:, [0, -1]] + np.column_stack([below[:, 0], above[:, 0]])) / 2
    return np.hstack([below, inner, between, above])


def _mixture_curve(
    weights: NDArray, means: NDArray, sds: NDArray, points: NDArray, density: bool
) -> NDArray:
    """In blocks of one shape, so that any number of draws or of points compiles nothing."""
    values, count = np.empty((len(weights), len(points))), weights.shape[1]
    for draw in range(0, len(weights), _DRAWS_AT_ONCE):
        draws = slice(draw, draw + _DRAWS_AT_ONCE)
        normals = [pad(x[draws], _DRAWS_AT_ONCE).T for x in (weights, means, sds)]
        normals = jax.device_put([pad(x, bucket(count, LEAST_CELLS)) for x in normals])
        for point in range(0, len(points), _POINTS_AT_ONCE):
            block = values[draws, point : point + _POINTS_AT_ONCE]
            at = pad(points[point : point + _POINTS_AT_ONCE], _POINTS_AT_ONCE)
            found = _block(*normals, np.int32(count), at, density)
            block[:] = np.asarray(found).T[: len(block), : block.shape[1]]
    return values


@program(static_argnums=5)
def _block(
    weights: Array, means: Array, sds: Array, count: Array, points: Array, density: bool
) -> Float[Array, "points draws"]:
    """From the first `count` of the normals, (cells, draws)."""

    def add(cell: Array, total: Array) -> Array:
        weight, mean, sd = (x[cell][None] for x in (weights, means, sds))
        # Once the difference is taken, float32 is enough and much faster.
        z = ((points[:, None] - mean) * (0.5**0.5 / sd)).astype(jnp.float32)
        if density:
            return total + weight / (sd * np.sqrt(2 * np.pi)) * jnp.exp(-z * z)
        return total + weight / 2 * jax.lax.erfc(-z)

    return jax.lax.fori_loop(0, count, add, jnp.zeros((len(points), weights.shape[1])))
