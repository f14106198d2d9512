"""A quick fit of the base alone, which chooses its parts and tells the sampler where to start.

Parts are added or dropped, one at a time, while that raises the penalised likelihood.
"""

from collections.abc import Iterator
from functools import partial
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from ptjax.numerics.quantiles import quantiles
from ptjax.populations.base_model import Assessed, BaseModel, Estimate
from ptjax.populations.fisher_scoring import optimise

_LEVELS_TRIED = (0.02, 0.15, 0.38, 0.62, 0.85, 0.98)


def search(model: BaseModel, everything: NDArray) -> Assessed:
    """The better of two orders: dependence and then parts, or parts and then dependence.

    `everything` marks the terms that may move, (roles, terms).
    """
    single = optimise(model, _first_guess(model), ~model.relative)
    if not model.relative.any():
        return _grow(model, single, everything)
    dependent = optimise(model, single.estimate, everything)
    found = [_grow(model, dependent, everything)]
    if all(_is_level(model, each) for each in (dependent, *found)):
        return found[0]  # The other order would take the same steps.
    several = _grow(model, single, ~model.relative)
    if several is not single:
        found.append(_grow(model, optimise(model, several.estimate, everything), everything))
    return max(found, key=partial(_penalised_evidence, model))


def _is_level(model: BaseModel, fit: Assessed) -> bool:
    """Whether every term that is expected to be 0 lies within its prior's spike."""
    terms = fit.estimate.coefficients[:, : model.num_terms]
    return bool(np.all((np.abs(terms) < model.spikes(fit))[model.relative]))


def _first_guess(model: BaseModel) -> Estimate:
    size, null = model.num_terms + model.membership.shape[1], model.null_counts[0] > 0
    return Estimate(
        np.array([0.5, 0.5] if null else [0.0, 1.0]),
        np.array([[0.0], [1.0], [0.0], [0.0]]),
        np.zeros((roles := len(model.relative), size)),
        np.array([[0.3], [0.01], [0.1]])[:roles] * np.ones(len(model.membership)),
        0.0,
        np.zeros((1, size)),
        np.zeros(model.steps.size if model.steps else 0),
    )


def _evidence(model: BaseModel, fit: Assessed) -> float:
    """A part pays for its share, and for how little of the room it takes that it might have."""
    widths, estimate = model.widths(fit), fit.estimate
    room = np.hypot(estimate.parts[0] - estimate.pivot, widths.max())
    penalties = model.settings.part_penalty + np.log(model.weights.sum() * room / widths)
    return model.penalised(fit, model.spikes(fit)) - penalties.sum()


def _penalised_evidence(model: BaseModel, fit: Assessed) -> float:
    return _evidence(model, fit) - model.settings.pair_penalty(model.counts(fit)[1:])


def _shortfall(model: BaseModel, least: float, fit: Assessed) -> float:
    return least - _penalised_evidence(model, fit)


def _grow(model: BaseModel, fit: Assessed, free: NDArray) -> Assessed:
    """Add or drop one part at a time: of the changes that have merit, the most likely."""
    for _ in range(2 * model.settings.most_parts):
        shortfall = partial(_shortfall, model, _penalised_evidence(model, fit) + 1)
        tried = (optimise(model, each, free, shortfall) for each in _neighbours(model, fit))
        if not (better := [each for each in tried if shortfall(each) <= 0]):
            break
        best = max(better, key=partial(_evidence, model))
        fit = max(
            best, optimise(model, best.estimate, free), key=partial(_penalised_evidence, model)
        )
    return fit


def _neighbours(model: BaseModel, fit: Assessed) -> Iterator[Estimate]:
    estimate, counts = fit.estimate, model.counts(fit)[1:]
    if len(counts) > 1:
        losses = -np.log1p(-fit.memberships[1:].clip(max=1 - 1e-12)) @ model.weights
        gains = model.weights.sum() * -np.log1p(-estimate.shares[1:].clip(max=1 - 1e-12))
        yield _select(estimate, np.delete(np.arange(len(counts)), np.argmin(losses - gains)))
    if len(counts) < min(model.settings.most_parts, len(model.weights)):
        yield _with_new_part(model, fit)
        # Halve the part whose spread shows most clearly through the noise.
        widest = int(np.argmax(counts * (estimate.parts[1] / model.widths(fit) ** 2) ** 4))
        halved = _select(estimate, np.append(np.arange(len(counts)), widest), split=widest)
        halved.parts[0, [widest, -1]] += np.sqrt(estimate.parts[1, widest]) * np.array(
            [-0.85, 0.85]
        )
        halved.parts[1, [widest, -1]] *= 0.25
        yield halved
    if len(counts) == 1 < min(model.settings.most_parts, len(model.weights)):
        # One part stands in for a spike and a slab by a heavy tail, which no small step undoes.
        nested = _select(estimate, np.zeros(2, int), split=0)
        nested.parts[1:] *= np.array([[0.1, 4], [0, 0], [0, 0]])
        yield nested


def _with_new_part(model: BaseModel, fit: Assessed) -> Estimate:
    """The best of many narrow and wide parts, at the best of several shares."""
    estimate, rows, widths = fit.estimate, model.rows, model.widths(fit)
    shift, log_scale = rows.features.combine(estimate.coefficients[:2])
    scale = np.exp(log_scale.clip(-30, 30))
    residuals = (rows.centres - estimate.pivot - shift) / scale
    noise = rows.widths / scale
    worst = np.argmin(fit.likelihood / _peaks(model))
    tried = [(residuals[worst], noise[worst] / 3), (0, abs(residuals[worst]) + noise[worst])]
    for part, width in enumerate(widths):
        weights = fit.memberships[1 + part] * model.weights + 1e-300
        narrow = quantiles(noise, weights, 0.3) / 3
        places = np.unique(quantiles(residuals, weights, _LEVELS_TRIED))
        tried += [(place, sd) for place in places for sd in {narrow, max(narrow, width / 4)}]
        tried += [(estimate.parts[0, part] - estimate.pivot, sd) for sd in (narrow, 3 * width)]
    shares = np.geomspace(min(1 / model.weights.sum(), 0.01), 0.5, 8)

    def best_shares(batch: tuple) -> Iterator[tuple[float, ...]]:
        places, sds = np.array(batch).T
        offsets = estimate.pivot + shift - rows.centres + scale * places[:, None]
        parts = np.array([estimate.pivot + places, sds**2, 0 * sds, 0 * sds])
        ratios = np.nan_to_num(model.parts(offsets, log_scale, parts)[0] / fit.likelihood)
        gains = np.log1p(shares[:, None, None] * (ratios - 1)) @ model.weights
        return zip(gains.max(axis=0), shares[gains.argmax(axis=0)], places, sds, strict=True)

    _, share, place, sd = max(x for batch in batched(tried, 8) for x in best_shares(batch))
    return estimate._replace(
        shares=np.append((1 - share) * estimate.shares, share),
        parts=np.column_stack([estimate.parts, [estimate.pivot + place, sd**2, 0, 0]]),
        part_features=np.pad(estimate.part_features, ((0, 1), (0, 0))),
    )


def _peaks(model: BaseModel) -> NDArray:
    """Each likelihood at its own centre, blurred as far as the frame's unit."""
    zero = np.zeros(len(model.weights))
    return model.parts(zero, zero, np.array([[0], [1.0], [0], [0]]))[0, 0] + 1e-300


def _select(estimate: Estimate, parts: NDArray, split: int | None = None) -> Estimate:
    """The estimate with only these parts. The copies of the part `split` halve its share."""
    shares = np.append(estimate.shares[0], estimate.shares[1 + parts] / (1 + (parts == split)))
    return estimate._replace(
        shares=shares / shares.sum(),
        parts=estimate.parts[:, parts],
        part_features=estimate.part_features[parts],
    )
