"""Comparisons and bounds are used as fits are."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ptjax

X, Y = np.random.default_rng(0).normal(size=(2, 300, 2))
TREE = ptjax.tree_from_quantiles((0, np.inf), [0.25, 0.5], [1.0, 3.0], sample_size=10)
RESULTS = {
    "samples": lambda: ptjax.two_sample(X[:, 0], Y[:, 0] + 1),
    "points": lambda: ptjax.two_sample(X, Y + 1),
    "family": lambda: ptjax.goodness_of_fit(X[:, 0], "normal"),
    "bounds": lambda: ptjax.robust_bounds(TREE, ptjax.Mean()),
    "envelope": lambda: ptjax.cdf_envelope(TREE),
}


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_a_saved_result_has_the_same_summary_and_can_be_drawn(make, tmp_path):
    (result := make()).save(tmp_path / "result.npz")
    loaded = ptjax.load(tmp_path / "result.npz")
    assert repr(loaded) == repr(result) and len(result.summary())
    pd.testing.assert_frame_equal(loaded.summary(), result.summary())
    figure = loaded.plot()
    assert isinstance(figure, Figure)
    plt.close(figure)
