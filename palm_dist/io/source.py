"""`Source`: a labelled description of samples that reads nothing until it is asked to."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.times.dates import is_zoned

if TYPE_CHECKING:
    import xarray as xr


class Axis(NamedTuple):
    """One axis of the samples, with its name and labels where the data had them."""

    size: int
    name: str | None = None
    labels: Array | None = None

    def labels_or_positions(self) -> Array:
        return np.arange(self.size) if self.labels is None else self.labels

    def describe(self, position: int) -> str:
        """The position for a message, with its label: `3 ('ORD')`."""
        if self.labels is None:
            return str(position)
        return f"{position} ({str(pd.Index(self.labels)[position])!r})"


def find_axis(axes: Sequence[Axis], key: object) -> int | None:
    """The position of the axis that `key` names or numbers. A number may come as text."""
    positions = {str(k): k % len(axes) for k in range(-len(axes), len(axes))}
    if not isinstance(key, Integral):
        positions |= {str(axis.name): k for k, axis in enumerate(axes) if axis.name}
    return positions.get(str(key))


def axis_names(axes: Sequence[Axis]) -> str:
    return ", ".join(str(axis.name or k) for k, axis in enumerate(axes))


def mode_position(axes: Sequence[Axis], mode: int | str) -> int:
    """Like `find_axis`, among the axes of a model."""
    if (position := find_axis(axes, mode)) is None:
        raise InputError(f"The model has no mode {mode!r}. Its modes are: {axis_names(axes)}.")
    return position


class Schema(NamedTuple):
    """What a fitted model needs of new data: its modes, `Source.levels`, and covariates' names."""

    axes: Sequence[Axis]
    levels: Mapping[str, Sequence[str]]
    covariates: Sequence[str]

    @property
    def variables(self) -> Array | None:
        """The labels by which to pick the columns of a table, or of a series for windows."""
        *others, last = self.axes
        is_table = not others or (len(others) == 1 and others[0].labels is None)
        are_dates = np.asarray(last.labels).dtype.kind == "M" or is_zoned(last.labels)
        return last.labels if is_table and not are_dates else None


class Window(NamedTuple):
    """`starts` lists the windows' first steps, where gaps in time keep them from being regular."""

    length: int
    stride: int
    starts: Array | None = None

    def first_steps(self, steps: int) -> Array:
        """Where each window starts in a series of so many steps."""
        if self.starts is None:
            return np.arange(0, steps - self.length + 1, self.stride)
        return self.starts

    def select(self, start: int, stop: int) -> tuple[int, int, "Window"]:
        """The range of steps that windows `start` to `stop` cover, and how they lie within it."""
        if self.starts is None:
            return start * self.stride, (stop - 1) * self.stride + self.length, self
        starts = self.starts[start:stop]
        within = None if (np.diff(starts) == self.stride).all() else starts - starts[0]
        return int(starts[0]), int(starts[-1]) + self.length, self._replace(starts=within)

    @property
    def overlap(self) -> int:
        """How many of the following windows share a step with any one window."""
        return (self.length - 1) // self.stride


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Samples of shape `shape[1:]`, wherever they are stored. Make one with `open_source`.

    Indexing it, or `numpy.asarray`, reads values.

    Attributes
    ----------
    array
        Anything that slices without reading and converts with `numpy.asarray` or, if it is sparse,
        with `tocsr`.
    array_axes
        The axes of `array`, the samples' axis first.
    sample_axis
        Where `array` keeps its samples; None if it is one sample.
    window
        If set, `array` is one series and the samples are windows along it.
    notes
        Guesses made while opening the data, for the user to see.
    variable
        What the values are called in the data, if anything.
    aligned
        Arrays whose first axis runs along the samples of `array` (along its steps, for windows):
        covariates, exposure, masks. They are sliced with it, and reach the tasks with its slabs.
    annotations
        For the axes so named, a function that reads what else the data say about their entries:
        AnnData's `obs` and `var`, xarray's coordinates, or the columns set aside from a table.
    outline
        For a labelled array, a function that reads what results should carry: a Dataset of its
        coordinates, in which each variable is a scalar with that variable's attributes. If there
        are several, `array` holds them along its last axis.
    usual_sample_axis
        Where the format, or the names of the axes, put the samples, for a user who does not say.
    levels
        For each variable that was text, by its label: what the codes 0, 1, ... stand for.
    """

    array: Any
    array_axes: tuple[Axis, ...]
    sample_axis: int | None = 0
    window: Window | None = None
    name: str = "X"
    notes: tuple[str, ...] = ()
    variable: str | None = None
    aligned: Mapping[str, Any] = field(default_factory=dict)
    annotations: Mapping[str | None, Callable[[], pd.DataFrame]] = field(default_factory=dict)
    outline: "Callable[[], xr.Dataset] | None" = None
    usual_sample_axis: int | None = None
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @functools.cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The axes of what `read` returns."""
        if self.window is None:
            return self.array_axes
        series, *others = self.array_axes
        starts = self.window.first_steps(series.size)
        labels = None if series.labels is None else series.labels[starts]
        lags = Axis(self.window.length, series.name)
        return (Axis(len(starts), "window_start", labels), lags, *others)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.array.dtype
        return dtype

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.array, "tocsr")

    @property
    def in_memory(self) -> bool:
        return scipy.sparse.issparse(self.array) or isinstance(self.array, np.ndarray)

    @property
    def nbytes(self) -> int:
        """The size of the values once read. Overlapping windows share their memory."""
        if self.is_sparse:
            rows = self.array
            parts = (rows.data, rows.indices, rows.indptr) if self.in_memory else (rows,)
            return sum(int(part.nbytes) for part in parts)
        copied = math.prod(self.shape) if self.is_copied else 0
        return (math.prod(self.array.shape) + copied) * self.dtype.itemsize

    @property
    def is_copied(self) -> bool:
        """Whether reading copies the samples out of `array`, as irregular windows need."""
        return self.window is not None and self.window.starts is not None

    @property
    def distinct_samples(self) -> float:
        """How many samples' worth of values there are: overlapping windows repeat theirs."""
        novelty = 1.0 if self.window is None else min(1.0, self.window.stride / self.window.length)
        return 1 + (len(self) - 1) * novelty

    @property
    def samples_per_chunk(self) -> int:
        """How many samples one chunk of the storage spans."""
        chunks = getattr(self.array, "chunksize", None)
        if chunks is None or self.sample_axis is None:
            return 1
        return max(1, int(chunks[self.sample_axis]) // (self.window.stride if self.window else 1))

    def select(self, start: int, stop: int) -> "Source":
        """Samples `start` to `stop`, still unread."""
        if self.sample_axis is None:
            return self
        window = None
        if self.window is not None:
            start, stop, window = self.window.select(start, stop)
        first, *others = self.array_axes
        labels = None if first.labels is None else first.labels[start:stop]
        return replace(
            self,
            array=self.array[(slice(None),) * self.sample_axis + (slice(start, stop),)],
            array_axes=(Axis(stop - start, first.name, labels), *others),
            window=window,
            aligned={name: values[start:stop] for name, values in self.aligned.items()},
            annotations={name: f for name, f in self.annotations.items() if name != first.name},
        )

    def aligning(self, **arrays: Any) -> "Source":
        """With these among `aligned`. None removes one."""
        merged = {**self.aligned, **arrays}
        return replace(self, aligned={k: v for k, v in merged.items() if v is not None})

    def noting(self, line: str) -> "Source":
        return replace(self, notes=(*self.notes, line))

    def unlabelled(self) -> "Source":
        """The same samples, light enough to travel with a task."""
        axes = tuple(Axis(axis.size) for axis in self.array_axes)
        return replace(self, array_axes=axes, annotations={}, outline=None)

    def read(self) -> Any:
        """The values, samples first: a CSR matrix, or an ndarray that may view the input."""
        if self.is_sparse:
            return self.array.tocsr()
        values = np.asarray(self.array)
        if self.sample_axis is None:
            return values[np.newaxis]
        return self._windowed(np.moveaxis(values, self.sample_axis, 0))

    def read_aligned(self) -> dict[str, Array]:
        """The `aligned` arrays, cut into windows as the values are."""
        return {name: self._windowed(np.asarray(values)) for name, values in self.aligned.items()}

    def _windowed(self, values: Array) -> Array:
        if self.window is None:
            return values
        length, stride, starts = self.window
        every = np.moveaxis(sliding_window_view(values, length, axis=0), -1, 1)
        return every[::stride] if starts is None else every[starts]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.read().toarray() if self.is_sparse else self.read(), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        first, *others = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None:
            return self.read()[index]
        rows = np.arange(len(self))[first]
        start, stop = (int(rows.min()), int(rows.max()) + 1) if rows.size else (0, 1)
        values = self.select(start, stop).read()
        if isinstance(first, slice) and rows.size:
            return values[(slice(None, None, first.step), *others)]
        return values[(rows - start, *others)]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{a.name}: {a.size}" if a.name else str(a.size) for a in self.axes)
        return f"<Source {self.name} ({sizes}) {self.dtype}>"
