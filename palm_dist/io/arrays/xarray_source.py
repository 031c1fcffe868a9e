"""Open an xarray array, with its labels and coordinates."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.absent_chunks import with_chunks_checked
from palm_dist.io.arrays.memory import array_source
from palm_dist.io.arrays.stack import variables_source
from palm_dist.io.labels import levels_in, plain_labels
from palm_dist.io.outline import outline_of
from palm_dist.io.private_api import is_loaded
from palm_dist.io.region import Region
from palm_dist.io.source import Axis, Source
from palm_dist.io.times.zones import restored_times


def dataset_source(dataset: xr.Dataset, variable: str | None, holder: str) -> Source:
    def open_one(name: str, order: Sequence[Any]) -> Source:
        data = dataset[name]
        is_permuted = data.dims != tuple(order) and set(data.dims) == set(order)
        return xarray_source(data.transpose(*order) if is_permuted else data)

    dimensions = {name: dataset[name].dims for name in data_variables(dataset)}
    return variables_source(dimensions, variable, holder, open_one)


def data_variables(dataset: xr.Dataset) -> list[str]:
    bounds = {(v.encoding | v.attrs).get("bounds") for v in dataset.variables.values()}
    return [str(name) for name, v in dataset.data_vars.items() if v.ndim and name not in bounds]


def xarray_source(data: xr.DataArray) -> Source:
    axes = tuple(
        Axis(size, str(name), _labels(data[name].variable) if name in data.coords else None)
        for name, size in data.sizes.items()
    )
    name = str(data.name or "X")
    annotations: dict[str | None, Any] = {
        str(dimension): functools.partial(_coordinates, data.coords.variables, dimension)
        for dimension in data.dims
    }
    coordinates = [data[d].attrs if d in data.coords else {} for d in data.dims]
    return Source(
        valid_values(data.variable, name),
        axes,
        name=name,
        variable=str(data.name) if data.name else None,
        annotations=annotations,
        outline=functools.partial(outline_of, data.name, data.attrs, dict(data.coords.variables)),
        usual_sample_axis=cf.declared_sample_axis(axes, data.attrs, coordinates),
        levels=levels_in(data.attrs),
    )


def valid_values(variable: xr.Variable, name: str) -> Any:
    """The decoded values, with NaN for the missing ones. What was not read yet stays so."""
    # Reals that were unpacked by hand may have kept their attributes.
    was_scaled = variable.dtype.kind == "f" and "dtype" not in variable.encoding
    is_stored = variable.chunks is None and not is_loaded(variable)
    if cf.is_encoded(variable.attrs) and not (was_scaled and "scale_factor" in variable.attrs):
        variable = cf.decode(variable)
    validity = cf.Validity.of(variable)
    if is_stored:
        return _VariableRegion(
            with_chunks_checked(variable), tuple(map(range, variable.shape)), name, validity
        )
    values = array_source(variable.data, name).array
    if validity is None:
        return values
    if variable.chunks is None:
        return validity.apply(values)
    return values.map_blocks(validity.apply, dtype=cf.real_dtype(values.dtype))


@dataclass(frozen=True, eq=False)
class _VariableRegion(Region):
    validity: cf.Validity | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return super().dtype if self.validity is None else cf.real_dtype(super().dtype)

    def _values(self) -> Array:
        return self._read() if self.validity is None else self.validity.apply(self._read())


def _labels(coordinate: xr.Variable) -> Array:
    return restored_times(plain_labels(coordinate.to_index()), coordinate.attrs)


def _coordinates(variables: Mapping[Any, xr.Variable], dimension: Any) -> pd.DataFrame:
    return pd.DataFrame(
        {str(n): _labels(v) for n, v in variables.items() if v.dims == (dimension,)}
    )
