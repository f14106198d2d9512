"""Draws of a population of several outcomes, and what they say about rows."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.indexing import evenly_spaced
from ptjax.numerics.padding import pad
from ptjax.numerics.programs import program
from ptjax.populations.joint.kernels import Conditioned, Group, condition_on_each, wide_component
from ptjax.populations.joint.margins import JointRows, Margins, Residuals
from ptjax.populations.joint.patterns import Patterns
from ptjax.populations.settings import Settings

DRAWS_PER_BLOCK = 16
# The more units there are, the fewer draws a summary needs, as for one outcome.
_DRAWS_TIMES_UNITS, _MOST_DRAWS, _DRAWS_IN_A_GROUP = 2**18, 1024, 128


@dataclass(frozen=True)
class JointDraws:
    """On the host. Lengths are in each outcome's frame.

    Attributes:
        shape: The kernels of ε less its `drift`: boxes for each draw, or patterns that all share.
        dependence: The hyperparameters of the `margins`.
        covariances: Of ε.
    """

    margins: Margins
    settings: Settings
    shape: Group | Patterns
    masses: Float[NDArray, "draws cells"]
    drift: Float[NDArray, "draws d"]
    dependence: Float[NDArray, "draws hyper"]
    covariances: Float[NDArray, "draws d d"]

    def __len__(self) -> int:
        return len(self.masses)

    def take(self, draws: NDArray) -> "JointDraws":
        shape = self.shape
        return replace(
            self,
            shape=shape if self.is_shared else Group(*(x[draws] for x in shape)),  # type: ignore[union-attr]
            **{
                x: getattr(self, x)[draws] for x in ("masses", "drift", "dependence", "covariances")
            },
        )

    @property
    def is_shared(self) -> bool:
        return isinstance(self.shape, Patterns)

    @property
    def groups(self) -> Group:
        """With a first axis of draws, whose length is 1 if they share their kernels."""
        if isinstance(self.shape, Patterns):
            return Group(*(x[None] for x in self.shape.kernels()))
        return self.shape

    def correlations(self, names: list[Any]) -> dict[tuple, NDArray]:
        """The draws for each pair of the outcomes, which have these names."""
        sds = np.sqrt(np.einsum("bjj->jb", self.covariances))
        pairs = combinations(range(len(names)), 2)
        return {(names[j], names[k]): self.covariances[:, j, k] / sds[j] / sds[k] for j, k in pairs}

    def marginal(self, outcome: int) -> tuple[NDArray, NDArray]:
        """The means and sds of one outcome's kernels, (draws, cells)."""
        centres, offsets, covariances = self.groups
        means = (
            self.drift[:, outcome, None, None] + centres[..., outcome, None] + offsets[..., outcome]
        )
        sds = np.broadcast_to(np.sqrt(covariances[..., outcome, outcome, None]), means.shape)
        return means.reshape(len(self), -1), sds.reshape(len(self), -1)

    def given(self, rows: JointRows, *, moments: bool) -> tuple[Conditioned, Residuals]:
        """Under each draw's kernels and then the wide ones, or once if all draws share them.

        Without `moments`, there are only the likelihoods.
        """
        if self.is_shared:
            shared = self.shape, self.drift.mean(axis=0), self.dependence.mean(axis=0)
            found = _given(moments, self.margins, self.settings, rows, shared)
            return jax.tree.map(lambda x: np.asarray(x)[None], found)
        given = partial(_given_each, moments, *jax.device_put((self.margins, self.settings, rows)))
        blocks = [given(block[1:]) for block in self._blocks()]
        return jax.tree.map(lambda *x: np.concatenate(x)[: len(self)], *blocks)

    def memberships(self, log_likelihoods: NDArray) -> Float[NDArray, "draws kernels rows"]:
        """Each row's chance of being from each kernel, from the result of `given`."""
        joint = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        joint = joint * self._with_wide[..., None]
        return joint / joint.sum(axis=1, keepdims=True)

    def for_summaries(self, num_units: float) -> "JointDraws":
        """Evenly spaced draws, in order of their total variance."""
        count = int(np.clip(_DRAWS_TIMES_UNITS / num_units, DRAWS_PER_BLOCK, _MOST_DRAWS))
        count = 2 ** int(np.log2(max(count, DRAWS_PER_BLOCK << 4 * self.is_shared)))
        spaced = evenly_spaced(len(self), count)
        return self.take(spaced[np.argsort(np.trace(self.covariances[spaced].T))])

    def posteriors(self, rows: JointRows, fitted: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each row's posterior: weights (normals, rows), and means and sds (normals, d, rows).

        Within a group of draws, one normal with their moments stands for each cell's. A row that
        was not `fitted` weights the draws by its likelihood.
        """
        if self.is_shared:
            found, residuals = jax.tree.map(lambda x: x[0], self.given(rows, moments=True))
            table = np.exp(found.log_likelihoods - found.log_likelihoods.max(axis=0))
            densities = self._with_wide @ table
            weights = table * (self._with_wide.T @ np.where(fitted, 1 / densities, 1))
            means = residuals.shifts + residuals.scales * found.means
            variances = residuals.scales**2 * found.variances
        else:
            given = jax.device_put((self.margins, self.settings, rows, fitted))
            blocks, each = self._blocks(), _DRAWS_IN_A_GROUP // DRAWS_PER_BLOCK
            origin, totals = _first_draw(*given[:3], blocks[0]), []
            for start in range(0, len(blocks), each):
                sums = [_accumulate(*given, origin, x) for x in blocks[start : start + each]]
                totals.append([np.sum(x, axis=0) for x in zip(*sums, strict=True)])
            weights, first, second = map(np.concatenate, zip(*totals, strict=True))
            first, second = (x / (weights[:, None] + 1e-300) for x in (first, second))
            means, variances = np.asarray(origin[1]) + first, second - first**2
        least = (1e-6 * np.minimum(rows.errors.T, 1)) ** 2
        return weights / weights.sum(axis=0), means, np.sqrt(np.maximum(variances, least))

    def sample(self, rows: JointRows, rng: np.random.Generator) -> Float[NDArray, "draws rows d"]:
        """Each row's unit given each draw of the population: a kernel, then a value from it."""
        found, residuals = self.given(rows, moments=False)
        running = np.cumsum(self.memberships(found.log_likelihoods), axis=1)
        cells = np.sum(running[:, :-1] < rng.random(running[:, :1].shape), axis=1)
        draw, row = np.indices(cells.shape)
        source, (own, wide) = draw * (not self.is_shared), (self.groups, self._wide[1])
        count, each, size = own.offsets.shape[1:]
        group = np.where(cells < count * each, cells // each, cells - count * (each - 1))

        def with_wide(x: NDArray, extra: NDArray) -> NDArray:
            return np.concatenate([x, np.broadcast_to(extra, (len(x), *extra.shape))], axis=1)

        places = (own.centre[:, :, None] + own.offsets).reshape(len(own.centre), -1, size)
        means = with_wide(places, wide.centre)[source, cells]
        values, noise, seen, shifts, scales, _ = (np.moveaxis(x, -1, 1) for x in residuals)
        # Shared kernels were placed at the mean drift, and each draw moves them by its own.
        means += self.is_shared * (self.drift - self.drift.mean(axis=0))[:, None] / scales
        # Draws that share a row and a covariance share their matrices.
        shape = len(own.centre), cells.shape[1], count + len(wide.centre)
        keys, which = np.unique(
            np.ravel_multi_index((source, row, group), shape), return_inverse=True
        )
        at = np.unravel_index(keys, shape)
        covariances = with_wide(own.covariance, wide.covariance)[at[0], at[2]]
        gains, roots = _update(covariances, noise[at[:2]], seen[at[:2]])
        means += np.einsum("...jk,...k->...j", gains[which], values - seen * means)
        means += np.einsum("...jk,...k->...j", roots[which], rng.standard_normal(means.shape))
        return shifts + scales * means

    def conditional_means(self, rows: JointRows, outcome: int) -> Float[NDArray, "draws rows"]:
        """E[θ | row, P] for one outcome."""
        found, residuals = self.given(rows, moments=True)
        weights = self.memberships(found.log_likelihoods)
        means, variances = (np.sum(weights * x[:, :, outcome], axis=1) for x in found[1:])
        means = residuals.shifts[:, outcome] + residuals.scales[:, outcome] * means
        # A move of shared kernels reaches a unit as far as its own estimate leaves room.
        gain = residuals.seen[:, outcome] * variances / residuals.noise[:, outcome, outcome]
        moves = self.is_shared * (self.drift - self.drift.mean(axis=0))[:, [outcome]]
        return means + moves * (1 - gain)

    @property
    def _wide(self) -> tuple[NDArray, Group]:
        return wide_component(self.drift.shape[1], self.settings)

    @property
    def _with_wide(self) -> NDArray:
        return np.hstack([self.masses + 1e-100, np.tile(self._wide[0], (len(self), 1))])

    def _blocks(self) -> list[tuple]:
        arrays = self._with_wide, self.shape, self.drift, self.dependence
        return [
            jax.tree.map(lambda x, i=i: pad(x[i : i + DRAWS_PER_BLOCK], DRAWS_PER_BLOCK), arrays)
            for i in range(0, len(self), DRAWS_PER_BLOCK)
        ]


def _update(covariances: NDArray, noise: NDArray, seen: NDArray) -> tuple[NDArray, NDArray]:
    """Kalman gains, and roots of the posterior covariances. Joseph's form stays positive."""
    identity, observed = np.eye(seen.shape[1]), seen[:, :, None] * covariances
    gains = np.linalg.solve(noise + observed * seen[:, None], observed).mT
    kept = identity - gains
    left = kept @ covariances @ kept.mT + gains @ noise @ gains.mT
    return gains, np.linalg.cholesky(left * (1 + 1e-9 * identity))


def _condition(
    margins: Margins, settings: Settings, rows: JointRows, draw: tuple
) -> tuple[Conditioned, Residuals]:
    shape, drift, dependence = draw
    residuals = rows.residuals(drift, margins.coefficients(dependence))
    own = (
        shape.condition(residuals)
        if isinstance(shape, Patterns)
        else condition_on_each(shape, residuals)
    )
    wide = condition_on_each(wide_component(len(drift), settings)[1], residuals)
    return jax.tree.map(lambda *x: jnp.concatenate(x), own, wide), residuals


@program(static_argnums=0)
def _given(moments: bool, *arguments: Any) -> tuple[Conditioned, Residuals]:
    found, residuals = _condition(*arguments)
    return found if moments else found._replace(means=None, variances=None), residuals


@program(static_argnums=0)
def _given_each(
    moments: bool, margins: Margins, settings: Settings, rows: JointRows, draws: tuple
) -> Any:
    return lax.map(partial(_given, moments, margins, settings, rows), draws)


def _weigh(margins: Margins, settings: Settings, rows: JointRows, draw: tuple) -> tuple[Array, ...]:
    """The log density of each row; each kernel's chance; and its means and variances of θ."""
    (logs, means, variances), residuals = _condition(margins, settings, rows, draw[1:])
    peaks = logs.max(axis=0)
    # Once the peak is taken out, float32 is enough and much faster.
    joint = draw[0][:, None] * jnp.exp((logs - peaks[None]).astype(jnp.float32))
    total, scales = joint.sum(axis=0), residuals.scales[None]
    means = residuals.shifts[None] + scales * means
    return peaks + jnp.log(total), joint / total[None], means, scales**2 * variances


@program
def _first_draw(margins: Margins, settings: Settings, rows: JointRows, draws: tuple) -> tuple:
    """Log densities and means to measure from, so that far rows keep their digits."""
    log_densities, weights, means, _ = _weigh(
        margins, settings, rows, jax.tree.map(lambda x: x[0], draws)
    )
    return log_densities, jnp.sum(weights[:, None] * means, axis=0)


@program
def _accumulate(
    margins: Margins,
    settings: Settings,
    rows: JointRows,
    fitted: Array,
    origin: tuple,
    draws: tuple,
) -> tuple[Array, ...]:
    def terms(draw: tuple) -> tuple[Array, ...]:
        log_densities, weights, means, variances = _weigh(margins, settings, rows, draw)
        weights *= jnp.where(fitted, 1, jnp.exp((log_densities - origin[0]).clip(-200, 200)))[None]
        gaps = means - origin[1][None]
        return weights, weights[:, None] * gaps, weights[:, None] * (gaps**2 + variances)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(terms, jax.tree.map(lambda x: x[0], draws)))
    return lax.scan(lambda old, x: (jax.tree.map(jnp.add, old, terms(x)), None), zeros, draws)[0]
