"""A study's config: its schema, and the grids that its lists stand for."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from msgspec import Meta

from ptjax.checks import InputError, require_one_of
from ptjax.configs import Section

MAX_ROWS, MAX_JOBS = 10**7, 10_000
Probability = Annotated[float, Meta(gt=0, lt=1)]
Replicates = Annotated[int, Meta(ge=1, le=MAX_ROWS)]

# For these keys a list is one value. For any other it is a grid.
_LIST_KEYS = ("methods", "at", "slopes", "support", "cut_points", "alpha", "selection", "chances")
_NEVER_A_GRID = ("data", "kind", "replicates", "reference")


class Config(Section, frozen=True):
    replicates: Replicates
    scenarios: dict[str, Any] = {}  # noqa: RUF012
    methods: dict[str, Any] = {}  # noqa: RUF012
    seed: Annotated[int, Meta(ge=0)] = 0
    level: Probability = 0.9
    fdr_level: Probability = 0.1
    reference: str | None = None


class Usage(Section, frozen=True):
    """The keys of a scenario's table that leave its data as they are."""

    replicates: Replicates | None = None
    methods: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    reference: str | None = None


def grid(name: str, table: Any) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """For each combination of a table's lists: a label, the values chosen, and the whole table."""
    if not isinstance(table, Mapping):
        raise InputError(f"it is {table!r}, but must be a table")
    axes = {
        key: values
        for key, values in table.items()
        if isinstance(values, list | tuple) and key not in _LIST_KEYS + _NEVER_A_GRID
    }
    for key, values in axes.items():
        if not values or len(set(map(repr, values))) < len(values):
            raise InputError(f"{key} is {values}: list one or more values, each once")
    if math.prod(map(len, axes.values())) > MAX_JOBS:
        raise InputError(f"its grid has over {MAX_JOBS:,} points: shorten {', '.join(axes)}")
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        yield ", ".join([name, *(f"{k}={v}" for k, v in point.items())]), point, {**table, **point}


def choose(key: str, value: Any, options: Mapping[str, Any]) -> Any:
    require_one_of(key, value, options)
    return options[value]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where in the config an `InputError` arose, unless its message does."""
    try:
        yield
    except InputError as error:
        message = str(error)
        raise InputError(message if message.startswith(place) else f"{place}: {message}") from None
