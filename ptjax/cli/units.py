"""The arguments that describe a table of units and a prior, and the objects that they make."""

import argparse
from typing import Any

import numpy as np

import ptjax
from ptjax.checks import InputError
from ptjax.cli import fitting
from ptjax.likelihoods import KINDS
from ptjax.tables.table import Table

_BASES = ("Uniform", "Normal", "StudentT", "Beta", "Gamma", "LogNormal", "Weibull", "Exponential")
# Each flag's keyword in Python, and the kinds of data that take it.
_OPTIONS = {
    "truncation": ("truncation", ("poisson",)),
    "df": ("df", ("normal",)),
    "exact": ("exact", ("normal", "student_t")),
    "ratios": ("log", ("intervals", "p_values")),
    "interval_level": ("level", ("intervals",)),
    "asymmetric": ("asymmetric", ("intervals",)),
}


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the data", "Name columns; a number stands for a constant one."
    )
    kind = group.add_mutually_exclusive_group(required=True).add_argument
    for name, each in KINDS.items():
        words = tuple(argument.upper() for argument in each.arguments)
        # Only the exposure may be left out, since a standard error of 1 is never safe to assume.
        count = "+" if name == "poisson" else len(words)
        kind(
            f"--{name.replace('_', '-')}",
            nargs=count,
            action="extend" if name == "normal" else "store",
            metavar=words,
            help=f"to shrink {each.about}",
        )
    kind("--intervals", nargs=3, metavar=("ESTIMATES", "LOWER", "UPPER"), help="or with limits")
    kind("--p-values", nargs=2, metavar=("ESTIMATES", "P"), help="or with two-sided p-values")
    add = group.add_argument
    add("--ratios", action="store_true", help="those are odds, risk or hazard ratios")
    add("--interval-level", type=float, metavar="LEVEL", help="of the limits (default: 0.95)")
    add("--asymmetric", action="store_true", help="use the width of limits that are lopsided")
    add("--df", metavar="COLUMN", help="degrees of freedom, to shrink the standard errors too")
    add("--frequencies", metavar="COLUMN", help="how many units each row stands for")
    add(
        "--truncation",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the only Poisson counts that were recorded",
    )
    add("--exact", action="store_true", help="standard errors of 0 are meant, however many")


def add_prior_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "the prior", "The default is learned from the data."
    ).add_argument
    add(
        "--covariates",
        metavar="FORMULA",
        help="what the location and the scale follow, such as 'age + C(region)'",
    )
    add(
        "--by-precision",
        action=argparse.BooleanOptionalAction,
        help="let them follow the standard error, trials or exposure (default: unless --base)",
    )
    add(
        "--null",
        type=float,
        metavar="VALUE",
        help="a value that some units may equal exactly; adds lfdr, lfsr, q_value and s_value",
    )
    about = "learn the mean and the sd of the nulls' z-values"
    add("--empirical-null", action="store_true", default=None, help=about)
    add("--at-least", type=float, metavar="NUMBER", help="the lowest possible value")
    add("--at-most", type=float, metavar="NUMBER", help="the highest possible value")
    about = "z-values at which a result's chance of being in the table changes, such as 1.96"
    add("--selection", nargs="+", type=float, metavar="Z", help=about)
    add("--two-sided", action="store_true", default=None, help="those are values of |z|")
    about = "each step's relative chance, from the lowest z, or nan to learn it (default: learned)"
    add("--chances", nargs="+", type=float, metavar="CHANCE", help=about)
    add(
        "--base",
        nargs="+",
        metavar=("NAME", "PARAMETER"),
        help=f"centre a fixed tree on {', '.join(_BASES)}, with NumPyro's parameters",
    )
    add("--depth", type=int, help="of the fixed tree (default: 8)")
    add(
        "--concentration",
        type=float,
        metavar="C",
        help="of the fixed tree: alpha = C m² at level m (default: 1)",
    )


def named_columns(arguments: argparse.Namespace) -> list[str]:
    """The data's columns, in the order that its class takes them."""
    return getattr(arguments, _kind(arguments))


def value_name(arguments: argparse.Namespace) -> str:
    """What to call a unit's value in a plot."""
    about = KINDS.get(_kind(arguments), KINDS["normal"]).about
    return named_columns(arguments)[0] if about == "estimates" else about.removesuffix("s")


def read_next(table: Table, arguments: argparse.Namespace) -> tuple[Any, Any]:
    """The designs of --forecast and the observations of --log-forecast; None for either."""
    design, names = None, named_columns(arguments)
    if arguments.forecast:
        kind = KINDS.get(_kind(arguments), KINDS["normal"])
        if len(arguments.forecast) != len(kind.arguments) - 1:
            raise InputError(f"--forecast takes the next {' and '.join(kind.arguments[1:])}")
        from ptjax.likelihoods.data import UnitData

        # Any outcome will do that its class allows.
        own, columns = read_units(table, arguments), [column(table, x) for x in arguments.forecast]
        checked = kind.data_class(np.zeros(len(table)), *columns).columns
        # With --df, the next standard errors have the same degrees of freedom.
        kept = own.columns[len(checked) :]
        design = UnitData(own.family, (checked[0] + arguments.ratios, *checked[1:], *kept))
    if arguments.log_forecast and len(arguments.log_forecast) != len(names):
        raise InputError(f"--log-forecast takes the next observations' {', '.join(names)}")
    return design, arguments.log_forecast and read_units(table, arguments, arguments.log_forecast)


def read_units(
    table: Table, arguments: argparse.Namespace, names: list[str] | None = None
) -> "ptjax.UnitData":
    """From the data's columns, or from others of the same kind."""
    kind, names = _kind(arguments), names or named_columns(arguments)
    if kind == "poisson" and len(names) > 2:
        raise InputError(
            f"--poisson takes counts and an exposure, not {len(names)} values: put FILE first"
        )
    options = {}
    for flag, (keyword, kinds) in _OPTIONS.items():
        if (value := getattr(arguments, flag)) is not None and value is not False:
            if kind not in kinds:
                allowed = " or ".join(f"--{each}" for each in kinds)
                raise InputError(f"--{flag} applies only to {allowed}".replace("_", "-"))
            options[keyword] = column(table, value) if flag == "df" else value
    if arguments.frequencies:
        options["frequencies"] = column(table, arguments.frequencies)
    columns = [column(table, name) for name in names]
    if kind in ("normal", "student_t", "intervals"):
        require_per_cents_alike(table, names[: 3 if kind == "intervals" else 2])
    if kind == "p_values" and table.has(names[1]):
        # As text where a float has lost their digits.
        tiny, columns[1] = columns[1] < np.finfo(float).tiny, columns[1].astype(object)
        written = table.column(names[1]).labels()[tiny]
        columns[1][tiny] = [
            cell.replace(",", ".").replace("−", "-").strip(" %") for cell in written
        ]
    make = KINDS[kind].data_class if kind in KINDS else getattr(ptjax.NormalData, f"from_{kind}")
    return make(*columns, **options)


def require_per_cents_alike(table: Table, names: list[str]) -> None:
    marked = {name: table.column(name).has_sign("%") for name in filter(table.has, names)}
    if any(marked.values()) and not all(marked.values()):
        raise InputError(
            f"{table.path}: {max(marked, key=marked.__getitem__)} is in per cents, which are read "
            f"as shares, but {min(marked, key=marked.__getitem__)} has no % sign: "
            "mark both or neither"
        )


def read_assumptions(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `shrink` that state the model."""
    from ptjax.likelihoods.selection import read_filter

    return {
        "prior": read_prior(arguments),
        "support": (arguments.at_least, arguments.at_most),
        "selection": read_filter(arguments.selection, arguments.two_sided, arguments.chances),
        **fitting.given(arguments, ("null", "empirical_null", "covariates", "by_precision")),
    }


def read_prior(arguments: argparse.Namespace) -> "ptjax.PolyaTree | None":
    if arguments.base is None:
        if arguments.depth is not None or arguments.concentration is not None:
            raise InputError("--depth and --concentration describe a fixed tree: give --base too")
        return None
    import jax
    import numpyro.distributions as dist

    name, *parameters = arguments.base
    known = {each.lower(): each for each in _BASES}
    if name.lower() not in known:
        raise InputError(f"--base is {name!r}: it must be one of {', '.join(_BASES)}")
    with jax.enable_x64(True):
        try:
            base = getattr(dist, known[name.lower()])(*map(float, parameters), validate_args=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"--base {' '.join(arguments.base)} is not a distribution: {error}"
            ) from None
        return ptjax.PolyaTree(base, arguments.depth, arguments.concentration)


def _kind(arguments: argparse.Namespace) -> str:
    return next(kind for kind in (*KINDS, "intervals", "p_values") if getattr(arguments, kind))


def column(table: Table, name: str) -> Any:
    if not table.has(name):
        try:
            return np.full(len(table), float(name))
        except ValueError:
            pass
    return table.numbers(name)
