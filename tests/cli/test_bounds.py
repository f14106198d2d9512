from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from ptjax.cli.main import main

CONFIGS = Path(__file__).parents[2] / "configs"
EXAMPLE = CONFIGS / "exponential_bounds.toml"
SMALL = 'support = [0, 4]\n[splits]\n"" = [1, 30, 10]\n'


def run(capsys, *arguments):
    status = main(["bounds", *map(str, arguments)])
    return status, *capsys.readouterr()


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "prior.toml").write_text(text)
        return path

    return write


def test_example_1_with_data_a_table_and_a_plot(config, tmp_path, capsys):
    points = np.repeat([0.1, 0.5, 1.0, 3.0], [3, 5, 2, 10])
    data, out, plot = (tmp_path / name for name in ("points.csv", "out.csv", "plot.png"))
    data.write_text("id;Hours\n" + "".join(f"a;{x}\n".replace(".", ",") for x in points))
    prior = config(EXAMPLE.read_text().replace("200_000", "20_000"))
    status, output, notes = run(
        capsys, prior, data, "--column", "hours", "--out", out, "--plot", plot
    )
    assert status == 0
    assert "given the cell counts" in output
    assert "Cell counts: 3, 5, 2, 10" in notes
    table = pd.read_csv(out, index_col="quantity")
    assert list(table.index) == ["E[X]", "P(0 <= X < 1)", "quantile 0.5", "quantile 0.9"]
    errors = table[["lower_se", "upper_se"]].to_numpy()[:2]
    misses = table[["lower", "upper"]].to_numpy()[:2] - [[0.8973, 1.1546], [0.5880, 0.6527]]
    assert np.all(np.abs(misses) < 4 * errors)
    panel = plt.imread(plot)[400:, :700, :3]
    assert np.ptp(panel, axis=2).max() > 0.5  # The envelope's colours.


def test_stated_quantiles_with_no_upper_limit(config, capsys):
    text = (CONFIGS / "repair_time_bounds.toml").read_text().replace('"unimodal"', '"none"')
    status, output, _ = run(capsys, config(text))
    assert status == 0
    mean, tail = (line.split()[-2:] for line in output.splitlines()[1:3])
    assert (mean, tail) == (["4.05", "inf"], ["0.05", "0.25"])


def test_counts_in_the_config(config, capsys):
    output = run(capsys, config("counts = [0, 40]\n" + SMALL))[1]
    assert output.splitlines()[1].split() == ["E[X]", "0.625", "2.875"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("draws = 5\n" + SMALL, "unknown key `draws`"),
        (SMALL + "[bound]\nmaen = true", "unknown key `maen` at `bound`"),
        ("seed = 1.5\n" + SMALL, "Expected `int`, got `float` at `seed`"),
        ("[splits]", "missing required key `support`"),
        ("support = [0, 4", "not valid TOML"),
        ("support = [0, 4]", "with [splits] or with [quantiles]"),
        (SMALL + '"01" = [0.5, 1, 1]', "split '01' has no parent"),
        (SMALL + '"1" = [0.5, 1, 1]', "put the cut points in order"),
        (SMALL + '"1" = [2, 1]', "split '1' must be (cut point"),
        (SMALL + "[bound]", "asks for nothing"),
        (SMALL + "[bound]\nquantiles = [90]", "bound.quantiles is 90"),
        ('shape = "nondecreasing"\n' + SMALL.replace("4]", "inf]"), "impossible"),
    ],
)
def test_bad_configs(config, capsys, text, message):
    status, output, error = run(capsys, config(text))
    assert (status, output) == (2, "")
    assert message in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\n1\n7\n", "row 3: x is 7: it must lie in the support"),
        ("x\n1\nNA\n2\n", "row 3: x is nan"),
        ("x,y\n1,2\n", "choose one with --column"),
    ],
)
def test_bad_data(config, tmp_path, capsys, text, message):
    (data := tmp_path / "points.csv").write_text(text)
    status, output, error = run(capsys, config(SMALL), data)
    assert (status, output) == (2, "")
    assert message in error


def test_a_column_needs_a_data_file(config, capsys):
    assert "name one after CONFIG" in run(capsys, config(SMALL), "--column", "x")[2]
