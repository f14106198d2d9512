"""The standard normal on the host, for the default fit, which would otherwise wait for SciPy."""

from statistics import NormalDist

import numpy as np

cdf = np.vectorize(NormalDist().cdf, otypes=[float])
quantile = np.vectorize(NormalDist().inv_cdf, otypes=[float])
