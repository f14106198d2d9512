"""From a config and a user's functions to checked jobs. Call it under `jax.enable_x64`."""

import inspect
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
from jax import Array

from ptjax.checks import InputError
from ptjax.configs import read_section, read_toml
from ptjax.numerics.streams import subkey
from ptjax.sampling.chains import seed_key
from ptjax.studies.config import MAX_JOBS, MAX_ROWS, Config, Usage, choose, grid, naming
from ptjax.studies.fingerprints import fingerprint
from ptjax.studies.methods import METHODS
from ptjax.studies.methods.base import Fit, Method, Task, on_host
from ptjax.studies.reported import REPORTS
from ptjax.studies.scenarios import DATA_KEYS, DESIGNS, Design, Scenario
from ptjax.studies.scores import Scorer

Source = str | os.PathLike[str] | Mapping[str, Any]
Functions = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    """One point of a scenario's grid. A replicate's key comes from `key` and its index alone."""

    label: str
    name: str
    point: dict[str, Any]
    scenario: Scenario
    key: Array
    usage: Usage


@dataclass(frozen=True)
class MethodVariant:
    """One point of a method's grid."""

    label: str
    name: str
    point: dict[str, Any]
    method: Method | Fit | on_host


@dataclass(frozen=True)
class Job:
    """One method on every replicate of one case. `size` counts a data set's rows."""

    case: Case
    variant: MethodVariant
    task: Task
    scorer: Scorer
    replicates: int
    size: int
    reference: str | None

    def fit(self, method: Method | Fit | on_host) -> Fit | on_host:
        return _bind(method, self.task) if isinstance(method, Method) else method


@dataclass(frozen=True)
class Plan:
    """`identity` holds everything that the rows depend on, as JSON values."""

    jobs: list[Job]
    identity: dict[str, Any]


def make_plan(source: Source, scenarios: Functions, methods: Functions, metrics: Functions) -> Plan:
    """Check everything that can be checked without fitting a replicate."""
    code = {"scenarios": scenarios, "methods": methods, "metrics": metrics}
    for group, functions in code.items():
        if not isinstance(functions, Mapping) or not all(
            callable(each) or (isinstance(each, on_host) and group == "methods")
            for each in functions.values()
        ):
            raise InputError(f"{group} is {functions!r}: it must map names to functions")
    config, place = read_source(source)
    with naming(place):
        cases, variants = read_cases(config, scenarios), read_variants(config, methods)
        if len(cases) * len(variants) > MAX_JOBS:
            raise InputError(f"scenarios × methods is over {MAX_JOBS:,}: split the study")
        jobs = [job for case in cases for job in _jobs(config, case, variants, metrics)]
        for name in {each.name for each in variants} - {job.variant.name for job in jobs}:
            raise InputError(f"methods.{name}: no scenario uses it")
        if sum(job.replicates for job in jobs) > MAX_ROWS:
            raise InputError(f"replicates: the limit is {MAX_ROWS:,} rows, so split the study")
    functions = {
        group: {name: fingerprint(function) for name, function in named.items()}
        for group, named in code.items()
    }
    return Plan(jobs, {"config": msgspec.to_builtins(config), "functions": functions})


def read_source(source: Source) -> tuple[Config, str]:
    """The config, and what to call it in messages."""
    if isinstance(source, Mapping):
        try:
            return read_section(msgspec.to_builtins(dict(source)), Config, "config"), "config"
        except TypeError as error:
            raise InputError(f"config must hold plain numbers, text and lists: {error}") from None
    return read_section(read_toml(Path(source)), Config, str(source)), str(source)


def read_cases(config: Config, functions: Functions) -> list[Case]:
    tables: dict[str, Any] = {name: {} for name in functions} | config.scenarios
    if not tables:
        raise InputError("scenarios is empty: add a table such as [scenarios.normal]")
    cases = []
    for name in dict.fromkeys([*config.scenarios, *functions]):
        with naming(place := f"scenarios.{name}"):
            for label, point, table in grid(name, tables[name]):
                keys = {key: table.pop(key) for key in Usage.__struct_fields__ if key in table}
                if name in functions:
                    scenario, settings = Scenario(_with(functions[name], table)), table
                else:
                    kind = choose("data", table.pop("data", None), DESIGNS | REPORTS)
                    design = read_section(table, kind, place)
                    scenario, settings = _build(design), msgspec.to_builtins(design)
                stream = zlib.crc32(msgspec.json.encode([name, settings], order="sorted"))
                key = subkey(seed_key(config.seed), stream)
                usage = read_section(keys, Usage, place)
                cases.append(Case(label, name, point, scenario, key, usage))
    return cases


def read_variants(config: Config, functions: Functions) -> list[MethodVariant]:
    tables: dict[str, Any] = {name: {} for name in functions} | config.methods
    if not tables:
        raise InputError("methods is empty: add a table such as [methods.shrink]")
    variants = []
    for name in dict.fromkeys([*config.methods, *functions]):
        with naming(place := f"methods.{name}"):
            for label, point, table in grid(name, tables[name]):
                method = functions.get(name)
                if method is None:
                    kind = choose("kind", table.pop("kind", name), METHODS)
                    method = read_section(table, kind, place)
                elif isinstance(method, on_host):
                    method = on_host(_with(method.function, table))
                else:
                    method = _with(method, table)
                variants.append(MethodVariant(label, name, point, method))
    return variants


def _jobs(
    config: Config, case: Case, variants: list[MethodVariant], metrics: Functions
) -> Iterator[Job]:
    scenario, usage = case.scenario, case.usage
    with naming(f"scenarios.{case.name}"):
        for name in usage.methods or ():
            choose("methods", name, {each.name: each for each in variants})
        variants = [each for each in variants if each.name in (usage.methods or [each.name])]
        labels = {each.label: each.label for each in variants}
        stated = usage.reference or config.reference
        reference = choose("reference", stated, labels) if stated else labels.get("oracle")
        truth, data = _shapes(scenario, case.key)
    keys = set(data) - {"covariates"} if isinstance(data, Mapping) else None
    kind = next((kind for kind, names in DATA_KEYS.items() if set(names) == keys), "your own")
    scorer = Scorer(config.fdr_level, scenario.targets, tuple(metrics.items()), kind == "battery")
    size = max((len(x) for x in jax.tree.leaves(data) if x.ndim), default=1)
    for variant in variants:
        task, method = Task(kind, config.level, scenario.estimand, size=size), variant.method
        with naming(f"methods.{variant.name}, on scenarios.{case.name}"):
            if isinstance(method, Method):
                if kind not in method.kinds:
                    raise InputError(
                        f"it fits {' or '.join(method.kinds)} data, not {kind}: list the methods "
                        "that suit this scenario in its `methods`"
                    )
                if method.knows_population:
                    task = replace(task, population=scenario.population)
            replicates = usage.replicates or config.replicates
            job = Job(case, variant, task, scorer, replicates, size, reference)
            fit = job.fit(method)
            # A mistake in a user's function should not wait for the jobs before it.
            if not isinstance(fit, on_host) and (
                metrics or not scenario.population or fit is method
            ):
                jax.eval_shape(scorer, truth, jax.eval_shape(fit, case.key, data))
        yield job


def _shapes(scenario: Scenario, key: Array) -> tuple[Any, Any]:
    simulated = jax.eval_shape(scenario.simulate, key)
    pair = isinstance(simulated, tuple) and len(simulated) == 2
    if not (pair and hasattr(simulated[0], "shape")):
        raise InputError("a scenario must return a pair: an array of true values, and the data")
    return jax.ShapeDtypeStruct(simulated[0].shape, jnp.float64), simulated[1]


def _with(function: Callable, settings: dict[str, Any]) -> Callable:
    """A user's function, with the keys of its table as keyword arguments."""
    try:
        inspect.signature(function).bind_partial(**settings)
    except TypeError as error:
        raise InputError(f"your function {error}") from None
    return partial(function, **settings) if settings else function


# Equal settings give the same function, so that JAX finds the program that it compiled for it.
@lru_cache(maxsize=256)
def _build(design: Design) -> Scenario:
    return design.build()


@lru_cache(maxsize=256)
def _bind(method: Method, task: Task) -> Fit | on_host:
    return method.bind(task)
