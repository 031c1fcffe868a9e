"""A forecast beside the truth and the error."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.display.colours import INK, SERIES
from palm_dist.errors import InputError
from palm_dist.views.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_forecast(forecast: Any, truth: Any, *, ax: Any = None) -> Any:
    """One frame's forecast and truth on one scale, and the error, forecast − truth.

    Parameters
    ----------
    forecast, truth : shape (rows, columns) or (length,)
        Arrays or DataArrays. Axes of length one are dropped.
    ax
        Three matplotlib axes.

    Returns
    -------
    An array of the three axes.
    """
    frames = [_frame(forecast, "forecast"), _frame(truth, "truth")]
    is_named = [isinstance(given, xr.DataArray) for given in (forecast, truth)]
    if all(is_named) and set(frames[0].dims) == set(frames[1].dims):
        frames[1] = frames[1].transpose(*frames[0].dims)
    if frames[0].shape != frames[1].shape:
        raise InputError(f"forecast has shape {frames[0].shape}, but truth {frames[1].shape}.")
    if all(is_named) and frames[0].dims == frames[1].dims:
        frames[1] = _in_order_of(frames[0], frames[1])
    values = np.array(frames, dtype=float)
    error, grid = values[0] - values[1], frames[0 if is_named[0] else 1]
    if not np.isfinite(error).any():
        raise InputError("forecast and truth have no finite value in common.")
    error = np.where(np.isfinite(error), error, np.nan)
    limit, finite = np.nanmax(np.abs(error)) or 1.0, values[np.isfinite(values)]
    shared = {"vmin": finite.min(), "vmax": finite.max(), "cmap": "viridis"}
    axes = canvas.panels(ax, 3, (4.1, 3.5))
    scales = [shared, shared, {"vmin": -limit, "vmax": limit, "cmap": canvas.signed_colours()}]
    titles = ["forecast", "truth", f"error (RMSE {np.sqrt(np.nanmean(error**2)):.3g})"]
    for panel, frame, scale, title in zip(axes, [*values, error], scales, titles, strict=True):
        (_draw_line if frame.ndim == 1 else _draw_image)(panel, frame, grid, scale)
        panel.set_title(title)
        if any(is_named):
            panel.set_xlabel(str(grid.dims[-1]), **canvas.AS_TYPED)
    if any(is_named) and grid.ndim == 2:
        axes[0].set_ylabel(str(grid.dims[0]), **canvas.AS_TYPED)
    return np.array(axes)


def _frame(values: Any, name: str) -> xr.DataArray:
    frame = xr.DataArray(values).squeeze()
    if frame.ndim not in (1, 2):
        raise InputError(
            f"{name} has shape {np.shape(values)}, but a picture needs one or two axes. Index it "
            "to choose one sample, and one channel if it has several."
        )
    return frame


def _in_order_of(forecast: xr.DataArray, truth: xr.DataArray) -> xr.DataArray:
    """One map may run north to south and the other south to north."""
    for name, ours in forecast.indexes.items():
        theirs = truth.indexes.get(name)
        if theirs is not None and theirs.is_unique and ours.isin(theirs).all():
            truth = truth.sel({name: ours})
    return truth


def _coordinate(grid: xr.DataArray, position: int) -> Array:
    """The coordinate along one axis if it can be drawn to scale, or else the positions."""
    index = grid.get_index(grid.dims[position])
    is_ordered = index.is_monotonic_increasing or index.is_monotonic_decreasing
    is_scale = index.dtype.kind in "iuf" and is_ordered and index.is_unique
    return np.asarray(index) if is_scale else np.arange(len(index))


def _draw_image(ax: "Axes", frame: Array, grid: xr.DataArray, scale: dict[str, Any]) -> None:
    mesh = ax.pcolormesh(
        _coordinate(grid, 1), _coordinate(grid, 0), frame, rasterized=True, **scale
    )
    ax.yaxis.set_inverted(grid.dims[0] not in grid.coords)  # a bare array reads like a matrix
    ax.set_box_aspect(float(np.clip(frame.shape[0] / frame.shape[1], 0.5, 2)))
    ax.tick_params(labelsize=8)
    canvas.add_colour_bar(ax, mesh)


def _draw_line(ax: "Axes", frame: Array, grid: xr.DataArray, scale: dict[str, Any]) -> None:
    ax.plot(_coordinate(grid, 0), frame, ".-" if len(frame) <= 60 else "-", color=SERIES[0])
    room = 0.05 * (scale["vmax"] - scale["vmin"]) or 1.0
    ax.set_ylim(scale["vmin"] - room, scale["vmax"] + room)
    ax.axhline(0, color=INK, linewidth=0.5)
