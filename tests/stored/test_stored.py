"""Results as released versions wrote them, each beside the summary that it had then.

Never write these files again: a new format version gets a new folder.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ptjax

HERE = Path(__file__).parent
FITS = {f"{path.parent.name}/{path.stem}": path for path in sorted(HERE.glob("*/*.npz"))}
each_fit = pytest.mark.parametrize("path", FITS.values(), ids=FITS)

OTHERS = {str(path.relative_to(HERE)): path for path in sorted(HERE.glob("*/others/*.npz"))}


def assert_as_recorded(summary, recorded, atol=1e-6):
    numbers = summary.select_dtypes("number")
    expected = pd.read_csv(recorded).filter(numbers.columns)
    assert not expected.empty
    assert np.allclose(numbers[expected.columns], expected, 1e-4, atol, equal_nan=True), numbers


@pytest.mark.parametrize("path", (FITS | OTHERS).values(), ids=FITS | OTHERS)
def test_a_stored_fit_gives_the_summary_that_it_gave(path):
    summary = ptjax.load(path).summary()
    # An exact density stores no draws. An interval's end from 1,000 new ones has an error of
    # 0.07 sd, and so 0.1 sd beside the recorded one.
    atol = 0.4 * summary[["sd"]].to_numpy() if path.stem == "density" else 1e-6
    assert_as_recorded(summary, path.with_suffix(".csv"), atol)


@pytest.mark.parametrize("folder", sorted(HERE.glob("*/study")), ids=lambda x: x.parent.name)
def test_a_stored_study_gives_the_summary_that_it_gave(folder):
    study = ptjax.load_study(folder)
    assert study.num_missing == 0
    assert_as_recorded(study.summary(), folder.with_suffix(".csv"))


@each_fit
def test_every_kind_of_fit_is_used_in_the_same_way(path, tmp_path):
    fit = ptjax.load(path)
    wide, narrow = fit.summary(level=0.95), fit.summary(level=0.5)
    assert {"mean", "sd", "lower", "upper"} <= set(wide)
    assert (wide["lower"] <= narrow["lower"]).all() and (wide["upper"] > narrow["upper"]).any()
    assert str(fit.diagnostics) in repr(fit)
    assert fit.to_dataset()["masses"].dims == ("chain", "draw", "cell")
    with pytest.raises(ptjax.InputError, match="kind"):
        fit.plot("pie")
    figure = fit.plot(level=0.8)
    assert isinstance(figure, Figure)
    assert any("80%" in text for ax in figure.axes for text in ax.get_legend_handles_labels()[1])
    plt.close(figure)
    fit.save(tmp_path / "again.npz")
    pd.testing.assert_frame_equal(ptjax.load(tmp_path / "again.npz").summary(0.95), wide)
