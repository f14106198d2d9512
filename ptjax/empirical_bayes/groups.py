"""A separate fit for each group of a table's rows."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import ConvergenceWarning, InputError, RowError
from ptjax.empirical_bayes.assumptions import Assumptions
from ptjax.empirical_bayes.driver import fit_units
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.inference import Run
from ptjax.empirical_bayes.tables import informative_rows
from ptjax.likelihoods.data import UnitData
from ptjax.sampling.progress import Progress
from ptjax.sampling.threads import thread_map

if TYPE_CHECKING:
    import pandas as pd

    from ptjax.tree import PolyaTree


@dataclass(frozen=True, eq=False)
class GroupFits(Mapping[Hashable, ShrinkFit]):
    """A mapping from each group's label to its `ShrinkFit`, in the order that they first appear.

    Attributes:
        rows: The positions of each group's rows in the whole table.
        index: That table's pandas index, or None.
    """

    fits: dict[Hashable, ShrinkFit]
    rows: dict[Hashable, NDArray]
    index: Any = None

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Every row's summary under its own group's fit, in the order of the whole table."""
        return self.by_row(lambda fit: fit.summary(level))

    def population_summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each group's `population_summary`, with the group as the first level of the index."""
        import pandas as pd

        found = for_each_group(lambda label: self[label].population_summary(level), self.rows)
        return pd.concat(found.values(), keys=list(found), names=["group", None])

    def by_row(self, method: Callable[[ShrinkFit], Any]) -> "pd.DataFrame":
        """Join what `method` gives for each group's rows, such as ``lambda fit: fit.top(3)``."""
        import pandas as pd

        found = for_each_group(lambda label: pd.DataFrame(method(self[label])), self.rows)
        joined = pd.concat(part.set_axis(self.rows[label]) for label, part in found.items())
        return joined.sort_index().set_axis(
            range(len(joined)) if self.index is None else self.index
        )

    def for_new_units(self, data: UnitData, by: ArrayLike, table: Any = None) -> "GroupFits":
        """Each new row under the fit of its own group, with no refit."""
        return _by_group(data, by, table, lambda label, *own: self[label].for_new_units(*own))

    def __getitem__(self, label: Hashable) -> ShrinkFit:
        if label not in self.fits:
            raise _UnknownGroup(f"there is no group {label!r} among the {len(self):,} fitted")
        return self.fits[label]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    def __repr__(self) -> str:
        converged = sum(fit.diagnostics.converged for fit in self.values())
        return f"Pólya tree fits to {len(self):,} groups, of which {converged:,} converged."


class _UnknownGroup(InputError, KeyError):
    __str__ = InputError.__str__


def shrink_groups(
    data: UnitData,
    by: ArrayLike,
    prior: "PolyaTree | None" = None,
    *,
    table: Any = None,
    **options: Any,
) -> GroupFits:
    """`shrink` on each group of rows, with a population for each. Every core takes groups in turn.

    A group's fit is the one that `shrink` gives for its rows and the same seed. To let groups
    borrow from each other, give `shrink` the group as a covariate instead.

    Args:
        by: Each row's group. Rows whose label is missing make the group None.
        options: Any other keywords of `shrink`.

    >>> import ptjax
    >>> data = ptjax.NormalData([0.1, 5.2, -0.3, 4.4, 0.4, 6.0], 1)
    >>> fits = ptjax.shrink_groups(data, by=["north", "south"] * 3)
    >>> list(fits), fits.summary().shape
    (['north', 'south'], (6, 5))
    """
    informative_rows(data)
    sampling = {x.name: options.pop(x.name) for x in fields(Run) if x.name in options}
    run = Run(progress=sampling.pop("progress", None), **sampling)
    assumed = Assumptions(prior, **options)
    quiet = replace(run, progress=False)

    def fit(_: Hashable, own: UnitData, rows: Any) -> ShrinkFit:
        return fit_units(own, rows, assumed, quiet)

    fits = _by_group(data, by, table, fit, run.progress)
    for label, each in fits.items():
        if not each.diagnostics.converged:
            message = f"In group {label!r}: {each.diagnostics}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return fits


def for_each_group[Result](
    function: Callable[[Any], Result], rows: dict[Hashable, NDArray], progress: bool | None = False
) -> dict[Hashable, Result]:
    """Call it with each label, on every core. An error names its group, or its row in the table."""
    done: list[Hashable] = []

    def call(label: Hashable) -> Result:
        try:
            found = function(label)
        except RowError as error:
            raise RowError(
                error.name, int(rows[label][error.row]), error.value, error.rule
            ) from None
        except InputError as error:
            raise InputError(f"in group {label!r}, {error}") from None
        done.append(label)
        bar.update("groups", len(done), len(rows))
        return found

    with Progress(progress) as bar:
        return dict(zip(rows, thread_map(call, rows), strict=True))


def rows_by_group(data: UnitData, by: Any) -> dict[Hashable, NDArray]:
    import pandas as pd

    from ptjax.tables.categories import require_one_spelling

    if np.ndim(by) != 1 or len(by) != len(data):
        raise InputError(f"by must have a label for each of the {len(data):,} rows")
    labels = pd.Series(data.aligned(by, np.arange(len(data))), name=getattr(by, "name", "by"))
    require_one_spelling(labels)
    codes, names = pd.factorize(labels, use_na_sentinel=False)
    places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {None if pd.isna(x) else x: own for x, own in zip(names.tolist(), places, strict=True)}


def _by_group(
    data: UnitData,
    by: Any,
    table: Any,
    make: Callable[..., ShrinkFit],
    progress: bool | None = False,
) -> GroupFits:
    rows = rows_by_group(data, by)
    if table is not None:
        from ptjax.tables.frames import as_frame

        if len(table := as_frame(table)) != len(data):
            raise InputError(f"table has {len(table):,} rows, but the data have {len(data):,}")

    def one(label: Hashable) -> ShrinkFit:
        own = rows[label]
        return make(label, data.take(own), None if table is None else table.iloc[own])

    return GroupFits(for_each_group(one, rows, progress), rows, data.index)
