"""The default regression posterior in vectorised NumPy: emcee's target, and an oracle for tests.

It takes the pilot's base and the prior's constants from a fit, and shares no code with it.
"""

import numpy as np
from scipy.special import gammaln

DEPTH = 6
LEVELS = np.repeat(np.arange(2, DEPTH + 1), 2 ** np.arange(1, DEPTH))


def student_pdf_and_cdf(z):
    """With 8 degrees of freedom, in closed form, which is far faster than SciPy's."""
    cosine2 = 8 / (8 + z * z)
    sine, cosine4 = z * np.sqrt(cosine2 / 8), cosine2 * cosine2
    series = 1 + cosine2 / 2 + cosine4 * (3 / 8 + 5 / 16 * cosine2)
    return 35 / 32 / np.sqrt(8) * cosine4 * cosine4 * np.sqrt(cosine2), (1 + sine * series) / 2


def log_posterior_of(fit):
    """A function of points (walkers, terms + 3): β, location, log scale, log concentration."""
    design, y, prior, errors = fit.model.x, fit.responses.lower, fit.model.prior, fit.errors
    weights, locations, scales = (np.asarray(x)[errors.base.weights > 0] for x in errors.base)
    n, column_means = len(y), design.mean(axis=0)

    def base(x, location, widening):
        pdf = cdf = 0
        for weight, centre, scale in zip(weights, locations, scales, strict=True):
            inverse = 1 / (scale * widening[:, None])
            density, below = student_pdf_and_cdf((x - (centre + location[:, None])) * inverse)
            pdf, cdf = pdf + density * (weight * inverse), cdf + weight * below
        return pdf, cdf

    def log_posterior(points):
        beta, (location, log_scale, log_concentration) = points[:, :-3], points[:, -3:].T
        log_widening = log_scale - np.log(weights @ scales)
        residuals, widening = y - beta @ design.T, np.exp(log_widening)
        pdf, cdf = base(residuals, location, widening)
        half = base(0, location, widening)[1]
        side = 2 * np.where(residuals < 0, half, 1 - half)
        share = np.where(residuals < 0, cdf / side, 1 - (1 - cdf) / side)
        cells = (share * 2**DEPTH).astype(int).clip(0, 2**DEPTH - 1)
        cells += 2**DEPTH * np.arange(len(points))[:, None]
        counts, pairs = np.bincount(cells.ravel(), minlength=2**DEPTH * len(points)), []
        for _ in range(DEPTH - 1):
            pairs.insert(0, counts.reshape(len(points), -1, 2))
            counts = pairs[0][..., 0] + pairs[0][..., 1]
        left, right = np.moveaxis(np.concatenate(pairs, axis=1), -1, 0)
        alpha = np.exp(log_concentration)[:, None] * 4.0**LEVELS
        splits = gammaln(alpha + left) + gammaln(alpha + right) - gammaln(2 * alpha + left + right)
        splits += gammaln(2 * alpha) - 2 * gammaln(alpha) + (left + right) * np.log(2)

        drift = (location + beta @ column_means - errors.pilot_level) / errors.spread
        log_prior = -np.sum(((beta - prior.mean) @ prior.whitening.T) ** 2, axis=1) / 2
        log_prior -= n * drift**2 / 2 + n * log_widening**2 / 8
        log_prior += max(4, n / 100) * (
            log_concentration - np.exp(log_concentration) * 50 / (n + 100) ** 0.75
        )
        return np.log(pdf / side).sum(axis=1) + splits.sum(axis=1) + log_prior

    return log_posterior


def points_of(fit):
    """The fit's draws in those coordinates, (chains, draws, terms + 3)."""
    location, scale, concentration = fit.hyperparameters.values()
    hyper = np.stack([location, np.log(scale), np.log(concentration)], axis=-1)
    return np.concatenate([fit.coefficients, hyper], axis=-1)
