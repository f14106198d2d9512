import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import ptjax
from ptjax import studies
from ptjax.studies.plan import make_plan, read_cases, read_source, read_variants

CONFIGS = Path(__file__).parents[2] / "configs"
OUTCOMES = {"data": "outcomes", "population": "Normal(0, 1)", "size": 10}


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("top", {"replicats": 3}, "unknown key `replicats`"),
        ("top", {"replicates": 0}, "`replicates`"),
        ("top", {"level": 90}, "`level`"),
        ("top", {"reference": "best"}, "reference is 'best'"),
        ("top", {"methods": {}}, "methods is empty"),
        ("top", {"methods": {"magic": {}}}, "methods.magic: kind is 'magic'"),
        ("top", {"methods": {"raw": 1}}, "methods.raw: it is 1"),
        ("top", {"methods": {"regress": {}}}, "fits regression data, not normal"),
        ("top", {"methods": {"shrink": {"num_chains": 0}}}, "`num_chains`"),
        ("top", {"methods": {"tree": {}}}, "methods.tree: missing required key `base`"),
        ("top", {"scenarios": {"a": OUTCOMES}, "methods": {"shrink": {"null": 0}}}, "one outcome"),
        ("method", {"depth": 3}, "methods.raw: unknown key `depth`"),
        ("scenario", {"trials": 5}, "scenarios.plain: unknown key `trials`"),
        ("scenario", {"data": "cauchy"}, "data is 'cauchy'"),
        ("scenario", {"size": [10, "x"]}, "`size`"),
        ("scenario", {"size": [10, 10]}, "each once"),
        ("scenario", {"std_errors": 0}, "std_errors is 0"),
        ("scenario", {"std_errors": "Normal(1, 1)"}, "always be positive"),
        ("scenario", {"methods": ["oracle"]}, "methods is 'oracle'"),
        ("scenario", {"data": "poisson"}, "need values from 0 to inf"),
        ("scenario", {"data": "binomial", "population": "0.5", "trials": "2.5"}, "trials is"),
        ("scenario", {"data": "sample", "estimate": "cdf"}, "at lists the points"),
        ("scenario", {"data": "sample", "population": "Cauchy(0, 1)"}, "no finite mean"),
        ("scenario", {"population": "Normal(0, -1)"}, "population is 'Normal(0, -1)'"),
        ("scenario", {"population": "Uniform(1, 0)"}, "population is 'Uniform(1, 0)'"),
        ("scenario", {"population": "0.5 * Atom(0)"}, "sum to 1"),
        ("scenario", {"population": "print(1)"}, "not a NumPyro distribution"),
        ("scenario", {"population": "Normal(0,"}, "write it like"),
    ],
)
def test_a_bad_config_names_its_key_before_any_work(small, tmp_path, table, change, message):
    changes = {
        "top": change,
        "method": {"methods": {"raw": change}},
        "scenario": {"scenarios": {"plain": small["scenarios"]["plain"] | change}},
    }
    with pytest.raises(ptjax.InputError, match=re.escape(message)):
        studies.run_study(small | changes[table], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"methods": {"m": lambda key, data: data["estimates"]}}, "must return a dict"),
        ({"methods": {"m": lambda key, data: {"mean": jnp.ones(3)}}}, "has shape (3,)"),
        ({"methods": [print]}, "map names to functions"),
        ({"metrics": {"bias": lambda truth, found: 0.0}}, "already a column"),
        ({"metrics": {"each": lambda truth, found: truth}}, "return a number"),
        ({"scenarios": {"s": lambda key: jnp.ones(3)}}, "must return a pair"),
    ],
)
def test_a_bad_function_is_refused_before_any_work(small, tmp_path, code, message):
    with pytest.raises(ptjax.InputError, match=re.escape(message)):
        studies.run_study(small, tmp_path / "out", **code)
    assert not (tmp_path / "out").exists()


def test_lists_make_a_grid(small):
    scenario = small["scenarios"]["plain"] | {"size": [10, 20], "std_errors": [1, 2]}
    with jax.enable_x64(True):
        jobs = make_plan(small | {"scenarios": {"g": scenario}}, {}, {}, {}).jobs
    assert [job.size for job in jobs] == [10, 10, 20, 20]
    assert jobs[1].case.label == "g, size=10, std_errors=2"


@pytest.mark.parametrize(("name", "count"), [("quick", 2), ("calibration", 15)])
def test_the_shipped_configs_are_valid(name, count, x64):
    config = read_source(CONFIGS / f"{name}_study.toml")[0]
    cases, names = read_cases(config, {}), {each.name for each in read_variants(config, {})}
    assert len(cases) == count and all(set(case.usage.methods or ()) <= names for case in cases)


@pytest.mark.slow
def test_the_default_method_gives_every_score(small):
    config = small | {"replicates": 2, "methods": {"shrink": {"null": 0}}}
    rows = ptjax.run_study(config).rows
    assert {"mse", "coverage", "fdr", "min_ess", "divergences"} <= set(rows)
    assert (rows["status"] == "ok").all()
