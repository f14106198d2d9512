"""A quick fit of a mixture of multivariate normals to noisy rows, which chooses its parts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.numerics.padding import pad
from ptjax.numerics.programs import program
from ptjax.populations.joint.kernels import Group
from ptjax.populations.joint.margins import Residuals
from ptjax.populations.settings import Settings
from ptjax.sampling.threads import thread_map

_ENTRIES_AT_ONCE, _SCREENING_STEPS, _MOST_STEPS, _TOLERANCE = 2**15, 4, 40, 0.05
_ROWS_AT_ONCE = (64, 1024)


class Part(NamedTuple):
    mean: NDArray
    covariance: NDArray


class Fitted(NamedTuple):
    """Parts, and how they meet the rows. `shares` and `memberships` start with the fixed cells."""

    parts: list[Part]
    shares: NDArray
    memberships: NDArray
    log_likelihoods: NDArray
    solved: list[tuple[NDArray, NDArray, NDArray]]


class JointPilot:
    """Learned parts beside fixed cells, whose log likelihoods are `fixed`, (cells, rows).

    Args:
        wide: The log of each row's term from the wide component.
        regularised: Whether the parts are to be used as they stand, and so are shrunk.
    """

    def __init__(
        self,
        rows: Residuals,
        weights: NDArray,
        wide: NDArray,
        fixed: NDArray,
        settings: Settings,
        *,
        regularised: bool,
    ) -> None:
        self.rows, self.weights, self.size = rows, weights, len(rows.values)
        self._wide, self._fixed, self._settings = wide, fixed, settings
        self._regularised = regularised
        step = int(np.clip(_ENTRIES_AT_ONCE // self.size**2, *_ROWS_AT_ONCE))
        self._chunks = [
            jax.device_put(jax.tree.map(lambda x, i=i: pad(x.T[i : i + step], step).T, rows))
            for i in range(0, len(weights), step)
        ]

    def search(self) -> Fitted:
        """Add one part at a time, while that raises the penalised likelihood."""
        fit = self.optimise(*self.first_guess())
        while len(fit.parts) < min(self._settings.most_parts, len(self.weights)):
            tried = thread_map(lambda x: self.optimise(*x, _SCREENING_STEPS), self._grown(fit))
            best = max(tried, key=self._penalised_evidence)
            best = self.optimise(
                best.parts, best.shares, _MOST_STEPS, self._penalised_evidence(fit)
            )
            if self._penalised_evidence(best) < self._penalised_evidence(fit):
                break
            fit = best
        return fit

    def first_guess(self) -> tuple[list[Part], NDArray]:
        shares = np.append(np.ones(len(self._fixed)) / max(len(self._fixed), 1), 1)
        return [Part(np.zeros(self.size), np.eye(self.size))], shares / shares.sum()

    def optimise(
        self,
        parts: list[Part],
        shares: NDArray,
        num_steps: int = _MOST_STEPS,
        needed: float = -np.inf,
        num_points: int = 0,
    ) -> Fitted:
        """EM for the shares, and Fisher scoring for the rest. It gives up on a merit far from that
        `needed`. The first `num_points` parts keep their covariances."""
        fit, length = self._assess(parts, shares), 1.0
        for step in range(num_steps):
            members = fit.memberships[len(self._fixed) :] * self.weights + 1e-12
            moved = [*map(self._moved, fit.parts, fit.solved, members, [length] * len(members))]
            for k in range(num_points):
                moved[k] = moved[k]._replace(covariance=fit.parts[k].covariance)
            trial = self._assess(moved, fit.shares)
            gain = self.weights @ (trial.log_likelihoods - fit.log_likelihoods)
            fit, length = (trial, min(1.5 * length, 1)) if gain > 0 else (fit, length / 3)
            is_hopeless = (
                self._penalised_evidence(fit) + gain * (num_steps - step) < needed and gain > 0
            )
            if abs(gain) < _TOLERANCE * self.size or length < 0.02 or is_hopeless:
                break
        return fit

    def counts(self, fit: Fitted) -> NDArray:
        """The expected units in each part."""
        return fit.memberships[len(self._fixed) :] @ self.weights

    def totals(self, fit: Fitted) -> NDArray:
        """Each part's covariance with its units' typical noise added, (parts, d, d)."""
        members = fit.memberships[len(self._fixed) :] * self.weights + 1e-12
        return np.array([*map(_typical_total, fit.parts, fit.solved, members)])

    def sampling_covariances(self, fit: Fitted) -> NDArray:
        """What a part that is held fixed must add to its covariance, (parts, d, d).

        It is the error of its mean as its other units know it, and an allowance for that of its
        covariance, which has about d / 2 entries for each outcome.
        """
        others = np.maximum(self.counts(fit) - 1, 0.05)[:, None, None]
        return self.totals(fit) * (1 + self.size / 2) / others

    def _assess(self, parts: list[Part], shares: NDArray) -> Fitted:
        solved = [*map(self._solve, parts)]
        logs = np.vstack([self._fixed, *(x[0] for x in solved)])
        peaks = np.maximum(logs.max(axis=0), self._wide)
        table, wide = np.exp(logs - peaks), np.exp(self._wide - peaks)
        for _ in range(3):
            shares = shares * (table @ (self.weights / (shares @ table + wide))) + 1e-3
            shares /= shares.sum()
        mixed = shares @ table + wide
        return Fitted(parts, shares, shares[:, None] * table / mixed, np.log(mixed) + peaks, solved)

    def _solve(self, part: Part) -> Any:
        group = jax.device_put(Group.single(*part))
        found = zip(*[_solve(group, chunk) for chunk in self._chunks], strict=True)
        return tuple(np.concatenate(x, axis=-1)[..., : len(self.weights)] for x in found)

    def _moved(self, part: Part, solved: tuple, members: NDArray, length: float) -> Part:
        """The step is exact if all units are equally noisy."""
        (_, slopes, precisions), count = solved, members.sum()
        total, weights = _typical_total(part, solved, members), members / count
        mean = part.mean + total @ (mean_score := slopes @ weights)
        covariance_score = (
            (slopes * weights) @ slopes.T - np.outer(mean_score, mean_score) - precisions @ weights
        )
        # In units of the noise, a variance of the estimates below 1 means none of the values.
        variances, axes = np.linalg.eigh(total - part.covariance)
        root = axes * np.sqrt(np.maximum(variances, 1e-12 * np.trace(total)))
        whitened = np.linalg.solve(
            root, np.linalg.solve(root, total + total @ covariance_score @ total).T
        )
        if self._regularised:
            distance = count * mean @ np.linalg.solve(total, mean)
            mean = mean * max(1 - self.size / max(distance, 1e-300), 0)
        variances, axes = np.linalg.eigh(whitened)
        if self._regularised:
            variances = shrunken_eigenvalues(variances, count)
        covariance = (root @ axes * np.maximum(variances - 1, 0)) @ (root @ axes).T
        return Part(*(x + length * (y - x) for x, y in zip(part, (mean, covariance), strict=True)))

    def _penalised_evidence(self, fit: Fitted) -> float:
        counts, total = self.counts(fit), self.weights.sum()
        each = self._settings.part_penalty + np.log(total) + self.size * (self.size + 3) / 4
        penalty = each * len(counts) + self._settings.pair_penalty(counts)
        return self.weights @ fit.log_likelihoods - penalty

    def _grown(self, fit: Fitted) -> Iterator[tuple[list[Part], NDArray]]:
        """The widest part halved in four ways, and a part for the row that is worst explained."""
        totals, counts = self.totals(fit), self.counts(fit)
        signals = [np.linalg.solve(x, y.covariance) for x, y in zip(totals, fit.parts, strict=True)]
        widest = int(np.argmax(counts * [np.sum(x * x.T) for x in signals]))
        (mean, covariance), others = fit.parts[widest], fit.parts[:widest] + fit.parts[widest + 1 :]
        variances, axes = np.linalg.eigh(covariance)
        second, first = (axes * np.sqrt(variances.clip(0))).T[-2:]
        shares = np.delete(fit.shares, place := len(self._fixed) + widest)
        shares = np.append(shares, [fit.shares[place] / 2] * 2)

        def crossed(one: NDArray, other: NDArray) -> list[Part]:
            change = 0.9 * (np.outer(one, one) - np.outer(other, other))
            return [Part(mean, covariance + change), Part(mean, covariance - change)]

        narrow = covariance - 0.75 * np.outer(first, first)
        for pair in (
            [Part(mean + 0.85 * first, narrow), Part(mean - 0.85 * first, narrow)],
            [Part(mean, 0.1 * covariance), Part(mean, 3 * covariance)],
            crossed(first, second),
            crossed((first + second) / 2**0.5, (first - second) / 2**0.5),
        ):
            yield others + pair, shares
        noise = np.einsum("jjr->jr", self.rows.noise)
        typical = np.log(noise + np.diag(covariance)[:, None]) * self.rows.seen
        worst = np.argmin(
            fit.log_likelihoods + typical.sum(axis=0) / 2 + self.rows.seen.sum(axis=0)
        )
        lone = Part(self.rows.values[:, worst], np.diag(noise[:, worst]))
        yield [*fit.parts, lone], np.append(fit.shares, 1 / self.weights.sum())


@program
def _solve(group: Group, rows: Residuals) -> tuple[Array, Array, Array]:
    return group.solve(rows)


def _typical_total(part: Part, solved: tuple, members: NDArray) -> NDArray:
    """The inverse of the mean precision. An outcome that none of its units has counts as noisy."""
    precision = solved[2] @ (members / members.sum())
    return np.linalg.inv(precision + np.diag(1e-3 / (1 + np.diag(part.covariance))))


def shrunken_eigenvalues(values: NDArray, count: float) -> NDArray:
    """Estimates of the variances along a sample covariance's axes, from so many units.

    It is the quadratic-inverse rule of Ledoit and Wolf (2022), after a unit for each dimension
    has been added at the mean variance, so that there are more units than dimensions.
    """
    size, values = len(values), np.maximum(values, 1e-3)
    added = size * np.exp(-count / size) + 1
    values, ratio = (
        (count * values + added * values.mean()) / (count + added),
        size / (count + added),
    )
    inverses, bandwidth = 1 / values, (min(ratio, 1) ** 2 / size) ** 0.35
    gaps = inverses[:, None] - inverses
    kernel = inverses[:, None] / (gaps**2 + (bandwidth * inverses[:, None]) ** 2)
    real, imaginary = (np.mean(kernel * x, axis=0) for x in (gaps, bandwidth * inverses[:, None]))
    shrunk = values / ((1 - ratio + ratio * real) ** 2 + (ratio * imaginary) ** 2)
    return shrunk * values.sum() / shrunk.sum()
