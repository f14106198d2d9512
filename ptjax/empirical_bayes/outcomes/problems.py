"""The two kinds of joint fit: boxes, where all is sampled, and patterns, where the splits are.

A sampler's rows are numbers of the table's informative rows, with their weights.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.monitoring import named_curves
from ptjax.empirical_bayes.outcomes.margins import Setting, marginal_population
from ptjax.empirical_bayes.problems import Problem, TableProblem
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
from ptjax.populations.joint.patterns import Patterns
from ptjax.populations.joint.pilot import Part
from ptjax.populations.mixture_likelihood import Blocks, sum_over_blocks
from ptjax.sampling.threads import map_chunks

_ROWS_PER_BLOCK, _DRAWS_PER_BLOCK, _POINT_STEPS = 128, 128, 12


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

    def __init__(self, setting: Setting, dtype: Any) -> None:
        pilot = setting.pilot(regularised=False)
        fit = pilot.search()
        means, covariances = map(np.array, zip(*fit.parts, strict=True))
        counts, totals = pilot.counts(fit), pilot.totals(fit)
        widths = np.sqrt(np.einsum("pjj->pj", totals))
        resolutions = widths * (counts[:, None] + 1) ** -0.25 / 2
        boxes = Boxes(
            setting.settings,
            means,
            setting.typical_widths(pilot, fit, widths),
            fit.shares,
            resolutions,
        )
        start = map(np.append, boxes.start(counts, totals, covariances), setting.start)
        self._setting, self._dtype = setting, setting.precision(dtype)
        self._target = cast(BoxTarget(boxes, setting.margins), self._dtype)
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
        joint, names, named = self.joint(draws), self._setting.outcomes, dict[str, NDArray]()
        for outcome, name in enumerate(names):
            population, hyper = marginal_population(joint, outcome)
            own = named_curves(
                population, self._setting.predictors[outcome], Draw(joint.masses[None], hyper[None])
            )
            named |= {f"outcome {name}: {quantity}": x for quantity, x in own.items()}
        sds = np.sqrt(np.einsum("bjj->jb", joint.covariances))
        for j, k in combinations(range(len(names)), 2):
            named[f"the correlation of {names[j]} and {names[k]}"] = (
                joint.covariances[:, j, k] / sds[j] / sds[k]
            )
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
        setting = self._setting
        return JointDraws(
            setting.margins, setting.settings, groups, flat, drift, hyper, covariances
        )

    def _constrain(self, positions: NDArray) -> tuple[BoxMixture, NDArray]:
        return map_chunks(
            partial(_constrained, jax.device_put(self._target)), positions, _DRAWS_PER_BLOCK
        )

    def _observed(self, columns: Columns) -> tuple[JointRows, NDArray]:
        wide = np.exp(self._setting.wide[columns[0]]).clip(np.finfo(self._dtype).tiny ** 0.8)
        return cast((self._setting.rows.take(columns[0]), wide), self._dtype)


class PatternProblem(TableProblem):
    """Four or more outcomes. The patterns and the margins stay where the pilot fits put them."""

    def __init__(self, setting: Setting, dtype: Any, seed: int) -> None:
        self._setting, self._seed = setting, seed
        self._plain = plain = setting.pilot(regularised=False)
        self._normal = normal = plain.optimise(*plain.first_guess())
        total, size = plain.totals(normal)[0], plain.size
        # Where many units have no effect at all, a point finds them. It is drawn to 0.
        point = Part(normal.parts[0].mean, np.zeros((size, size)))
        found = plain.optimise(
            [point, *normal.parts], np.array([0.5, 0.5]), _POINT_STEPS, num_points=1
        )
        errors = np.diag(plain.totals(found)[0]) / (plain.counts(found)[0] + 1)
        gap = found.parts[0].mean - (zero := -setting.margins.origins / setting.margins.units)
        kept = max(1 - size / np.sum(gap**2 / errors + 1e-300), 0)
        floor = np.diag(total) / plain.weights.sum()
        around = partial(
            Patterns.around, zero + kept * gap, floor, rows=plain.rows, weights=plain.weights
        )
        fixed = setting.log_likelihoods(around([]), setting.sample.columns[0])
        self._patterns = around(setting.pilot(fixed.T, regularised=True).search().parts)
        rows, prior = setting.numbered, self._patterns.prior
        tables.require_room(len(rows.weights), prior.layout.num_cells)
        logs = setting.log_likelihoods(self._patterns, rows.columns[0])
        logs = np.logaddexp(logs, setting.wide[:, None])
        self._table = np.exp(logs - logs.max(axis=1, keepdims=True))
        super().__init__(prior, rows, dtype, None)

    def likelihoods(self, columns: Columns) -> NDArray:
        return self._table[columns[0]]

    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        """Each outcome's share of effects beyond about a standard deviation of its estimates."""
        kernels = self._patterns.kernels()
        squares = (
            np.einsum("cjj->cj", kernels.covariance) + (kernels.centre - self._patterns.centre) ** 2
        )
        named = {}
        for what, values in (
            ("spread", np.log1p(squares)),
            ("share of effects", squares / (squares + 0.3)),
        ):
            for name, x in zip(self._setting.outcomes, values.T, strict=True):
                named[f"outcome {name}: the {what}"] = draws.masses @ x
        return named

    def joint(self, draws: Draw) -> JointDraws:
        """Doubt about the mean and the covariance is a multiplier bootstrap of one normal's fit."""
        masses, rng = np.concatenate(draws.masses, dtype=float), np.random.default_rng(self._seed)
        setting, plain, normal = self._setting, self._plain, self._normal
        members = normal.memberships[0] * plain.weights
        pulls = plain.totals(normal)[0] @ normal.solved[0][1]
        products = (pulls[:, None] * pulls).reshape(-1, len(members))
        influences = np.vstack([pulls, products - np.average(products, 1, members)[:, None]])
        influences *= np.sqrt(members / members.sum() / max(members.sum() - 2, 1))
        changes = np.concatenate(
            [
                rng.standard_normal((len(x), len(members)), np.float32)
                @ influences.T.astype(np.float32)
                for x in np.array_split(masses, -(-len(masses) // _DRAWS_PER_BLOCK))
            ]
        )
        moves, covariances = changes[:, : plain.size], changes[:, plain.size :]
        variances, axes = np.linalg.eigh(
            normal.parts[0].covariance + covariances.reshape(-1, plain.size, plain.size)
        )
        covariances = (axes * variances.clip(0)[:, None]) @ axes.mT + np.diag(self._patterns.floor)
        drift = moves - moves.mean(axis=0, dtype=float)
        return JointDraws(
            setting.margins,
            setting.settings,
            self._patterns,
            masses,
            drift,
            setting.rough_draws(len(masses), rng),
            covariances,
        )
