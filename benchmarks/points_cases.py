"""Bivariate shapes with known densities, and the baselines for `benchmarks.points`."""

import numpy as np
from scipy import fft, stats
from scipy.spatial.distance import cdist

# Weight, mean, and the sds and correlation of each cluster.
CLUSTERS = [
    (0.5, (-3, 0), (1, 1, 0.3)),
    (0.3, (3, 2), (0.5, 0.3, -0.5)),
    (0.2, (2, -3), (0.15, 0.15, 0)),
]


def normal(mean, shape):
    a, b, rho = shape
    return stats.multivariate_normal(mean, [[a * a, rho * a * b], [rho * a * b, b * b]])


def mixture(parts):
    weights, laws = [each[0] for each in parts], [normal(*each[1:]) for each in parts]

    def draw(rng, n):
        sizes = rng.multinomial(n, weights)
        return np.concatenate([law.rvs(k, rng) for law, k in zip(laws, sizes, strict=True)])

    return draw, lambda p: sum(w * law.pdf(p) for w, law in zip(weights, laws, strict=True))


def draw_banana(rng, n):
    x = rng.normal(size=n)
    return np.c_[x, x**2 / 2 + rng.normal(0, 0.4, n)]


def banana(p):
    return stats.norm.pdf(p[:, 0]) * stats.norm.pdf(p[:, 1], p[:, 0] ** 2 / 2, 0.4)


RADIUS = stats.gamma(64, scale=1 / 32)


def draw_ring(rng, n):
    angle = rng.uniform(0, 2 * np.pi, n)
    return RADIUS.rvs(n, rng)[:, None] * np.c_[np.cos(angle), np.sin(angle)]


def ring(p):
    return RADIUS.pdf(np.hypot(*p.T)) / (2 * np.pi * np.hypot(*p.T))


def draw_skewed(rng, n):
    x = rng.gamma(2, size=n)
    return np.c_[x, x / 2 + rng.standard_t(4, n)]


def skewed(p):
    return stats.gamma.pdf(p[:, 0], 2) * stats.t.pdf(p[:, 1] - p[:, 0] / 2, 4)


def draw_triangle(rng, n):
    return np.sort(rng.random((n, 2)), axis=1)


def triangle(p):
    return 2.0 * ((p[:, 0] > 0) & (p[:, 0] < p[:, 1]) & (p[:, 1] < 1))


SHAPES = {
    "correlated normal": mixture([(1.0, (0, 0), (1, 2, 0.8))]),
    "clusters of three scales": mixture(CLUSTERS),
    "banana": (draw_banana, banana),
    "ring": (draw_ring, ring),
    "skewed, with heavy tails": (draw_skewed, skewed),
    "uniform on a triangle": (draw_triangle, triangle),
}


def l1_error(estimate, truth):
    """∫ |f̂ - f| = 2 E (1 - f̂ / f)₊, from both densities at fresh points drawn from f."""
    return 2 * np.maximum(1 - estimate / truth, 0).mean()


def kernel_estimates(x, at, size=1024):
    """Gaussian KDEs at `at`, by linear binning and FFT, with bandwidths chosen by cross-validation.

    The kernel is a multiple of the covariance or of its diagonal. There is one estimate for each
    criterion: leave-one-out likelihood, and least squares.
    """
    from scipy.ndimage import map_coordinates

    n, covariance, best = len(x), np.cov(x.T), {}
    for shape in (covariance, np.diag(np.diag(covariance))):
        matrix = np.linalg.inv(np.linalg.cholesky(shape))
        z = x @ matrix.T
        low, step = z.min(axis=0) - 2, (np.ptp(z, axis=0) + 4) / size
        position, wanted = ((z - low) / step).T, ((at @ matrix.T - low) / step).T
        corner, binned = position.astype(int), np.zeros((size, size))
        sides = np.stack([1 - position % 1, position % 1])
        for i, j in np.ndindex(2, 2):
            np.add.at(binned, (corner[0] + i, corner[1] + j), sides[i, 0] * sides[j, 1])
        spectrum = fft.rfft2(binned / (n * step.prod()))
        squares = fft.fftfreq(size, step[0])[:, None] ** 2 + fft.rfftfreq(size, step[1]) ** 2
        jacobian = np.linalg.det(matrix)
        for h in np.geomspace(0.6, max(step.max(), 0.005), 32):
            smooth = fft.irfft2(spectrum * np.exp(-2 * (np.pi * h) ** 2 * squares))
            # What a binned point adds to its own interpolated value.
            kept = 1 - 2 * sides.prod(axis=0) * -np.expm1(-((step / h) ** 2) / 2)[:, None]
            own = kept.prod(axis=0) / (2 * np.pi * h**2)
            left_out = (n * map_coordinates(smooth, position, order=1) - own) / (n - 1) * jacobian
            scores = {
                "likelihood": np.log(left_out.clip(min=1e-12)).mean(),
                "least squares": 2 * left_out.mean() - (smooth**2).sum() * step.prod() * jacobian,
            }
            for name, score in scores.items():
                if name not in best or score > best[name][0]:
                    best[name] = score, map_coordinates(smooth, wanted, order=1) * jacobian
    return [values for _, values in best.values()]


def energy_statistic(x, y):
    """Székely and Rizzo's, but for a factor that depends on the sizes alone."""
    return 2 * cdist(x, y).mean() - cdist(x, x).mean() - cdist(y, y).mean()
