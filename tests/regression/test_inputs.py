import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import ptjax
from ptjax.populations.formulas import Design
from ptjax.regression.inputs import read_responses, table_ends
from ptjax.results import records

FRAME = pd.DataFrame({"y": [1, 3, 2, 7, 4, 9.5], "x": [1, 2, 3, 4, 5, 7.0], "g": list("ababab")})
GAP = [1, 2, np.nan, 4, 5, 6]


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        ("y ~ z", {}, {}, "'z'.*Its columns are 'y', 'x', 'g'"),
        ("y ~ log(z)", {}, {}, "'z'.*Its columns are"),
        ("y ~ x", {"x": GAP}, {}, "x is missing in row 2"),
        ("y ~ bs(x, df=3)", {"x": GAP}, {}, "x is missing in row 2"),
        ("y ~ x", {"y": GAP}, {}, "y is missing.* in row 2"),
        ("y ~ g", {"g": ["a", None, *"abab"]}, {}, "g is missing in row 1"),
        ("y ~ log(x - 1)", {}, {}, r"log\(x - 1\) is -inf in row 0"),
        ("y ~ x + z", {"z": 2 * FRAME["x"] + 1}, {}, "z is collinear with Intercept, x"),
        ("y ~ x + z", {"z": 3}, {}, "z is constant"),
        ("y ~ x + z", {"z": 0}, {}, "z is constant"),
        ("y ~ C(x)", {}, {}, r"6 terms \(Intercept, .* at least 7 rows"),
        ("y ~ x", {"y": 5}, {}, "fit the response exactly"),
        ("g ~ x", {}, {}, "one column of numbers"),
        ("y + x ~ g", {}, {}, "one column of numbers"),
        ("y", {}, {}, "must be text like"),
        ("y ~ (x", {}, {}, "cannot use the formula"),
        ("y ~ x | g", {}, {}, "one response"),
        ("y ~ 0", {}, {}, "number of terms is 0"),
        ("y ~ x", {"d": 2}, {"event": "d"}, "d is 2 in row 0"),
        ("y ~ x", {"d": 0}, {"event": "d"}, "censored on the same side"),
        ("y ~ x", {"d": [1, 1, 0, 0, 0, 0]}, {"event": "d"}, "only 2 responses"),
        ("y ~ x", {}, {"event": "d"}, "no column named 'd'"),
        ("y ~ x", {"d": 1}, {"event": "d", "upper": "d"}, "one of them"),
        ("y ~ x", {"d": 5}, {"upper": "d"}, "d is 5 in row 3"),
        ("I(1 / y) ~ x", {"d": 1}, {"event": "d"}, "increasing function"),
        ("y ~ x", {}, {"rounding": -1}, "rounding is -1"),
        ("y ~ x", {}, {"median_zero": False}, "needs a tree"),
        ("y ~ x", {}, {"errors": "normal"}, "must be a PolyaTree"),
        ("y ~ x", {}, {"num_samples": 10**7}, "lower num_chains or num_samples"),
    ],
)
def test_bad_input_is_named(formula, columns, options, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.regress(formula, FRAME.assign(**columns), **options)


def test_a_tree_that_cannot_have_median_zero_is_refused():
    tree = ptjax.PolyaTree.from_splits((-1, 3), {"": (1, 1, 1)})
    with pytest.raises(ptjax.InputError, match=r"first cut .* is at 1"):
        ptjax.regress("y ~ x", FRAME, errors=tree)


def test_an_identifier_is_refused_before_it_becomes_columns():
    with pytest.raises(ptjax.InputError, match="id has 5,000 categories"):
        ptjax.regress("y ~ .", {"y": np.arange(5000.0), "id": np.arange(5000).astype(str)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": GAP}, "x is nan in row 2"),
        ({"y": [1, 2]}, "6 rows and y has 2"),
        ({"prior": dist.Poisson(1.0)}, "continuous NumPyro"),
        ({"prior": dist.ImproperUniform(dist.constraints.real, (), ())}, "must be proper"),
        ({"function": lambda x, b: b * x[:, None]}, r"shape \(6, 1\)"),
    ],
)
def test_bad_input_to_a_nonlinear_fit_is_named(changes, message):
    given = {
        "function": lambda x, b: b * x,
        "x": FRAME["x"],
        "y": FRAME["y"],
        "prior": dist.Normal(),
    }
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.regress_nonlinear(**given | changes)


def test_a_columns_name_is_never_run():
    frame = FRAME.rename(columns={"x": "1 / 0", "g": "scale"})
    assert Design.read("y ~ .", frame).terms == ["Intercept", "1 / 0", "scale[T.b]"]


def test_both_ends_go_through_the_left_side():
    frame = pd.DataFrame({"t": [0, np.nan, 2, 3], "end": [1, 4, np.nan, 3]})
    ends = table_ends(Design.read("log(t) ~ 1", frame), frame, None, "end")
    np.testing.assert_allclose(np.exp(ends), [[0, 0, 2, 3], [1, 4, np.inf, 3]])


def test_whole_numbers_keep_their_unit_in_a_sparse_tail():
    values = np.array([1, 1, 1, 2, 2, 3, 9, 15, 24.0])
    _, lower, upper, *_ = read_responses("y", (values, values), None, stated=False)
    np.testing.assert_allclose([lower, upper], [values - 0.5, values + 0.5])


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "Int8", "float32"])
def test_products_of_whole_numbers_do_not_overflow(dtype):
    age = np.array([20, 35, 50, 71, 90, 127])
    frame = FRAME.assign(age=pd.array(age, dtype), zone=pd.array([1, 2] * 3, dtype))
    design = Design.read("y ~ 0 + I(age**10) + I(-age):age + C(zone)", frame)
    found = pd.DataFrame(design.matrix(frame), columns=design.terms)
    np.testing.assert_allclose(found["I(age ** 10)"], age**10.0)
    np.testing.assert_allclose(found["I(-age):age"], -(age**2.0))
    assert found[f"C(zone)[{frame['zone'][0]}]"].tolist() == [1, 0] * 3


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_codes_held_as_text_are_a_factor_in_any_dtype(backend):
    frame = FRAME.assign(code=["10", "20", "70"] * 2)
    converted = frame.convert_dtypes(dtype_backend=backend)
    design = Design.read("y ~ code", converted)
    assert design.terms == ["Intercept", "code[T.20]", "code[T.70]"]
    np.testing.assert_array_equal(design.matrix(converted), design.matrix(frame))


def test_intervals_as_categories_survive_saving():
    frame = FRAME.assign(band=pd.cut(FRAME["x"], [0, 3, 9]))
    design = Design.read("y ~ band", frame)
    loaded = Design.read("y ~ band", records.table_from(records.table_columns(design.frame)))
    assert loaded.matrix(frame)[:, 1].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_date_must_be_made_a_number():
    frame = FRAME.assign(day=pd.date_range("2020-01-01", periods=6))
    with pytest.raises(ptjax.InputError, match="day holds dates"):
        Design.read("y ~ day", frame)
    assert Design.read("y ~ C(day)", frame).matrix(frame).shape == (6, 6)
    frame["end"] = frame["day"] + pd.to_timedelta(frame["x"], "D")
    days = Design.read("y ~ I((end - day).dt.days)", frame).matrix(frame)[:, 1]
    assert days.tolist() == frame["x"].tolist()
