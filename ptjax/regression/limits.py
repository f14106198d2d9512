"""The sizes past which a regression is refused before any work."""

from ptjax.checks import InputError, require_count
from ptjax.sampling.chains import MAX_CHAINS, MAX_STEPS

MAX_TERMS = 100
MAX_ROWS = 2**21
MAX_DESIGN_VALUES = 2**26
MAX_CELLS = 4096
MAX_KEPT_VALUES = 2**28
MAX_RETURNED_VALUES = 2**27
MOST_DRAWS = 20_000  # For each chain, in a run that goes on until it converges.


def require_size(num_rows: int, num_terms: int) -> None:
    require_count("the number of terms", num_terms, 1, MAX_TERMS)
    require_count("the number of rows", num_rows, 1, min(MAX_ROWS, MAX_DESIGN_VALUES // num_terms))


def require_run(num_chains: int, num_warmup: int, num_samples: int | None, width: int) -> None:
    """`width` is how many numbers each draw keeps."""
    require_count("num_chains", num_chains, 1, MAX_CHAINS)
    require_count("num_warmup", num_warmup, 0, MAX_STEPS)
    if num_samples is not None:
        require_count("num_samples", num_samples, 4, MAX_STEPS)
    if (size := num_chains * (num_samples or 4000) * width) > MAX_KEPT_VALUES:
        raise InputError(
            f"keeping the draws needs up to {size:,} numbers, and the limit is "
            f"{MAX_KEPT_VALUES:,}: lower num_chains or num_samples"
        )
