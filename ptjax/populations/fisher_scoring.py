"""Fits the base by damped Fisher scoring, which does not mind how far apart its parts are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.numerics.quantiles import quantiles
from ptjax.populations.base_model import Assessed, BaseModel, Estimate
from ptjax.populations.dependence import score_of

_MOST_STEPS, _STEPS_IN_A_TRIAL, _TOLERANCE = 40, 3, 0.02
_NARROWEST, _HOPEFUL_STEPS, _BOLD = 0.03, 20, 0.05


class _Block(NamedTuple):
    """For some parameters: the rows' scores, the prior's slope and precision, and a rough
    information that damps their steps."""

    scores: NDArray
    prior_gradient: NDArray
    precision: NDArray
    information: NDArray


def optimise(
    model: BaseModel,
    estimate: Estimate,
    free: NDArray,
    shortfall: Callable[[Assessed], float] = lambda _: 0,
) -> Assessed:
    """Levenberg–Marquardt. `free` marks the terms that may move, (roles, terms).

    It gives up on a fit whose steps gain far less than its `shortfall` from being of any use.
    """
    fit = model.assess(_recentred(model, model.assess(estimate)))
    spikes, damping, locations = model.spikes(fit), 0.5, fit.estimate.parts[0]
    # Counts of 0 would let a part run off, so each is loosely tied to where it began. The
    # pivot is tied to the bulk of the parts.
    middle, spread = _bulk(locations, fit.estimate.shares[1:])
    anchors = np.append(locations, middle if spread else fit.estimate.pivot)
    reach = np.append(5 * np.maximum(model.widths(fit), 1), spread + 1e-9)

    def standardised_offsets(fit: Assessed) -> NDArray:
        return (np.append(fit.estimate.parts[0], fit.estimate.pivot) - anchors) / reach

    def objective(fit: Assessed) -> float:
        return model.penalised(fit, spikes) - np.sum(standardised_offsets(fit) ** 2) / 2

    reached, least_gain = objective(fit), _TOLERANCE * (1 + len(model.membership) * 5)
    for _ in range(_MOST_STEPS):
        before = reached
        if len(model.membership):
            fit = model.assess(_with_levels_updated(model, fit))
            reached = objective(fit)
        trial = fit
        # A step along a curved valley leaves its floor, and the next ones come back to it.
        for _ in range(_STEPS_IN_A_TRIAL):
            ties = -standardised_offsets(trial) / reach, reach**-2
            trial = model.assess(_step(model, trial, free, spikes, ties, damping))
            if not -np.inf < (tried := objective(trial)) < reached:
                break
        if tried >= reached:
            fit, reached, damping = trial, tried, max(damping / 4, 1e-4)
            # Heavy damping makes any step small, so only a bold one shows what is left to gain.
            needed = shortfall(fit) / _HOPEFUL_STEPS if damping < _BOLD else 0
            if abs(reached - before) < max(least_gain, needed):
                break
        elif (damping := max(6 * damping, 0.01)) > 1e4:
            break
    return model.assess(_recentred(model, fit))


def _step(
    model: BaseModel, fit: Assessed, free: NDArray, spikes: NDArray, ties: tuple, damping: float
) -> Estimate:
    """Curvature is the scores' outer product, damped by what known memberships would give."""
    estimate, weights, terms = fit.estimate, model.weights, model.rows.features.terms.T
    shares, (_, variances, *forms) = estimate.shares, estimate.parts
    counts, widths, by_offset = (
        model.counts(fit),
        model.widths(fit),
        fit.part_scores[0] / fit.stretch,
    )
    held, coefficients = counts[1:] + 0.5, estimate.coefficients[:, : len(terms)]
    units, slope = score_of(coefficients, spikes, model.settings.sinh_rate)
    term_precision = slope * np.where(coefficients == 0, slope, units / (coefficients + 1e-300))
    term_information = model.row_information(fit) * weights @ terms.T**2
    null, rest = model.null_counts
    null_gradient = np.append(null, rest * shares[1:] / shares[1:].sum()) - (null + rest) * shares
    levers = fit.memberships[1:] * fit.information * (1 - fit.stretch) ** 2
    by_location = np.vstack([fit.part_scores[0], np.sum(by_offset * (1 - fit.stretch), axis=0)])
    by_term = terms * model.role_scores(fit)[:, None]
    by_term[1] -= estimate.part_features[:, : len(terms)].T @ fit.stretch_scores
    blocks = [
        _Block(
            fit.memberships - fit.expected * fit.memberships.sum(axis=0),
            null_gradient,
            0.1 + 0 * shares,
            counts + 0.5,
        ),
        _Block(
            by_location, ties[0], ties[1], np.append(held / widths**2, np.sum(levers @ weights))
        ),
        _Block(fit.part_scores[1], 0 * held, 0 * held, held / widths**4 / 2),
        _Block(
            np.concatenate([*fit.part_scores[2:]]),
            -np.ravel(forms),
            np.ones(2 * len(held)),
            np.tile(held, 2) / 200,
        ),
        _chance_block(model, fit),
        *map(_Block, by_term, -units * slope, term_precision, term_information),
    ]
    scores, prior_gradient, precision, information = map(np.concatenate, zip(*blocks, strict=True))
    gradient, ends = (
        scores @ weights + prior_gradient,
        np.cumsum([len(x.prior_gradient) for x in blocks[:5]]),
    )
    moving, least = np.append(np.ones(ends[-1], bool), free), (_NARROWEST * widths) ** 2
    moving[ends[1] : ends[2]] = (variances > 1.5 * least) | (gradient[ends[1] : ends[2]] > 0)
    curvature = (scores * weights) @ scores.T + np.diag(precision + damping * information)
    curvature, step = curvature[moving][:, moving], np.zeros(len(moving))
    rescale = np.diag(curvature) ** -0.5
    balanced = curvature * np.outer(rescale, rescale)
    step[moving] = rescale * np.linalg.solve(balanced, rescale * gradient[moving])
    to_shares, to_locations, to_variances, to_forms, to_chances, to_terms = np.split(step, ends)
    shares, changed = shares * np.exp(to_shares.clip(-3, 3)), estimate.coefficients.copy()
    changed[:, : len(terms)] += to_terms.reshape(len(changed), -1)
    parts = [
        estimate.parts[0] + to_locations[:-1],
        np.maximum(variances + to_variances, np.maximum(least, variances / 30)),
        *np.clip(forms + to_forms.reshape(2, -1), -5, 5),
    ]
    return estimate._replace(
        shares=shares / shares.sum(),
        parts=np.array(parts),
        coefficients=changed,
        pivot=estimate.pivot + to_locations[-1],
        log_chances=estimate.log_chances + to_chances.clip(-2, 2),
    )


def _chance_block(model: BaseModel, fit: Assessed) -> _Block:
    if (steps := model.steps) is None:
        return _Block(fit.chance_scores, *np.zeros((3, 0)))
    precision = (steps.differences.T @ steps.differences)[steps.learned] / steps.sd**2
    prior_gradient = -precision @ steps.log_chances(fit.estimate.log_chances)
    own = np.diag(precision[:, steps.learned])
    return _Block(fit.chance_scores, prior_gradient, own, fit.chance_scores**2 @ model.weights)


def _with_levels_updated(model: BaseModel, fit: Assessed) -> Estimate:
    """A step of EM for the pooled levels and their variances."""
    estimate, membership = fit.estimate, model.membership
    information, evidence = model.level_evidence(fit)
    variances = 1 / (information + 1 / (estimate.pooled_variances @ membership))
    coefficients = estimate.coefficients.copy()
    levels = coefficients[:, model.num_terms :]
    # Factors may overlap, so they share the step.
    step = (variances * evidence - levels) / len(membership)
    levels += np.vstack([step[0], step[1:].clip(-0.3, 0.3)])
    pooled = (levels**2 + variances) @ membership.T / membership.sum(axis=1)
    return estimate._replace(coefficients=coefficients, pooled_variances=pooled)


def _recentred(model: BaseModel, fit: Assessed) -> Estimate:
    """The same model, with each part stated at its own units' mean features.

    While the scale is level the pivot does not matter, and it goes to the bulk of the parts.
    """
    estimate, (locations, variances, *forms) = fit.estimate, fit.estimate.parts
    weights = fit.memberships[1:] * model.weights + 1e-300
    size = estimate.coefficients.shape[1]
    features = np.array([model.rows.features.totals(x / x.sum(), size) for x in weights])
    stretch = np.exp((features - estimate.part_features) @ estimate.coefficients[1])
    locations = estimate.pivot + stretch * (locations - estimate.pivot)
    is_level = not estimate.coefficients[1].any()
    return estimate._replace(
        parts=np.stack([locations, variances * stretch**2, *forms]),
        pivot=_bulk(locations, estimate.shares[1:])[0] if is_level else estimate.pivot,
        part_features=features,
    )


def _bulk(locations: NDArray, shares: NDArray) -> tuple[float, float]:
    """The mean and the sd of the parts' locations, with small outlying ones held in."""
    held = locations.clip(*quantiles(locations, shares, [0.03, 0.97]))
    mean = np.average(held, weights=shares)
    return mean, np.ptp(held) and np.average((held - mean) ** 2, weights=shares) ** 0.5
