"""`regress` and `regress_nonlinear`: check the arguments, run the sampler, and return the fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, pandas_index
from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.precision import cast, full_precision
from ptjax.numerics.programs import program
from ptjax.regression import inputs, limits, nonlinear
from ptjax.regression.fit import RegressionFit
from ptjax.regression.learning import Guess, without_unused_components
from ptjax.regression.linear import Linear, NormalStart, linear_posterior
from ptjax.regression.model import (
    Model,
    NormalPrior,
    Packing,
    count_rows,
    linear_function,
    read_prior,
)
from ptjax.regression.posterior import Posterior
from ptjax.regression.rows import Rows
from ptjax.regression.running import Run
from ptjax.sampling.chains import require_run, seed_key, warn_if_poor
from ptjax.sampling.progress import Progress
from ptjax.sampling.threads import map_chunks
from ptjax.tree.error_trees import HalvedTree

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

    from ptjax.inexact import CensoredData
    from ptjax.tree import PolyaTree

    Trees = PolyaTree | Callable[[Any], PolyaTree] | None

_WORTH_COMPILING = 2**14  # Rows from which a program of their own pays for itself.
_NO_GUESS = Guess(np.zeros(0), np.zeros(0))


def regress(
    formula: str,
    frame: Any,
    *,
    event: str | None = None,
    upper: str | None = None,
    rounding: float | None = None,
    errors: "Trees" = None,
    median_zero: bool = True,
    num_chains: int = 4,
    num_warmup: int = 0,
    num_samples: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> RegressionFit:
    """Fit a linear model whose errors have an unknown distribution (Lavine's Theorem 4).

    The model is y = X β + ε, with ε ~ P and P ~ Pólya tree. P is integrated out, which leaves
    p(β | y) ∝ p(β) ∏ᵢ q(εᵢ | ε₁, …, εᵢ₋₁). P has median zero, so X β is the median of y.
    By default the errors' spread and shape may follow the covariates.

    Args:
        formula: Such as "y ~ x + log(dose) + group", in formulaic's language. It can run any
            Python, so use only a formula that you trust.
        frame: A DataFrame, or a dict of columns. Text columns are categorical.
        event: A column with 1 where the response was seen, and 0 where it is right-censored.
        upper: Or a column of upper ends, with the response as the lower ends. Both go through the
            formula's left side, and an empty cell is an open end.
        rounding: The unit that the left side's values were rounded to, or 0 for none. Under the
            default errors it is read from the values, as are any that they pile on.
        errors: A `PolyaTree` of at most 4,096 cells, or a function from β to one. The default
            learns a smooth base for each row, and the tree's concentration.
        median_zero: Whether the tree's first split, which must be at 0, is held at one half.
        num_warmup: Draws that each chain discards, beyond the usual warm-up.
        num_samples: Draws that each chain keeps. By default the run goes on until R-hat is under
            1.01 and ESS is at least 400, or for at most 20,000 draws a chain.
        progress: Whether a long run shows a bar. By default it does on a terminal.

    Warns:
        ConvergenceWarning: If the diagnostics are poor at the end.

    >>> import numpy as np, ptjax
    >>> rng = np.random.default_rng(0)
    >>> x, z = rng.normal(size=(2, 400))
    >>> fit = ptjax.regress("y ~ x + z", {"x": x, "z": z, "y": 2 * x + rng.lognormal(size=400)})
    >>> print(f"{fit.summary().loc['x', 'mean']:.1f}")
    2.0
    """
    from ptjax.populations.formulas import Design
    from ptjax.tables.frames import as_frame

    index, frame, key = pandas_index(frame), as_frame(frame), seed_key(seed)
    design = Design.read(formula, frame, [name for name in (event, upper) if name])
    limits.require_size(len(frame), len(design.terms))
    matrix, ends = design.matrix(frame), inputs.table_ends(design, frame, event, upper)
    inputs.require_identified(matrix, design.terms, ends)
    responses = inputs.read_responses(design.response_name, ends, rounding, errors is not None)
    inputs.require_identified_off_piles(matrix, design.terms, responses)
    # A stated tree may have cells too fine for float32.
    precise = jax.enable_x64.value or errors is not None

    with jax.default_matmul_precision("highest"), Progress(progress) as bar:
        with jax.enable_x64(True):
            points = np.asarray(responses.rows.points) if callable(errors) else None
            beta = None if points is None else np.linalg.lstsq(matrix, points)[0]
            stated = inputs.read_errors(errors, median_zero, beta)
            require_run(num_chains, num_warmup, num_samples, _num_cells(stated, beta))
            posterior, guess = jax.device_get(
                linear_posterior(*_padded(matrix, responses.rows), stated)
            )
        if stated is None and len(matrix) > _WORTH_COMPILING:
            posterior, guess = without_unused_components(posterior, guess)
        linear = posterior.regression

        def to_coefficients(free: NDArray) -> NDArray:
            return linear.anchor + free @ linear.basis.T

        run = Run(key, num_chains, num_warmup, num_samples, bar, design.terms, to_coefficients)
        with jax.enable_x64(precise):
            working, guess = cast((posterior, guess), jax.dtypes.canonicalize_dtype(float))
            if stated is None:
                samples = run.by_gradients(working, guess)
            else:
                samples = run.by_tempering(working, NormalStart(guess.sds), len(guess.sds))

    warn_if_poor(samples.diagnostics)
    packing = Packing(None, ((len(design.terms),),))
    model = Model(linear_function, packing, matrix, _prior_of(linear))
    return RegressionFit(
        design.terms,
        *samples,
        responses,
        model,
        posterior.errors,
        formula,
        design.frame,
        design,
        index,
    )


def regress_nonlinear(
    function: Callable[[Any, Any], Any],
    x: Any,
    y: "ArrayLike | CensoredData",
    prior: "Distribution | Mapping[str, Distribution]",
    *,
    rounding: float | None = None,
    errors: "Trees" = None,
    median_zero: bool = True,
    num_chains: int = 4,
    num_warmup: int = 0,
    num_samples: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> RegressionFit:
    """Fit y = function(x, β) + ε, for any JAX function and any prior on β.

    Warm-up starts from the prior, so no first guess is needed, and separate modes can be found.
    The other arguments are those of `regress`.

    Args:
        function: Gives a number for each row of `x`, from that row alone. It is traced by JAX in
            float64, and may give NaN where β is impossible.
        x: An array with a row on its first axis, or a dict or DataFrame of such arrays.
        y: A number for each row, or `CensoredData`.
        prior: A NumPyro distribution, and β is then an array of its shape; or a dict of them, and
            β is then a dict. It must be proper.
        errors: With a function from β to a `PolyaTree`, the base, cells and alphas may all depend
            on β. Parts of β may serve that function alone.
    """
    index = pandas_index(x, y)
    key, x, ends = seed_key(seed), inputs.read_covariates(x), inputs.read_ends("y", y)
    if not callable(function):
        raise InputError(f"function is {function!r}: it must be a function of x and β")
    if count_rows(x) != len(ends[0]):
        raise InputError(
            f"x has {count_rows(x):,} rows and y has {len(ends[0]):,}: they must match"
        )
    responses = inputs.read_responses("y", ends, rounding, errors is not None)

    with full_precision(), Progress(progress) as bar:
        stated_prior, packing = read_prior(prior)
        limits.require_size(len(ends[0]), len(packing.terms))
        model, rows = Model(function, packing, x, stated_prior), responses.rows
        regression = nonlinear.Unconstrained(model)
        size, beta = _first_guess(regression)
        stated = inputs.read_errors(errors, median_zero, beta)
        require_run(num_chains, num_warmup, num_samples, _num_cells(stated, beta))

        def to_coefficients(free: NDArray) -> NDArray:
            flat = map_chunks(lambda part: _constrain(regression, part), np.concatenate(free), 1024)
            return flat.reshape(*free.shape[:2], -1)

        run = Run(key, num_chains, num_warmup, num_samples, bar, packing.terms, to_coefficients)
        if stated is not None:
            posterior, guess = (
                Posterior(regression, stated, rows, np.zeros((len(rows.lower), 0))),
                _NO_GUESS,
            )
        elif len(ends[0]) <= size:
            raise InputError(
                f"{size} coefficients need more than {size} rows, or a tree in errors="
            )
        else:
            search = nonlinear.Search.of(regression, rows)
            start = nonlinear.PriorStart(regression, search.guess)
            paths = jax.device_get(run.temper(search, start, size + 1).paths)
            best = paths.points.reshape(-1, size + 1)[paths.log_ratios.argmax(), :size]
            learned = nonlinear.learned_posterior(regression, rows, best)
            posterior, guess = without_unused_components(*jax.device_get(learned))
            model = replace(model, reference=to_coefficients(best[None, None])[0, 0])
        start = nonlinear.PriorStart(regression, guess)
        samples = run.by_tempering(posterior, start, size + len(guess.sds))

    warn_if_poor(samples.diagnostics)
    return RegressionFit(packing.terms, *samples, responses, model, posterior.errors, index=index)


def _num_cells(stated: Any, beta: Any) -> int:
    if stated is None:
        return HalvedTree.num_cells
    return (stated.fixed or stated.function(beta)).layout.num_cells


def _padded(matrix: NDArray, rows: Rows) -> tuple[NDArray, Rows]:
    """With absent rows up to one of a few sizes: powers of two, and finer steps when large."""
    count = len(matrix)
    size = bucket(count, 128)
    step = size if size <= 2048 else size // 16
    return jax.tree.map(lambda x: pad(x, count + -count % step, 0), (matrix, rows))


def _prior_of(linear: Linear) -> NormalPrior:
    mean = linear.anchor + linear.basis @ linear.prior_mean
    return NormalPrior(mean, np.linalg.inv(linear.basis) / linear.prior_sd)  # type: ignore[arg-type]


def _first_guess(regression: nonlinear.Unconstrained) -> tuple[int, Any]:
    """The number of free coordinates, and some β in the prior's support."""
    try:
        start = nonlinear.PriorStart(regression, _NO_GUESS)
        size = jax.eval_shape(lambda: start.draw(seed_key(0), 1)).size
    except NotImplementedError:
        raise InputError("warm-up starts from draws of the prior, so it must be proper") from None
    return size, regression.model.beta(_constrain(regression, np.zeros((1024, size)))[0])


@program
def _constrain(regression: nonlinear.Unconstrained, free: Any) -> Any:
    return jax.vmap(regression.constrain)(free)[0]
