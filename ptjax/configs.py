"""Reads a TOML config into a typed `Section`."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from ptjax.checks import InputError


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A table of a config. Its annotations are its schema, and any other key is an error."""


def read_config[Schema: Section](path: Path, schema: type[Schema]) -> Schema:
    """The config at `path`. A fault raises `InputError`, naming the file and the key or line."""
    return read_section(read_toml(path), schema, str(path))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def read_section[Schema: Section](table: Any, schema: type[Schema], place: str) -> Schema:
    """`table` as a `schema`. A fault raises `InputError`, naming `place` and the key."""
    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        # msgspec speaks of objects and fields, and starts each path with "$.".
        message = re.sub(r" - at `\$\.?", " at `", str(error)).replace(" | null", "")
        message = re.sub(r"^Object (contains )?(.*?)field", r"\2key", message)
        raise InputError(f"{place}: {message}") from None
