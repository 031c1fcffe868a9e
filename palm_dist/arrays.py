"""Type names for arrays, and what their strides say."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def constant_of(array: Any) -> float | None:
    """The one number of which `array` is a broadcast view, if it is that."""
    is_broadcast = isinstance(array, np.ndarray) and array.size > 1 and not any(array.strides)
    return float(array.flat[0]) if is_broadcast else None
