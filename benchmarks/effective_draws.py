"""Time to 1,000 effective draws, warm-up included, for ptjax and for a peer."""

import warnings

import numpy as np

import ptjax
from benchmarks.measure import report, warm_time
from ptjax.sampling.diagnostics import diagnose

GOAL, LEAST_ESS = 1000, 200


def quantities(fit, grid):
    """The population's CDF on the grid, and every learned hyperparameter."""
    cdf = fit.population_cdf(grid)
    named = {f"cdf {index}": cdf[..., index] for index in range(len(grid))}
    return named | {
        name: np.log(x) if name != "location" else x for name, x in fit.hyperparameters.items()
    }


def time_ptjax(data, pilot_draws, **options):
    """A long fit, its grid, and the warm time of a whole `shrink` call with enough draws.

    If that is more than the long fit has, its whole time is scaled up, warm-up and all.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ptjax.ConvergenceWarning)
        fit = ptjax.shrink(data, num_samples=pilot_draws, progress=False, **options)
        grid = fit.new_unit_quantiles(np.linspace(0.01, 0.99, 15))
        needed = int(np.ceil(pilot_draws * GOAL / diagnose(quantities(fit, grid)).min_ess))
        draws = min(needed, pilot_draws)
        seconds = warm_time(
            lambda: ptjax.shrink(data, num_samples=draws, progress=False, **options)
        )
    return fit, grid, seconds * needed / draws


def compare(name, ours, peer_quantities, peer_seconds, target):
    """`peer_seconds` is its (warm-up, sampling) time. Sampling is scaled to the goal."""
    fit, grid, seconds = ours
    sides = [quantities(fit, grid), peer_quantities]
    ess = [diagnose(side).ess for side in sides]
    gap = max(
        abs(sides[0][key].mean() - sides[1][key].mean())
        / np.sqrt(sum(side[key].var() / each[key] for side, each in zip(sides, ess, strict=True)))
        for key in sides[0]
    )
    peer_ess = min(ess[1].values())
    if peer_ess < LEAST_ESS:
        return report(name, f"not compared: the peer's ESS of {peer_ess:.0f} is too low to scale")
    peer = peer_seconds[0] + peer_seconds[1] * GOAL / peer_ess
    figure = f"{seconds:.3f} s against {peer:.1f} s (from ESS {peer_ess:.0f}): "
    figure += f"{peer / seconds:.1f}x; largest gap {gap:.1f} s.e."
    report(name, figure, f"{target}x", peer / seconds >= target and gap < 4.5)
