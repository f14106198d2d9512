"""The sizes past which a regression is refused before any work."""

from ptjax.checks import MAX_TERMS, require_count

MAX_ROWS = 2**18
MAX_CELLS = 4096


def require_size(num_rows: int, num_terms: int) -> None:
    require_count("the number of terms", num_terms, 1, MAX_TERMS)
    require_count("the number of rows", num_rows, 1, MAX_ROWS)
