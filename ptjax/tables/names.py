"""How column names are compared and kept apart."""

import unicodedata
from collections.abc import Iterable


def name_key(name: str) -> str:
    """What two spellings of a name share: neither case, spacing nor accent encoding counts."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the repeats of a name.

    >>> distinct_names(["mean", "sd", "mean"])
    ['mean', 'sd', 'mean_2']
    """
    names = list(names)
    original, result = set(names), dict[str, None]()
    for name in names:
        candidate, number = name, 1
        while candidate in result or (number > 1 and candidate in original):
            number += 1
            candidate = f"{name}_{number}"
        result[candidate] = None
    return list(result)
