"""The suite compiles with less optimisation than users get, so some of it runs under theirs too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = (
    "regression/test_default.py::test_the_default_trees_evidence_holds_in_float32",
    "likelihoods/test_families.py::test_a_curves_average_is_the_integral",
)
FITS = (
    "regression/test_default.py::test_the_draws_agree_with_importance_sampling",
    "empirical_bayes/test_default.py::test_every_sampler_has_the_documented_posterior[auto]",
)


@pytest.mark.slow
@pytest.mark.parametrize("tests", [KERNELS, FITS])
def test_results_hold_under_the_compilers_defaults(tests):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    run = subprocess.run(
        command,
        cwd=Path(__file__).parent,
        env=environment | {"XLA_FLAGS": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout
