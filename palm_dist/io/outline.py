"""Give a result the coordinates, the units and the form of the data that it is about."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from palm_dist.io.arrays.stack import VARIABLES, is_stacked
from palm_dist.io.labels import labelled
from palm_dist.io.source import Axis, Source

# The other attributes, such as a valid range or a history, need not hold of a result.
DESCRIPTIONS = ("units", "long_name", "standard_name")


def outline_of(name: Any, attributes: Mapping[str, Any], coordinates: Any) -> xr.Dataset:
    """One variable's `Source.outline`."""
    name = "values" if name is None or name in coordinates else name
    return xr.Dataset({name: ((), 0.0, _described(attributes))}, coordinates)


def units_of(source: Source) -> dict[Any, str | None]:
    """The unit of each variable of `source`, as far as the data say."""
    variables = {} if source.outline is None else source.outline().data_vars
    return {name: variable.attrs.get("units") for name, variable in variables.items()}


def dressed(
    values: Any, axes: Sequence[Axis], source: Source, name: str | None, is_spread: bool = False
) -> xr.DataArray | xr.Dataset:
    """`values` along `axes`, with what `source` says about those of them that are its own.

    The result is a Dataset if `source` was made of one, and otherwise a DataArray called `name`.
    """
    result = labelled(values, axes, name)
    if source.outline is None:
        return result
    outline = source.outline()
    # The axis of windows' lags has the series' name, but none of its labels.
    lags = source.axes[1].name if source.window else None
    whole = {d for d, size in outline.sizes.items() if result.sizes.get(d) == size and d != lags}
    for key, coordinate in outline.coords.variables.items():
        if set(coordinate.dims) <= whole and (coordinate.dims or key not in result.dims):
            if key not in result.coords:
                result = result.assign_coords({key: (coordinate.dims, coordinate.values)})
            if result[key].dtype.kind in "iuf":
                result[key].attrs = _described(coordinate.attrs)
    keys = ("units",) if is_spread else DESCRIPTIONS
    described = {key: _described(part.attrs, keys) for key, part in outline.items()}
    if not (is_stacked(source) and VARIABLES in result.dims):
        return result.assign_attrs(*described.values()) if len(described) == 1 else result
    parts = result.to_dataset(VARIABLES)
    return parts.assign({key: part.assign_attrs(described[key]) for key, part in parts.items()})


def _described(attributes: Mapping[Any, Any], keys: Sequence[str] = DESCRIPTIONS) -> dict[str, Any]:
    return {key: attributes[key] for key in keys if key in attributes}
