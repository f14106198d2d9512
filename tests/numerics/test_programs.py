"""Programs are compiled once a machine, and their cache can only ever cost time."""

import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import wraps
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptjax
from ptjax.density.atoms import log_dirichlet_evidence
from ptjax.numerics import program_cache
from ptjax.numerics.programs import program
from ptjax.numerics.signatures import Unnamed, describe
from ptjax.numerics.streams import subkey
from ptjax.populations.settings import Settings
from ptjax.sampling.adaptation import fit_factor

COUNTING = """
import json, sys, jax, numpy as np, ptjax
events = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, _, **about: "core/compile" in name and events.append(about["fun_name"]))
{}
print(json.dumps([result, events, jax.config.jax_compilation_cache_dir]))
"""
# For Dirichlet(1, 1), E[w₀ w₁] is 1/6.
ARGUMENTS, ANSWER = (np.ones(2, np.float32), np.ones(2, np.float32)), np.log(1 / 6)


def in_a_new_process(code, **settings):
    command = [sys.executable, "-c", COUNTING.format(code)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PTJAX_CACHE_DIR", str(tmp_path))
    return tmp_path / "programs"


@pytest.fixture
def compilations():
    names = []

    def listen(event, _, **about):
        names.extend([about["fun_name"]] if event.endswith("backend_compile_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def afresh(*arguments):
    """As a new process would call it."""
    return float(program(log_dirichlet_evidence.__wrapped__)(*arguments or ARGUMENTS))


@pytest.mark.slow
def test_other_sizes_levels_and_grids_compile_nothing_here_or_in_another_process(compilations):
    rng = np.random.default_rng(0)

    def fit(size, gap):
        errors = rng.uniform(0.5, 1.5, size)
        return ptjax.shrink(ptjax.NormalData(rng.normal(np.arange(size) % 2 * gap, errors), errors))

    first = fit(20, 0)
    first.summary()
    compilations.clear()
    second = fit(700, 9)
    second.summary(0.5), second.unit_cdf(np.linspace(0, 1, 70), [0, 1])
    assert second.masses.shape[-1] == 2 * first.masses.shape[-1] and not compilations

    code = "result = ptjax.shrink(ptjax.NormalData([1, 2, 4, 8, 3, 5.0], np.arange(3, 9) ** 2 / 9))"
    code += ".summary(0.8)['mean'].tolist()"
    found, events, setting = in_a_new_process(code, JAX_NUMPY_RANK_PROMOTION="raise")
    assert len(found) == 6 and not events and setting == os.environ.get("JAX_COMPILATION_CACHE_DIR")


def test_an_entry_is_private_and_holds_no_pickle_and_is_used_again(folder, compilations):
    assert afresh() == pytest.approx(ANSWER) and afresh() == pytest.approx(ANSWER)
    (entry,) = folder.iterdir()
    assert len(compilations) == 1 and folder.stat().st_mode & 0o777 == 0o700
    with zipfile.ZipFile(entry) as archive:
        assert archive.namelist() == ["executable", "results"]
        assert json.loads(archive.read("results")) == [None, [None]]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_entry_is_replaced(folder, compilations, damage):
    afresh()
    (entry,) = folder.iterdir()
    data = bytearray(entry.read_bytes())
    data[len(data) // 2] ^= 1
    entry.write_bytes({"empty": b"", "cut": data[: len(data) // 2], "flipped": data}[damage])
    assert afresh() == pytest.approx(ANSWER) and zipfile.ZipFile(entry).testzip() is None


def test_fits_work_where_the_cache_is_off_or_cannot_be_trusted(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (shared := tmp_path / "programs").mkdir()
    shared.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    for place in ("", tmp_path / "file" / "below", tmp_path):
        monkeypatch.setenv("PTJAX_CACHE_DIR", str(place))
        assert afresh() == pytest.approx(ANSWER)
    assert not list(tmp_path.rglob("*.zip"))


def test_writers_may_race_and_the_oldest_entries_go(folder, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: afresh(), range(4))) == pytest.approx([ANSWER] * 4)
    (first,) = folder.iterdir()
    os.utime(first, (0, 0))
    monkeypatch.setattr(program_cache, "MOST_BYTES", 1.6 * first.stat().st_size)
    afresh(np.ones(3, np.float32), np.ones(3, np.float32))
    assert len(list(folder.iterdir())) == 1 and not first.exists()


def test_whatever_changes_a_program_changes_its_key(folder, monkeypatch):
    device = jax.devices()[0]
    paths = {program_cache.path(name, device) for name in "ab"}
    for name in ("_code_version", "_hardware"):
        monkeypatch.setattr(program_cache, name, lambda *_: "other")
        paths.add(program_cache.path("a", device))
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert len(paths | {program_cache.path("a", device)}) == 5
    values = Settings(), replace(Settings(), reach=4), replace(Settings(), depth=3), 1, 1.0, True
    assert len({*map(describe, values)}) == len(values)


def test_a_users_code_is_never_stored(folder):
    class Mine(NamedTuple):
        x: float

    disguised = wraps(jnp.exp)(lambda x: x)
    for value in (disguised, jax.tree.structure(Mine(1.0)), Settings().__repr__, afresh):
        with pytest.raises(Unnamed):
            describe(value)
    assert [float(program(lambda x, k=k: k * x)(1.0)) for k in (2, 3)] == [2, 3]
    assert not list(folder.glob("*"))


def test_a_program_is_a_jit_in_every_other_way():
    key = jax.random.key(3)
    nested = jax.jit(jax.vmap(subkey, (None, 0)))(key, jnp.arange(2))
    assert subkey(key, 1) == nested[1] != nested[0]
    assert log_dirichlet_evidence(ARGUMENTS[0], counts=ARGUMENTS[1]) == pytest.approx(ANSWER)
    slope = jax.grad(log_dirichlet_evidence, 1)(*ARGUMENTS)
    np.testing.assert_allclose(slope, -(1 / 2 + 1 / 3), rtol=1e-5)


def test_a_stored_call_to_lapack_runs_whatever_jaxs_own_cache_holds(tmp_path):
    arguments = np.eye(2), *np.random.default_rng(0).normal(size=(2, 9, 2))
    code = (
        "from ptjax.numerics.programs import program\n"
        "from ptjax.sampling.adaptation import fit_factor\n"
        "draws = np.random.default_rng(0).normal(size=(2, 9, 2))\n"
        "result = program(fit_factor)(np.eye(2), *draws).tolist()"
    )
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "PTJAX_CACHE_DIR": ""}
    settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    for place in ("", tmp_path, tmp_path):
        found, events, _ = in_a_new_process(code, **settings | {"PTJAX_CACHE_DIR": str(place)})
        np.testing.assert_allclose(found, fit_factor(*arguments), atol=1e-4)
    assert not any("fit_factor" in name for name in events)
