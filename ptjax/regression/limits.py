"""The sizes past which a regression is refused before any work."""

from ptjax.checks import MAX_TERMS, require_count

MAX_ROWS = 2**21
MAX_DESIGN_VALUES = 2**26
MAX_CELLS = 4096


def require_size(num_rows: int, num_terms: int) -> None:
    require_count("the number of terms", num_terms, 1, MAX_TERMS)
    require_count("the number of rows", num_rows, 1, min(MAX_ROWS, MAX_DESIGN_VALUES // num_terms))
