"""The default regression posterior in vectorised NumPy: emcee's target, and an oracle for tests.

It takes the pilot's base and the prior's constants from a fit, and shares no code with it.
"""

import numpy as np
from scipy.special import gammaln

DEPTH = 10
LEVELS = np.repeat(np.arange(2, DEPTH + 1), 2 ** np.arange(1, DEPTH))


def student_pdf_and_cdf(z):
    """With 8 degrees of freedom, in closed form, which is far faster than SciPy's."""
    cosine2 = 8 / (8 + z * z)
    sine, cosine4 = z * np.sqrt(cosine2 / 8), cosine2 * cosine2
    series = 1 + cosine2 / 2 + cosine4 * (3 / 8 + 5 / 16 * cosine2)
    return 35 / 32 / np.sqrt(8) * cosine4 * cosine4 * np.sqrt(cosine2), (1 + sine * series) / 2


def log_tree_factor(shares, concentration):
    """For quantiles (walkers, rows), in a tree whose root is held at one half."""
    cells = (shares * 2**DEPTH).astype(int).clip(0, 2**DEPTH - 1)
    cells += 2**DEPTH * np.arange(len(shares))[:, None]
    counts, pairs = np.bincount(cells.ravel(), minlength=2**DEPTH * len(shares)), []
    for _ in range(DEPTH - 1):
        pairs.insert(0, counts.reshape(len(shares), -1, 2))
        counts = pairs[0][..., 0] + pairs[0][..., 1]
    left, right = np.moveaxis(np.concatenate(pairs, axis=1), -1, 0)
    alpha = concentration / 2.0**LEVELS
    splits = gammaln(alpha + left) + gammaln(alpha + right) - gammaln(2 * alpha + left + right)
    splits += gammaln(2 * alpha) - 2 * gammaln(alpha) + (left + right) * np.log(2)
    return splits.sum(axis=1)


def log_posterior_of(fit, location=None):
    """A function of points (walkers, coordinates), as `points_of` lays them out.

    Given each walker's `location`, it takes that as it is and leaves out the prior of the
    components and the slopes.
    """
    design, y, prior, errors = fit.model.x, fit.responses.lower, fit.model.prior, fit.errors
    weights, locations, scales = (x[errors.base.weights > 0] for x in errors.base)
    (n, p), terms, spikes = design.shape, errors.terms, errors.dependence.spikes
    clipped = design.clip(terms.lowest, terms.highest)
    squares = ((clipped - clipped.mean(axis=0)) / np.maximum(np.ptp(clipped, axis=0), 1e-300)) ** 2
    features = (np.hstack([clipped, squares]) - terms.centres) @ terms.whitening
    rate, sds = errors.dependence.rate, (n * weights / 9 + 4) ** -0.5

    def log_posterior(points):
        beta, log_scale, log_c, normals, u = np.split(points, [p, p + 1, p + 2, -4 * p], axis=1)
        growth, movement, widening = (sds * x for x in np.split(normals, 3, axis=1))
        shares = weights * np.exp(growth) / (np.exp(growth) @ weights)[:, None]
        centres = locations + scales * (movement - (movement @ weights)[:, None])
        widths = scales * np.exp(log_scale + widening - (widening @ weights)[:, None])

        def base(x):
            pdf = cdf = 0
            for k in range(len(weights)):
                density, below = student_pdf_and_cdf((x - centres[:, [k]]) / widths[:, [k]])
                pdf += density * (shares / widths)[:, [k]]
                cdf += below * shares[:, [k]]
            return pdf, cdf

        median = 0 * log_scale
        for _ in range(8):
            pdf, cdf = base(median)
            median += ((0.5 - cdf) / pdf).clip(-scales.min(), scales.min())
        median = median if location is None else -location[:, None]
        slopes = spikes * np.sinh(rate * u.reshape(-1, 2, 2 * p)) / rate
        shift, log_stretch = errors.spread * slopes[:, 0] @ features.T, slopes[:, 1] @ features.T
        pdf, cdf = base((y - beta @ design.T) / np.exp(log_stretch) + shift + median)
        v, at_median = 2 * cdf - 1, 2 * base(shift + median)[1] - 1
        tilt = at_median / (np.hypot(1, 0.2) - np.hypot(at_median, 0.2))
        tilt = tilt.clip(-0.95, 0.95)
        quantiles = cdf + tilt * (np.hypot(v, 0.2) - np.hypot(1, 0.2)) / 2
        total = np.sum(np.log(pdf * (1 + tilt * v / np.hypot(v, 0.2))) - log_stretch, axis=1)
        total += log_tree_factor(quantiles, np.exp(log_c) * errors.typical_concentration)

        standard = [(beta - prior.mean) @ prior.whitening.T, log_scale]
        standard += (
            [] if location is not None else [normals, u, slopes[:, 0] / 0.25, slopes[:, 1] / 0.5]
        )
        total += max(16, n / 100) * (log_c - np.exp(log_c))[:, 0]
        return total - np.sum(np.hstack(standard) ** 2, axis=1) / 2

    return log_posterior


def points_of(fit):
    """The fit's draws (chains, draws, coordinates): β, the logs of the scale and the concentration
    over their typical values, and the standard normals behind the components and the slopes."""
    errors, (_, scale, concentration) = fit.errors, fit.hyperparameters.values()
    normals, slopes = np.split(fit.other_hyperparameters, [3 * len(errors.base.weights)], axis=-1)
    logs = np.log([scale / errors.mean_scale, concentration / errors.typical_concentration])
    rate, used = errors.dependence.rate, np.tile(errors.base.weights > 0, 3)
    u = np.arcsinh(rate * slopes / errors.dependence.spikes.ravel()) / rate
    return np.concatenate([fit.coefficients, np.moveaxis(logs, 0, -1), normals[..., used], u], -1)
