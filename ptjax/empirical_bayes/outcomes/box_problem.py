"""The fit of two or three outcomes, in which everything is sampled.

A sampler's rows are numbers of the table's informative rows, with their weights.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.empirical_bayes.monitoring import named_curves
from ptjax.empirical_bayes.outcomes.marginal import marginal_population
from ptjax.empirical_bayes.outcomes.pilots import Pilots
from ptjax.empirical_bayes.problems import Problem, sampling_dtype
from ptjax.empirical_bayes.targets import Draw
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.compression import Rows
from ptjax.numerics.padding import pad
from ptjax.numerics.precision import cast
from ptjax.numerics.programs import program
from ptjax.populations.joint.box_likelihood import BoxMixture, block_with_gradient, likelihoods
from ptjax.populations.joint.boxes import Boxes
from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.joint.kernels import Group
from ptjax.populations.joint.margins import JointRows, Margins
from ptjax.populations.mixture_likelihood import Blocks, sum_over_blocks
from ptjax.sampling.threads import map_chunks

_ROWS_PER_BLOCK, _DRAWS_PER_BLOCK = 128, 128


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoxTarget:
    """The position is the boxes', then the margins'. The blocks hold rows and their wide terms."""

    boxes: Boxes
    margins: Margins
    blocks: Blocks | None = None

    def constrain(self, position: Array) -> tuple[BoxMixture, Array, Array]:
        """The population, the margins' hyperparameters, and the log prior density."""
        masses, placed, log_prior = self.boxes.constrain(position[: self.boxes.size])
        hyper, more = self.margins.constrain(position[self.boxes.size :])
        return BoxMixture(masses, placed, self.margins.coefficients(hyper)), hyper, log_prior + more

    def log_density(self, position: Array) -> Array:
        mixture, _, log_prior = self.constrain(position)
        for_block = partial(block_with_gradient, self.boxes.grid)
        return log_prior + sum_over_blocks(for_block, mixture, self.blocks)

    def refresh(self, key: Array, position: Array) -> Array:
        return position


@program
@partial(jax.vmap, in_axes=(None, 0))
def _constrained(target: BoxTarget, position: Array) -> tuple[BoxMixture, Array]:
    return target.constrain(position)[:2]


@program
def _likelihoods_by_draw(
    boxes: Boxes, mixtures: BoxMixture, rows: tuple[JointRows, Array]
) -> Array:
    return lax.map(lambda mixture: likelihoods(boxes.grid, mixture, rows[0]) + rows[1], mixtures).T


class BoxProblem(Problem):
    """Two or three outcomes. A draw's `hyper` is its position."""

    def __init__(self, pilots: Pilots, dtype: Any) -> None:
        pilot = pilots.pilot(regularised=False)
        fit = pilot.search()
        means, covariances = map(np.array, zip(*fit.parts, strict=True))
        counts, totals = pilot.counts(fit), pilot.totals(fit)
        widths = np.sqrt(np.einsum("pjj->pj", totals))
        resolutions = widths * (counts[:, None] + 1) ** -0.25 / 2
        boxes = Boxes(
            pilots.settings,
            means,
            pilots.typical_widths(pilot, fit, widths),
            fit.shares,
            resolutions,
        )
        start = map(np.append, boxes.start(counts, totals, covariances), pilots.start)
        self._pilots, self._dtype = (
            pilots,
            sampling_dtype(dtype, pilots.numbered, pilots.dynamic_range),
        )
        self._target = cast(BoxTarget(boxes, pilots.margins), self._dtype)
        self._centre, self._spreads = start

    def start(self) -> tuple[NDArray, NDArray]:
        return self._centre.astype(self._dtype), self._spreads

    def target(self, rows: Rows) -> BoxTarget:
        weights = rows.weights.astype(self._dtype)
        blocks = Blocks.of(self._observed(rows.columns), weights, each=_ROWS_PER_BLOCK)
        return BoxTarget(self._target.boxes, self._target.margins, blocks)

    def read(self, positions: NDArray) -> Draw:
        return Draw(positions[..., :0], positions)

    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        mixtures, rows, found = self._constrain(draws.hyper)[0], self._observed(columns), []
        for start in range(0, len(draws.hyper), _DRAWS_PER_BLOCK):
            block = jax.tree.map(
                lambda x, i=start: pad(x[i : i + _DRAWS_PER_BLOCK], _DRAWS_PER_BLOCK), mixtures
            )
            given = partial(_likelihoods_by_draw, *jax.device_put((self._target.boxes, block)))
            found.append(np.log(map_chunks(given, rows, 4 * _ROWS_PER_BLOCK)))
        return np.hstack(found, dtype=float)[:, : len(draws.hyper)]

    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        joint, names, named = self.joint(draws), self._pilots.outcomes, dict[str, NDArray]()
        for outcome, name in enumerate(names):
            population, hyper = marginal_population(joint, outcome)
            own = named_curves(
                population, self._pilots.predictors[outcome], Draw(joint.masses[None], hyper[None])
            )
            named |= {f"outcome {name}: {quantity}": x for quantity, x in own.items()}
        for (first, second), x in joint.correlations(names).items():
            named[f"the correlation of {first} and {second}"] = x
        return {name: x.reshape(draws.hyper.shape[:2]) for name, x in named.items()}

    def joint(self, draws: Draw) -> JointDraws:
        (masses, (drift, origins, maps), _), hyper = cast(
            self._constrain(np.concatenate(draws.hyper)), float
        )
        masses /= masses.sum(axis=(1, 2), keepdims=True)
        maps, grid = np.moveaxis(maps, -1, 1), self._target.boxes.grid
        groups = Group(origins.mT, grid.points @ maps.mT, grid.sd**2 * maps @ maps.mT)
        places = (groups.centre[:, :, None] + groups.offsets).reshape(
            len(masses), -1, drift.shape[1]
        )
        flat = masses.reshape(len(masses), -1)
        gaps = places - flat[:, None] @ places
        covariances = (gaps * flat[..., None]).mT @ gaps
        covariances += np.einsum("bp,bpjk->bjk", masses.sum(axis=2), groups.covariance)
        pilots = self._pilots
        return JointDraws(pilots.margins, pilots.settings, groups, flat, drift, hyper, covariances)

    def _constrain(self, positions: NDArray) -> tuple[BoxMixture, NDArray]:
        return map_chunks(
            partial(_constrained, jax.device_put(self._target)), positions, _DRAWS_PER_BLOCK
        )

    def _observed(self, columns: Columns) -> tuple[JointRows, NDArray]:
        wide = np.exp(self._pilots.wide[columns[0]]).clip(np.finfo(self._dtype).tiny ** 0.8)
        return cast((self._pilots.rows.take(columns[0]), wide), self._dtype)
