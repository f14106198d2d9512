"""What a GPU needs of the batched methods, checked on their traces so that it needs no GPU."""

import jax
import pytest
from jax.extend.core import jaxprs_in_params

from ptjax.studies.methods import METHODS
from ptjax.studies.plan import make_plan
from ptjax.studies.programs import Program

LOTS = {"data": "binomial", "population": "Beta(2, 5)", "trials": "DiscreteUniform(5, 50)"}
SAMPLE = {"data": "sample", "population": "Beta(1, 3)"}
TREE = {"base": "Uniform(0, 1)", "depth": 4}
BATCHED = {
    "tree": (LOTS, TREE),
    "dirichlet": (SAMPLE, TREE),
    "raw": (LOTS, {}),
    "parametric": ({"data": "poisson", "population": "Gamma(2, 1)"}, {}),
    "oracle": (LOTS, {}),
    "hierarchical": ({"data": "normal", "population": "StudentT(3)"}, {}),
    "density": (SAMPLE, TREE),
    "bounds": (SAMPLE, {"support": [0, 1], "splits": {"": [0.3, 3, 2]}, "shape": "nonincreasing"}),
    "regress": ({"data": "regression", "population": "Laplace()", "slopes": [1.0]}, {}),
}


def traced_loops_within_loops(jaxpr, is_inside=False):
    """Each turn of a `while` waits for the host. That matters once a loop around it repeats it."""
    count = 0
    for equation in jaxpr.eqns:
        is_traced = equation.primitive.name == "while"
        repeats = is_inside or is_traced or equation.params.get("length", 1) > 1
        inner = jaxprs_in_params(equation.params)
        count += (is_traced and is_inside) + sum(
            traced_loops_within_loops(x, repeats) for x in inner
        )
    return count


def test_a_traced_loop_is_found():
    def nested(count):
        return jax.lax.fori_loop(0, 3, lambda _, x: jax.lax.fori_loop(0, count, jax.lax.add, x), 0)

    assert traced_loops_within_loops(jax.make_jaxpr(nested)(2).jaxpr) == 1


@pytest.mark.parametrize("name", sorted(set(METHODS) - {"shrink"}))
def test_a_batch_stays_on_the_device(name, x64, monkeypatch):
    monkeypatch.setattr("ptjax.studies.programs.on_cpu", lambda: False)
    scenario, settings = BATCHED[name]
    config = {"replicates": 2, "scenarios": {"a": scenario | {"size": 20}}}
    (job,) = make_plan(config | {"methods": {name: settings}}, {}, {}, {}).jobs
    simulation, fit = Program(job, job.variant.method, 2).stages
    for stage in (simulation, fit):
        text = stage.lower(lowering_platforms=("cuda",)).as_text()
        assert "@lapack_" not in text and "callback" not in text
    used = jax.interpreters.partial_eval.dce_jaxpr(
        fit.jaxpr.jaxpr, [True] * len(fit.jaxpr.out_avals)
    )[0]
    assert traced_loops_within_loops(used) == 0
