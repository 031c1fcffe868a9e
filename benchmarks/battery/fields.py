"""What real fields do to complete samples in one unit: `SPOILERS[name](samples, seed)`."""

import functools
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from palm_dist.io.source import Source


def on_values(spoil):
    """Let `spoil` take labelled arrays and windows too."""

    @functools.wraps(spoil)
    def spoiled(X, seed, *arguments):
        if isinstance(X, Source):
            return replace(X, array=spoiled(X.array, seed, *arguments))
        values = spoil(np.asarray(X), np.random.default_rng([seed, 17]), *arguments)
        return X.copy(data=values) if isinstance(X, xr.DataArray) else values

    return spoiled


def highest(field, share):
    return field > np.quantile(field, 1 - share)


@on_values
def with_scattered_gaps(X, rng, share=0.2):
    return np.where(rng.random(X.shape) < share, np.nan, X)


@on_values
def with_clouds(X, rng, share=0.2):
    """Each is some six entries wide, and lasts about three samples."""
    sky = gaussian_filter(rng.standard_normal(X.shape), [1] + [3] * (X.ndim - 1), mode="wrap")
    return np.where(highest(sky, share), np.nan, X)


@on_values
def with_land(X, rng, width=2, share=0.3):
    """The same islands in the last two modes of every sample."""
    ground = gaussian_filter(rng.standard_normal(X.shape[1:][-2:]), width)
    return np.where(highest(ground, share), np.nan, X)


@on_values
def in_any_units(X, rng):
    """Each slice of the last mode times 10⁻⁴ to 10⁴."""
    return X * 10 ** rng.uniform(-4, 4, X.shape[-1])


def smooth_field(seed, shape):
    """Gaussian, and smoother than any Sylvester model with few edges."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    return gaussian_filter(noise, 1.5) + 0.005 * np.roll(noise, len(noise) // 2, axis=0)


SPOILERS = {
    "scattered": with_scattered_gaps,
    "clouds": with_clouds,
    "land": with_land,
    "units": in_any_units,
}
