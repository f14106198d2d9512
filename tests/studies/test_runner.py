import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import ndtr

import ptjax
from ptjax import studies
from ptjax.studies import folder
from ptjax.studies.methods import METHODS
from ptjax.studies.methods.base import Driven, Sampled
from ptjax.studies.plan import make_plan
from ptjax.studies.programs import Program, sized_program
from ptjax.studies.runner import batch_growth
from ptjax.studies.summary import summarise


@pytest.fixture(scope="module")
def whole(small):
    return studies.run_study(small)


def scaled(key, data, factor=1.0):
    return {"mean": factor * data["estimates"]}


def test_a_row_holds_the_scores_of_its_replicate(small, whole):
    truth, data = studies.simulate_replicate(small, "plain", 37)
    errors, row = data["estimates"] - truth, whole.rows.iloc[37]
    expected = [errors.mean(), np.mean(errors**2), np.mean(abs(errors) < 1.644854), 2 * 1.644854]
    assert row[["bias", "mse", "coverage", "width"]].tolist() == pytest.approx(expected)
    assert whole.rows["replicate"].tolist() == list(range(128))
    assert whole.rows["data_hash"].is_unique


def test_the_summary_matches_theory(whole):
    line = whole.summary().loc["plain", "raw"]
    for name, value, sd in (("bias", 0, 1), ("rmse", 1, 0.5**0.5), ("coverage", 0.9, 0.3)):
        assert line[f"{name}_se"] == pytest.approx(sd / 1280**0.5, rel=0.25)
        assert abs(line[name] - value) < 4 * line[f"{name}_se"]


def test_data_ignore_the_batch_and_the_rest_of_the_config(small, whole):
    others = {"before": small["scenarios"]["plain"], **small["scenarios"]}
    rows = studies.run_study(small | {"replicates": 20, "scenarios": others}, batch_size=3).rows
    before, plain = (set(rows["data_hash"][rows["scenario"] == name]) for name in others)
    assert plain == set(whole.rows["data_hash"][:20]) and not plain & before
    assert not plain & set(studies.run_study(small | {"seed": 1}).rows["data_hash"])


def test_a_second_run_compiles_nothing(small, whole, caplog):
    with jax.log_compiles():
        studies.run_study(small | {"replicates": 1000, "seed": 5})
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


def test_batches_keep_to_the_memory_budget(small):
    with jax.enable_x64(True):
        job = make_plan(small, {}, {}, {}).jobs[0]
        budget = Program(job, job.variant.method, 16).bytes_needed / 2
        program = sized_program(job, job.variant.method, 1, budget, None)
        assert 1 < program.batch_size < 16 and program.bytes_needed <= budget


def test_an_accelerators_batch_grows_and_gives_the_same_rows(small, whole, monkeypatch):
    sizes, call = [], Program.__call__
    monkeypatch.setattr("ptjax.studies.runner.on_cpu", lambda: False)
    monkeypatch.setattr("ptjax.studies.runner._FIRST_BATCH", 4)
    monkeypatch.setattr("ptjax.studies.runner.batch_growth", lambda _, left, *__: int(left))
    monkeypatch.setattr(Program, "__call__", lambda own, x: sizes.append(len(x)) or call(own, x))
    pd.testing.assert_frame_equal(studies.run_study(small, save_every=1e6).rows, whole.rows)
    assert sizes[0] == 4 and max(sizes) > 16


@pytest.mark.parametrize(
    ("is_cpu", "per_call", "calls_left", "expected"),
    [
        (False, 0.5, 1000, 20),
        (False, 0.5, 12, 12),
        (False, 30, 1000, 1),
        (False, 0.001, 1000, 1),
        (True, 0.5, 1000, 1),
        (True, 0.002, 10**5, 50),
    ],
)
def test_a_batch_grows_only_as_far_as_saving_and_compiling_allow(
    is_cpu, per_call, calls_left, expected, monkeypatch
):
    monkeypatch.setattr("ptjax.studies.runner.on_cpu", lambda: is_cpu)
    assert batch_growth(per_call, calls_left, save_every=10) == expected


def test_a_saved_study_opens_and_overwrites_nothing(whole, tmp_path):
    whole.save(tmp_path / "copy")
    pd.testing.assert_frame_equal(studies.load_study(tmp_path / "copy").summary(), whole.summary())
    with pytest.raises(ptjax.InputError, match="already has"):
        whole.save(tmp_path / "copy")


def test_linear_algebra_is_not_batched_on_a_cpu(small):
    """Two such batches at once would deadlock."""

    def decompose(key, data):
        return {"mean": jnp.linalg.eigvalsh(jnp.diag(data["estimates"]))}

    with jax.enable_x64(True):
        job = make_plan(small, {}, {"decompose": decompose}, {}).jobs[1]
        assert sized_program(job, decompose, 2, 1e9, None).batch_size == jax.device_count()


def test_a_users_method_grid_and_metric_with_paired_ratios(small):
    config = small | {"reference": "raw", "methods": {"raw": {}, "scaled": {"factor": [0.8]}}}
    metrics = {"worst": lambda truth, found: jnp.max(jnp.abs(found["mean"] - truth))}
    study = studies.run_study(config, methods={"scaled": scaled}, metrics=metrics)
    line = study.summary().loc["plain", "scaled, factor=0.8"]
    assert abs(line["rmse_ratio"] - 0.8**0.5) < 4 * line["rmse_ratio_se"]
    own, raw = (study.rows["mse"][start : start + 128].to_numpy() for start in (128, 0))
    resampled = np.random.default_rng(0).integers(128, size=(2000, 128))
    bootstrap = np.sqrt(own[resampled].sum(axis=1) / raw[resampled].sum(axis=1)).std()
    assert line["rmse_ratio_se"] == pytest.approx(bootstrap, rel=0.1)
    assert line["factor"] == 0.8 and line["worst"] > line["rmse"] and "worst" in repr(study)
    assert len(study.plot(("worst", "rmse_ratio")).axes) == 2


def test_failures_are_counted_and_shown(small):
    def fragile(seed, data):
        first = data["estimates"][0]
        if first > 2:
            raise ValueError("too large")
        mean = data["estimates"] * (np.nan if first < -2 else 1)
        return {"mean": mean, "converged": first < 0, "first": first}

    with pytest.warns(ptjax.ConvergenceWarning, match="ValueError: too large"):
        study = studies.run_study(small, methods={"fragile": studies.on_host(fragile)})
    raw, rows = (study.rows[start : start + 128].reset_index() for start in (0, 128))
    first = rows["first"].fillna(np.inf)
    expected = np.select([abs(first) > 2, first > 0], ["failed", "not converged"], "ok")
    assert rows["status"].tolist() == expected.tolist() and len(set(expected)) == 3
    assert rows["data_hash"].equals(raw["data_hash"])
    line = study.summary().loc["plain", "fragile"]
    assert (line["replicates"], line["failed"]) == (128, np.sum(expected == "failed"))
    assert line["bias"] == pytest.approx(raw["bias"][expected != "failed"].mean())
    assert "did not converge" in repr(study)


def test_unconverged_replicates_are_run_again_and_recorded_once(small, monkeypatch):
    class Slow(Sampled, frozen=True):
        kinds, lengths = ("normal",), (100, 1000)

        def bind(self, task):
            return lambda key, data: (
                scaled(key, data)
                | self.health(
                    jnp.ones(()), 8 * self.num_draws * ndtr(data["estimates"][0] / 5**0.5)
                )
            )

    monkeypatch.setitem(METHODS, "slow", Slow)
    with pytest.warns(ptjax.ConvergenceWarning):
        rows = studies.run_study(small | {"methods": {"slow": {}}}).rows
    ess_at_first = rows["min_ess"] / rows["num_samples"] * 100
    assert rows["replicate"].tolist() == list(range(128))
    assert rows["num_samples"].tolist() == np.where(ess_at_first < 400, 1000, 100).tolist()
    assert ((rows["status"] == "ok") == (rows["min_ess"] >= 400)).all()


def test_an_unconverged_driver_is_not_run_again(small, monkeypatch):
    class Stuck(Sampled, frozen=True):
        kinds, lengths = ("normal",), (100, 1000)

        def bind(self, task):
            return Driven(lambda seed, data: scaled(seed, data) | self.health(2.0, 10.0))

    monkeypatch.setitem(METHODS, "stuck", Stuck)
    with pytest.warns(ptjax.ConvergenceWarning):
        rows = studies.run_study(small | {"replicates": 4, "methods": {"stuck": {}}}).rows
    assert rows["num_samples"].tolist() == [100] * 4


@pytest.mark.parametrize("writes", [0, 3, 9])
def test_a_full_disk_leaves_it_resumable(small, whole, tmp_path, monkeypatch, writes):
    allowed, write = iter(range(writes)), pd.DataFrame.to_parquet

    def fill_up(frame, path, **options):
        if next(allowed, None) is None or len(frame) == 128:
            Path(path).write_bytes(b"PAR1")
            raise OSError(28, "No space left on device")
        write(frame, path, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(pd.DataFrame, "to_parquet", fill_up)
        studies.run_study(small, tmp_path, save_every=0, batch_size=16)
    partial = studies.load_study(tmp_path)
    assert partial.num_missing == max(0, 128 - 16 * writes) and "plain" in repr(partial)
    pd.testing.assert_frame_equal(studies.run_study(small, tmp_path).rows, whole.rows)
    assert {x.name for x in tmp_path.iterdir()} - {".lock"} == {"study.json", "rows.parquet"}


def test_a_folder_holds_one_study_and_has_one_writer(small, whole, tmp_path):
    studies.run_study(small, tmp_path)
    written = (tmp_path / "rows.parquet").stat().st_mtime_ns
    assert studies.run_study(small, tmp_path).rows.equals(whole.rows)
    assert (tmp_path / "rows.parquet").stat().st_mtime_ns == written
    wider = {"plain": small["scenarios"]["plain"] | {"size": 11}}
    with pytest.raises(ptjax.InputError, match=r"scenarios\.plain\.size was 10 and is now 11"):
        studies.run_study(small | {"scenarios": wider}, tmp_path)
    with folder.Folder(tmp_path, 0) as first:
        first.open({}, [])
        with pytest.raises(ptjax.InputError, match="another run is writing"):
            studies.run_study(small, tmp_path)

    manifest = studies.load_study(tmp_path).manifest
    assert manifest["runs"][0]["versions"]["jax"] == jax.__version__
    (tmp_path / "study.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(ptjax.InputError, match="newer ptjax"):
        studies.load_study(tmp_path)
    (tmp_path / "study.json").unlink()
    with pytest.raises(ptjax.InputError, match="but no study"):
        studies.run_study(small, tmp_path)


def test_a_changed_function_is_a_different_study(small):
    def identity(factor):
        method = {"mine": lambda key, data: scaled(key, data, factor)}
        with jax.enable_x64(True):
            return make_plan(small, {}, method, {}).identity

    assert identity(0.5) == identity(0.5) != identity(0.6)


@given(st.lists(st.sampled_from(["ok", "not converged", "failed"]), max_size=6))
def test_the_summary_counts_every_replicate(statuses):
    mse = [np.nan if status == "failed" else 4.0 for status in statuses]
    rows = pd.DataFrame({"status": statuses, "mse": mse, "replicate": range(len(statuses))})
    job = {"scenario": "s", "method": "m", "reference": "m", "settings": {}}
    line = summarise(rows.assign(scenario="s", method="m"), [job]).iloc[0]
    counts = [len(statuses), statuses.count("failed"), statuses.count("not converged")]
    assert line[["replicates", "failed", "not_converged"]].tolist() == counts
    np.testing.assert_equal(line["rmse"], 2 if 4.0 in mse else np.nan)
