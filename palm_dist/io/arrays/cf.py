"""The CF conventions for packed values, missing values and times.

xarray decodes them. It leaves out two kinds of missing value that the netCDF library knows, and
`Validity` adds those: values outside the valid range, and records that were never written.
"""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from palm_dist.arrays import Array

TIMES = xr.coders.CFDatetimeCoder(time_unit="us")  # nanoseconds end in 2262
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


class Validity(NamedTuple):
    """In decoded units: the least and the greatest valid value, and that of an unwritten one."""

    low: Any
    high: Any
    unwritten: Any

    @classmethod
    def of(cls, variable: xr.Variable) -> "Validity | None":
        """`variable` is decoded. Arithmetic drops its encoding, and its old range then lapses."""
        attributes, encoding = variable.attrs, variable.encoding
        if "dtype" not in encoding or variable.dtype.kind not in "iuf":
            return None
        stored = np.dtype(encoding["dtype"])

        def unpacked(value: Any) -> Any:
            packing = {key: encoding[key] for key in _PACKING if key in encoding}
            found = decode(xr.Variable((), np.asarray(value).astype(stored), packing))
            return found.values.astype(variable.dtype)

        limits = attributes.get("valid_range", [attributes.get(k) for k in RANGE_ATTRIBUTES[1:]])
        low, high = (None if np.asarray(x).dtype.kind not in "iuf" else x for x in np.ravel(limits))
        # CF asks for a range in packed units, but a range of reals over integers cannot be in them.
        is_real = any(isinstance(limit, float | np.floating) for limit in (low, high))
        if stored.kind == "f" or not is_real:
            low, high = (None if limit is None else unpacked(limit) for limit in (low, high))
            if encoding.get("scale_factor", 1) < 0:
                low, high = high, low
        has_default_fill = "source" in encoding and encoding.get("_FillValue") is None
        fill = _DEFAULT_FILLS.get(stored.str[1:]) if has_default_fill else None
        if fill is None or "_Unsigned" in encoding:
            return None if low is None and high is None else cls(low, high, None)
        return cls(low, high, unpacked(fill))

    def apply(self, values: Array) -> Array:
        """`values` as reals, with NaN for the invalid ones. They are not changed."""
        invalid = np.zeros(values.shape, bool)
        for limit, is_beyond in zip(self, (np.less, np.greater, np.equal), strict=True):
            if limit is not None:
                invalid |= is_beyond(values, limit)
        values = values.astype(real_dtype(values.dtype), copy=False)
        return np.where(invalid, np.nan, values) if invalid.any() else values


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that holds the values of `dtype`, and NaN."""
    return np.result_type(dtype, np.float32)


def is_encoded(attributes: Mapping[Any, Any]) -> bool:
    return any(key in attributes for key in (*_PACKING, *_MARKS))


def decode(variable: xr.Variable) -> xr.Variable:
    """Unpack it and mask its marked values, lazily."""
    content = xr.decode_cf(xr.Dataset({"": variable}), decode_times=False, decode_coords=False)
    return content.variables[""]


def decode_time(variable: xr.Variable) -> xr.Variable:
    """Dates where the units give them. `months since` and year 0 do not, and stay numbers."""
    if " since " in str(variable.attrs.get("units")):
        with (
            contextlib.suppress(ValueError, OverflowError, ImportError),
            warnings.catch_warnings(action="ignore", category=xr.SerializationWarning),
        ):
            content = xr.decode_cf(
                xr.Dataset({"": variable}), decode_times=TIMES, decode_coords=False
            )
            return content.variables[""].load()
    return variable


def is_time_coordinate(attributes: Mapping[Any, Any]) -> bool:
    return (
        " since " in str(attributes.get("units"))
        or attributes.get("axis") == "T"
        or attributes.get("standard_name") == "time"
    )
