"""The joint kernels against SciPy and autodiff, and a fit of many outcomes against its oracle."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ptjax
from ptjax.numerics.matrices import invert
from ptjax.numerics.programs import program
from ptjax.populations.dependence import Features
from ptjax.populations.joint.box_likelihood import BoxMixture, block_with_gradient, likelihoods
from ptjax.populations.joint.boxes import Placed, box_grid
from ptjax.populations.joint.kernels import condition_on_each
from ptjax.populations.joint.margins import JointRows
from ptjax.populations.joint.patterns import Patterns
from ptjax.populations.joint.pilot import Part, shrunken_eigenvalues
from ptjax.populations.settings import Settings

INVERT = program(invert)


def random_rows(rng, size, count=8):
    seen = 1.0 * (rng.random((count, size)) < 0.8)
    correlation = stats.random_correlation(
        size * rng.dirichlet(np.full(size, 5)), rng, tol=1e-9
    ).rvs()
    features = (Features(rng.normal(size=(count, 1)), np.zeros((count, 0), int)),) * size
    errors = np.where(seen, rng.uniform(0.5, 2, seen.shape), 1)
    return JointRows(
        seen * rng.normal(size=seen.shape),
        errors,
        seen,
        np.tile(correlation, (count, 1, 1)),
        features,
    )


@given(st.integers(0, 1000), st.sampled_from([2, 3, 6]))
def test_inverses_are_lapacks(seed, size):
    matrices = stats.wishart(size + 2, np.eye(size), seed=seed).rvs(4)
    with jax.enable_x64(True):
        inverses, log_determinants = jax.device_get(INVERT(matrices.T))
    np.testing.assert_allclose(inverses.T, np.linalg.inv(matrices), rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(log_determinants, np.linalg.slogdet(matrices)[1], atol=1e-9)


def test_the_boxes_likelihood_is_a_sum_of_normals_and_has_their_gradient(x64):
    rng, grid = np.random.default_rng(0), box_grid(3, False, Settings())
    rows, placed = (
        random_rows(rng, 3),
        Placed(*(rng.normal(0, 0.5, x) for x in (3, (3, 2), (3, 3, 2)))),
    )
    masses = rng.dirichlet(np.ones(128)).reshape(2, 64)
    mixture = BoxMixture(masses, placed, tuple(rng.normal(0, 0.3, (3, 2, 1))))
    exact = np.zeros(8)
    for row, seen in enumerate(rows.seen > 0):
        shift, log_scale = np.array(mixture.coefficients)[..., 0].T * rows.features[0].terms[row]
        noise = np.outer(rows.errors[row], rows.errors[row]) * rows.correlation[row]
        for part, scale in enumerate([np.exp(log_scale)] * 2):
            mapped = scale[:, None] * placed.maps[..., part]
            means = placed.drift + shift + scale * placed.origins[:, part] + grid.points @ mapped.T
            total = (noise + grid.sd**2 * mapped @ mapped.T)[np.ix_(seen, seen)]
            exact[row] += masses[part] @ stats.multivariate_normal(cov=total).pdf(
                (means - rows.estimates[row])[:, seen]
            )
    weights = rng.uniform(size=8)
    value, slopes = jax.jit(lambda x: block_with_gradient(grid, x, (rows, 0 * weights), weights))(
        mixture
    )
    assert value == pytest.approx(weights @ np.log(exact))
    step = jax.tree.map(lambda x: 1e-6 * x * rng.normal(size=x.shape), mixture)
    moved = jax.jit(lambda x: likelihoods(grid, x, rows))(jax.tree.map(np.add, mixture, step))
    change = sum(jax.tree.leaves(jax.tree.map(np.vdot, slopes, step)))
    assert weights @ np.log(moved / exact) == pytest.approx(change, rel=1e-3)


def test_lines_by_rank_one_updates_equal_their_written_out_kernels(x64):
    rng = np.random.default_rng(1)
    rows = random_rows(rng, 4).residuals(np.zeros(4), tuple(rng.normal(0, 0.3, (4, 2, 1))))
    part = Part(rng.normal(size=4), stats.wishart(5, np.eye(4), seed=0).rvs())
    patterns = Patterns.around(
        rng.normal(size=4), np.full(4, 0.1), [part], np.eye(4)[None] / 5, rows, np.ones(8)
    )
    found, exact = (
        jax.jit(Patterns.condition)(patterns, rows),
        jax.jit(condition_on_each)(patterns.kernels(), rows),
    )
    assert len(exact[0]) == patterns.prior.layout.num_cells
    for own, expected in zip(found, exact, strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-7, atol=1e-9)


def test_shrunken_eigenvalues_remove_the_spread_that_sampling_adds():
    true = np.append(np.ones(19), 10)
    sample = np.random.default_rng(0).normal(size=(100, 20)) * true**0.5
    values, axes = np.linalg.eigh(sample.T @ sample / 100)
    estimates = shrunken_eigenvalues(values, 100), values
    errors = [np.linalg.norm((x - true @ axes**2)[:-1]) for x in estimates]
    assert errors[0] < 0.4 * errors[1]


@pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
def test_six_outcomes_with_shared_and_specific_effects_match_their_oracle(tmp_path):
    rng, size = np.random.default_rng(2), 600
    directions = np.vstack([np.zeros(6), [1, 1, 1, -1, 0, 0], 2 * np.eye(6)[:2]]) * 2
    truth = directions[rng.integers(4, size=size)] * rng.normal(size=(size, 1))
    y = rng.normal(truth)
    fit = ptjax.shrink(ptjax.MultivariateNormalData(y, 1))
    lengths, along = 1 + np.sum(directions**2, axis=1), y @ directions.T
    chances = special.softmax((along**2 / lengths - np.log(lengths)) / 2, axis=1)
    table, exact = fit.summary(), (chances * along / lengths @ directions).ravel()
    assert np.std(table["mean"] - truth.ravel()) < 1.06 * np.std(exact - truth.ravel())
    assert np.mean((table["lower"] <= truth.ravel()) & (truth.ravel() <= table["upper"])) > 0.87
    found = fit.correlations(0.99).loc[(2, 3)]
    assert found["lower"] < -0.8 and found["upper"] < -0.5
    draws = np.concatenate(fit.sample_units(np.arange(8))).reshape(-1, 48)
    assert np.abs((draws.mean(axis=0) - table["mean"][:48]) / table["sd"][:48]).max() < 0.2
    total = fit.total(outcome=2)
    assert abs(total["mean"] - truth[:, 2].sum()) < 3 * total["sd"] < 4.5 * size**0.5
    fit.save(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(ptjax.load(tmp_path / "fit.npz").summary(), table)
