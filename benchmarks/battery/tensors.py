"""Tensors whose graphs are known. `NULLS[name](seed)` gives data with no true edge, and
`GRAPHS[name](seed)` gives data and their true factors. `REAL_NULLS` have real margins."""

import functools

import numpy as np
import pandas as pd
import scipy.signal
import xarray as xr

from benchmarks.harness import real_data
from palm_dist import (
    SylvesterGraphicalModel,
    ar1_factor,
    datasets,
    random_sparse_factor,
    star_block_factor,
    windows,
)

SHAPE = (200, 10, 20)


def white(seed, shape=SHAPE):
    return np.random.default_rng(seed).standard_normal(shape)


def remembering(innovations, rho):
    """Each entry as a stationary AR(1) series over the samples, with the innovations' law."""
    scaled = np.sqrt(1 - rho**2) * innovations
    scaled[0] = innovations[0]
    return scipy.signal.lfilter([1], [1, -rho], scaled, axis=0)


def dated(values, step):
    times = pd.date_range("2001-01-01", periods=len(values), freq=step)
    return xr.DataArray(values, {"time": times}, ["time", *"abcd"[: values.ndim - 1]])


def per_sample(values):
    return np.reshape(values, (-1, 1, 1))


def heavy_scales(seed):
    return white(seed) * per_sample(np.random.default_rng([seed, 1]).standard_t(3, SHAPE[0]))


def volatile(seed):
    return white(seed) * per_sample(np.exp(0.7 * remembering(white([seed, 1], SHAPE[0]), 0.95)))


def half_remembering(seed):
    values = white(seed)
    values[..., ::2] = remembering(values[..., ::2], 0.9)
    return values


def seasonal(seed, rho=0.0):
    season = 2 * np.sin(2 * np.pi * np.arange(SHAPE[0]) / 12)
    return dated(remembering(white(seed), rho) + per_sample(season), "MS")


def cycling(seed, period=24, amplitude=1.0, spread=0.3, shape=(1000, 10, 20), rho=0.0):
    """With no dates. The entries' phases differ by about `spread`."""
    angles = 2 * np.pi * per_sample(np.arange(shape[0])) / period
    wave = amplitude * np.sin(angles + spread * white([seed, 1], shape[1:]))
    return remembering(white(seed, shape), rho) + wave


def trend_and_week(seed):
    days, loadings = np.arange(SHAPE[0]), white([seed, 1], (2, *SHAPE[1:])) / 2 + 1
    drivers = np.stack([days / 50, days % 7 >= 5], axis=1)
    return dated(white(seed) + np.tensordot(drivers, loadings, 1), "D")


def with_random_phases(series, seed):
    """Each entry keeps its own spectrum over the samples, and loses its ties to the others."""
    waves = np.fft.rfft(series - series.mean(axis=0), axis=0)
    phases = np.exp(2j * np.pi * np.random.default_rng(seed).random(waves.shape))
    return np.fft.irfft(waves * phases, len(series), axis=0)


def shuffled(values, seed):
    """Each entry keeps its own values, in an order of its own."""
    return np.random.default_rng(seed).permuted(values, axis=0)


def rotated(values, seed):
    """Each entry keeps its own series, from a start of its own."""
    starts = np.random.default_rng(seed).integers(len(values), size=values.shape[1:])
    return np.take_along_axis(values, np.add.outer(range(len(values)), starts) % len(values), 0)


@functools.cache
def stored(name, variable):
    return xr.open_zarr(real_data(name), consolidated=False)[variable].to_numpy().astype(float)


def era5_sites():
    return stored("era5_uk.zarr", "t2m")[:, 2::7, 2::10]


NULLS = {
    "white noise": white,
    "white noise, one sample": lambda seed: white(seed, (1, 60, 60)),
    "white noise, three samples": lambda seed: white(seed, (3, 12, 16, 8)),
    "white noise, one mode": lambda seed: white(seed, (200, 50)),
    "white noise, dated": lambda seed: dated(white(seed), "D"),
    "white noise, in windows": lambda seed: windows(white(seed), 6),
    "AR(1), ρ = 0.9": lambda seed: remembering(white(seed), 0.9),
    "AR(1), ρ = 0.95, 20 columns": lambda seed: remembering(white(seed, (500, 20)), 0.95),
    "AR(1) in half the slices": half_remembering,
    "AR(1), ρ = 0.9, eight samples": lambda seed: remembering(white(seed, (8, 30, 40)), 0.9),
    "random walks, dated": lambda seed: dated(white(seed).cumsum(axis=0), "D"),
    "a t(3) scale per sample": heavy_scales,
    "t(3) entries": lambda seed: np.random.default_rng(seed).standard_t(3, SHAPE),
    "slowly changing variance": volatile,
    "slices of unequal variance": lambda seed: white(seed) * np.geomspace(1, 5, SHAPE[-1]),
    "a shared season": seasonal,
    "a shared season and AR(1)": lambda seed: seasonal(seed, 0.9),
    "a trend and weekends": trend_and_week,
    "an undated cycle": cycling,
    "an undated cycle of 17.3, and AR(1)": lambda seed: cycling(seed, 17.3, shape=SHAPE, rho=0.9),
    "an undated cycle, in windows": lambda seed: windows(cycling(seed, shape=SHAPE), 6),
}
REAL_NULLS = {
    "airports, shuffled": lambda seed: shuffled(datasets.airport_hours().to_numpy(), seed),
    "airports, rotated": lambda seed: rotated(datasets.airport_hours().to_numpy(), seed),
    "ERA5, 25 sites, random phases": lambda seed: with_random_phases(
        era5_sites().reshape(-1, 25), seed
    ),
    "ERA5, 5 × 5 sites, rotated": lambda seed: rotated(era5_sites(), seed),
    "EEG, shuffled": lambda seed: shuffled(stored("eeg.zarr", "voltage")[:, :, ::8], seed),
}


def known(factors, n, seed, rho=0.0):
    samples = SylvesterGraphicalModel.from_parameters(factors).sample(n, seed)
    return remembering(samples, rho) if rho else samples, factors


def random_factors(shape, seed):
    return [random_sparse_factor(size, random_state=[seed, k]) for k, size in enumerate(shape)]


def in_season(seed):
    samples, factors = known(random_factors((12, 16), seed), 240, seed)
    return dated(samples + per_sample(np.cos(2 * np.pi * np.arange(240) / 24)), "h"), factors


GRAPHS = {
    "32³": lambda seed: known(random_factors((32,) * 3, seed), 1000, seed),
    "16³, ρ = 0.9": lambda seed: known(random_factors((16,) * 3, seed), 200, seed, rho=0.9),
    "chains and stars": lambda seed: known([ar1_factor(12), star_block_factor(16)], 200, seed),
    "one sample of 300²": lambda seed: known([ar1_factor(300)] * 2, 1, seed),
    "a daily cycle": in_season,
}
# The default misses some of their edges.
FAINT_GRAPHS = {
    "16 × 20, N = 4": lambda seed: known(random_factors((16, 20), seed), 4, seed),
    "16 × 20, ρ = 0.9": lambda seed: known(random_factors((16, 20), seed), 30, seed, rho=0.9),
    "one sample of 60²": lambda seed: known([ar1_factor(60)] * 2, 1, seed),
    "a chain of 30, ρ = 0.9": lambda seed: known([ar1_factor(30, 0.25)], 700, seed, rho=0.9),
}
