"""The posterior of each unit under the true population, which no method can beat on average."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import expit

from ptjax.checks import InputError
from ptjax.studies.methods.base import Estimates, Fit, Method, Task
from ptjax.studies.populations import Population
from ptjax.studies.scenarios import FAMILIES, Data, unit_columns
from ptjax.tree import bases

_LOGITS = np.linspace(-22, 22, 4097)
_NODES, _MAX_ZOOMS, _NEGLIGIBLE, _UNITS_AT_ONCE = 256, 6, 20.0, 200


class Table(NamedTuple):
    """A population as its atoms, in order, and the CDF of the rest at all its parts' quantiles."""

    atoms: Array
    atom_shares: Array
    points: Array
    cumulative: Array


class Oracle(Method, frozen=True, kw_only=True):
    kinds, knows_population = tuple(FAMILIES), True

    def bind(self, task: Task) -> Fit:
        if task.population is None:
            raise InputError("the oracle needs a scenario that states its population")
        table = _tabulate(task.population)

        def for_unit(row: tuple[Array, ...]) -> Estimates:
            return _posterior(table, task, row)

        def fit(_: Array, data: Data) -> Estimates:
            columns = unit_columns(task.kind, data)
            # A remainder would be compiled a second time.
            at_once = math.gcd(len(columns[0]), _UNITS_AT_ONCE)
            return lax.map(for_unit, columns, batch_size=at_once)

        return fit


def _tabulate(population: Population) -> Table:
    below, quantiles = expit(_LOGITS), []
    for _, part in population.non_atoms:
        try:
            bases.require_usable(part)
        except InputError:
            name = type(part).__name__
            raise InputError(f"the oracle needs atoms or continuous parts, not a {name}") from None
        quantiles.append(np.asarray(jax.jit(bases.quantile)(part, below, expit(-_LOGITS))))
    atoms = np.reshape(sorted(population.atoms, key=lambda atom: atom[1]), (-1, 2))
    points = np.unique(quantiles) if quantiles else np.repeat(atoms[0, 1], 2)
    cumulative = np.zeros_like(points)
    for (share, _), own in zip(population.non_atoms, quantiles, strict=True):
        cumulative += share * np.interp(points, own, below)
    return Table(*map(jnp.asarray, (atoms[:, 1], atoms[:, 0], points, cumulative)))


def _posterior(table: Table, task: Task, row: tuple[Array, ...]) -> Estimates:
    """The midpoint rule, on a stretch of the table that closes in on the unit's posterior."""
    kernel, last = FAMILIES[task.kind].log_prob, table.points.size - 1

    def weigh(ends: Array) -> tuple[Array, Array, Array, Array]:
        positions = jnp.linspace(ends[0], ends[1], _NODES + 1)
        index = jnp.minimum(positions.astype(jnp.int32), last - 1)
        edges, cumulative = (
            x[index] + (positions - index) * (x[index + 1] - x[index])
            for x in (table.points, table.cumulative)
        )
        nodes, masses = (edges[1:] + edges[:-1]) / 2, jnp.maximum(jnp.diff(cumulative), 0)
        return positions, edges, nodes, jnp.log(masses) + kernel(nodes, row)

    def zoom(carry: tuple) -> tuple:
        count, _, ends = carry
        positions, *_, log_weights = weigh(ends)
        held = jnp.arange(_NODES)
        matters = log_weights >= log_weights.max() - _NEGLIGIBLE
        first, final = jnp.where(matters, held, _NODES).min(), jnp.where(matters, held, 0).max()
        resolved = (final - first >= _NODES // 8) | (count == _MAX_ZOOMS)
        return count + 1, resolved, positions[jnp.array([first - 1, final + 2]).clip(0, _NODES)]

    start = 1, jnp.array(False), jnp.array([0.0, last])
    _, edges, nodes, log_weights = weigh(lax.while_loop(lambda x: ~x[1], zoom, start)[2])
    at_atoms = jnp.log(table.atom_shares) + kernel(table.atoms, row)
    weights, atoms = jnp.split(jax.nn.softmax(jnp.append(log_weights, at_atoms)), [_NODES])
    cumulative = jnp.append(0, jnp.cumsum(weights))
    below_atoms = jnp.interp(table.atoms, edges, cumulative) + jnp.cumsum(atoms) - atoms

    def quantile(probability: Array) -> Array:
        excess = probability - below_atoms
        between = jnp.interp(probability - jnp.clip(excess, 0, atoms).sum(), cumulative, edges)
        inside = (excess > 0) & (excess <= atoms)
        return jnp.where(inside.any(), jnp.sum(inside * table.atoms), between)

    lower, upper = jax.vmap(quantile)(task.probabilities)
    return {"mean": weights @ nodes + atoms @ table.atoms, "lower": lower, "upper": upper}
