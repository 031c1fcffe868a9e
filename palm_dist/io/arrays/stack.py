"""Several variables on one grid, as one array with a last axis of variables."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.options import choose_variable, listing
from palm_dist.io.region import Region
from palm_dist.io.source import Axis, Source

VARIABLES = "variable"


@dataclass(frozen=True)
class Stack:
    """What a `Region` takes: it reads only the variables, and the box, that it is asked for."""

    parts: tuple[Any, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape, len(self.parts))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(part.dtype for part in self.parts))

    @property
    def chunks(self) -> tuple[int, ...]:
        sizes = [getattr(part, "chunksize", (1,) * part.ndim) for part in self.parts]
        return (*map(max, zip(*sizes, strict=True)), 1)

    def __getitem__(self, slices: tuple[slice, ...]) -> Array:
        return np.stack([np.asarray(part[slices[:-1]]) for part in self.parts[slices[-1]]], -1)


def variables_source(
    dimensions: Mapping[str, Sequence[Any]],
    chosen: str | None,
    holder: str,
    open_one: Callable[[str, Sequence[Any]], Source],
) -> Source:
    """The `chosen` variables, separated by commas; by default, all that span the fullest grid.

    Parameters
    ----------
    dimensions
        Those of each data variable, with None for one that has no name.
    open_one
        Opens a variable with its dimensions in the given order, if its format lets it.
    """
    known = list(dimensions)
    if chosen is None:
        names = _on_fullest_grid(dimensions) or [choose_variable(known, None, holder)]
    else:
        asked = [chosen] if chosen in known else map(str.strip, chosen.split(","))
        names = [choose_variable(known, name, holder) for name in dict.fromkeys(asked)]
    parts = [open_one(name, dimensions[names[0]]) for name in names]
    source = parts[0] if len(parts) == 1 else _stacked(dict(zip(names, parts, strict=True)), holder)
    if chosen is None and len(known) > 1:
        return source.noting(f"Found {listing(names)} in {holder}. Choose with --variable.")
    return source


def is_stacked(source: Source) -> bool:
    """Whether the last axis of `source` holds the variables of a Dataset."""
    is_last = source.axes[-1].name == VARIABLES
    return is_last and source.outline is not None and len(source.outline().data_vars) > 1


def with_variables(source: Source, wanted: Axis) -> Source:
    """A Dataset's variables have no order, so take those of `wanted`, if it has them all."""
    if wanted.name != VARIABLES or wanted.labels is None or not is_stacked(source):
        return source
    known, names = list(source.axes[-1].labels_or_positions()), list(wanted.labels)
    if names == known or not set(names) <= set(known):
        return source
    array, positions = source.array, [known.index(name) for name in names]
    if isinstance(array, Region):
        stack = Stack(tuple(array.array.parts[position] for position in positions))
        array = replace(array, array=stack, box=(*array.box[:-1], range(len(names))))
    else:
        array = array[..., positions]
    return replace(source, array=array, array_axes=(*source.array_axes[:-1], wanted))


def _on_fullest_grid(dimensions: Mapping[str, Sequence[Any]]) -> list[str]:
    """The variables that have every dimension that any has. A mask or a height has fewer."""
    every = set().union(*dimensions.values())
    return [] if None in every else [n for n, dims in dimensions.items() if set(dims) == every]


def _stacked(parts: dict[str, Source], holder: str) -> Source:
    names, first = list(parts), next(iter(parts.values()))
    grids = {name: [(a.name, a.size) for a in part.axes] for name, part in parts.items()}
    for name, part in parts.items():
        if part.dtype.kind not in "biuf":
            raise InputError(
                f"The variable {name!r} of {holder} holds {part.dtype}, not numbers. "
                "Choose the others with --variable A,B (variable=)."
            )
        if grids[name] != grids[names[0]]:
            raise InputError(
                f"The variables of {holder} must share one grid, but {names[0]!r} has the axes "
                f"{grids[names[0]]} and {name!r} has {grids[name]}."
            )
    arrays = [part.array for part in parts.values()]
    array: Any
    if any(isinstance(part, da.Array) for part in arrays):
        array = da.stack([da.asarray(part) for part in arrays], -1)
    elif all(part.in_memory for part in parts.values()):
        array = np.stack(arrays, -1)
    else:
        array = Region.whole(Stack(tuple(arrays)), holder)
    return replace(
        first,
        array=array,
        array_axes=(*first.axes, Axis(len(names), VARIABLES, np.array(names, dtype=object))),
        name=holder,
        notes=tuple(dict.fromkeys(note for part in parts.values() for note in part.notes)),
        variable=None,
        outline=functools.partial(_merged, [part.outline for part in parts.values()]),
    )


def _merged(outlines: list[Any]) -> xr.Dataset:
    parts: list[xr.Dataset] = [outline() for outline in outlines]
    return parts[0].assign({name: one.variable for part in parts for name, one in part.items()})
