"""Turn whatever the user passes as data into a `Source`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

from palm_dist.errors import InputError
from palm_dist.io.source import Axis, Source, Window
from palm_dist.io.zarr_source import choose_variable, zarr_source


def open_source(
    data: Any, *, variable: str | None = None, sample_axis: int | str | None = 0
) -> Source:
    """Describe `data` as samples, without reading an array that is stored in chunks.

    Parameters
    ----------
    data
        A NumPy, dask, zarr or xarray array, a DataFrame, a scipy sparse matrix, a path or a URL.
    variable
        Which array to use, where `data` holds several.
    sample_axis
        The position or name of the axis that holds the samples; None if `data` is one sample.
    """
    if isinstance(data, str | os.PathLike):
        source = _open_path(os.fspath(data), variable)
    elif isinstance(data, zarr.Array | zarr.Group):
        source = zarr_source(data, variable)
    elif isinstance(data, xr.Dataset):
        names = [str(name) for name in data.data_vars]
        source = _from_xarray(data[choose_variable(names, variable, "The dataset")])
    elif variable is not None:
        raise InputError(f"variable={variable!r} was given, but the data are a single array.")
    else:
        source = _from_array(data)
    if sample_axis != 0:
        source = _with_sample_axis(source, sample_axis)
    _require_real_samples(source)
    return source


def windows(series: Any, length: int, stride: int = 1) -> Source:
    """Cut one long series into overlapping samples, lazily and without a copy.

    Parameters
    ----------
    series : shape (steps, ...)
        Anything that `open_source` takes.
    length, stride
        The steps in a window, and between the starts of two windows.

    Returns
    -------
    Source of shape (n, length, ...)
    """
    if isinstance(series, Sequence | np.ndarray | pd.Series) and np.ndim(series) == 1:
        source = _from_array(series)
    else:
        source = open_source(series)
    for name, value in (("length", length), ("stride", stride)):
        if not isinstance(value, Integral) or value < 1:
            raise InputError(f"The window {name} must be a whole number from 1; got {value!r}.")
    if source.window is not None or source.sample_axis is None or source.is_sparse:
        raise InputError(f"{source.name} is not one dense series, so it has no windows.")
    if length > len(source):
        raise InputError(f"A window of {length} is longer than the series, of {len(source)} steps.")
    return replace(source, window=Window(int(length), int(stride)))


def _open_path(path: str, variable: str | None) -> Source:
    if path.lower().endswith((".csv", ".csv.gz")):
        return replace(_from_frame(pd.read_csv(path).select_dtypes("number")), name=path)
    return zarr_source(path, variable)


def _from_array(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, xr.DataArray):
        return _from_xarray(data)
    if isinstance(data, pd.DataFrame):
        return _from_frame(data)
    if scipy.sparse.issparse(data):
        data = scipy.sparse.csr_array(data)
    elif isinstance(data, da.Array):
        if np.isnan(data.shape).any():
            data = data.copy().compute_chunk_sizes()
    elif isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    else:
        data = np.asarray(data)
        if data.dtype == object:
            data = data.astype(np.float64)
    return Source(data, tuple(Axis(size) for size in data.shape))


def _from_xarray(data: xr.DataArray) -> Source:
    axes = tuple(
        Axis(size, str(name), data[name].to_numpy() if name in data.coords else None)
        for name, size in data.sizes.items()
    )
    # Asking an unloaded, unchunked variable for `.data` would read the whole file.
    unread = data.chunks is None and not data.variable._in_memory
    return Source(data.variable if unread else data.data, axes, name=str(data.name or "X"))


def _from_frame(frame: pd.DataFrame) -> Source:
    axes = tuple(Axis(len(index), index.name, index.to_numpy()) for index in frame.axes)
    return Source(_from_array(frame.to_numpy()).array, axes)


def _with_sample_axis(source: Source, sample_axis: int | str | None) -> Source:
    axes = source.array_axes
    if source.is_sparse or source.window is not None or source.sample_axis != 0:
        raise InputError(f"The sample axis of {source.name} cannot be changed.")
    if sample_axis is None:
        return replace(source, array_axes=(Axis(1), *axes), sample_axis=None)
    names = [axis.name for axis in axes]
    if sample_axis in names:
        position = names.index(str(sample_axis))
    elif isinstance(sample_axis, int) and -len(axes) <= sample_axis < len(axes):
        position = sample_axis % len(axes)
    else:
        known = ", ".join(name or str(position) for position, name in enumerate(names))
        raise InputError(f"{source.name} has no axis {sample_axis!r}. Its axes are: {known}.")
    others = axes[:position] + axes[position + 1 :]
    return replace(source, array_axes=(axes[position], *others), sample_axis=position)


def _require_real_samples(source: Source) -> None:
    # Some phrases are the ones that scikit-learn's users, and its checks, know.
    name, shape = source.name, source.shape
    if source.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} has dtype {source.dtype}.")
    if source.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but has dtype {source.dtype}.")
    if len(shape) < 2:
        raise InputError(
            f"{name} has shape {shape}, but needs an axis of samples and at least one more. "
            "Reshape your data, or cut a series into samples with windows()."
        )
    if 0 in shape:
        missing = "sample" if shape[0] == 0 else "feature"
        raise InputError(
            f"{name} is empty: it has 0 {missing}(s) (shape={shape}) while a minimum of 1 is "
            "required."
        )
