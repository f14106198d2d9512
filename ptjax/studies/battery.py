"""The calibration battery: tables of every kind, drawn at random."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array
from numpy.random import Generator
from numpy.typing import NDArray

from ptjax.likelihoods import KINDS
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.support import Support

if TYPE_CHECKING:
    pass

TRAITS = {
    "family": ("normal", "student_t", "binomial", "poisson"),
    "population": (
        *("one part", "two parts", "three parts", "four parts"),
        *("skewed", "heavy-tailed", "spiked", "piled at a boundary"),
    ),
    "precisions": ("equal", "within a factor of 4", "within a factor of 50"),
    "dependence": ("none", "trend", "fan", "trend and fan", "curve"),
}
DATA_KEYS = ("columns", "traits")
FIFTHS = [f"coverage in fifth {k}" for k in range(1, 6)]
_PRECISION_RATIOS = (1, 4, 50)


def simulate(key: Array, least: int, most: int) -> tuple[Array, dict[str, Array]]:
    """A table of `least` to `most` units, the least precise first, padded with NaN to `most`."""
    shapes = [jax.ShapeDtypeStruct(x, np.float64) for x in ((most,), (3, most), (len(TRAITS),))]

    def on_host(words: Any) -> list[NDArray]:
        rng = np.random.default_rng(np.asarray(words))
        truth, columns, traits = draw_table(rng, least, most)
        padding = (0, most - len(truth))
        padded = [np.pad(x, padding, constant_values=np.nan) for x in (truth, *columns)]
        # As pairs of words, since the callback's thread may not have 64-bit types on.
        return [
            x.view(np.uint32) for x in (padded[0], np.array(padded[1:]), np.array(traits, float))
        ]

    words = [jax.ShapeDtypeStruct((*x.shape[:-1], 2 * x.shape[-1]), np.uint32) for x in shapes]
    found = jax.pure_callback(on_host, words, jax.random.key_data(key), vmap_method="sequential")
    truth, columns, traits = (x.view(np.float64) for x in found)
    return truth, {"columns": columns, "traits": traits}


def unpack(data: dict[str, NDArray]) -> tuple[UnitData, dict[str, float]]:
    """A simulated table's units, and the numbers that say what class it is of."""
    kind = KINDS[TRAITS["family"][int(data["traits"][0])]]
    columns = data["columns"][: len(kind.arguments), ~np.isnan(data["columns"][0])]
    units = kind.data_class(*columns)
    return units, dict(zip(TRAITS, data["traits"].tolist(), strict=True)) | {"units": len(units)}


def draw_table(rng: Generator, least: int, most: int) -> tuple[NDArray, list[NDArray], list[int]]:
    """The true values, three columns of data, and the position of each trait in `TRAITS`."""
    traits = [int(rng.integers(len(each))) for each in TRAITS.values()]
    traits[3] *= traits[2] > 0
    family, population, _, dependence = (x[k] for x, k in zip(TRAITS.values(), traits, strict=True))
    size = round(_log_uniform(rng, least, most))
    # From -1 to 1, evenly or with most units near one end.
    x = np.sort(2 * rng.beta(rng.choice([1.0, 3.0]), rng.choice([1.0, 3.0]), size) - 1)
    precision = _PRECISION_RATIOS[traits[2]] ** (x / 2)
    support = KINDS[family].data_class.likelihood.support
    if support == Support.REAL:
        noise = _log_uniform(rng, 1e-3, 1e3)
        centre, widest, farthest = noise * rng.normal(0, 10), np.inf, 1e4 * noise
    else:
        # `count` is the typical unit's expected number of events.
        count, centre = _log_uniform(rng, 0.3, 300), rng.uniform(-6, 0)
        noise, widest, farthest = (count + 0.5) ** -0.5, 1.2, 3.0
    spread = min(noise * _log_uniform(rng, 0.2, 5), widest)
    values = _population(rng, population, size, support, spread, noise, farthest)
    slope = min(np.hypot(spread, noise), widest) * rng.uniform(0.5, 1.5) * rng.choice([-1, 1])
    if "fan" in dependence:
        values *= np.exp(rng.uniform(0.3, 0.9) * rng.choice([-1, 1]) * x)
    if "trend" in dependence or dependence == "curve":
        values += slope * (np.cos(2.5 * x + rng.uniform(-1, 1)) if dependence == "curve" else x)
    truth = support.from_link(
        centre + (values if support == Support.REAL else _softly_capped(values))
    )
    df = np.full(size, rng.choice([3.0, 6.0, 20.0]))
    if support == Support.REAL:
        errors = rng.normal(size=size) if family == "normal" else rng.standard_t(df)
        return truth, [truth + errors * noise / precision, noise / precision, df], traits
    amount = count / support.from_link(np.array(centre)) * precision**2
    if family == "poisson":
        return truth, [rng.poisson(truth * amount).astype(float), amount, df], traits
    trials = np.ceil(amount + 1)
    return truth, [rng.binomial(trials.astype(int), truth).astype(float), trials, df], traits


def _population(
    rng: Generator,
    name: str,
    size: int,
    support: Support,
    spread: float,
    noise: float,
    farthest: float,
) -> NDArray:
    """Values on the link scale, around 0."""
    if name == "skewed":
        shape = rng.uniform(1, 4)
        return spread * rng.choice([-1, 1]) * (rng.gamma(shape, size=size) - shape) / shape**0.5
    if name == "heavy-tailed":
        return spread * rng.standard_t(rng.uniform(2, 5), size)
    if name == "spiked":
        slab = rng.normal(rng.normal(0, 2 * spread), 2 * spread, size)
        return np.where(rng.random(size) < rng.uniform(0.5, 0.95), 0, slab)
    if name == "piled at a boundary":
        shape = rng.uniform(0.3, 1)
        piled = rng.gamma(shape, 1 / shape, size) + 1e-20
        return spread * (piled - 1) if support == Support.REAL else np.log(piled)
    count = TRAITS["population"].index(name) + 1
    gaps = [_log_uniform(rng, min(noise, farthest / 2), farthest) for _ in range(count)]
    centres, shares = np.cumsum(gaps), rng.dirichlet(np.full(count, 2.0))
    part = rng.choice(count, size, p=shares)
    sds = spread * rng.uniform(0.3, 1, count)
    return rng.normal(centres[part] - shares @ centres, sds[part])


def _softly_capped(values: NDArray) -> NDArray:
    """Heavy tails on a log scale would otherwise give counts past any limit."""
    return np.where(values > 0, 10 * np.tanh(values / 10), 60 * np.tanh(values / 60))


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
