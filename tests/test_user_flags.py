"""The suite compiles with less optimisation than users get, so some of it runs under theirs too."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = (
    "regression/test_default.py::test_the_default_trees_evidence_holds_in_float32",
    "regression/test_default.py::test_the_draws_agree_with_importance_sampling",
    "likelihoods/test_families.py::test_a_curves_average_is_the_integral",
    "empirical_bayes/test_default.py::test_every_sampler_has_the_documented_posterior[auto]",
)


def test_results_hold_under_the_compilers_defaults():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS]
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
