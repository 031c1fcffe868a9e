"""The CF conventions for packed values, missing values, times and the axis of the samples.

xarray decodes them. It leaves out two kinds of missing value that the netCDF library knows, and
`Validity` adds those: values outside the valid range, and records that were never written.
"""

import contextlib
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.io.source import Axis
from palm_dist.io.times.time_order import TIME_NAME, has_times

_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_MARKS = ("_FillValue", "missing_value")
RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
# NC_FILL_* in netcdf.h. Bytes have none, since every byte may be data.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.9692099683868690e36,
    "f8": 9.9692099683868690e36,
}
# The attribute by which `convert` records which axis it took as the samples.
SAMPLE_AXIS_ATTRIBUTE = "sample_axis"
# Time runs within each of these: an EEG trial is one sample of channels × times.
_REPLICATE_NAME = re.compile(
    r"(?i)(sample|cell|obs|observation|trial|epoch|subject|patient|run|replicate|member|"
    r"realization|window_start)s?([ _]?id)?"
)


class Validity(NamedTuple):
    """In decoded units: the least and the greatest valid value, and that of an unwritten one.

    Attributes
    ----------
    wrap
        A range such as 0 to 255 says that signed bytes are unsigned. The values that were read as
        negative then lie between the first two of these, and lack the third.
    """

    low: Any
    high: Any
    unwritten: Any
    wrap: tuple[float, float, float] | None = None

    @classmethod
    def of(cls, variable: xr.Variable) -> "Validity | None":
        """`variable` is decoded. Arithmetic drops its encoding, and its old range then lapses."""
        attributes, encoding = variable.attrs, variable.encoding
        if "dtype" not in encoding or variable.dtype.kind not in "iuf":
            return None
        stored, wrap = np.dtype(encoding["dtype"]), None
        packing = {key: encoding[key] for key in _PACKING if key in encoding}
        scale, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)

        def unpacked(value: Any) -> Any:
            if stored.kind != "f" and "_Unsigned" not in packing and not _holds(stored, value):
                return value * np.float64(scale) + offset
            found = decode(xr.Variable((), np.asarray(value).astype(stored), packing))
            return found.values.astype(variable.dtype)

        limits = attributes.get("valid_range", [attributes.get(k) for k in RANGE_ATTRIBUTES[1:]])
        low, high = (None if np.asarray(x).dtype.kind not in "iuf" else x for x in np.ravel(limits))
        # CF asks for a range in packed units, but a range of reals over integers cannot be in them.
        is_real = any(isinstance(limit, float | np.floating) for limit in (low, high))
        if stored.kind == "f" or not (is_real and packing):
            if stored.kind == "i" and "_Unsigned" not in packing and (low or 0) >= 0:
                count = 256.0**stored.itemsize
                if count / 2 <= (high or 0) < count:
                    first, last = sorted(offset + scale * np.array([-count, -0.5]))
                    wrap = first, last, scale * count
                    high = np.add(high or 0, 0.5)  # rounding must not take the greatest past it
            low, high = (None if limit is None else unpacked(limit) for limit in (low, high))
            if scale < 0:
                low, high = high, low
        has_default_fill = "source" in encoding and encoding.get("_FillValue") is None
        fill = _DEFAULT_FILLS.get(stored.str[1:]) if has_default_fill else None
        if fill is None or "_Unsigned" in encoding or wrap:
            return None if low is None and high is None else cls(low, high, None, wrap)
        return cls(low, high, unpacked(fill))

    def apply(self, values: Array) -> Array:
        """`values` as reals, with NaN for the invalid ones. They are not changed."""
        reals = values.astype(real_dtype(values.dtype), copy=False)
        if self.wrap:
            first, last, lack = np.array(self.wrap, reals.dtype)
            values = reals = reals + lack * ((first < reals) & (reals < last))
        invalid = np.zeros(values.shape, bool)
        for limit, is_beyond in zip(self[:3], (np.less, np.greater, np.equal), strict=True):
            if limit is not None:
                invalid |= is_beyond(values, limit)
        return np.where(invalid, np.nan, reals) if invalid.any() else reals


def _holds(dtype: np.dtype[Any], value: Any) -> bool:
    """A negative limit of unsigned integers was written in their signed type."""
    return bool(value % 1 == 0 and -(256**dtype.itemsize // 2) <= value <= np.iinfo(dtype).max)


def decoded_values(stored: Array, attributes: Mapping[str, Any]) -> Array:
    """Unpacked, with NaN for each value that the attributes call missing."""
    if not is_encoded(attributes) and attributes.keys().isdisjoint(RANGE_ATTRIBUTES):
        return stored
    variable = decode(xr.Variable("value", stored.ravel(), attributes))
    values, validity = variable.to_numpy().reshape(stored.shape), Validity.of(variable)
    return values if validity is None else validity.apply(values)


def value_attributes(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Those of an HDF5 array that decode it. They may be arrays of one, or of a wider type."""
    keys = [key for key in (*_PACKING, *_MARKS, *RANGE_ATTRIBUTES) if key in attributes]
    found = {key: np.squeeze(attributes[key])[()] for key in keys}
    marks = [key for key in _MARKS if key in found and dtype.kind == "f"]
    return found | {key: np.asarray(found[key], dtype)[()] for key in marks}


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that holds the values of `dtype`, and NaN."""
    return np.result_type(dtype, np.float32)


def is_encoded(attributes: Mapping[Any, Any]) -> bool:
    return any(key in attributes for key in (*_PACKING, *_MARKS))


def decode(variable: xr.Variable) -> xr.Variable:
    """Unpack it and mask its marked values, lazily."""
    content = xr.decode_cf(xr.Dataset({"": variable}), decode_times=False, decode_coords=False)
    return content.variables[""]


def decode_time(variable: xr.Variable, unit: Any = "ns") -> xr.Variable:
    """Dates where the units give them. `months since` and year 0 do not, and stay numbers."""
    if " since " in str(variable.attrs.get("units")):
        coder = xr.coders.CFDatetimeCoder(time_unit=unit)
        with (
            contextlib.suppress(ValueError, OverflowError, ImportError),
            # That it falls back on cftime after 2262, or on a finer unit, is no fault.
            warnings.catch_warnings(action="ignore", category=xr.SerializationWarning),
        ):
            content = xr.decode_cf(
                xr.Dataset({"": variable}), decode_times=coder, decode_coords=False
            )
            return content.variables[""].load()
    return variable


def is_label(variable: xr.Variable) -> bool:
    """Whether it says which station or time this is, though its file calls it no coordinate."""
    if not variable.ndim:
        return is_time_coordinate(variable.attrs)
    return variable.ndim == 1 and (variable.dtype.kind in "OSU" or "cf_role" in variable.attrs)


def declared_sample_axis(
    axes: Sequence[Axis], attributes: Mapping[Any, Any], coordinates: Sequence[Mapping[Any, Any]]
) -> int | None:
    """The samples' axis, if the attributes of an array or of its coordinates point to one."""
    names = [axis.name for axis in axes]
    if (recorded := attributes.get(SAMPLE_AXIS_ATTRIBUTE, "")) in names:
        return names.index(recorded)
    if not axes or _REPLICATE_NAME.fullmatch(axes[0].name or ""):
        return None
    times = [
        k for k, axis in enumerate(axes) if has_times(axis) or is_time_coordinate(coordinates[k])
    ]
    times += [k for k, axis in enumerate(axes) if TIME_NAME.fullmatch(axis.name or "")]
    return next((k for k in times if axes[k].size > 1), None)


def is_time_coordinate(attributes: Mapping[Any, Any]) -> bool:
    return (
        " since " in str(attributes.get("units"))
        or attributes.get("axis") == "T"
        or attributes.get("standard_name") == "time"
    )
