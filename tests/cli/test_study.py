import os
import random
import socket
import subprocess
import sys
import time

import jax
import matplotlib.pyplot as plt
import pandas as pd
import pytest

from ptjax.cli.main import main
from ptjax.studies import load_study, run_study

CONFIG = """
replicates = 3001
[scenarios."=plain$"]
data = "normal"
population = "Normal(0, 2)"
size = 10
[methods.raw]
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("study") / "study.toml").write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def unbroken(config):
    return run_study(config).rows


@pytest.fixture
def launch(config, tmp_path):
    """Start the command in a process of its own, on this many CPU devices."""
    started = []

    def start(*options, devices=1):
        settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        settings["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
        command = [sys.executable, "-m", "ptjax", "study", config, "--out", tmp_path, *options]
        started.append(subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_killed_at_random_moments_it_resumes_to_the_same_rows(
    config, unbroken, launch, tmp_path, capsys
):
    arguments, rng, parts = ["study", str(config), "--out", str(tmp_path)], random.Random(0), 0
    for _ in range(2):
        process, parts = launch("--save-every", "0"), parts + rng.randint(5, 30)
        while len(list(tmp_path.glob("parts/0-*"))) < parts:
            assert process.poll() is None
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.wait()
        parts = len(list(tmp_path.glob("parts/0-*")))
        assert 0 < load_study(tmp_path).num_missing < 3001

    assert main(arguments) == 0
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "rows.parquet"), unbroken)
    output, notes = capsys.readouterr()
    assert "coverage" in output and "of 3,001 rows" in notes and "left" in notes
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary["scenario"].item() == "'=plain$"
    assert summary["bias"].item() == pytest.approx(unbroken["bias"].mean())
    assert plt.imread(tmp_path / "summary.png").std() > 0


@pytest.mark.slow
def test_four_devices_give_the_same_rows(unbroken, launch, tmp_path):
    assert launch(devices=4).wait(300) == 0
    study = load_study(tmp_path)
    assert study.manifest["runs"][0]["num_devices"] == 4
    pd.testing.assert_frame_equal(study.rows, unbroken)
    assert study.rows["data_hash"].equals(unbroken["data_hash"])


def test_two_processes_stop_on_sigterm_and_resume_to_the_same_rows(unbroken, launch, tmp_path):
    def launch_both(*options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        options += "--coordinator", address, "--num-processes", "2"
        return [launch(*options, "--process-id", own) for own in "01"]

    processes = launch_both("--batch-size", "1", "--save-every", "0")
    while not any(tmp_path.glob("parts/0-*")):
        assert processes[0].poll() is None
        time.sleep(0.002)
    processes[1].terminate()
    assert [process.wait(60) for process in processes] == [143, 143]
    stopped = load_study(tmp_path)
    assert stopped.num_missing and stopped.rows["replicate"].tolist() == [*range(len(stopped.rows))]

    processes = launch_both("--batch-size", "256")
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert [b"coverage" in output for output in outputs] == [True, False]
    study = load_study(tmp_path)
    assert study.manifest["runs"][0]["num_processes"] == 2
    pd.testing.assert_frame_equal(study.rows, unbroken)
    assert study.rows["data_hash"].equals(unbroken["data_hash"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--memory-mb", "0"], "must be positive"),
        (["--batch-size", "0"], "batch_size is 0"),
        (["--process-id", "0"], "go together"),
    ],
)
def test_bad_options_exit_2(config, tmp_path, capsys, options, message):
    assert main(["study", str(config), "--out", str(tmp_path), *options]) == 2
    assert message in capsys.readouterr().err
