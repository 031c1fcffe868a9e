"""A second battery, of kinds that no threshold was tuned on: sharp and drifting cycles, steps,
curved trends, and mixtures of them.

Each cause is a function of the times that gives drivers (n, k) of about unit variance. Every
column, or entry of a tensor, loads on them with its own weights.
"""

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.battery import tables, tensors
from benchmarks.battery.tables import Table, autoregressive, seeded


def sawtooth(period):
    return lambda rng, t: (t / period + rng.random()) % 1


def pulse(period, width=1):
    return lambda rng, t: (t + rng.integers(period)) % period < width


def square_wave(period):
    return lambda rng, t: (t / period + rng.random()) % 1 < 0.4


def wandering_phase(rng, t):
    phase = 2 * np.pi * t / 21 + np.cumsum(rng.normal(0, 0.08, len(t)))
    return np.column_stack([np.cos(phase), np.sin(phase)])


def slowing_cycle(rng, t):
    return np.sin(2 * np.pi * (t / 15 - 3 * (t / len(t)) ** 2 + rng.random()))


def growing_cycle(rng, t):
    return (0.2 + t / len(t)) * np.sin(2 * np.pi * (t / 24 + rng.random()))


def steps(count):
    def driver(rng, t):
        stretch = np.searchsorted(np.sort(rng.uniform(0.1, 0.9, count)) * len(t), t)
        return rng.permutation(count + 1)[stretch]

    return driver


def acceleration(rng, t):
    return np.exp(4 * t / len(t))


def hump(rng, t):
    return np.exp(-np.square((t / len(t) - rng.uniform(0.3, 0.7)) / 0.15))


def rush_hours(rng, t):
    """Hourly from a Monday: two peaks on working days, and one at weekends."""
    hour, is_weekend = t % 24, t // 24 % 7 >= 5
    morning, noon, evening = (np.exp(-np.square((hour - h) / 1.5)) for h in (8, 13, 18))
    return np.column_stack([np.where(is_weekend, noon, peak) for peak in (morning, evening)])


def together(*causes):
    return lambda rng, t: np.column_stack([cause(rng, t) for cause in causes])


# Each with the step of its dates, or None.
CAUSES = {
    "a sawtooth": (sawtooth(37), None),
    "a sawtooth of 17.3": (sawtooth(17.3), None),
    "a pulse": (pulse(30), None),
    "a square wave": (square_wave(50), None),
    "a pulse each day": (pulse(24), "h"),
    "a pulse each fortnight": (pulse(14), "D"),
    "rush hours": (rush_hours, "h"),
    "rush hours, undated": (rush_hours, None),
    "a wandering phase": (wandering_phase, None),
    "a slowing cycle": (slowing_cycle, None),
    "a growing daily cycle": (growing_cycle, "h"),
    "a step": (steps(1), None),
    "four steps, dated": (steps(4), "D"),
    "an accelerating trend": (acceleration, None),
    "an accelerating trend, dated": (acceleration, "D"),
    "a hump, dated": (hump, "D"),
    "a hump, a sawtooth and a step": (together(hump, sawtooth(29), steps(1)), None),
    "a trend, rush hours and a pulse": (together(acceleration, rush_hours, pulse(11)), "h"),
}
LENGTH = 1000


def driven(rng, cause, shape):
    drivers = np.reshape(cause(rng, np.arange(shape[0])), (shape[0], -1)).astype(float)
    drivers = (drivers - drivers.mean(axis=0)) / drivers.std(axis=0)
    loadings = rng.uniform(0.3, 1, (drivers.shape[1], *shape[1:]))
    return np.tensordot(drivers, loadings, 1)


def dates(step):
    return pd.date_range("2018-01-01", periods=LENGTH, freq=step)


def table(rng, cause, step, is_counts=False, partial=0.0):
    noise = tables.latent_ring(rng, LENGTH, 20, partial, 0.3)
    X = noise + driven(rng, cause, noise.shape)
    if is_counts:
        X = rng.poisson(tables.depths(rng, LENGTH, 0.4) * np.exp(1.5 + 0.3 * X))
    edges = tables.upper_pairs(tables.ring(20)) if partial else frozenset()
    return Table(X if step is None else pd.DataFrame(X, dates(step)), "auto", edges=edges)


def tensor(rng, cause, step, has_graph=False):
    """With `has_graph`, also the true factors."""
    factors = tensors.random_factors((8, 10), int(rng.integers(2**31)))
    X = autoregressive(rng, LENGTH, 80, 0.3).reshape(-1, 8, 10)
    if has_graph:
        X = tensors.known(factors, LENGTH, int(rng.integers(2**31)), rho=0.3)[0]
    X = X + X.std() * driven(rng, cause, X.shape)
    if step is not None:
        X = xr.DataArray(X, {"time": dates(step)}, ["time", "a", "b"])
    return (X, factors) if has_graph else X


def of_each_cause(draw, suffix="", **settings):
    return {name + suffix: seeded(draw, *cause, **settings) for name, cause in CAUSES.items()}


TABLE_NULLS = of_each_cause(table) | of_each_cause(table, ", counts", is_counts=True)
TABLE_GRAPHS = of_each_cause(table, partial=0.3)
TENSOR_NULLS = of_each_cause(tensor)
TENSOR_GRAPHS = of_each_cause(tensor, has_graph=True)
