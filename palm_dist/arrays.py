"""Type names for arrays, and small tools for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def true_places(mask: Array) -> tuple[Array, Array]:
    """`np.nonzero` of a matrix, which is ten times as slow where few entries are true."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def constant_of(array: Any) -> float | None:
    """The one number of which `array` is a broadcast view, if it is that."""
    is_broadcast = isinstance(array, np.ndarray) and array.size > 1 and not any(array.strides)
    return float(array.flat[0]) if is_broadcast else None
