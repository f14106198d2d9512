"""Nested records as JSON with arrays beside it. Reading builds only the classes it is given."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from ptjax.checks import InputError

if TYPE_CHECKING:
    import pandas as pd

Arrays = dict[str, Any]


def encode(value: Any, arrays: Arrays) -> Any:
    """JSON for dataclasses, named tuples, enums, tables and containers. Arrays go to `arrays`."""
    name = type(value).__name__
    if value is None or isinstance(value, bool | int | str) or type(value) is float:
        return value
    if isinstance(value, Enum):
        return {"enum": name, "member": value.name}
    if is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [field.name for field in fields(value)]
        return {"class": name, "fields": {x: encode(getattr(value, x), arrays) for x in names}}
    if isinstance(value, list | tuple):
        return {name: [encode(each, arrays) for each in value]}
    if isinstance(value, dict):
        return {"dict": {key: encode(each, arrays) for key, each in value.items()}}
    if hasattr(value, "iloc"):
        return {"table": encode(table_columns(value), arrays)}
    arrays[key := f"array_{len(arrays)}"] = np.asarray(value)
    return {"array": key}


def decode(record: Any, arrays: Arrays, classes: Mapping[str, Callable[..., Any]]) -> Any:
    """The inverse of `encode`."""

    def find(name: str) -> Any:
        if name not in classes:
            raise InputError(f"the fit needs {name}, which this version of ptjax does not have")
        return classes[name]

    def read(record: Any) -> Any:
        match record:
            case {"array": key}:
                return arrays[key]
            case {"enum": name, "member": member}:
                return getattr(find(name), member)
            case {"class": name, "fields": own}:
                return find(name)(**{key: read(each) for key, each in own.items()})
            case {"list": items}:
                return [*map(read, items)]
            case {"tuple": items}:
                return (*map(read, items),)
            case {"dict": items}:
                return {key: read(each) for key, each in items.items()}
            case {"table": columns}:
                return table_from(read(columns))
        return record

    return read(record)


def table_columns(table: "pd.DataFrame") -> list[tuple[Any, list | None, Any]]:
    """Each column's name, categories and values.

    Numbers and dates stay as they are, and any other column becomes codes into its categories.
    """
    columns = []
    for name, column in table.items():
        values, categories = column.to_numpy(), None
        if column.dtype == "category" or values.dtype == object:
            coded = column.astype("category").cat
            values, categories = coded.codes.to_numpy(), [*map(plain, coded.categories.tolist())]
        columns.append((name, categories, values))
    return columns


def table_from(columns: list[tuple[Any, list | None, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        {
            name: values if categories is None else pd.Categorical.from_codes(values, categories)
            for name, categories, values in columns
        }
    )


def index_record(index: Any) -> tuple | None:
    """A pandas index, or None, as its names and a table of its levels."""
    if index is None:
        return None
    columns = range(index.nlevels) if index.nlevels > 1 else 0
    return [*map(plain, index.names)], index.to_frame(False, columns)


def index_from(record: tuple | None) -> Any:
    if record is None:
        return None
    import pandas as pd

    names, arrays = record[0], [pd.Index(column.to_numpy()) for _, column in record[1].items()]
    return (
        pd.MultiIndex.from_arrays(arrays, names=names) if names[1:] else arrays[0].rename(names[0])
    )


def plain(label: Any) -> Any:
    """A label as a number or as text."""
    return label if label is None or isinstance(label, int | float) else str(label)
