import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptjax
from ptjax.studies import battery
from ptjax.studies.scores import Scorer

CONFIG = {
    "replicates": 3,
    "scenarios": {"any": {"data": "battery", "size": 30}},
    "methods": {"shrink": {}},
}


@given(st.integers(0, 2**32))
def test_every_drawn_table_is_valid_and_in_order_of_precision(seed):
    truth, columns, traits = battery.draw_table(np.random.default_rng(seed), 5, 20_000)
    units, notes = battery.unpack({"columns": np.array(columns), "traits": np.array(traits)})
    assert 5 <= notes["units"] == len(truth) <= 20_000 and units.informative.all()
    assert (np.diff(units.family.log_precision(units.columns)) >= 0).all()


@pytest.mark.slow
def test_a_battery_scores_each_table_by_fifths_and_reports_the_worst_class_first():
    study = ptjax.run_study(CONFIG)
    truth, data = ptjax.simulate_replicate(CONFIG, "any", 0)
    truth, row = truth[~np.isnan(truth)], study.rows.iloc[0]
    table = ptjax.shrink(battery.unpack(data)[0]).summary()
    assert row["units"] == len(truth)
    assert abs(row["mse"] / np.mean((table["mean"] - truth) ** 2) - 1) < 0.2
    sizes = np.bincount(5 * np.arange(len(truth)) // len(truth))
    assert np.isclose(row[battery.FIFTHS] @ sizes / len(truth), row["coverage"])
    classes = study.by_class()
    assert classes["coverage"].is_monotonic_increasing and classes["tables"].sum() == 5 * 3
    assert classes.loc[("shrink", "units: under 30"), "tables"] == 3 and "worst_fifth" in repr(
        study
    )


def test_padding_makes_no_discoveries(x64):
    truth, lfdr = np.array([0, 1, 1, np.nan, np.nan]), np.array([0.05, 0.05, 0.9, 0, 0])
    row = Scorer(0.1, (), (), battery=True)(truth, {"mean": truth, "null_probability": lfdr})
    assert (row["fdr"], row["power"]) == (0.5, 0.5)
