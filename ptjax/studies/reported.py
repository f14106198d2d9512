"""Scenarios of estimates as they are reported: noisy errors, covariates, filters, outcomes."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from msgspec import Meta

from ptjax.checks import InputError
from ptjax.likelihoods.multivariate import MAX_OUTCOMES
from ptjax.likelihoods.selection import SignificanceFilter, read_filter
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import normals, uniforms
from ptjax.studies.populations import read_population
from ptjax.studies.scenarios import Design, Scenario, read_positive

_MOST_ROUNDS = 10_000


class Reported(Design, frozen=True, kw_only=True):
    """Normal estimates. `std_errors` are the true ones, which `df` hides behind sample variances.

    With a `slope` or a `null_slope`, each unit has a covariate x ~ N(0, 1). It moves the values off
    the atoms by the first, and the log odds of the atoms by the second.
    """

    std_errors: float | str = 1.0
    df: Annotated[float, Meta(gt=0, le=1e7)] | None = None
    slope: float | None = None
    null_slope: float | None = None
    selection: tuple[float, ...] | None = None
    chances: tuple[float, ...] | None = None
    two_sided: bool = False

    def build(self) -> Scenario:
        population = read_population("population", self.population)
        sds, selection = read_positive("std_errors", self.std_errors), self._filter()
        atoms = np.array([value for _, value in population.atoms])
        has_covariate = (self.slope, self.null_slope) != (None, None)
        if self.null_slope is not None and not (atoms.size and population.non_atoms):
            raise InputError("null_slope needs a population with an atom and another part")
        if self.fixed_shares and (selection or self.null_slope):
            raise InputError("fixed_shares cannot go with selection or null_slope")

        def attempt(key: Array, x: Array) -> tuple[Array, Array]:
            """Values, estimates and errors (3, units), and which of them are kept."""
            values = self._draw(subkey(key, 0), population)
            errors = sds.sample(subkey(key, 1), self.size)
            is_null = jnp.isin(values, atoms)
            values += jnp.where(is_null, 0, (self.slope or 0) * x)
            estimates = values + errors * normals(subkey(key, 2), x.shape)
            if self.df is not None:
                errors *= jnp.sqrt(jax.random.chisquare(subkey(key, 3), self.df, x.shape) / self.df)
            tilt = (self.null_slope or 0) * x
            chance = jnp.exp(jnp.where(is_null, tilt, 0) - jnp.maximum(tilt, 0))
            if selection is not None:
                relative = selection.stated / selection.stated.max()
                chance *= jnp.asarray(relative)[selection.step_at(estimates / errors)]
            return jnp.stack([values, estimates, errors]), uniforms(
                subkey(key, 4), x.shape
            ) < chance

        def simulate(key: Array) -> tuple[Array, dict[str, Any]]:
            x = normals(subkey(key, 0), (self.size,))

            def repeat(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                count, found = carry
                new, kept = attempt(subkey(key, count), x)
                return count + 1, jnp.where(jnp.isnan(found) & kept[None], new, found)

            values, estimates, errors = lax.while_loop(
                lambda carry: jnp.isnan(carry[1]).any() & (carry[0] < _MOST_ROUNDS),
                repeat,
                (jnp.array(1), jnp.full((3, self.size), jnp.nan)),
            )[1]
            data: dict[str, Any] = {"estimates": estimates, "std_errors": errors}
            data |= {} if self.df is None else {"error_df": jnp.full(self.size, self.df)}
            return values, data | ({"covariates": {"x": x}} if has_covariate else {})

        # The oracle knows one population for all rows.
        return Scenario(simulate, None if has_covariate else population)

    def _filter(self) -> SignificanceFilter | None:
        found = read_filter(self.selection, self.two_sided, self.chances)
        if found and None in found.chances:
            raise InputError("chances must state each step's chance of being in the table")
        return found


class Outcomes(Design, frozen=True, kw_only=True):
    """Each outcome is √shared times a value that all share, plus √(1 - shared) times its own."""

    outcomes: Annotated[int, Meta(ge=2, le=MAX_OUTCOMES)] = 2
    shared: Annotated[float, Meta(ge=0, le=1)] = 0.5
    std_errors: float | str = 1.0

    def build(self) -> Scenario:
        population = read_population("population", self.population)
        sds, shape = read_positive("std_errors", self.std_errors), (self.size, self.outcomes)

        def simulate(key: Array) -> tuple[Array, dict[str, Any]]:
            common, *own = (self._draw(subkey(key, 2 + k), population) for k in range(1 + shape[1]))
            values = self.shared**0.5 * common[:, None] + (1 - self.shared) ** 0.5 * jnp.stack(
                own, 1
            )
            errors = sds.sample(subkey(key, 0), values.size).reshape(shape)
            estimates = values + errors * normals(subkey(key, 1), shape)
            return values, {"estimates": estimates, "outcome_errors": errors}

        return Scenario(simulate)


REPORTS = {"reported": Reported, "outcomes": Outcomes}
